#pragma once

#include <absl/container/node_hash_map.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>

#include "server/broker/checker.h"
#include "server/broker/context.h"
#include "server/broker/idle_state.h"
#include "server/broker/produce/producer_group.h"
#include "server/broker/produce/schedule.h"

namespace gantry::broker {

/// Decides half messages, and hands those that stay undecided to their groups to be checked.
class Transactions {
 public:
  explicit Transactions(const BrokerContext& context);

  /// A decision reads its message, and a commit copies it. So decisions wait, in order, while
  /// those before them have handled more than a record's worth that is not yet committed.
  void end(const v1::EndTransactionRequest& request, Reply<v1::Done> reply, const Actor& actor);
  void end(const v1::EndTransactionsRequest& request, Reply<v1::EndTransactionsResponse> reply,
           const Actor& actor);
  /// Fails if the producers have used up their memory.
  [[nodiscard]] Result<Enlistment> enlist(Checker checker);
  void poll();
  void addTo(IdleState& idleState) const;

 private:
  [[nodiscard]] bool hasRoomToDecide() const {
    return !fetching_ && decidedBytes_ < RecordBuilder::kFullBytes;
  }
  /// Makes the decisions that `response` lacks while there is room. Returns whether that was all.
  bool endSome(const v1::EndTransactionsRequest& request, const Actor& actor,
               v1::EndTransactionsResponse& response);
  /// Nothing if the message is being fetched from the disk. The call must then join `waiting_`.
  std::optional<Status> endOne(const v1::EndTransactionRequest& request, const Actor& actor);
  void endWaiting(Slice& slice);
  std::optional<Status> endUndecided(const record::Hold& half,
                                     const v1::EndTransactionRequest& request);
  Status decide(RecordBuilder& builder, const record::Hold& half, std::string_view entry,
                v1::Decision decision);
  ProducerGroup& groupNamed(const std::string& name);
  void handOverDue();
  /// Whether the groups' memory has room for this group to take a transaction. Groups without
  /// producers get only half of it, so they cannot keep the others from being checked.
  [[nodiscard]] bool hasRoomIn(const std::string& group) const;
  void warnOfMemory(std::string_view effect);
  /// Keeps the groups' memory in proportion to the transactions that are still undecided.
  void dropDecided();
  /// Takes back all that the groups were handed, and starts again with the soonest.
  void rewind();

  const BrokerContext& context_;
  ProducerGroup::Totals totals_;
  absl::node_hash_map<std::string, ProducerGroup> groups_;
  /// The half messages before this place in their schedule wait in their groups. The first poll()
  /// rewinds it. Until then a correction of the log's time may still move them to any place.
  Holds::Position handedOver_ = HoldIndex::kEnd;
  std::uint64_t newestHandedOver_ = 0;  ///< A hold id.
  std::uint64_t handedOverSinceTally_ = 0;
  bool passedOver_ = false;  ///< Half messages before `handedOver_` found no room: rewind later.
  std::int64_t nextWarningMs_ = 0;
  std::uint64_t topicsVersion_ = 0;
  /// The size of the messages whose decisions have yet to be committed.
  std::size_t decidedBytes_ = 0;
  bool fetching_ = false;
  /// Calls that wait for room. Each returns whether it has been answered.
  std::deque<std::function<bool()>> waiting_;
  Alarm roomToDecide_;
  Alarm alarm_;
  Alarm rewind_;
  Alarm pause_;          ///< Set while the disk is behind, or too full.
  Schedule rolledBack_;  ///< Releases the transactions that version 0.1 gave up on.
};

}  // namespace gantry::broker
