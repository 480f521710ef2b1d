#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace gantry::ha {

/// `brokerRole`. A group that elects its master has no use for it.
enum class Role { kAsyncMaster, kSyncMaster, kSlave };

struct Options {
  /// Unset: a master that waits for the slaves that keep up, and goes on without any.
  std::optional<Role> role;
  std::uint32_t brokerId = 0;
  /// How many replicas, the master included, must be in sync for sends to be taken. By default 2
  /// for a SYNC_MASTER and in an elected group of three or more, else 1.
  std::optional<std::uint32_t> minInSync;
  /// A slave that has not caught up for this long is no longer waited for.
  std::chrono::milliseconds lagLimit{2000};
  bool slaveReads = false;
  /// How fast the log is read in search of damage. 0 is not at all.
  std::uint64_t scrubBytesPerSecond = 4 << 20;
};

}  // namespace gantry::ha
