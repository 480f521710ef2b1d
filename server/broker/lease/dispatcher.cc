#include "server/broker/lease/dispatcher.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "server/base/logging.h"
#include "server/base/same_proto.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

using Loss = LeaseTable::Loss;

/// After this much work the other subscriptions get a turn, even if the slice goes on.
constexpr std::size_t kStepsPerRun = 64;
constexpr std::size_t kBytesPerRun = 1 << 20;
/// Copies of this size wait for each other's commits.
constexpr std::uint64_t kLargeCopyBytes = 256 << 10;
/// How often windows are looked at that have this many messages waiting, and how often smaller
/// ones.
constexpr std::size_t kManyWaiting = 256;
constexpr std::int64_t kLargeWindowReviewMs = 1000;
constexpr std::int64_t kSmallWindowReviewMs = 60'000;
/// How long a subscription without members keeps its windows while there is memory to spare.
constexpr std::int64_t kUnattendedWindowMs = 600'000;
/// How often the time that filters have been absent is logged, and so how much a crash adds to it.
constexpr std::int64_t kAbsenceLogMs = 60'000;

const char* describe(v1::Order order) {
  if (order == v1::ORDER_NONE) return "concurrently";
  return order == v1::ORDER_KEY ? "in key order" : "in queue order";
}

std::string describe(const v1::Filter& filter) {
  if (filter.has_sql()) return "SQL filter " + wire::quoted(filter.sql());
  return "tag filter " + wire::quoted(filter.tags().empty() ? "*" : filter.tags());
}

/// The live member whose leases include later messages of the same key as this leased one, if any.
Member* holderOfFollowers(const Dispatcher& dispatcher, std::int32_t id, std::uint64_t offset) {
  const auto lane = dispatcher.leaseTable().lanes().find(id);
  if (lane == dispatcher.leaseTable().lanes().end()) return nullptr;
  const Slot* slot = lane->second.find(offset);
  if (slot == nullptr || !slot->leased) return nullptr;
  for (const std::uint64_t follower : lane->second.leasedBehind(offset)) {
    const Holder* holder = lane->second.find(follower)->holder;
    if (holder == nullptr) continue;
    for (const auto& [name, member] : dispatcher.members()) {
      if (&member->holder == holder) return member;
    }
    break;  // They came in one delivery, so no other member has them.
  }
  return nullptr;
}

}  // namespace

Dispatcher::Dispatcher(Commons& commons, Catalog& catalog, const Subscription& subscription)
    : commons_(commons),
      context_(commons.context),
      catalog_(catalog),
      subscription_(subscription),
      topic_(*context_.state.topic(subscription.def.topic())),
      filters_(commons, subscription.def),
      settlements_(commons),
      unattendedSinceMs_(context_.clock.steadyMs()),
      runner_(context_.alarms, Timeline::kSteady, [this] { run(); }),
      catchUp_(context_.alarms, Timeline::kSteady, [this] { catchUp(context_.alarms.slice()); }),
      memoryReview_(context_.alarms, Timeline::kSteady, [this] { reviewMemory(); }),
      deadline_(context_.alarms, Timeline::kCalendar, [this] { expire(context_.alarms.slice()); }),
      grace_(context_.alarms, Timeline::kSteady, [this] { amend(&LeaseTable::departOrphans); }),
      absence_(context_.alarms, Timeline::kCalendar, [this] { tendFilters(); }),
      gathering_(context_.alarms, Timeline::kSteady, [this] { tendFilters(); }) {
  load();
}

void Dispatcher::load() {
  const auto wake = [this](std::int32_t lane) { this->wake(lane); };
  picker_.reset();
  if (leaseTable_) passedOver_ += leaseTable_->passedOver();
  leaseTable_.emplace(commons_, catalog_, subscription_, filters_, wake);
  picker_.emplace(context_, subscription_, *leaseTable_, filters_, wake);
  barriersPassed_ = barrierQueuesPassed_ = 0;
  setAlarms();
  if (!leaseTable_->orphans().empty()) {
    grace_.armNoLaterThan(context_.clock.steadyMs() + subscription_.def.member_timeout_ms());
  }
  wakeAll();
}

void Dispatcher::amend(const std::function<void(LeaseTable&)>& change) {
  change(*leaseTable_);
  leaseTable_->save();
  setAlarms();
}

void Dispatcher::setAlarms() {
  if (const auto entry = leaseTable_->takeEntryToFetch(); entry && !std::exchange(paused_, true)) {
    context_.logReader.fetch({*entry}, [this, alive = std::weak_ptr(alive_)] {
      if (alive.expired()) return;
      paused_ = false;
      Slice own(context_.clock);
      behind() ? catchUp(own) : expire(own);
    });
  }
  if (!paused_) {
    if (behind()) {
      catchUp_.armNow();
    } else {
      deadline_.armNoLaterThan(leaseTable_->nextDeadlineMs());
    }
  }
  if (const bool many = leaseTable_->waiting() >= kManyWaiting;
      many || (members_.empty() && leaseTable_->waiting() > 0)) {
    memoryReview_.armNoLaterThan(context_.clock.steadyMs() +
                                 (many ? kLargeWindowReviewMs : kSmallWindowReviewMs));
  }
}

void Dispatcher::amendCopying(const std::function<void(LeaseTable&)>& change) {
  const store::LogOffset before = context_.journal.log().end();
  amend(change);
  const store::LogOffset after = context_.journal.log().end();
  if (after - before >= kLargeCopyBytes) commons_.copiedTo = after;
}

void Dispatcher::awaitCommit() {
  if (std::exchange(paused_, true)) return;
  context_.journal.afterCommit([this, alive = std::weak_ptr(alive_)] {
    if (alive.expired()) return;
    paused_ = false;
    setAlarms();
  });
}

void Dispatcher::settle(const SettlementQueue::Settlements& settlements,
                        SettlementQueue::Done done) {
  SettlementQueue::Progress progress{.arrivalMs = context_.clock.nowMs()};
  if (settlements_.empty() && (mayCopyNow() || std::ranges::none_of(settlements, mayCopy))) {
    Slice slice(context_.clock);
    bool whole = false;
    amendCopying([&](LeaseTable& table) { whole = progress.advance(settlements, table, slice); });
    if (whole) return done(std::move(progress.stale));
  }
  if (const Status room = settlements_.checkRoom(); !room) return done(room.error());
  settlements_.push(settlements, std::move(progress), std::move(done));
  setAlarms();
}

void Dispatcher::catchUp(Slice& slice) {
  if (!mayCopyNow()) return awaitCommit();
  amendCopying([&](LeaseTable& table) {
    settlements_.advance(table, slice);
    table.endDepartures(slice);
  });
  settlements_.report();
  if (!behind()) offerAll();
}

void Dispatcher::expire(Slice& slice) {
  if (behind()) return;
  if (!mayCopyNow()) return awaitCommit();
  amendCopying([&](LeaseTable& table) { table.expire(slice); });
  offerAll();
}

void Dispatcher::reviewMemory() {
  const bool needed =
      members_.empty() ? commons_.windowsAreScarce() : commons_.isOverShare(leaseTable_->bytes());
  const bool unused =
      members_.empty() && context_.clock.steadyMs() >= unattendedSinceMs_ + kUnattendedWindowMs;
  if (needed || unused) {
    context_.alarms.slice().spend(leaseTable_->waiting() + leaseTable_->leased());
    leaseTable_->fold(/*all=*/needed);
    wakeAll();
  }
  setAlarms();
}

void Dispatcher::noteAttendance() {
  const Commons::Key key{subscription_.def.topic(), subscription_.def.group()};
  if (members_.empty()) {
    commons_.attended.erase(key);
    unattendedSinceMs_ = context_.clock.steadyMs();
  } else {
    commons_.attended.emplace(key, this);
  }
}

void Dispatcher::restart(const std::function<void()>& rewrite) {
  std::vector<Member*> streaming;
  for (const auto& [name, member] : members_) {
    if (member->streams()) streaming.push_back(member);
    amend([holder = &member->holder](LeaseTable& table) { table.endLeases(*holder, Loss::kLeft); });
  }
  for (Member* member : streaming) {
    expel(*member, Loss::kLeft, {ErrorCode::kStaleLease, "the group was reset. Join again"});
  }
  while (leaseTable_->departing()) {
    Slice slice(context_.clock);
    amend([&](LeaseTable& table) { table.endDepartures(slice); });
  }
  rewrite();
  load();
}

Status Dispatcher::deadLetter(std::int32_t lane, std::uint64_t offset, std::string_view reason) {
  passBarriers();
  const std::uint64_t end = context_.state.queue(subscription_, lane) == nullptr ? 0 : endOf(lane);
  // A member goes on with the followers if it finishes the message, and abandons them if it fails
  // it. So they can neither be lent to another behind its back, nor stay with it for good.
  Member* const holder = holderOfFollowers(*this, lane, offset);
  if (holder != nullptr && !holder->streams()) {
    return Error(
        ErrorCode::kConflict,
        fmt::format("member {} holds the message with later ones of its key, and cannot be "
                    "told to give them up. Nothing was changed. Skip it while it waits "
                    "after a failure, or stop that member first",
                    wire::quoted(holder->name)));
  }
  Status status;
  amend([&](LeaseTable& table) { status = table.deadLetter(lane, offset, end, reason); });
  if (holder != nullptr && holderOfFollowers(*this, lane, offset) == nullptr) {
    expel(*holder, Loss::kLeft,
          {ErrorCode::kStaleLease, "a message that the member held was skipped. Join again"});
  }
  offerAll();  // A holder may have credit again.
  return status;
}

Status Dispatcher::join(Member& member, const v1::Filter& filter, v1::Order order) {
  Result<FilterSet::Compiled> compiled = filters_.check(filter);
  if (!compiled) return compiled.error();
  if (Status agreed = agreeOn(order, member); !agreed) return agreed;
  const std::uint32_t filtersBefore = filters_.bits();
  const std::uint32_t bit = addFilter(filter, std::move(*compiled));
  if (const auto same = members_.find(member.name); same != members_.end()) {
    expel(*same->second, Loss::kReplaced,
          {ErrorCode::kStaleLease,
           fmt::format("another consumer has joined as {}", wire::quoted(member.name))});
  }
  member.filterBit_ = bit;
  member.holder.hash = wire::stableHash(member.name) | 1;
  members_.emplace(member.name, &member);
  noteAttendance();
  // A returning stream has finished its work. A caller of Receive may still be at it.
  if (member.streams()) {
    amend([&](LeaseTable& table) {
      for (Holder& orphan : table.orphans()) {
        if (orphan.hash == member.holder.hash) table.depart(orphan, Loss::kReplaced);
      }
    });
  }
  if ((filtersBefore & bit) == 0) {
    filtersChanged();
  } else if (members_.size() == 1) {
    wakeAll();  // The joiner replaced the last member, and wake() did nothing in between.
  }
  logTimeout(member);
  note(member, "joins");
  return {};
}

const std::string& Dispatcher::groupName() const {
  return context_.state.group(subscription_.def.group())->def.name();
}

void Dispatcher::note(const Member& member, std::string_view event) const {
  logDebug(fmt::format("member {} {} group {} on topic {}", wire::quoted(member.name), event,
                       groupName(), topic_.def.name()));
}

Status Dispatcher::agreeOn(v1::Order order, const Member& joiner) {
  if (order == subscription_.def.order()) return {};
  std::vector<Member*> idle;
  for (const auto& [name, member] : members_) {
    if (name != joiner.name && !member->idle()) {
      return Error(ErrorCode::kConflict,
                   fmt::format("the group's members consume topic {} {}, and this one would {}. "
                               "Stop them first, or use another group",
                               wire::quoted(topic_.def.name()), describe(subscription_.def.order()),
                               describe(order)));
    }
    idle.push_back(member);
  }
  for (Member* member : idle) {
    expel(*member, Loss::kReplaced, {ErrorCode::kStaleLease, "the group's order has changed"});
  }
  record::Subscription def = subscription_.def;
  def.set_order(order);
  restart([&] { catalog_.define(def); });
  return {};
}

Status Dispatcher::changeFilter(Member& member, const v1::Filter& filter) {
  if (sameFilter(filter, filterOf(member))) return {};
  Result<FilterSet::Compiled> compiled = filters_.check(filter);
  if (!compiled) return compiled.error();
  filters_.remove(std::exchange(member.filterBit_, addFilter(filter, std::move(*compiled))));
  filtersChanged();
  return {};
}

std::uint32_t Dispatcher::addFilter(const v1::Filter& filter, FilterSet::Compiled compiled) {
  // The review is logged first, so that a crash cannot leave the filter known without it.
  if (filters_.owesPassedOver(filter)) amend(&LeaseTable::reviewPassedOver);
  return filters_.add(filter, std::move(compiled));
}

void Dispatcher::filtersChanged() {
  tendFilters();
  leaseTable_->filtersChanged();
  wakeAll();
  if (std::popcount(filters_.bits()) > 1) {
    logWarning(fmt::format("the members of group {} have different filters on topic {}",
                           groupName(), topic_.def.name()));
  }
}

bool Dispatcher::mayDropFilters() const {
  return context_.state.formatLevel() >= kFormatLevel2 && !context_.masterless();
}

std::vector<v1::Filter> Dispatcher::absentFilters() const {
  return mayDropFilters() ? filters_.absent() : std::vector<v1::Filter>();
}

void Dispatcher::dropAbsentFilters() { tendFilters(0); }

void Dispatcher::tendFilters(std::int64_t absentMs) {
  const bool drops = mayDropFilters();
  const FilterSet::Drop drop = drops ? filters_.drop(absentMs) : FilterSet::Drop();
  if (!drops) filters_.generalize();
  const bool gathered = filters_.advanceOpening();
  record::Subscription def = subscription_.def;
  filters_.describe(def);
  if (!drops) def.clear_absent_ms();
  if (!sameProto(def, subscription_.def)) catalog_.define(def);

  absence_.cancel();
  if (const std::int64_t dueMs = filters_.nextDropMs(); dueMs != kNever) {
    absence_.armNoLaterThan(
        std::min(context_.clock.afterMs(kAbsenceLogMs), drops ? dueMs : kNever));
  }
  if (const std::int64_t endMs = filters_.openingEndMs(); endMs != kNever) {
    absence_.armNoLaterThan(std::min(context_.clock.afterMs(kAbsenceLogMs), endMs));
  }
  gathering_.cancel();
  gathering_.armNoLaterThan(filters_.gatheringEndMs());
  if (drop.dropped.empty() && !gathered) return;
  announce(drop);
  leaseTable_->filtersChanged();
  wakeAll();
}

void Dispatcher::announce(const FilterSet::Drop& drop) {
  context_.meters.add(subscription_.def.group(), &GroupCounts::droppedFilters, drop.dropped.size());
  for (const v1::Filter& filter : drop.dropped) {
    logWarning(fmt::format(
        "group {} has dropped the {} on topic {}, which no member has. Messages that only it "
        "matches are passed over. A member that returns with it gets those that are still stored",
        groupName(), describe(filter), topic_.def.name()));
  }
  for (const v1::Filter& filter : drop.forgotten) {
    logWarning(fmt::format(
        "group {} has dropped too many filters on topic {}, and has forgotten the {}. Only a reset "
        "now gives a member with it what was passed over",
        groupName(), topic_.def.name(), describe(filter)));
  }
}

void Dispatcher::reportFilters(v1::Subscription& out) const {
  for (v1::Filter& filter : filters_.absent()) {
    *out.add_absent_filters()->mutable_filter() = std::move(filter);
  }
  for (const record::Subscription::DroppedFilter& dropped : subscription_.def.dropped_filters()) {
    v1::Subscription::AbsentFilter& reported = *out.add_absent_filters();
    *reported.mutable_filter() = dropped.filter();
    reported.set_dropped_time_ms(dropped.time_ms());
  }
  out.set_passed_over(passedOver_ + leaseTable_->passedOver());
}

void Dispatcher::logTimeout(const Member& member) {
  const bool alone = members_.size() == 1 && leaseTable_->orphans().empty();
  const std::int64_t loggedMs = subscription_.def.member_timeout_ms();
  const std::int64_t timeoutMs = std::max(member.timeoutMs, alone ? 0 : loggedMs);
  if (timeoutMs == loggedMs) return;
  record::Subscription def = subscription_.def;
  def.set_member_timeout_ms(timeoutMs);
  catalog_.define(def);
}

void Dispatcher::leave(Member& member, Loss loss) {
  note(member, "leaves");
  withdraw(member);
  members_.erase(member.name);
  noteAttendance();
  amend([&](LeaseTable& table) { table.depart(member.holder, loss); });
  filters_.remove(member.filterBit_);
  if ((filters_.bits() & member.filterBit_) != 0) return;
  filtersChanged();
  if (!members_.empty()) logTimeout(*members_.begin()->second);
}

void Dispatcher::expel(Member& member, Loss loss, const Error& why) {
  leave(member, loss);
  member.expelled(why);
}

void Dispatcher::dismiss(const Error& why) {
  const auto members = std::exchange(members_, {});
  for (const auto& [name, member] : members) {
    withdraw(*member);
    filters_.remove(member->filterBit_);
  }
  noteAttendance();
  absence_.cancel();
  gathering_.cancel();
  settlements_.fail(why);
  // The log knows the holders only by hash, so this lets go of the members.
  if (!members.empty()) load();
  for (const auto& [name, member] : members) member->expelled(why);
}

void Dispatcher::offer(Member& member) {
  if (!member.turn_) member.turn_ = turns_.insert(turns_.end(), &member);
  unpark();
}

void Dispatcher::unpark() {
  awake_.merge(parked_);
  if (!awake_.empty() && !turns_.empty()) runner_.armNow();
}

void Dispatcher::offerAll() {
  for (const auto& [name, member] : members_) offer(*member);
}

void Dispatcher::withdraw(Member& member) {
  if (member.turn_) turns_.erase(*member.turn_);
  member.turn_.reset();
}

void Dispatcher::wake(std::int32_t lane) {
  if (members_.empty()) return;  // The first member to join wakes them all.
  awake_.insert(lane);
  if (!turns_.empty()) runner_.armNow();
}

void Dispatcher::wakeAll() {
  if (members_.empty()) return;
  for (auto lane = wire::kRetryLane; lane < std::ssize(topic_.queues); ++lane) {
    const QueueIndex* queue = context_.state.queue(subscription_, lane);
    if (queue == nullptr) continue;
    if (subscription_.cursor(lane).lag(queue->committed()) > 0 || leaseTable_->sweeping(lane))
      wake(lane);
  }
}

std::int32_t Dispatcher::nextLane() const {
  if (topic_.def.settings().priority_levels() > 0) {
    return *awake_.begin() == wire::kRetryLane ? wire::kRetryLane : *awake_.rbegin();
  }
  const auto next = awake_.upper_bound(lastLane_);
  return next == awake_.end() ? *awake_.begin() : *next;
}

const record::Topic::Barrier* Dispatcher::barrier() const {
  const bool ahead = leaseTable_->ordered() && barriersPassed_ < topic_.def.barriers_size();
  return ahead ? &topic_.def.barriers(barriersPassed_) : nullptr;
}

void Dispatcher::passBarriers() {
  while (const record::Topic::Barrier* next = barrier()) {
    for (int& queue = barrierQueuesPassed_; queue < next->ends_size(); ++queue) {
      if (subscription_.cursors[queue].oldestUnfinished() < next->ends(queue)) return;
    }
    ++barriersPassed_;
    barrierQueuesPassed_ = 0;
    wakeAll();
  }
}

std::uint64_t Dispatcher::endOf(std::int32_t lane) const {
  const std::uint64_t committed = context_.state.queue(subscription_, lane)->committed();
  const record::Topic::Barrier* next = barrier();
  if (next == nullptr || lane == wire::kRetryLane) return committed;
  return lane < next->ends_size() ? std::min(committed, next->ends(lane)) : 0;
}

void Dispatcher::run() {
  if (!pace_.allows(leaseTable_->outcomes())) {
    if (!members_.empty())
      runner_.armNoLaterThan(context_.clock.steadyMs() + LendingPace::kRetryMs);
    return;
  }
  Slice& slice = context_.alarms.slice();
  if (picker_->judging()) picker_->resumeJudging(slice);
  passBarriers();
  std::vector<Member*> served;
  runBytes_ = 0;
  std::size_t steps = 0;
  Fetcher& fetcher = picker_->fetcher();
  const bool prioritised = topic_.def.settings().priority_levels() > 0;
  const auto hasWork = [&] {
    return !awake_.empty() && !turns_.empty() && leaseTable_->leased() < kMaxLeased &&
           !fetcher.saturated() && !behind();
  };
  for (; hasWork() && steps < kStepsPerRun && runBytes_ < kBytesPerRun && !slice.spent(); ++steps) {
    const std::int32_t turn = nextLane();
    const auto awake = [this](std::int32_t lane) { return awake_.contains(lane); };
    const std::int32_t id = prioritised ? turn : fetcher.moreUrgent(turn, awake).value_or(turn);
    const bool progressed = serve(id, served, slice);
    slice.spend(1);
    if (!progressed && turns_.empty()) break;  // No member had room, so the lane keeps its turn.
    if (id == turn) lastLane_ = turn;
    if (progressed) continue;
    // A priority that is coming in from the disk is worth waiting for.
    if (prioritised && fetcher.awaits(id)) break;
    awake_.erase(id);
    if (fetcher.awaits(id)) continue;
    fetcher.forget(id);
    if (hasMessages(id)) parked_.insert(id);
  }
  amend([](LeaseTable&) {});
  for (Member* member : served) member->delivered();
  if (picker_->judging() || (hasWork() && !(prioritised && fetcher.awaits(nextLane()))))
    runner_.armNow();
}

bool Dispatcher::hasMessages(std::int32_t id) {
  const InFlightWindow& lane = leaseTable_->lane(id);
  return lane.ready() > 0 || !lane.suspects().empty() || lane.next() < endOf(id) || lane.folded() ||
         leaseTable_->sweeping(id);
}

bool Dispatcher::serve(std::int32_t id, std::vector<Member*>& served, Slice& slice) {
  if (!hasMessages(id)) return false;
  const InFlightWindow& lane = leaseTable_->lane(id);
  const std::uint64_t end = endOf(id);
  const std::uint64_t unread =
      (end > lane.next() ? end - lane.next() : 0) +
      (leaseTable_->sweeping(id) ? lane.next() - leaseTable_->sweptTo(id) : 0);
  // A short queue is split, so that every waiting member gets work.
  const std::size_t share =
      std::max<std::size_t>((unread + lane.size() + turns_.size() - 1) / turns_.size(), 1);
  std::uint32_t filtersTried = 0;
  for (auto turn = turns_.begin(); turn != turns_.end() && filtersTried != filters_.bits();) {
    Member& member = **turn++;
    const std::optional<Member::Demand> demand = member.demand();
    if (!demand) {
      withdraw(member);
      continue;
    }
    if ((filtersTried & member.filterBit_) != 0) continue;
    Picker::Pick pick = picker_->pick(id,
                                      {.want = {std::min(demand->messages, share), demand->bytes,
                                                member.filterBit_, demand->onePerKey},
                                       .mayOverflow = demand->mayOverflow,
                                       .end = end,
                                       .lease = ++commons_.leases,
                                       .holder = demand->bound ? &member.holder : nullptr,
                                       .untilMs = demand->untilMs,
                                       .fetches = member.fetches},
                                      slice);
    if (pick.delivery) {
      runBytes_ += pick.delivery->batch().size();
      turns_.splice(turns_.end(), turns_, *member.turn_);
      member.deliver(std::move(*pick.delivery));
      if (std::ranges::find(served, &member) == served.end()) served.push_back(&member);
    }
    if (pick.progressed) return true;
    if (picker_->fetcher().awaits(id)) return false;
    if (demand->mayOverflow && !member.holder.holdsSuspect) filtersTried |= member.filterBit_;
  }
  return false;
}

}  // namespace gantry::broker
