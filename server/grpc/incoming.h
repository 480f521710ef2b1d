#pragma once

#include <gantry/result.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <optional>

#include "server/grpc/method_rule.h"

namespace gantry::rpc {

/// Turns the bytes of a call's requests into objects, after measuring what those would take. Two
/// bytes of Protobuf can stand for an object of two hundred.
class Incoming {
 public:
  /// `request` and `rule` must outlive this object.
  Incoming(MethodRule::Message& request, const MethodRule& rule) : request_(request), rule_(rule) {}
  Incoming(const Incoming&) = delete;
  Incoming& operator=(const Incoming&) = delete;
  ~Incoming() { uncount(); }

  /// Takes over the next request, on the thread that polls gRPC. It is parsed there, unless too
  /// much that is parsed already waits for the event loop.
  void arrive(grpc::ByteBuffer& bytes);
  /// Completes the request that has arrived, and returns about how much memory it takes. Fails
  /// with kMessageTooLarge or kInvalidArgument.
  Result<std::size_t> take();

 private:
  Result<std::size_t> parse();
  void uncount();

  MethodRule::Message& request_;
  const MethodRule& rule_;
  grpc::ByteBuffer bytes_;
  std::optional<Result<std::size_t>> parsed_;  ///< Between arrive() and take().
};

}  // namespace gantry::rpc

template <>
class grpc::SerializationTraits<gantry::rpc::Incoming, void> {
 public:
  // NOLINTNEXTLINE(readability-identifier-naming): gRPC's name.
  static grpc::Status Deserialize(grpc::ByteBuffer* bytes, gantry::rpc::Incoming* incoming) {
    incoming->arrive(*bytes);
    return {};
  }
};
