#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <vector>

namespace gantry::broker {

/// What retention has found out about the log's oldest segment.
struct OldestSegment {
  /// By topic, each queue's first offset after that segment. Empty until retention has read them.
  absl::flat_hash_map<std::uint32_t, std::vector<std::uint64_t>> ends;
  bool known = false;  ///< Whether `ends` has been read.
  /// The segment has reached its age, and a group has yet to finish a message in it.
  bool heldPastAge = false;
  /// How much of the segment a full disk has since taken as retries and dead letters.
  std::uint64_t movedOutBytes = 0;
};

}  // namespace gantry::broker
