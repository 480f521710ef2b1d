#include "server/broker/journal/journal.h"

#include <algorithm>
#include <cstdlib>

#include "server/base/check.h"
#include "server/base/logging.h"
#include "server/base/slice.h"

namespace gantry::broker {
namespace {

using store::LogOffset;

/// How long a record that nobody waits for, such as an unordered lease, may stay in memory.
constexpr std::int64_t kLazyFlushMs = 10;
constexpr std::int64_t kIdlenessMs = 500;
/// Two clocks are not read at the same instant, so their difference varies a little.
constexpr std::int64_t kReadingJitterMs = 100;
constexpr std::int64_t kRefusedWritePauseMs = 250;
constexpr std::uint64_t kOverlappedWriteBytes = 128 << 10;
constexpr std::int64_t kCheckpointIntervalMs = 60'000;
constexpr std::size_t kMaxViewBytes = 48 << 20;
constexpr std::uint64_t kMaxUncommittedBytes = 32 << 20;

}  // namespace

Journal::Journal(const Options& options, Environment environment, AlarmQueue& alarms,
                 Meters& meters)
    : options_(options),
      environment_(environment),
      meters_(meters),
      cache_(std::bind_front(&Journal::advise, this)),
      views_(environment.viewDisk),
      state_(views_),
      space_(options, environment, state_),
      moreWaiters_(alarms, Timeline::kSteady, [this] { runWaiters(); }),
      lazyFlush_(alarms, Timeline::kSteady, [this] { flushWanted_ = true; }),
      writePause_(alarms, Timeline::kSteady, [this] { flushWanted_ = true; }),
      periodicSync_(alarms, Timeline::kSteady, [this] { syncWanted_ = true; }),
      idleness_(alarms, Timeline::kSteady, [this] { noteIdleness(); }),
      periodicCheckpoint_(alarms, Timeline::kSteady, [this] { requestCheckpoint(); }),
      checkpointPause_(alarms, Timeline::kSteady, [this] {
        if (checkpointJob_) planCheckpoint();
      }) {}

std::int64_t Journal::timeMs() const {
  return std::max(environment_.clock.nowMs(), state_.timeMs());
}

bool Journal::keepTime() {
  const std::optional<ClockReading> reading = environment_.clock.reading();
  if (!reading || state_.formatLevel() < kFormatLevel2) return false;
  const LogTime& time = state_.logTime();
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
  // A log that stays ahead takes new messages for duplicates, which weighs as much as a request.
  if (!requireFormat(kFormatLevel2)) return false;
  record::Change change;
  change.set_clock_step_ms(stepMs);
  return appendWithClock(change);
}

std::optional<std::int64_t> Journal::calendarMovedMs(const ClockReading& reading) const {
  const record::ClockReading& logged = state_.logTime().reading();
  if (logged.boot_id() != reading.bootId) return std::nullopt;
  return reading.leadMs - logged.lead_ms();
}

bool Journal::appendWithClock(record::Change& change) {
  const std::optional<ClockReading> reading = environment_.clock.reading();
  if (reading && state_.formatLevel() >= kFormatLevel2) {
    const std::int64_t stepMs = calendarMovedMs(*reading).value_or(0);
    if (std::abs(stepMs) > kClockStepMs) change.set_clock_step_ms(stepMs);
    change.mutable_clock()->set_boot_id(reading->bootId);
    change.mutable_clock()->set_lead_ms(reading->leadMs);
    change.mutable_clock()->set_withheld_ms(reading->withheldMs);
  }
  const std::int64_t totalBeforeMs = state_.logTime().totalMs();
  append(change, {});  // A new segment's first record would come between a step and this one.
  flushWanted_ = true;
  const std::int64_t movedMs = state_.logTime().totalMs() - totalBeforeMs;
  if (movedMs == 0) return false;
  logInfo(fmt::format("the log's time has moved by {} s, and what was timed by it has moved along",
                      movedMs / 1000));
  return true;
}

void Journal::setWriting(Writing writing) {
  check(writing != Writing::kToLog || leading_, "only a master writes to the log");
  writing_ = writing;
  waiters_.clear();
}

void Journal::raiseFormat() {
  if (!formatObstacle_.awaitsReplicas && formatObstacle_.replica.empty()) {
    static_cast<void>(requireFormat(kNewestFormatLevel));  // Only those could make it fail.
  }
}

Status Journal::requireFormat(std::uint32_t level) {
  if (state_.formatLevel() >= level) return {};
  if (!formatObstacle_.replica.empty()) {
    return Error(ErrorCode::kConflict,
                 fmt::format("this needs format level {}, which the replica at {} is not known to "
                             "read. Nothing was changed. Upgrade and start that replica first",
                             level, formatObstacle_.replica));
  }
  RecordBuilder draft(state_);
  draft.change.set_required_format(kNewestFormatLevel);
  if (state_.changedEnd() > LogOffset{}) {
    logInfo(fmt::format("the log is now at format level {}, which older versions refuse",
                        kNewestFormatLevel));
  }
  write(draft);
  return {};
}

void Journal::lead(v1::Epoch epoch) {
  check(!strayed_, "a master's state is that of its log");
  leading_ = true;
  commitLimit_ = epoch.synchronous() ? committed_ : kNoLimit;
  // Nothing, not even a new segment's snapshot, may come before it: slaves take all that does for
  // a part of the epoch before.
  record::Change change;
  epoch.set_log_offset(raw(log_->end()));
  *change.mutable_epoch() = std::move(epoch);
  appendWithClock(change);
}

void Journal::follow() {
  leading_ = false;
  commitLimit_ = committed_;
}

void Journal::write(RecordBuilder& draft) {
  if (!draft.empty()) {
    if (writing_ == Writing::kToLog) {
      if (log_->segmentFull() || timeMs() >= rollTimeMs()) startSegment();
      append(draft.change, draft.entries());
    } else {
      check(writing_ == Writing::kToMemory && draft.entries().empty(), "a slave stores nothing");
      strayed_ = true;
      apply(draft.change, {.end = state_.changedEnd(), .timeMs = timeMs()});
    }
  }
  draft.clear();
}

std::int64_t Journal::rollTimeMs() const {
  const std::int64_t firstMs = state_.segments().back().first_time_ms();
  if (firstMs == 0) return kNever;
  return firstMs + std::clamp(options_.retention.count(), kMinSegmentAgeMs, kMaxSegmentAgeMs);
}

void Journal::startSegment() {
  log_->roll();
  record::Change change;
  append(change, {});
}

void Journal::apply(const record::Change& change, const store::RecordView& record) {
  state_.apply(change, record);
  for (const std::uint32_t id : change.deleted_topics()) meters_.topics.erase(id);
  for (const std::uint32_t id : change.deleted_groups()) meters_.groups.erase(id);
}

void Journal::append(record::Change& change, std::span<store::Entry> entries) {
  const std::int64_t nowMs = change.clock_step_ms() < 0 ? environment_.clock.nowMs() : timeMs();
  for (store::Entry& entry : entries) entry.storeTimeMs = nowMs;
  if (state_.epoch().synchronous() && committed_ > commitOnRecord_) {
    change.set_committed(raw(commitOnRecord_ = committed_));
  }
  if (log_->segmentEmpty()) {
    encoded_ = state_.encodeSegmentStart(change);
  } else {
    change.SerializeToString(&encoded_);
  }
  // A failed read of the views looks like an absent key, so this record may say what is not so.
  if (!health()) log_->abandon();
  const store::RecordView record = log_->append(nowMs, encoded_, entries);
  apply(change, record);
  appendedUpTo(record.end);
  flushWanted_ |= !entries.empty();
  if (!flushWanted_) lazyFlush_.armNoLaterThan(environment_.clock.steadyMs() + kLazyFlushMs);
}

Status Journal::appendCopies(LogOffset segment, std::string_view records) {
  check(!leading_ && !strayed_, "a slave's state is that of its log");
  flushWanted_ = true;
  return log_->appendCopies(segment, records, [this](const store::RecordView& record) {
    return failure_ = applyStored(record).status();
  });
}

void Journal::appendedUpTo(LogOffset end) {
  applied_ = end;
  periodicCheckpoint_.armNoLaterThan(environment_.clock.steadyMs() + kCheckpointIntervalMs);
}

void Journal::noteIdleness() {
  if (!leading_) return;
  if (state_.epoch().synchronous() && std::min(committed_, state_.changedEnd()) > commitOnRecord_) {
    record::Change change;
    change.set_idle(true);
    append(change, {});
  } else {
    flushWanted_ |= log_->appendMarker(timeMs());
  }
}

void Journal::afterCommit(std::function<void()> then, FlushUrgency urgency) {
  if (!health()) return;
  if (writing_ != Writing::kToLog || (waiters_.empty() && committed_ >= applied_)) {
    then();
    return;
  }
  flushWanted_ |= urgency == FlushUrgency::kNow;
  waiters_.push_back({applied_, std::move(then)});
}

bool Journal::congested() const {
  return applied_ > committed_ + kMaxUncommittedBytes || views_.changedBytes() > kMaxViewBytes;
}

bool Journal::viewsBehind() const {
  return views_.changedBytes() > kMaxViewBytes && (!checkpointJob_ || checkpointPostponed_);
}

bool Journal::resting() const { return runningJobs_ == 0 && !environment_.background.busy(); }

LogOffset Journal::flushed() const {
  return options_.flushMode == FlushMode::kSync ? log_->synced() : log_->written();
}

std::optional<LogOffset> Journal::shippable() const {
  if (!health()) return std::nullopt;
  // Otherwise a crash could leave a slave with a later epoch than its master.
  if (raw(log_->synced()) <= state_.epoch().log_offset()) return std::nullopt;
  // Slaves that commits wait for get each group while this disk is still writing it.
  return state_.epoch().synchronous() ? std::max(flushing_, log_->written()) : flushed();
}

void Journal::limitCommits(LogOffset limit) {
  commitLimit_ = limit;
  if (health() && std::min(limit, flushed()) > committed_) commit();
}

void Journal::runJob(Background::Urgency urgency, bool& running, std::function<Status()> job,
                     std::function<void()> then) {
  running = true;
  ++runningJobs_;
  auto status = std::make_shared<Status>();
  environment_.background.run(
      urgency, [status, job = std::move(job)] { *status = job(); },
      [this, status, &running, then = std::move(then)] {
        running = false;
        --runningJobs_;
        if (failure_) failure_ = *status;
        if (health()) then();
      });
}

void Journal::poll() {
  if (!health()) return;
  pollCheckpoint();
  flush();
  space_.review(*log_);
  // What the log sets aside no longer counts as free, and a short disk has none to spare.
  if (!preparing_ && log_->wantsPreparing() && hasRoom(Claim::kSend, 0)) {
    // The writer manages without, and reports what is really wrong with the disk.
    runJob(
        Background::Urgency::kNormal, preparing_,
        [this] {
          static_cast<void>(log_->prepare());
          return Status();
        },
        [] {});
  }
  if (!preparing_ && space_.wantsFilling(*log_)) {
    runJob(
        Background::Urgency::kNormal, preparing_,
        [this] {
          static_cast<void>(space_.reserve().fill());  // It is tried again.
          return Status();
        },
        [] {});
  }
}

void Journal::flush() {
  const bool durable = options_.flushMode == FlushMode::kSync;
  if (flushWanted_ && flushed() == log_->end()) {
    flushWanted_ = false;
    commit();
  }
  // A small group is written and synced in one go, which saves two thread hops. A large one is
  // written while the one before it is being synced, which keeps the disk busy.
  const bool atOnce = durable && log_->end() - log_->written() < kOverlappedWriteBytes;
  if (flushWanted_ && !writeRunning_ && !writePause_.set() && !(atOnce && syncing_)) {
    startWrite(atOnce);
  }
  if (syncWanted_ && !syncing_) {
    syncWanted_ = false;
    runJob(
        Background::Urgency::kCommit, syncing_, [this] { return timedSync(); },
        [this] {
          endSync();
          afterFlush();
        });
  }
}

void Journal::startWrite(bool andSync) {
  flushWanted_ = false;
  lazyFlush_.cancel();
  syncing_ |= andSync;
  flushing_ = log_->end();
  const auto written = std::make_shared<Status>();
  runJob(
      Background::Urgency::kCommit, writeRunning_,
      [this, andSync, written] {
        *written = log_->write();
        if (!*written && written->error().code() != ErrorCode::kResourceExhausted) return *written;
        return andSync ? timedSync() : Status();
      },
      [this, andSync, written] {
        if (andSync) endSync();
        space_.noteWrite(*written);
        if (!*written)
          writePause_.armNoLaterThan(environment_.clock.steadyMs() + kRefusedWritePauseMs);
        afterFlush();
      });
}

Status Journal::timedSync() {
  const std::chrono::microseconds start = environment_.clock.stopwatch();
  Status synced = log_->sync();
  syncTook_ = environment_.clock.stopwatch() - start;
  return synced;
}

void Journal::endSync() {
  syncing_ = false;
  meters_.totals.diskSync.add(syncTook_);
  cache_.noteSync(log_->synced(), environment_.clock.steadyMs());
}

void Journal::advise(LogCache::Hint hint, LogOffset block) {
  const auto give =
      hint == LogCache::Hint::kPrefetch ? &store::CommitLog::prefetch : &store::CommitLog::evict;
  environment_.background.run(
      Background::Urgency::kNormal,
      [&log = *log_, give, block] { (log.*give)(block, block + LogCache::kBlockBytes); }, [] {});
}

void Journal::afterFlush() {
  const std::int64_t nowMs = environment_.clock.steadyMs();
  const bool unsynced = log_->written() > log_->synced();
  if (options_.flushMode == FlushMode::kSync || (leading_ && !shippable())) {
    syncWanted_ = unsynced;
  } else if (unsynced) {
    periodicSync_.armNoLaterThan(nowMs + options_.flushInterval.count());
  }
  flush();  // The disk starts on the next group while this one is being answered.
  commit();
}

void Journal::commit() {
  idleness_.armNoLaterThan(environment_.clock.steadyMs() + kIdlenessMs);
  committed_ = std::max(committed_, std::min(flushed(), commitLimit_));
  state_.commit(committed_, watcher_);
  runWaiters();
}

void Journal::runWaiters() {
  constexpr std::size_t kStepsPerWaiter = 4;
  Slice slice(environment_.clock);
  for (; health() && !waiters_.empty() && waiters_.front().end <= committed_;
       slice.spend(kStepsPerWaiter)) {
    if (slice.spent()) return moreWaiters_.armNow();
    // It stays queued while it runs, so that a waiter which it adds runs after the others.
    const std::function<void()> then = std::move(waiters_.front().then);
    then();
    waiters_.pop_front();
  }
}

}  // namespace gantry::broker
