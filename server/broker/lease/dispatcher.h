#pragma once

#include <absl/container/btree_set.h>

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/broker/catalog.h"
#include "server/broker/context.h"
#include "server/broker/lease/filter_set.h"
#include "server/broker/lease/lease_table.h"
#include "server/broker/lease/picker.h"
#include "server/broker/lease/settlement_queue.h"

namespace gantry::broker {

/// A live consumer of one subscription, on a stream or in plain calls.
class Member {
 public:
  /// What the member can take now.
  struct Demand {
    std::size_t messages = 0;
    std::size_t bytes = 0;
    bool mayOverflow = true;  ///< Whether one message may pass `bytes`.
    bool bound = true;        ///< Whether the lease ends with the member.
    std::int64_t untilMs = 0;
    bool onePerKey = false;  ///< As in `gantry.v1.ReceiveRequest`.
  };

  virtual ~Member() = default;
  /// Nothing while the member has no credit. It must call Dispatcher::offer() when that changes.
  virtual std::optional<Demand> demand() = 0;
  virtual void deliver(v1::Delivery delivery) = 0;
  /// The member's deliveries are in the log, and no more are coming for now.
  virtual void delivered() = 0;
  /// The dispatcher has dropped the member.
  virtual void expelled(const Error& why) = 0;
  [[nodiscard]] virtual bool streams() const = 0;
  /// Whether the member has asked for no more messages, whatever it settles.
  [[nodiscard]] virtual bool paused() const { return false; }
  /// Whether the member calls Receive, and neither holds a message nor waits for one.
  bool idle() { return !streams() && holder.messages == 0 && !demand(); }

  std::string name;
  std::int64_t timeoutMs = 0;
  bool fetches = false;  ///< As in `gantry.v1.SubscribeRequest.Join`.
  Holder holder;

 private:
  friend class Dispatcher;
  std::uint32_t filterBit_ = 0;
  std::optional<std::list<Member*>::iterator> turn_;
};

/// Shares one subscription's messages among its members.
class Dispatcher {
 public:
  /// Deliveries pause while this many messages are leased.
  static constexpr std::size_t kMaxLeased = 1 << 20;

  Dispatcher(Commons& commons, Catalog& catalog, const Subscription& subscription);

  [[nodiscard]] const Subscription& subscription() const { return subscription_; }
  [[nodiscard]] const Topic& topic() const { return topic_; }
  [[nodiscard]] const LeaseTable& leaseTable() const { return *leaseTable_; }
  [[nodiscard]] const FilterSet& filters() const { return filters_; }
  [[nodiscard]] const std::map<std::string, Member*, std::less<>>& members() const {
    return members_;
  }
  [[nodiscard]] const v1::Filter& filterOf(const Member& member) const {
    return filters_.source(member.filterBit_);
  }
  /// The filters that dropAbsentFilters() would drop.
  [[nodiscard]] std::vector<v1::Filter> absentFilters() const;
  /// Fills in `absent_filters` and `passed_over`.
  void reportFilters(v1::Subscription& out) const;

  /// Whether waiting members may yet get messages that are already stored.
  [[nodiscard]] bool searching() const {
    return runner_.set() || picker_->fetcher().busy() || behind() || paused_;
  }
  /// Whether keys are held back that the end of a gathering will let go.
  [[nodiscard]] bool awaitsGathering() const {
    return filters_.gathering() && leaseTable_->holdsKeys();
  }
  /// Whether messages may be waiting for a member to have credit.
  [[nodiscard]] bool awaitsCredit() const { return !awake_.empty() || !parked_.empty(); }

  /// Replaces a member of the same name. The member must leave before it is destroyed.
  Status join(Member& member, const v1::Filter& filter, v1::Order order);
  Status changeFilter(Member& member, const v1::Filter& filter);
  void leave(Member& member, LeaseTable::Loss loss);
  /// Drops every member without ending a lease, as a crash would.
  void dismiss(const Error& why);
  /// The member may have credit.
  void offer(Member& member);
  void offerAll();
  /// Members that are already waiting may now be able to take what they had to leave.
  void unpark();
  /// The lane may have messages.
  void wake(std::int32_t lane);

  /// Lets `change` settle or end leases, and logs the result.
  void amend(const std::function<void(LeaseTable&)>& change);
  /// Applies settlements that have passed checkSettlement(), and calls `done` once they are logged:
  /// at once, unless they take more than a slice or have to wait for others. `done` must not change
  /// the dispatcher.
  void settle(const SettlementQueue::Settlements& settlements, SettlementQueue::Done done);
  /// Makes one unfinished message a dead letter, wherever it is in its lane. A member on a stream
  /// that holds it with later messages of its key is told to join again. Followers with an
  /// invisible time keep their lease. Fails with kNotFound if it is not unfinished, and with
  /// kConflict if the group is over 65,536 messages short of it, or a caller of Receive holds such
  /// messages without that time.
  Status deadLetter(std::int32_t lane, std::uint64_t offset, std::string_view reason);
  /// Stops waiting for the filters that no live member has. A reset calls it before restart(),
  /// which makes the filters of members on a stream absent.
  void dropAbsentFilters();
  /// Ends the members' leases, lets `rewrite` log other progress or another order, and goes on
  /// from there. Members on a stream are told to join again.
  void restart(const std::function<void()>& rewrite);

 private:
  void load();
  void run();
  /// Whether settlements or departures wait. Nothing is lent and nothing expires meanwhile.
  [[nodiscard]] bool behind() const { return !settlements_.empty() || leaseTable_->departing(); }
  void catchUp(Slice& slice);
  void expire(Slice& slice);
  /// As amend(), for a change that may copy messages.
  void amendCopying(const std::function<void(LeaseTable&)>& change);
  [[nodiscard]] bool mayCopyNow() const {
    return context_.journal.committed() >= commons_.copiedTo;
  }
  void awaitCommit();
  void setAlarms();
  /// Gives the windows' memory back, if it is of more use elsewhere.
  void reviewMemory();
  void noteAttendance();
  /// Whether the lane has anything to lend or to look at.
  [[nodiscard]] bool hasMessages(std::int32_t id);
  /// Offers one lane to the waiting members, until one of them gets somewhere with it.
  bool serve(std::int32_t lane, std::vector<Member*>& served, Slice& slice);
  [[nodiscard]] std::int32_t nextLane() const;
  /// How far into the lane's queue the group may go.
  [[nodiscard]] std::uint64_t endOf(std::int32_t lane) const;
  [[nodiscard]] const record::Topic::Barrier* barrier() const;
  void passBarriers();
  void wakeAll();
  void withdraw(Member& member);
  void expel(Member& member, LeaseTable::Loss loss, const Error& why);
  Status agreeOn(v1::Order order, const Member& joiner);
  std::uint32_t addFilter(const v1::Filter& filter, FilterSet::Compiled compiled);
  void filtersChanged();
  [[nodiscard]] bool mayDropFilters() const;
  /// Drops the filters that have been absent for so long, and logs the rest as they are.
  void tendFilters(std::int64_t absentMs = FilterSet::kRememberedMs);
  void announce(const FilterSet::Drop& drop);
  void logTimeout(const Member& member);
  [[nodiscard]] const std::string& groupName() const;
  void note(const Member& member, std::string_view event) const;

  Commons& commons_;
  const BrokerContext& context_;
  Catalog& catalog_;
  const Subscription& subscription_;
  const Topic& topic_;
  FilterSet filters_;
  LendingPace pace_{context_};
  std::optional<LeaseTable> leaseTable_;
  std::optional<Picker> picker_;
  SettlementQueue settlements_;
  std::map<std::string, Member*, std::less<>> members_;
  std::list<Member*> turns_;  ///< Members that may have credit, next first.
  absl::btree_set<std::int32_t> awake_;
  /// Lanes with messages that only a member without credit can take.
  absl::btree_set<std::int32_t> parked_;
  std::int32_t lastLane_ = 0;
  std::size_t runBytes_ = 0;
  int barriersPassed_ = 0;
  int barrierQueuesPassed_ = 0;
  std::uint64_t passedOver_ = 0;  ///< By earlier lease tables.
  std::int64_t unattendedSinceMs_ = 0;
  bool paused_ = false;  ///< Settlements and expiries wait for a commit, or for a read.
  /// Shared, so that a callback can tell whether the dispatcher is still there.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  Alarm runner_;
  Alarm catchUp_;
  Alarm memoryReview_;
  Alarm deadline_;
  Alarm grace_;
  Alarm absence_;
  Alarm gathering_;
};

}  // namespace gantry::broker
