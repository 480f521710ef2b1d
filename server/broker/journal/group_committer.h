#pragma once

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <optional>

#include "server/base/alarm.h"
#include "server/broker/journal/storage.h"

namespace gantry::broker {

/// Writes and syncs appended records in groups, and runs the callbacks that wait for them. A record
/// is committed once this disk has it and the limit that replication sets has passed it.
class GroupCommitter {
 public:
  /// Called for each queue that has newly committed messages.
  using Watcher = std::function<void(std::uint32_t topic, std::uint32_t queue)>;

  /// `onIdle` runs at most 500 ms after a commit.
  GroupCommitter(Storage& storage, AlarmQueue& alarms, std::function<void()> onIdle);

  /// Starts the write and the sync that are wanted, unless one of each is running.
  void poll();
  void requestFlush() { flushWanted_ = true; }
  /// Flushes within a few milliseconds, for a record that nobody waits for.
  void requestLazyFlush();
  void requestSync() { syncWanted_ |= !syncing_; }

  /// Runs `then` once all applied records are committed, after the earlier waiters.
  void afterCommit(std::function<void()>&& then, bool flushNow);
  [[nodiscard]] bool hasWaiters() const { return !waiters_.empty() || pause_; }
  /// For a waiter: runs `job` in the background and then `then`, before any further waiter.
  void runAheadOfWaiters(std::function<Status()> job, std::function<void()> then);
  void dropWaiters() {
    waiters_.clear();
    pause_.reset();
  }
  void watch(Watcher watcher) { watcher_ = std::move(watcher); }

  /// Starts or ends this replica's time as master, with commits held at `limit`.
  void setLeading(bool leading, store::LogOffset limit);
  [[nodiscard]] bool leading() const { return leading_; }
  void limitCommits(store::LogOffset limit);
  /// Advances committed(), and runs no waiter.
  void markCommitted(store::LogOffset offset) { committed_ = std::max(committed_, offset); }

  [[nodiscard]] store::LogOffset committed() const { return committed_; }
  [[nodiscard]] store::LogOffset committable() const { return std::min(flushed(), limit_); }
  /// How far this disk has the log: synced or only written, as the flush mode asks.
  [[nodiscard]] store::LogOffset flushed() const;
  /// How far slaves may be sent the log, or nothing until the epoch's record is durable.
  [[nodiscard]] std::optional<store::LogOffset> shippable() const;

 private:
  struct Waiter {
    store::LogOffset end;
    std::function<void()> then;
  };

  /// `andSync` syncs in the same job. A write that finds the disk full is retried after a pause.
  void startWrite(bool andSync);
  /// Runs in a background job, whose `then` must call endSync().
  Status timedSync();
  void endSync();
  void afterFlush();
  void commit();
  /// Runs a slice of the waiters whose records are committed.
  void runWaiters();

  Storage& storage_;
  const Clock& clock_;
  Watcher watcher_;
  std::deque<Waiter> waiters_;
  std::shared_ptr<bool> pause_;  ///< Exists while runAheadOfWaiters() holds up the waiters.
  store::LogOffset flushing_{};  ///< The log's end when the last write started.
  store::LogOffset limit_{};
  store::LogOffset committed_{};
  bool leading_ = false;
  bool flushWanted_ = false;
  bool writing_ = false;
  bool syncWanted_ = false;
  bool syncing_ = false;
  std::chrono::microseconds syncTook_{};  ///< Belongs to the job while `syncing_`.

  Alarm moreWaiters_;
  Alarm lazyFlush_;
  Alarm writePause_;  ///< Set after a write has found the disk full.
  Alarm periodicSync_;
  Alarm idleness_;
};

}  // namespace gantry::broker
