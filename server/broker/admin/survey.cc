#include "server/broker/admin/survey.h"

#include "server/broker/admin/in_slices.h"
#include "server/broker/lease/consumers.h"
#include "server/broker/retention/log_holders.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

constexpr std::size_t kStepsPerSurveyRow = 16;
constexpr std::size_t kStepsPerPlace = 4;
constexpr std::size_t kCursorsPerSpending = 16;

template <typename Counts>
Counts countsOf(const absl::flat_hash_map<std::uint32_t, Counts>& all, std::uint32_t id) {
  const auto found = all.find(id);
  return found == all.end() ? Counts() : found->second;
}

std::uint64_t msSince(const Core& core, std::int64_t timeMs) {
  return std::max<std::int64_t>(core.clock.nowMs() - timeMs, 0);
}

}  // namespace

bool Survey::advance(const Core& core, Consumers* consumers) {
  figures_.master &= consumers != nullptr;
  slice_.emplace(core.clock);
  if (firstNewId_ == 0) {
    firstNewId_ = core.state.nextId();
    figures_.topics.reserve(core.state.census().topics);
    figures_.groups.reserve(core.state.groups().size());
  }
  if (!walkTopics(core) || !walkGroups(core, consumers)) return false;
  // After a restart the oldest transaction may lie behind many that have been decided.
  const Holds::Page oldest = core.state.holds().transactions(0, 1);
  if (oldest.holds.empty() && oldest.rest != HoldIndex::kEnd && core.journal.health()) return false;
  copyTotals(core);
  if (consumers != nullptr) {
    figures_.windowBytes = consumers->commons().windowBytes;
    figures_.filterBytes = consumers->commons().filterBytes;
  }
  figures_.maxWindowBytes = core.options.maxWindowBytes;
  figures_.maxFilterBytes = core.options.maxFilterBytes;
  return true;
}

bool Survey::walkTopics(const Core& core) {
  const auto& topics = core.state.topics();
  for (auto each = topics.lower_bound(nextTopic_); each != topics.end(); ++each) {
    if (slice_->spent()) return false;
    slice_->spend(kStepsPerSurveyRow);
    const auto& [id, topic] = *each;
    if (id >= firstNewId_) break;
    nextTopic_ = id + 1;
    if (wire::isGroupTopic(topic.def.name())) continue;
    figures_.topics.push_back({topic.def.name(), countsOf(core.meters.topics, id)});
  }
  return true;
}

bool Survey::walkGroups(const Core& core, Consumers* consumers) {
  const auto& groups = core.state.groups();
  for (auto each = groups.lower_bound(nextGroup_); each != groups.end(); ++each) {
    if (slice_->spent()) return false;
    const auto& [id, group] = *each;
    if (id >= firstNewId_) break;
    if (id != begunGroup_) beginGroup(core, group);
    if (consumers != nullptr && !walkSubscriptions(core, *consumers, group)) return false;
    nextGroup_ = id + 1;
  }
  return true;
}

void Survey::beginGroup(const Core& core, const Group& group) {
  slice_->spend(kStepsPerSurveyRow);
  begunGroup_ = group.def.id();
  subscribedTopic_ = nextQueue_ = 0;
  GroupRow& row = figures_.groups.emplace_back();
  row.name = group.def.name();
  row.counts = countsOf(core.meters.groups, begunGroup_);
  if (const Topic* dead = core.state.deadLettersOf(group)) {
    row.backlog.deadLetters = dead->awaitingHandling();
  }
}

bool Survey::walkSubscriptions(const Core& core, Consumers& consumers, const Group& group) {
  const auto& all = group.subscriptions;
  for (auto each = all.lower_bound(subscribedTopic_); each != all.end(); ++each) {
    const auto& [topic, subscription] = *each;
    if (std::exchange(subscribedTopic_, topic) != topic) nextQueue_ = 0;
    if (!walkQueues(core, subscription)) return false;
    addLeases(core, consumers, subscription);
  }
  return true;
}

bool Survey::walkQueues(const Core& core, const Subscription& subscription) {
  const Topic& topic = *core.state.topic(subscription.def.topic());
  Backlog& backlog = figures_.groups.back().backlog;
  std::int64_t oldestMs = kNever;
  for (; nextQueue_ < subscription.cursors.size() && !slice_->spent(); ++nextQueue_) {
    if (nextQueue_ % kCursorsPerSpending == 0) slice_->spend(kCursorsPerSpending);
    const Cursor& cursor = subscription.cursors[nextQueue_];
    const QueueIndex& queue = topic.queues[nextQueue_];
    const std::uint64_t lag = cursor.lag(queue.end());
    if (lag == 0) continue;
    backlog.lag += lag;
    const Place place{topic.def.id(), nextQueue_, cursor.oldestUnfinished()};
    oldestMs = std::min(oldestMs, storeTimeMs(queue, place).value_or(kNever));
  }
  if (oldestMs != kNever) {
    backlog.oldestAgeMs = std::max(backlog.oldestAgeMs, msSince(core, oldestMs));
  }
  return nextQueue_ == subscription.cursors.size();
}

std::optional<std::int64_t> Survey::storeTimeMs(const QueueIndex& queue, const Place& place) {
  slice_->spend(kStepsPerPlace);
  if (const auto known = storeTimes_.find(place); known != storeTimes_.end()) return known->second;
  if (storeTimes_.size() == kMaxPlaces) return std::nullopt;
  if (const auto known = earlier_.find(place); known != earlier_.end()) {
    return storeTimes_[place] = known->second;
  }
  slice_->spend(kStepsPerIndexRead);
  const std::vector<IndexEntry> entries = queue.read(std::get<2>(place), 1);
  if (entries.empty()) return std::nullopt;
  return storeTimes_[place] = entries.front().storeTimeMs;
}

void Survey::addLeases(const Core& core, Consumers& consumers, const Subscription& subscription) {
  slice_->spend(kStepsPerSurveyRow);
  const Dispatcher& dispatcher = consumers.dispatcher(subscription);
  Backlog& backlog = figures_.groups.back().backlog;
  backlog.inFlight += dispatcher.book().leased();
  backlog.members += dispatcher.members().size();
  backlog.retrying += core.state.retrying(subscription);
  backlog.logHolds += holdsLogPastAge(core, subscription) ? 1 : 0;
  for (const auto& [id, lane] : dispatcher.book().lanes()) {
    slice_->spend(1 + kStepsPerPlace * lane.errors().size());
    for (const auto& [offset, error] : lane.errors()) {
      if (lane.leads(offset, *lane.find(offset))) ++backlog.blockedKeys;
    }
  }
}

void Survey::copyTotals(const Core& core) {
  const Holds& holds = core.state.holds();
  const store::CommitLog& log = core.journal.log();
  figures_.totals = core.meters.totals;
  figures_.formatLevel = core.state.formatLevel();
  figures_.queues = core.state.census().queues;
  figures_.timers = holds.total(record::Hold::TIMER);
  figures_.openTransactions = holds.total(record::Hold::HALF) - holds.abandoned();
  figures_.exhaustedTransactions = holds.abandoned();
  if (figures_.master && holds.total(record::Hold::HALF) > 0) {
    for (const record::Hold& oldest : holds.transactions(0, 1).holds) {
      figures_.oldestTransactionAgeMs = msSince(core, oldest.store_time_ms());
    }
  }
  if (figures_.master && holds.notBeforeMs(record::Hold::TIMER) < core.clock.nowMs()) {
    for (const record::Hold& next : holds.page(record::Hold::TIMER, {}, 1).holds) {
      figures_.timerOverdueMs = msSince(core, std::max(next.due_time_ms(), next.store_time_ms()));
    }
  }
  figures_.logBytes = log.end() - log.begin();
  figures_.uncommittedBytes =
      log.end() - std::clamp(core.journal.committed(), log.begin(), log.end());
  figures_.diskFull = !core.journal.hasRoom(Claim::kSend, core.options.maxBodyBytes);
  figures_.diskShortage = core.journal.space().shortage();
}

}  // namespace gantry::broker
