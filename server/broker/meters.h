#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

namespace gantry::broker {

/// Counts lengths of time by their size.
struct Durations {
  /// The upper bounds of the buckets, in microseconds. One more bucket takes the rest.
  static constexpr std::array<std::int64_t, 18> kBounds = {
      100,       250,       500,       1000,       2500,       5000,
      10'000,    25'000,    50'000,    100'000,    250'000,    500'000,
      1'000'000, 2'500'000, 5'000'000, 10'000'000, 30'000'000, 60'000'000};

  void add(std::chrono::microseconds length) {
    ++buckets[std::ranges::lower_bound(kBounds, length.count()) - kBounds.begin()];
    sum += length;
  }

  std::array<std::uint64_t, kBounds.size() + 1> buckets{};
  std::chrono::duration<double> sum{};
};

struct TopicCounts {
  std::uint64_t stored = 0;  ///< From producers, whether held or not.
  std::uint64_t storedBytes = 0;
  std::uint64_t throttledSends = 0;
};

struct GroupCounts {
  std::uint64_t delivered = 0;
  std::uint64_t deliveredBytes = 0;
  std::uint64_t acknowledged = 0;
  std::uint64_t retried = 0;
  std::uint64_t deadLettered = 0;
  std::uint64_t passedOver = 0;  ///< Messages that none of the group's filters matched.
  std::uint64_t droppedFilters = 0;
  std::uint64_t expired = 0;  ///< Unfinished messages and unhandled dead letters that were dropped.
};

/// Why a send was refused.
enum class SendRefusal {
  kInvalid,
  kTooLarge,
  kNoTopic,
  kThrottled,
  kDiskFull,
  kLimit,
  kRole,
  kOther
};

/// What this process has done since it started. Unlike the state, it is in no record, is not
/// rebuilt, and outlasts changes of role. The broker's thread owns it.
struct Meters {
  struct Calendar {
    std::uint64_t steps = 0;
    /// While the machine's clock is doubted: how far it is ahead of the expected time.
    std::chrono::microseconds doubted{};
  };
  struct Totals {
    TopicCounts topics;
    GroupCounts groups;
    std::array<std::uint64_t, static_cast<std::size_t>(SendRefusal::kOther) + 1> refusedSends{};
    std::uint64_t readBytes = 0;  ///< By offset.
    std::uint64_t commits = 0;
    std::uint64_t rollbacks = 0;
    std::uint64_t checks = 0;
    std::uint64_t exhaustedTransactions = 0;
    std::uint64_t viewRebuilds = 0;  ///< Because of damage.
    Durations sendToCommit;
    Durations diskSync;
    Durations timerLateness;
    Calendar calendar;
  };

  /// Adds to the total, and to the count of the topic or group with this id.
  void add(std::uint32_t topic, std::uint64_t TopicCounts::*count, std::uint64_t more) {
    totals.topics.*count += more;
    topics[topic].*count += more;
  }
  void add(std::uint32_t group, std::uint64_t GroupCounts::*count, std::uint64_t more) {
    totals.groups.*count += more;
    groups[group].*count += more;
  }
  void addRefusal(SendRefusal cause) { ++totals.refusedSends[static_cast<std::size_t>(cause)]; }

  Totals totals;
  /// By id. The journal erases those that a record deletes.
  absl::flat_hash_map<std::uint32_t, TopicCounts> topics;
  absl::flat_hash_map<std::uint32_t, GroupCounts> groups;
};

}  // namespace gantry::broker
