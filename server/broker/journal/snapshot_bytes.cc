#include "server/broker/journal/snapshot_bytes.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <cstdint>

#include "server/base/check.h"

namespace gantry::broker {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

constexpr std::uint32_t tagOfMessage(int field) {
  return WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
}

CodedInputStream streamOf(std::string_view bytes) {
  return CodedInputStream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
}

}  // namespace

SplitChange splitSnapshot(std::string_view change) {
  static_assert(record::Change::kSnapshotFieldNumber == 1, "The snapshot is encoded first.");
  CodedInputStream in = streamOf(change);
  int size = 0;
  if (in.ReadTag() != tagOfMessage(record::Change::kSnapshotFieldNumber) ||
      !in.ReadVarintSizeAsInt(&size) || !in.Skip(size)) {
    return {{}, change};
  }
  const int end = in.CurrentPosition();
  return {change.substr(end - size, size), change.substr(end)};
}

void forEachEnds(std::string_view snapshot,
                 const std::function<void(const record::QueueOffsets&)>& visit) {
  CodedInputStream in = streamOf(snapshot);
  while (const std::uint32_t tag = in.ReadTag()) {
    if (tag == tagOfMessage(record::Snapshot::kEndsFieldNumber)) {
      record::QueueOffsets ends;
      check(WireFormatLite::ReadMessage(&in, &ends), "a snapshot parses");
      visit(ends);
    } else {
      check(WireFormatLite::SkipField(&in, tag), "a snapshot parses");
    }
  }
}

}  // namespace gantry::broker
