#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "server/base/slice.h"
#include "server/broker/context.h"
#include "server/broker/lease/consumers.h"

/// Describes the state for operators. None of it changes anything.
namespace gantry::broker {

enum class Detail { kSummary, kFull };

v1::Topic reportTopic(const BrokerContext& context, const Topic& topic, Detail detail);

/// The description of one group. It is made in slices, so a large one is not of one instant.
class GroupReport {
 public:
  /// From this size on the report gets no more queues, members, blocked keys or absent filters.
  static constexpr std::size_t kMaxDetailBytes = 16 << 20;

  GroupReport(const BrokerContext& context, Consumers& consumers, const Group& group,
              Detail detail);

  /// Returns whether the report is complete, or the group has been deleted.
  bool advance(Slice& slice);
  [[nodiscard]] bool hasBlockedKeys() const { return !blocked_.empty(); }
  /// For a background thread, once the report is complete. Adds what only the blocked keys'
  /// messages tell.
  void readBlockedKeys();
  [[nodiscard]] v1::Group take() { return std::move(report_); }

 private:
  struct Blocked {
    v1::Subscription::BlockedKey* key;
    store::Location location;
    bool retry;
    bool byKey;
  };

  [[nodiscard]] bool hasRoom() const { return bytes_ < kMaxDetailBytes; }
  void begin(const Subscription& subscription, Slice& slice);
  /// Returns false if the slice ended first.
  bool addQueues(const Subscription& subscription, Slice& slice);
  void addMembers(const Dispatcher& dispatcher, v1::Subscription& out);
  /// Returns how many failed messages it has looked at.
  std::size_t addBlockedKeys(const Dispatcher& dispatcher, v1::Subscription& out);

  const BrokerContext& context_;
  Consumers& consumers_;
  const std::uint32_t group_;
  const Detail detail_;
  v1::Group report_;
  std::size_t bytes_ = 0;
  std::vector<Blocked> blocked_;
  /// Where the next slice goes on: a topic's id, and its next queue if its row is begun.
  std::uint32_t topic_ = 0;
  std::optional<std::size_t> nextQueue_;
};

/// Answers with the group's full description, or with the error.
void describeGroup(const BrokerContext& context, Consumers& consumers,
                   const Result<const Group*>& group, Reply<v1::GroupResponse> reply);

}  // namespace gantry::broker
