#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "server/base/slice.h"
#include "server/broker/meters.h"

namespace gantry::broker {

class Consumers;
class QueueIndex;
struct BrokerContext;
struct Group;
struct Subscription;

/// A copy of a broker's figures. It is taken in slices of bounded work, between which the broker
/// serves its clients, so it is not of one instant.
class MetricsSnapshot {
 public:
  /// A queue's topic and number, and an offset in it.
  using Place = std::tuple<std::uint32_t, std::uint32_t, std::uint64_t>;
  using StoreTimes = absl::flat_hash_map<Place, std::int64_t>;
  /// The ages of messages leave out the places beyond this many.
  static constexpr std::size_t kMaxPlaces = 200'000;

  /// What a group has yet to finish.
  struct Backlog {
    std::uint64_t lag = 0;
    std::uint64_t oldestAgeMs = 0;
    std::uint64_t inFlight = 0;
    std::uint64_t retrying = 0;
    std::uint64_t blockedKeys = 0;
    std::uint64_t deadLetters = 0;
    std::uint64_t members = 0;
    std::uint64_t logHolds = 0;  ///< Topics in which the group keeps the log past its age.
  };
  struct TopicRow {
    std::string name;
    TopicCounts counts;
  };
  struct GroupRow {
    std::string name;
    GroupCounts counts;
    Backlog backlog;
  };
  struct Figures {
    Meters::Totals totals;
    std::vector<TopicRow> topics;  ///< Without retry and dead-letter topics.
    std::vector<GroupRow> groups;
    /// Whether the broker served as master throughout. If not, backlogs and holds mean nothing.
    bool master = true;
    std::uint64_t queues = 0;
    std::uint64_t windowBytes = 0;
    std::uint64_t maxWindowBytes = 0;
    std::uint64_t filterBytes = 0;
    std::uint64_t maxFilterBytes = 0;
    std::uint64_t timers = 0;
    std::uint64_t timerOverdueMs = 0;
    std::uint64_t openTransactions = 0;
    std::uint64_t exhaustedTransactions = 0;
    std::uint64_t oldestTransactionAgeMs = 0;
    std::uint64_t logBytes = 0;
    std::uint64_t uncommittedBytes = 0;
    bool diskFull = false;
    std::uint32_t diskShortage = 0;
    std::uint32_t formatLevel = 0;
  };

  /// `earlier` is from the last snapshot, and spares the disk where a group has not moved since.
  explicit MetricsSnapshot(StoreTimes earlier) : earlier_(std::move(earlier)) {}

  /// Takes the next slice, and returns whether that was the last. Only a master has `consumers`.
  bool advance(const BrokerContext& context, Consumers* consumers);
  [[nodiscard]] const Figures& figures() const { return figures_; }
  [[nodiscard]] StoreTimes takeStoreTimes() { return std::move(storeTimes_); }

 private:
  // Each returns false if the slice ended first.
  bool walkTopics(const BrokerContext& context);
  bool walkGroups(const BrokerContext& context, Consumers* consumers);
  bool walkSubscriptions(const BrokerContext& context, Consumers& consumers, const Group& group);
  bool walkQueues(const BrokerContext& context, const Subscription& subscription);

  void beginGroup(const BrokerContext& context, const Group& group);
  void addLeases(const BrokerContext& context, Consumers& consumers,
                 const Subscription& subscription);
  std::optional<std::int64_t> storeTimeMs(const QueueIndex& queue, const Place& place);
  void copyTotals(const BrokerContext& context);

  Figures figures_;
  StoreTimes earlier_;
  StoreTimes storeTimes_;
  std::optional<Slice> slice_;
  /// Topics and groups created during the snapshot are left out, or a name that is used again could
  /// get two rows.
  std::uint32_t firstNewId_ = 0;

  // Where the next slice goes on. These are ids, since anything may be deleted before it does.
  std::uint32_t nextTopic_ = 0;
  std::uint32_t nextGroup_ = 0;
  std::uint32_t begunGroup_ = 0;  ///< The group of the last row.
  std::uint32_t subscribedTopic_ = 0;
  std::uint32_t nextQueue_ = 0;
};

}  // namespace gantry::broker
