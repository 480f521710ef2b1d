#include "server/broker/admin/metrics_snapshot.h"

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

std::uint64_t msSince(const BrokerContext& context, std::int64_t timeMs) {
  return std::max<std::int64_t>(context.clock.nowMs() - timeMs, 0);
}

}  // namespace

bool MetricsSnapshot::advance(const BrokerContext& context, Consumers* consumers) {
  figures_.master &= consumers != nullptr;
  slice_.emplace(context.clock);
  if (firstNewId_ == 0) {
    firstNewId_ = context.state.nextId();
    figures_.topics.reserve(context.state.counts().topics);
    figures_.groups.reserve(context.state.groups().size());
  }
  if (!walkTopics(context) || !walkGroups(context, consumers)) return false;
  // After a restart the oldest transaction may lie behind many that have been decided.
  const Holds::Page oldest = context.state.holds().transactions(0, 1);
  if (oldest.holds.empty() && oldest.rest != HoldIndex::kEnd && context.journal.health())
    return false;
  copyTotals(context);
  if (consumers != nullptr) {
    figures_.windowBytes = consumers->commons().windowBytes;
    figures_.filterBytes = consumers->commons().filterBytes;
  }
  figures_.maxWindowBytes = context.options.maxWindowBytes;
  figures_.maxFilterBytes = context.options.maxFilterBytes;
  return true;
}

bool MetricsSnapshot::walkTopics(const BrokerContext& context) {
  const auto& topics = context.state.topics();
  for (auto each = topics.lower_bound(nextTopic_); each != topics.end(); ++each) {
    if (slice_->spent()) return false;
    slice_->spend(kStepsPerSurveyRow);
    const auto& [id, topic] = *each;
    if (id >= firstNewId_) break;
    nextTopic_ = id + 1;
    if (wire::isGroupTopic(topic.def.name())) continue;
    figures_.topics.push_back({topic.def.name(), countsOf(context.meters.topics, id)});
  }
  return true;
}

bool MetricsSnapshot::walkGroups(const BrokerContext& context, Consumers* consumers) {
  const auto& groups = context.state.groups();
  for (auto each = groups.lower_bound(nextGroup_); each != groups.end(); ++each) {
    if (slice_->spent()) return false;
    const auto& [id, group] = *each;
    if (id >= firstNewId_) break;
    if (id != begunGroup_) beginGroup(context, group);
    if (consumers != nullptr && !walkSubscriptions(context, *consumers, group)) return false;
    nextGroup_ = id + 1;
  }
  return true;
}

void MetricsSnapshot::beginGroup(const BrokerContext& context, const Group& group) {
  slice_->spend(kStepsPerSurveyRow);
  begunGroup_ = group.def.id();
  subscribedTopic_ = nextQueue_ = 0;
  GroupRow& row = figures_.groups.emplace_back();
  row.name = group.def.name();
  row.counts = countsOf(context.meters.groups, begunGroup_);
  if (const Topic* dead = context.state.deadLettersOf(group)) {
    row.backlog.deadLetters = dead->awaitingHandling();
  }
}

bool MetricsSnapshot::walkSubscriptions(const BrokerContext& context, Consumers& consumers,
                                        const Group& group) {
  const auto& all = group.subscriptions;
  for (auto each = all.lower_bound(subscribedTopic_); each != all.end(); ++each) {
    const auto& [topic, subscription] = *each;
    if (std::exchange(subscribedTopic_, topic) != topic) nextQueue_ = 0;
    if (!walkQueues(context, subscription)) return false;
    addLeases(context, consumers, subscription);
  }
  return true;
}

bool MetricsSnapshot::walkQueues(const BrokerContext& context, const Subscription& subscription) {
  const Topic& topic = *context.state.topic(subscription.def.topic());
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
    backlog.oldestAgeMs = std::max(backlog.oldestAgeMs, msSince(context, oldestMs));
  }
  return nextQueue_ == subscription.cursors.size();
}

std::optional<std::int64_t> MetricsSnapshot::storeTimeMs(const QueueIndex& queue,
                                                         const Place& place) {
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

void MetricsSnapshot::addLeases(const BrokerContext& context, Consumers& consumers,
                                const Subscription& subscription) {
  slice_->spend(kStepsPerSurveyRow);
  const Dispatcher& dispatcher = consumers.dispatcher(subscription);
  Backlog& backlog = figures_.groups.back().backlog;
  backlog.inFlight += dispatcher.leaseTable().leased();
  backlog.members += dispatcher.members().size();
  backlog.retrying += context.state.retrying(subscription);
  backlog.logHolds += holdsLogPastAge(context, subscription) ? 1 : 0;
  for (const auto& [id, lane] : dispatcher.leaseTable().lanes()) {
    slice_->spend(1 + kStepsPerPlace * lane.errors().size());
    for (const auto& [offset, error] : lane.errors()) {
      if (lane.leads(offset, *lane.find(offset))) ++backlog.blockedKeys;
    }
  }
}

void MetricsSnapshot::copyTotals(const BrokerContext& context) {
  const Holds& holds = context.state.holds();
  const store::CommitLog& log = context.journal.log();
  figures_.totals = context.meters.totals;
  figures_.formatLevel = context.state.formatLevel();
  figures_.queues = context.state.counts().queues;
  figures_.timers = holds.total(record::Hold::TIMER);
  figures_.openTransactions = holds.total(record::Hold::HALF) - holds.abandoned();
  figures_.exhaustedTransactions = holds.abandoned();
  if (figures_.master && holds.total(record::Hold::HALF) > 0) {
    for (const record::Hold& oldest : holds.transactions(0, 1).holds) {
      figures_.oldestTransactionAgeMs = msSince(context, oldest.store_time_ms());
    }
  }
  if (figures_.master && holds.notBeforeMs(record::Hold::TIMER) < context.clock.nowMs()) {
    for (const record::Hold& next : holds.page(record::Hold::TIMER, {}, 1).holds) {
      figures_.timerOverdueMs =
          msSince(context, std::max(next.due_time_ms(), next.store_time_ms()));
    }
  }
  figures_.logBytes = log.end() - log.begin();
  figures_.uncommittedBytes =
      log.end() - std::clamp(context.journal.committed(), log.begin(), log.end());
  figures_.diskFull = !context.journal.hasRoom(Claim::kSend, context.options.maxBodyBytes);
  figures_.diskShortage = context.journal.space().shortage();
}

}  // namespace gantry::broker
