#pragma once

#include <functional>
#include <string_view>

#include "server/broker/record.pb.h"

/// Reads around the snapshot in a segment's first record. Parsed whole, a snapshot takes ten times
/// its size, with an object for each subscribed queue.
namespace gantry::broker {

struct SplitChange {
  std::string_view snapshot;  ///< An encoded record::Snapshot. Empty if the change has none.
  std::string_view rest;      ///< An encoded record::Change.
};

SplitChange splitSnapshot(std::string_view change);

/// Visits the `ends` of an encoded snapshot.
void forEachEnds(std::string_view snapshot,
                 const std::function<void(const record::QueueOffsets&)>& visit);

}  // namespace gantry::broker
