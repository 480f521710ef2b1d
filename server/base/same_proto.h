#pragma once

namespace gantry::inline base {

/// Whether two Protobuf messages without map fields have the same fields, unknown ones included.
template <typename Message>
bool sameProto(const Message& one, const Message& other) {
  return one.SerializeAsString() == other.SerializeAsString();
}

}  // namespace gantry::inline base
