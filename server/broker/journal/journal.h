#pragma once

#include <gantry/result.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "server/base/alarm.h"
#include "server/broker/environment.h"
#include "server/broker/journal/disk_space.h"
#include "server/broker/journal/format_level.h"
#include "server/broker/journal/log_cache.h"
#include "server/broker/journal/record_builder.h"
#include "server/broker/meters.h"
#include "server/broker/options.h"
#include "server/broker/state/state.h"
#include "server/store/commit_log.h"
#include "server/store/extent.h"
#include "server/store/view_store.h"

namespace gantry::broker {

/// What a slave gives up in order to follow its master.
struct LogCut {
  /// All from here on.
  store::LogOffset from{};
  /// If set, all else too. The log then begins at `from`, with this id.
  std::optional<std::uint64_t> newLogId;
  /// With `newLogId`: the old log is damaged, and is moved to `damaged/`, not deleted.
  bool setsAside = false;
};

/// Keeps the state and the log in step: recovery, group commit and checkpoints.
///
/// A record changes the state as soon as it is written, so that the next decision sees it. Nothing
/// that depends on it may leave the broker before afterCommit() says so. A record is committed once
/// this disk has it and the other replicas allow it. The views on disk hold only committed records,
/// so the state can be taken back by opening the journal again.
///
/// journal.cc appends and commits, and journal_checkpoints.cc opens, saves and closes.
class Journal {
 public:
  /// Called for each queue that has new messages for readers.
  using Watcher = std::function<void(std::uint32_t topic, std::uint32_t queue)>;

  enum class FlushUrgency {
    kNow,
    kSoon,  ///< May wait a few milliseconds, to share a sync with later records.
  };

  /// What becomes of write().
  enum class Writing {
    kNothing,   ///< It must not be called, and answers wait for nothing.
    kToMemory,  ///< Progress and definitions change the state, and never reach the log.
    kToLog,
  };

  static constexpr store::LogOffset kNoLimit{UINT64_MAX};
  static constexpr std::int64_t kMinSegmentAgeMs = 60'000;
  static constexpr std::int64_t kMaxSegmentAgeMs = 24 * 3'600'000L;

  Journal(const Options& options, Environment environment, AlarmQueue& alarms, Meters& meters);

  /// Loads the last checkpoint and replays the log after it.
  /// A failure shows in health() too. If it must `distrustViews`, it replays the whole log.
  Status open(const std::optional<LogCut>& cut = std::nullopt, bool distrustViews = false);
  /// In place of open(), for a log that open() found damaged. It leaves the log and the views
  /// alone, and the journal is empty and takes no records.
  void openBlank(Error damage);
  [[nodiscard]] bool blank() const { return blank_; }
  /// Whether open() has failed because the log is damaged.
  [[nodiscard]] bool refusedAsDamaged() const { return refusedAsDamaged_; }
  /// Whether health() has failed only because the views are damaged. A new journal that distrusts
  /// them mends that.
  [[nodiscard]] bool viewsDamaged() const;
  [[nodiscard]] store::QuarantineTerms quarantineTerms() const;
  /// Syncs everything. If `save`, takes a checkpoint if it may. The journal must be resting().
  Status close(bool save);

  [[nodiscard]] State& state() { return state_; }
  [[nodiscard]] const State& state() const { return state_; }
  [[nodiscard]] const store::CommitLog& log() const { return *log_; }
  [[nodiscard]] LogCache& cache() { return cache_; }
  /// Once this fails, nothing more is committed and the broker must be stopped.
  [[nodiscard]] const Status& health() const { return failure_ ? views_.health() : failure_; }
  /// The store time of a record written now.
  [[nodiscard]] std::int64_t timeMs() const;

  /// For a master. Logs the clock's reading if that has changed, with any step since the last one.
  /// Returns whether that has corrected the log's time.
  ///
  /// While the calendar may yet return from a step back, it also logs the time every few minutes,
  /// so that the next master cannot take an idle spell for that return.
  bool keepTime();
  /// The same for a step back that no reading shows. That needs format level 2.
  bool noteStepBack(std::int64_t stepMs);

  /// Logs and applies the draft, unless it is empty, and clears it.
  void write(RecordBuilder& draft);
  /// Runs `then` once all that has been written is committed. Calls keep their order.
  void afterCommit(std::function<void()> then, FlushUrgency urgency = FlushUrgency::kNow);
  void watch(Watcher watcher) { watcher_ = std::move(watcher); }
  /// Whether any afterCommit() has yet to run.
  [[nodiscard]] bool awaited() const { return !waiters_.empty(); }

  [[nodiscard]] Writing writing() const { return writing_; }
  /// Drops all that waits in afterCommit().
  void setWriting(Writing writing);
  /// Whether the state has changes that the log has not. It must be opened again to go on.
  [[nodiscard]] bool strayed() const { return strayed_; }

  /// Raises the log to the newest format level, unless an obstacle says to wait. For a master.
  void raiseFormat();
  /// For a request that needs this format level. Fails if a replica stands in the way.
  Status requireFormat(std::uint32_t level);
  void setFormatObstacle(FormatObstacle obstacle) { formatObstacle_ = std::move(obstacle); }

  /// Logs the start of an epoch of this replica. A synchronous one waits for limitCommits().
  void lead(v1::Epoch epoch);
  /// Ends that epoch. Only a master's records are added from now on.
  void follow();
  [[nodiscard]] bool leading() const { return leading_; }
  /// Adds and applies a master's records. Fails, and stays healthy, if they are damaged.
  Status appendCopies(store::LogOffset segment, std::string_view records);
  /// How far the other replicas let commits go.
  void limitCommits(store::LogOffset limit);
  [[nodiscard]] store::LogOffset committed() const { return committed_; }
  /// How far this disk has the log, in the way that the flush mode asks.
  [[nodiscard]] store::LogOffset flushed() const;
  /// How far slaves may be sent the log, or nothing until the epoch is durable.
  [[nodiscard]] std::optional<store::LogOffset> shippable() const;
  [[nodiscard]] store::LogOffset checkpointed() const { return checkpointed_; }
  /// Whether changes to the views pile up behind a checkpoint that is being written.
  [[nodiscard]] bool viewsBehind() const;
  /// Whether no background task uses the journal.
  [[nodiscard]] bool resting() const;

  /// As DiskSpace::check() and fits().
  Status checkRoom(Claim claim, std::uint64_t bytes) { return space_.check(*log_, claim, bytes); }
  [[nodiscard]] bool hasRoom(Claim claim, std::uint64_t bytes) {
    return space_.fits(*log_, claim, bytes);
  }
  [[nodiscard]] DiskSpace& space() { return space_; }
  /// Whether the disk is so far behind that new messages should wait.
  [[nodiscard]] bool congested() const;

  /// When the newest segment is too old for more records. A quiet broker would never fill it.
  [[nodiscard]] std::int64_t rollTimeMs() const;
  void startSegment();
  /// A checkpoint also deletes the files of the segments that were trimmed before it.
  void requestCheckpoint() { checkpointWanted_ = true; }
  [[nodiscard]] bool checkpointing() const { return checkpointWanted_ || checkpointRunning_; }

  /// Starts the disk work that is due. Call it after anything has happened.
  void poll();

 private:
  struct Waiter {
    store::LogOffset end;
    std::function<void()> then;
  };

  struct Findings;

  Status recover(const std::optional<LogCut>& cut, bool distrustViews);
  Status makeCut(const LogCut& cut);
  /// Fails with kCorruption if the log lacks what the directory shows it to have held.
  Result<Findings> examine(bool distrustViews);
  Status clearViews(const store::Extent& known);
  Status replay(const store::RecordView& record);
  /// As saveFrozen(). On a full disk the views grow in memory, and it fails at their limit.
  Status saveInReplay();
  /// Applies a record that was made earlier or elsewhere, and returns how far that shows the log
  /// to be committed.
  Result<store::LogOffset> applyStored(const store::RecordView& record);
  void apply(const record::Change& change, const store::RecordView& record);
  void append(record::Change& change, std::span<store::Entry> entries);
  /// By how much the calendar has moved since the log's last reading, if that is of this boot.
  [[nodiscard]] std::optional<std::int64_t> calendarMovedMs(const ClockReading& reading) const;
  /// Adds the clock's reading and step, and appends. Returns whether the log's time was corrected.
  bool appendWithClock(record::Change& change);
  void appendedUpTo(store::LogOffset end);
  /// Puts the last commit or sync on record, when no other record will.
  void noteIdleness();
  /// Runs `job` in the background with `running` set, and then `then` if it succeeded.
  void runJob(Background::Urgency urgency, bool& running, std::function<Status()> job,
              std::function<void()> then);
  /// Starts the write and the sync that are wanted, unless one of each is running.
  void flush();
  /// `andSync` makes it durable in the same job. One that finds the disk full is made again.
  void startWrite(bool andSync);
  /// For a background job. Its `then` must call endSync().
  Status timedSync();
  void endSync();
  void advise(LogCache::Hint hint, store::LogOffset block);
  void afterFlush();
  void commit();
  /// Runs a slice of the waiters whose records are committed.
  void runWaiters();
  /// Whether enough log has followed the last checkpoint.
  [[nodiscard]] bool checkpointDue() const;
  /// Whether the changes to the views take enough memory for a checkpoint.
  [[nodiscard]] bool viewsFull() const;
  void pollCheckpoint();
  void freezeCheckpoint();
  /// Makes the job that saves the frozen views, and deletes the segments trimmed so far.
  void planCheckpoint();
  void postponeCheckpoint(const Error& cause);
  void thawCheckpoint();
  /// Writes the frozen checkpoint on this thread, if all that it covers is committed.
  Status saveFrozen();
  [[nodiscard]] store::Path logDirectory() const { return options_.dataDirectory / "commitlog"; }
  [[nodiscard]] store::Path abortFile() const { return options_.dataDirectory / "abort"; }

  const Options& options_;
  Environment environment_;
  Meters& meters_;
  LogCache cache_;
  store::ViewStore views_;
  State state_;
  DiskSpace space_;
  std::unique_ptr<store::CommitLog> log_;
  Status failure_;
  Watcher watcher_;
  std::string encoded_;

  Writing writing_ = Writing::kNothing;
  bool leading_ = false;
  bool strayed_ = false;
  bool blank_ = false;
  bool refusedAsDamaged_ = false;
  bool rebuildFailed_ = false;
  FormatObstacle formatObstacle_;

  store::LogOffset applied_{};
  store::LogOffset flushing_{};  ///< The log's end when the last write started.
  store::LogOffset commitLimit_{};
  store::LogOffset commitOnRecord_{};
  store::LogOffset committed_{};
  std::deque<Waiter> waiters_;
  int runningJobs_ = 0;
  bool flushWanted_ = false;
  bool writeRunning_ = false;
  bool syncWanted_ = false;
  bool syncing_ = false;
  std::chrono::microseconds syncTook_{};  ///< Belongs to the job while `syncing_`.
  bool preparing_ = false;

  store::LogOffset checkpointed_{};
  bool checkpointWanted_ = false;
  bool checkpointRunning_ = false;
  /// Frozen, and waiting for the log to be synced and committed as far as `checkpointNeeds_`.
  std::function<Status()> checkpointJob_;
  store::LogOffset checkpointNeeds_{};
  /// A part of that job, kept until it has succeeded.
  std::function<Status()> saveViews_;
  std::optional<Error> checkpointPostponed_;  ///< Why, while it waits for disk space.

  Alarm moreWaiters_;
  Alarm lazyFlush_;
  Alarm writePause_;  ///< Set after a write has found the disk full.
  Alarm periodicSync_;
  Alarm idleness_;
  Alarm periodicCheckpoint_;
  Alarm checkpointPause_;  ///< Set after a checkpoint has found the disk full.
};

}  // namespace gantry::broker
