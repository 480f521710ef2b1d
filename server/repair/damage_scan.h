#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "server/repair/reading.h"

namespace gantry::repair {

/// A first pass over a damaged log. It collects what the rewrite needs to know of later records.
class DamageScan {
 public:
  using Pair = std::pair<std::uint32_t, std::uint32_t>;

  /// Offsets of a queue that no sound record has, and the part of the log where they lay.
  struct Gap {
    std::uint32_t queue = 0;
    std::uint64_t first = 0;
    std::uint64_t end = 0;
    LogOffset from{};
    LogOffset until{};

    [[nodiscard]] bool covers(std::uint64_t offset, LogOffset at) const {
      return offset >= first && offset < end && at >= from && at < until;
    }
  };
  /// A queue's last known end, the log offset that showed it, and its first offset seen.
  struct Tail {
    std::uint64_t end = 0;
    LogOffset at{};
    std::uint64_t firstSeen = 0;
  };

  /// `checkpoint` may be null, and must outlive the scan.
  DamageScan(LogOffset begin, const record::Checkpoint* checkpoint);

  /// Call it with each piece in turn.
  void add(const store::Piece& piece, const std::optional<Reading>& reading);

  [[nodiscard]] const std::vector<Gap>& gapsOf(std::uint32_t topic) const;
  /// Whether any of the lost stretches reaches into this part of the log.
  [[nodiscard]] bool lostBetween(LogOffset from, LogOffset until) const;
  [[nodiscard]] Tail tailOf(std::uint32_t topic, std::uint32_t queue) const;
  /// Whether the queues are known as they were at some place before `at`.
  [[nodiscard]] bool knowsStartBefore(LogOffset at) const;
  /// Whether a later snapshot or the checkpoint has every queue that can have existed at `at`.
  [[nodiscard]] bool knowsAllQueuesAt(LogOffset at) const;

  // The earliest surviving definition of each topic, group and subscription.
  std::map<std::uint32_t, record::Topic> topics;
  std::map<std::uint32_t, record::Group> groups;
  std::map<Pair, record::Subscription> subscriptions;  ///< By group and topic.
  /// From group and topic to the topic and queue of the retries.
  std::map<Pair, Pair> retryQueues;

  /// How many queues each topic is seen to have, whether or not its definition is left.
  std::map<std::uint32_t, std::uint32_t> queueCounts;
  /// The queues' first offsets at the start of the log, if retention has put them on record.
  std::optional<std::vector<record::QueueOffsets>> firsts;
  std::vector<std::pair<LogOffset, LogOffset>> lostStretches;  ///< Pieces whose change is lost.
  std::uint64_t nextHoldId = 1;
  std::int64_t firstTimeMs = 0;

 private:
  void add(const record::Snapshot& snapshot, LogOffset at);
  void add(const record::Change& change);
  void noteTopics(const record::Snapshot& snapshot, LogOffset at);
  template <typename Definitions>
  void addDefinitions(const Definitions& definitions);
  /// The queue is known to have ended at `end`, at that place in the log.
  Tail& reach(Pair queue, std::uint64_t end, LogOffset at);

  const LogOffset begin_;
  const record::Checkpoint* checkpoint_;  ///< Null once it has been passed.
  std::map<std::uint32_t, std::vector<Gap>> gaps_;
  absl::flat_hash_map<Pair, Tail> tails_;
  /// By the place of each snapshot: whether it has all topics that there were since the one before.
  std::map<LogOffset, bool> snapshots_;
  // The topics and the next id of the last snapshot.
  std::set<std::uint32_t> countedTopics_;
  std::uint32_t nextId_ = 1;
};

}  // namespace gantry::repair
