#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "server/broker/charge.h"
#include "server/broker/context.h"
#include "server/broker/produce/checkers.h"

namespace gantry::broker {

/// Sends the checks of one producer group as fast as its producers answer them. A transaction that
/// is due waits here as an id and a time, and costs no reading or writing until someone is asked.
class ProducerGroup {
 public:
  /// Transactions of these kinds take turns, so that a crowd of one cannot hold up the others.
  enum class Lane : std::uint8_t { kFirst, kRepeated, kAbandoned };

  /// No group starts a round while the checks that all groups are reading come to this much.
  static constexpr std::size_t kMaxCheckBytes = 32 << 20;

  /// The memory of all groups.
  struct Totals {
    std::size_t checkBytes = 0;
    std::uint64_t producerBytes = 0;
    std::uint64_t backlogBytes = 0;  ///< Without the 16 bytes of each transaction.
  };

  /// `whenUnused` may destroy the group, which then has no producer and no work.
  ProducerGroup(const BrokerContext& context, Totals& totals, std::function<void()> whenUnused);

  /// The enlistment must not outlive the group.
  [[nodiscard]] Enlistment enlist(Checker checker);
  /// Queues a transaction that has fallen due.
  void add(const record::Hold& half, Lane lane);
  /// Forgets the transactions that wait.
  void clear();
  /// Something may have changed who can be asked, or about what.
  void wake();
  /// Notes what someone has said of a transaction, and counts the checks that this shows to have
  /// been passed over. Returns whether it answers an outstanding check.
  bool hear(RecordBuilder& builder, const record::Hold& half,
            const v1::EndTransactionRequest& request);

  [[nodiscard]] std::size_t producers() const { return checkers_.members().size(); }
  /// How many transactions wait, those that have been decided meanwhile included.
  [[nodiscard]] std::size_t waiting() const;
  /// Whether a producer that answers every check has yet to answer one that still matters.
  [[nodiscard]] bool awaitsAnswer() const;

 private:
  /// Transactions that the same producers can be asked about.
  struct Key {
    std::uint32_t topic = 0;
    std::string account;
    std::string sender;  ///< Empty if it was not live when they fell due.
    Lane lane = Lane::kFirst;

    auto operator<=>(const Key&) const = default;
  };
  struct Due {
    std::uint64_t hold = 0;
    std::int64_t timeMs = 0;
  };
  using Backlogs = std::map<Key, std::deque<Due>>;
  struct Question {
    record::Hold half;
    std::vector<Reply<v1::Check>> recipients;
  };
  /// The work of one record.
  struct Round {
    RecordBuilder builder;
    std::vector<Question> questions;
    std::size_t taken = 0;
    std::size_t bytes = 0;
    bool cutShort = false;  ///< The slice ended before every backlog had had its turn.
  };

  void countMemory();
  void serve();
  void lapse();
  void fill(Round& round);
  /// Deals with the backlog's next transaction. Returns false if that has to wait.
  bool take(Backlogs::iterator backlog, Round& round);
  void send(std::vector<Question> questions, std::size_t bytes);
  void deliver(const Question& question);
  [[nodiscard]] bool hasLiveSender(const record::Hold& half) const;

  const BrokerContext& context_;
  std::size_t& checkBytes_;
  Charge producerMemory_;
  Charge backlogMemory_;
  std::function<void()> whenUnused_;
  Checkers checkers_;
  Backlogs backlogs_;
  Key lastServed_;
  std::size_t passedSinceWake_ = 0;  ///< Backlogs whose turn found no one to ask.
  /// One round's messages are read at a time, so that checks leave in the order of their pacing.
  std::vector<Question> sending_;
  Alarm alarm_;
  /// Nothing announces that a stream has drained, a right has been granted or the disk has room.
  Alarm retry_;
};

}  // namespace gantry::broker
