#include "server/broker/journal/journal.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "server/base/check.h"
#include "server/base/logging.h"
#include "server/broker/journal/snapshot_bytes.h"

namespace gantry::broker {
namespace {

using store::LogOffset;

/// Two clocks are not read at the same instant, so their difference varies a little.
constexpr std::int64_t kReadingJitterMs = 100;
constexpr std::uint64_t kMaxUncommittedBytes = 32 << 20;

}  // namespace

std::int64_t Journal::timeMs() const { return std::max(clock_.nowMs(), state().timeMs()); }

bool Journal::keepTime() {
  const std::optional<ClockReading> reading = clock_.reading();
  if (!reading || state().formatLevel() < kFormatLevel2) return false;
  const LogTime& time = state().logTime();
  const std::optional<std::int64_t> movedMs = calendarMovedMs(*reading);
  const bool changed =
      !movedMs || std::abs(*movedMs) > kReadingJitterMs ||
      std::abs(reading->withheldMs - time.reading().withheld_ms()) > kReadingJitterMs;
  if (!changed && (!time.wentBackLately() || timeMs() - time.nowMs() < kClockStepMs / 4 ||
                   !hasRoom(Claim::kMove, 0))) {
    return false;
  }
  record::Change change;
  change.set_idle(std::abs(movedMs.value_or(0)) <= kClockStepMs);
  return appendWithClock(change);
}

bool Journal::noteStepBack(std::int64_t stepMs) {
  // A log whose time stays ahead takes new messages for duplicates, so this counts as a request.
  if (!requireFormat(kFormatLevel2)) return false;
  record::Change change;
  change.set_clock_step_ms(stepMs);
  return appendWithClock(change);
}

std::optional<std::int64_t> Journal::calendarMovedMs(const ClockReading& reading) const {
  const record::ClockReading& logged = state().logTime().reading();
  if (logged.boot_id() != reading.bootId) return std::nullopt;
  return reading.leadMs - logged.lead_ms();
}

bool Journal::appendWithClock(record::Change& change) {
  const std::optional<ClockReading> reading = clock_.reading();
  if (reading && state().formatLevel() >= kFormatLevel2) {
    const std::int64_t stepMs = calendarMovedMs(*reading).value_or(0);
    if (std::abs(stepMs) > kClockStepMs) change.set_clock_step_ms(stepMs);
    change.mutable_clock()->set_boot_id(reading->bootId);
    change.mutable_clock()->set_lead_ms(reading->leadMs);
    change.mutable_clock()->set_withheld_ms(reading->withheldMs);
  }
  const std::int64_t totalBeforeMs = state().logTime().totalMs();
  append(change, {});  // Not write(): a new segment's record must not precede the step's.
  committer_.requestFlush();
  const std::int64_t movedMs = state().logTime().totalMs() - totalBeforeMs;
  if (movedMs == 0) return false;
  logInfo(fmt::format("the log's time has moved by {} s, and what was timed by it has moved along",
                      movedMs / 1000));
  return true;
}

void Journal::setWriting(Writing writing) {
  check(writing != Writing::kToLog || committer_.leading(), "only a master writes to the log");
  writing_ = writing;
  committer_.dropWaiters();
}

void Journal::raiseFormat() {
  if (!formatObstacle_.awaitsReplicas && formatObstacle_.replica.empty()) {
    static_cast<void>(requireFormat(kNewestFormatLevel));  // Only an obstacle can fail it.
  }
}

Status Journal::requireFormat(std::uint32_t level) {
  if (state().formatLevel() >= level) return {};
  if (!formatObstacle_.replica.empty()) {
    return Error(ErrorCode::kConflict,
                 fmt::format("this needs format level {}, which the replica at {} is not known to "
                             "read. Nothing was changed. Upgrade and start that replica first",
                             level, formatObstacle_.replica));
  }
  RecordBuilder builder(state());
  builder.change.set_required_format(kNewestFormatLevel);
  if (state().changedEnd() > LogOffset{}) {
    logInfo(fmt::format("the log is now at format level {}, which older versions refuse",
                        kNewestFormatLevel));
  }
  write(builder);
  return {};
}

void Journal::write(RecordBuilder& builder) {
  if (!builder.empty()) {
    if (writing_ == Writing::kToLog) {
      if (log().segmentFull() || timeMs() >= rollTimeMs()) startSegment();
      append(builder.change, builder.entries());
    } else {
      check(writing_ == Writing::kToMemory && builder.entries().empty(), "a slave stores nothing");
      storage_.unloggedChanges = true;
      apply(builder.change, {.end = state().changedEnd(), .timeMs = timeMs()});
    }
  }
  builder.clear();
}

std::int64_t Journal::rollTimeMs() const {
  const std::int64_t firstMs = state().segments().back().first_time_ms();
  if (firstMs == 0) return kNever;
  return firstMs +
         std::clamp(storage_.options.retention.count(), kMinSegmentAgeMs, kMaxSegmentAgeMs);
}

void Journal::startSegment() {
  storage_.log->roll();
  record::Change change;
  append(change, {});
}

void Journal::apply(const record::Change& change, const store::RecordView& record) {
  state().apply(change, record);
  for (const std::uint32_t id : change.deleted_topics()) storage_.meters.topics.erase(id);
  for (const std::uint32_t id : change.deleted_groups()) storage_.meters.groups.erase(id);
}

void Journal::append(record::Change& change, std::span<store::Entry> entries) {
  const std::int64_t nowMs = change.clock_step_ms() < 0 ? clock_.nowMs() : timeMs();
  for (store::Entry& entry : entries) entry.storeTimeMs = nowMs;
  if (state().epoch().synchronous() && committed() > storage_.loggedCommit) {
    change.set_committed(raw(storage_.loggedCommit = committed()));
  }
  if (log().segmentEmpty()) {
    encoded_ = state().encodeSegmentStart(change);
  } else {
    change.SerializeToString(&encoded_);
  }
  // A failed read of the views looks like an absent key, so this record may be wrong.
  if (!health()) storage_.log->abandon();
  const store::RecordView record = storage_.log->append(nowMs, encoded_, entries);
  apply(change, record);
  storage_.applied = record.end;
  checkpointer_.noteRecord();
  entries.empty() ? committer_.requestLazyFlush() : committer_.requestFlush();
}

Result<LogOffset> Journal::applyStored(const store::RecordView& record) {
  record::Change change;
  // Only an empty state takes anything from a snapshot.
  const std::string_view needed =
      state().segments().empty() ? record.change : splitSnapshot(record.change).rest;
  if (Status parsed = parseChange(needed, record.offset, change); !parsed) return parsed.error();
  if (needed.size() < record.change.size()) change.mutable_snapshot();
  apply(change, record);
  storage_.applied = record.end;
  checkpointer_.noteRecord();
  if (!storage_.views.health()) return storage_.views.health().error();
  return state().epoch().synchronous() ? LogOffset{change.committed()} : record.end;
}

void Journal::noteIdleness() {
  if (!committer_.leading()) return;
  if (state().epoch().synchronous() &&
      std::min(committed(), state().changedEnd()) > storage_.loggedCommit) {
    record::Change change;
    change.set_idle(true);
    append(change, {});
  } else if (storage_.log->appendMarker(timeMs())) {
    committer_.requestFlush();
  }
}

void Journal::afterCommit(std::function<void()> then, FlushUrgency urgency) {
  if (!health()) return;
  if (writing_ != Writing::kToLog) return then();
  committer_.afterCommit(std::move(then), urgency == FlushUrgency::kNow);
}

void Journal::readAfterCommit(LogOffset record, std::function<void(const record::Change&)> then) {
  const auto change = std::make_shared<record::Change>();
  const auto read = [&log = log(), record, change] {
    static_cast<void>(log.scanChanges(record, record + 1, [&](const store::RecordView& stored) {
      return parseChange(splitSnapshot(stored.change).rest, record, *change);
    }));
    return Status();
  };
  afterCommit([this, read, change, then = std::move(then)] {
    committer_.runAheadOfWaiters(read, [change, then] { then(*change); });
  });
}

bool Journal::congested() const {
  return storage_.applied > committed() + kMaxUncommittedBytes ||
         storage_.views.changedBytes() > Checkpointer::kMaxViewBytes;
}

}  // namespace gantry::broker
