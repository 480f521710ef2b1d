#include "server/broker/journal/group_committer.h"

#include "server/base/slice.h"

namespace gantry::broker {
namespace {

/// How long a record that nobody waits for, such as an unordered lease, may stay in memory.
constexpr std::int64_t kLazyFlushMs = 10;
constexpr std::int64_t kIdlenessMs = 500;
constexpr std::int64_t kRefusedWritePauseMs = 250;
constexpr std::uint64_t kOverlappedWriteBytes = 128 << 10;

}  // namespace

GroupCommitter::GroupCommitter(Storage& storage, AlarmQueue& alarms, std::function<void()> onIdle)
    : storage_(storage),
      clock_(storage.environment.clock),
      moreWaiters_(alarms, Timeline::kSteady, [this] { runWaiters(); }),
      lazyFlush_(alarms, Timeline::kSteady, [this] { flushWanted_ = true; }),
      writePause_(alarms, Timeline::kSteady, [this] { flushWanted_ = true; }),
      periodicSync_(alarms, Timeline::kSteady, [this] { syncWanted_ = true; }),
      idleness_(alarms, Timeline::kSteady, std::move(onIdle)) {}

void GroupCommitter::requestLazyFlush() {
  if (!flushWanted_) lazyFlush_.armNoLaterThan(clock_.steadyMs() + kLazyFlushMs);
}

void GroupCommitter::afterCommit(std::function<void()>&& then, bool flushNow) {
  if (!hasWaiters() && committed_ >= storage_.applied) return then();
  flushWanted_ |= flushNow;
  waiters_.push_back({storage_.applied, std::move(then)});
}

void GroupCommitter::runAheadOfWaiters(std::function<Status()> job, std::function<void()> then) {
  pause_ = std::make_shared<bool>();
  storage_.runJob(Background::Urgency::kCommit, std::move(job),
                  [this, pause = std::weak_ptr(pause_), then = std::move(then)] {
                    if (pause.expired()) return;
                    then();
                    pause_.reset();
                    runWaiters();
                  });
}

void GroupCommitter::setLeading(bool leading, store::LogOffset limit) {
  leading_ = leading;
  limit_ = limit;
}

void GroupCommitter::limitCommits(store::LogOffset limit) {
  limit_ = limit;
  if (storage_.health() && committable() > committed_) commit();
}

store::LogOffset GroupCommitter::flushed() const {
  const store::CommitLog& log = *storage_.log;
  return storage_.options.flushMode == FlushMode::kSync ? log.synced() : log.written();
}

std::optional<store::LogOffset> GroupCommitter::shippable() const {
  if (!storage_.health()) return std::nullopt;
  const v1::Epoch& epoch = storage_.state.epoch();
  // Shipping an unsynced epoch could leave a slave with a later epoch than its crashed master.
  if (raw(storage_.log->synced()) <= epoch.log_offset()) return std::nullopt;
  // When commits wait for slaves, those get each group while this disk is still writing it.
  return epoch.synchronous() ? std::max(flushing_, storage_.log->written()) : flushed();
}

void GroupCommitter::poll() {
  const store::CommitLog& log = *storage_.log;
  const bool durable = storage_.options.flushMode == FlushMode::kSync;
  if (flushWanted_ && flushed() == log.end()) {
    flushWanted_ = false;
    commit();
  }
  // A small group is written and synced in one go, which saves two thread hops. A large one is
  // written while the one before it is being synced, which keeps the disk busy.
  const bool atOnce = durable && log.end() - log.written() < kOverlappedWriteBytes;
  if (flushWanted_ && !writing_ && !writePause_.set() && !(atOnce && syncing_)) startWrite(atOnce);
  if (!syncWanted_ || syncing_) return;
  syncWanted_ = false;
  syncing_ = true;
  storage_.runJob(
      Background::Urgency::kCommit, [this] { return timedSync(); },
      [this] {
        endSync();
        afterFlush();
      });
}

void GroupCommitter::startWrite(bool andSync) {
  flushWanted_ = false;
  lazyFlush_.cancel();
  writing_ = true;
  syncing_ |= andSync;
  flushing_ = storage_.log->end();
  const auto written = std::make_shared<Status>();
  storage_.runJob(
      Background::Urgency::kCommit,
      [this, andSync, written] {
        *written = storage_.log->write();
        if (!*written && !diskWasFull(*written)) return *written;
        return andSync ? timedSync() : Status();
      },
      [this, andSync, written] {
        writing_ = false;
        if (andSync) endSync();
        storage_.space.noteWrite(*written);
        if (!*written) writePause_.armNoLaterThan(clock_.steadyMs() + kRefusedWritePauseMs);
        afterFlush();
      });
}

Status GroupCommitter::timedSync() {
  const std::chrono::microseconds start = clock_.stopwatch();
  Status synced = storage_.log->sync();
  syncTook_ = clock_.stopwatch() - start;
  return synced;
}

void GroupCommitter::endSync() {
  syncing_ = false;
  storage_.meters.totals.diskSync.add(syncTook_);
  storage_.cache.noteSync(storage_.log->synced(), clock_.steadyMs());
}

void GroupCommitter::afterFlush() {
  const std::int64_t nowMs = clock_.steadyMs();
  const bool unsynced = storage_.log->written() > storage_.log->synced();
  if (storage_.options.flushMode == FlushMode::kSync || (leading_ && !shippable())) {
    syncWanted_ = unsynced;
  } else if (unsynced) {
    periodicSync_.armNoLaterThan(nowMs + storage_.options.flushInterval.count());
  }
  poll();  // The disk starts on the next group while this one is being answered.
  commit();
}

void GroupCommitter::commit() {
  idleness_.armNoLaterThan(clock_.steadyMs() + kIdlenessMs);
  markCommitted(committable());
  storage_.state.commit(committed_, watcher_);
  runWaiters();
}

void GroupCommitter::runWaiters() {
  constexpr std::size_t kStepsPerWaiter = 4;
  Slice slice(clock_);
  for (; storage_.health() && !pause_ && !waiters_.empty() && waiters_.front().end <= committed_;
       slice.spend(kStepsPerWaiter)) {
    if (slice.spent()) return moreWaiters_.armNow();
    // The waiter stays queued while it runs, so that any waiter it adds runs after the others.
    const std::function<void()> then = std::move(waiters_.front().then);
    then();
    waiters_.pop_front();
  }
}

}  // namespace gantry::broker
