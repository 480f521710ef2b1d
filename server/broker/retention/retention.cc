#include "server/broker/retention/retention.h"

#include <algorithm>
#include <vector>

#include "server/base/logging.h"
#include "server/broker/journal/snapshot_bytes.h"

namespace gantry::broker {
namespace {

constexpr std::int64_t kSweepRetryMs = 60'000;
constexpr std::int64_t kHeldWarningIntervalMs = 3'600'000;
constexpr std::int64_t kDiskWarningIntervalMs = 60'000;
constexpr std::int64_t kAdviceKeptMs = 1000;

void reportDrop(const BrokerContext& context, const Group* group, std::uint64_t count,
                std::string_view what, const Topic& topic) {
  if (group != nullptr) {
    context.meters.add(group->def.id(), &GroupCounts::expired, count);
  } else {
    context.meters.totals.groups.expired += count;
  }
  logWarning(fmt::format("retention has dropped {} {} of topic {}{}", count, what,
                         wire::quoted(topic.def.name()),
                         group == nullptr ? "" : " for group " + wire::quoted(group->def.name())));
}

/// Logs the trim, and reports the unfinished messages that it takes from each group.
void writeTrim(const BrokerContext& context, record::Trim trim) {
  std::vector<std::pair<const Subscription*, std::uint64_t>> expiredBefore;
  for (const auto& [id, group] : context.state.groups()) {
    for (const auto& [topic, subscription] : group.subscriptions) {
      expiredBefore.emplace_back(&subscription, subscription.def.expired());
    }
  }
  RecordBuilder builder(context.state);
  *builder.change.mutable_trim() = std::move(trim);
  context.journal.write(builder);
  for (const auto& [subscription, before] : expiredBefore) {
    const record::Subscription& def = subscription->def;
    if (def.expired() == before) continue;
    reportDrop(context, context.state.group(def.group()), def.expired() - before,
               "unfinished messages", *context.state.topic(def.topic()));
  }
}

}  // namespace

Retention::Retention(const BrokerContext& context, std::function<void()> trimmed)
    : context_(context),
      trimmed_(std::move(trimmed)),
      carrier_(context),
      alarm_(context.alarms, Timeline::kCalendar, [this] { proceed(); }) {
  context_.journal.space().setAdviser([this] { return advise(); });
}

Retention::~Retention() {
  context_.journal.space().setAdviser(nullptr);
  context_.oldest = {};
}

void Retention::expireMissing(const BrokerContext& context) {
  bool behind = false;
  for (const auto& [id, group] : context.state.groups()) {
    for (const auto& [topic, subscription] : group.subscriptions) {
      for (auto lane = wire::kRetryLane; lane < std::ssize(subscription.cursors); ++lane) {
        const QueueIndex* queue = context.state.queue(subscription, lane);
        behind |= queue != nullptr && subscription.cursor(lane).oldestUnfinished() < queue->first();
      }
    }
  }
  if (!behind) return;
  record::Trim trim;
  trim.set_log_offset(context.state.segments().front().log_offset());
  for (const auto& [id, topic] : context.state.topics()) {
    record::QueueOffsets& firsts = *trim.add_firsts();
    firsts.set_topic(id);
    for (const QueueIndex& queue : topic.queues) firsts.add_offsets(queue.first());
  }
  writeTrim(context, std::move(trim));
}

std::int64_t Retention::expiryTimeMs() const {
  const auto& segments = context_.state.segments();
  if (segments.size() == 1 || awaited_) return kNever;
  // Even a segment with only expiring facts must age, or carrying them forward would never rest.
  const std::int64_t agedMs =
      segments.front().last_time_ms() +
      std::max(context_.options.retention.count(), Journal::kMinSegmentAgeMs);
  return std::max(context_.state.logTime().whenSureOf(agedMs), retryTimeMs_);
}

void Retention::poll() {
  if (working_) return carrier_.poll();
  if (carrier_.foundRoom()) retryTimeMs_ = 0;
  // The search goes on from the lane that it last found, so each lane is passed only once.
  if (awaited_) awaitGroups(*awaited_);
  alarm_.armNoLaterThan(std::min(context_.journal.rollTimeMs(), expiryTimeMs()));
}

void Retention::proceed() {
  if (working_) return;
  const std::int64_t nowMs = context_.clock.nowMs();
  if (context_.journal.rollTimeMs() <= nowMs) context_.journal.startSegment();
  if (expiryTimeMs() > nowMs) return;
  if (!context_.oldest.known) return readEnds();
  if (awaitGroups()) return;
  working_ = true;
  carrier_.start([this](const Result<Carrier::LeftLetters>& left) {
    if (!left) return giveUp(left.error());
    working_ = false;
    if (!awaitGroups()) trim(*left);  // A group may have been rewound meanwhile.
  });
}

void Retention::readEnds() {
  working_ = true;
  const store::LogOffset next{context_.state.segments()[1].log_offset()};
  const auto read = [&log = context_.journal.log(), next]() -> Result<OldestSegment> {
    OldestSegment oldest{.known = true};
    const auto scanned = log.scanChanges(next, next + 1, [&](const store::RecordView& record) {
      forEachEnds(splitSnapshot(record.change).snapshot, [&](const record::QueueOffsets& ends) {
        oldest.ends[ends.topic()].assign(ends.offsets().begin(), ends.offsets().end());
      });
      return Status();
    });
    if (!scanned) return scanned.error();
    return oldest;
  };
  // The snapshot, and the segment before it, are read from the disk.
  context_.journal.afterCommit([this, read] {
    context_.background.compute(read, [this](Result<OldestSegment> oldest) {
      if (!oldest) return giveUp(oldest.error());
      context_.oldest = std::move(*oldest);
      working_ = false;
      proceed();
    });
  });
}

bool Retention::awaitGroups(HeldLane from) {
  awaited_ = findHeldLane(context_, from);
  context_.oldest.heldPastAge = awaited_.has_value();
  if (awaited_ && context_.clock.steadyMs() >= nextWarningMs_) {
    nextWarningMs_ = context_.clock.steadyMs() + kHeldWarningIntervalMs;
    logWarning("the log is kept past fileReservedTime, and grows. " + describeHolders(context_));
  }
  return awaited_.has_value();
}

void Retention::trim(const Carrier::LeftLetters& left) {
  for (const auto& [id, count] : left) {
    const Topic* letters = context_.state.topic(id);
    if (letters == nullptr) continue;
    const std::string_view name = letters->def.name();
    reportDrop(context_, context_.state.group(name.substr(wire::kDeadLetterPrefix.size())), count,
               "unhandled dead letters", *letters);
  }
  record::Trim trim;
  trim.set_log_offset(context_.state.segments()[1].log_offset());
  for (const auto& [id, topic] : context_.state.topics()) {
    const auto ends = context_.oldest.ends.find(id);
    if (ends == context_.oldest.ends.end()) continue;
    record::QueueOffsets& firsts = *trim.add_firsts();
    firsts.set_topic(id);
    firsts.mutable_offsets()->Add(ends->second.begin(), ends->second.end());
  }
  writeTrim(context_, std::move(trim));
  context_.oldest = {};
  trimmed_();
  context_.journal.requestCheckpoint();
}

void Retention::giveUp(const Error& cause) {
  logError(fmt::format("an expired segment is kept for now: {}", cause.message()));
  retryTimeMs_ = context_.clock.afterMs(kSweepRetryMs);
  working_ = false;
}

std::string Retention::advise() {
  const std::int64_t nowMs = context_.clock.steadyMs();
  if (nowMs < nextAdviceMs_) return advice_;
  nextAdviceMs_ = nowMs + kAdviceKeptMs;
  if (!context_.oldest.known && !working_ && context_.state.segments().size() > 1 &&
      retryTimeMs_ <= context_.clock.nowMs()) {
    readEnds();
  }
  const std::string holders = describeHolders(context_);
  advice_ =
      context_.oldest.heldPastAge ? "Free some space" : "Free some space or lower fileReservedTime";
  if (!holders.empty()) advice_ += ". " + holders;
  if (std::ranges::any_of(context_.state.topics(), [](const auto& entry) {
        return entry.second.def.name().starts_with(wire::kDeadLetterPrefix) &&
               entry.second.awaitingHandling() > 0;
      })) {
    advice_ +=
        ". Dead letters are kept until they are handled: `gantry dlq export` saves them, and "
        "`gantry dlq dismiss` lets them go";
  }
  if (nowMs >= nextDiskWarningMs_) {
    nextDiskWarningMs_ = nowMs + kDiskWarningIntervalMs;
    logWarning("the disk is too full for sends. " + advice_);
  }
  return advice_;
}

}  // namespace gantry::broker
