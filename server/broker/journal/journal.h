#pragma once

#include <gantry/result.h>

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "server/broker/journal/checkpointer.h"
#include "server/broker/journal/format_level.h"
#include "server/broker/journal/record_builder.h"

namespace gantry::broker {

/// Turns changes into records of the log, and applies records to the state.
///
/// A record changes the state as soon as it is written, so that the next decision sees it. Nothing
/// that depends on it may leave the broker before afterCommit() says so. The views on disk hold
/// only committed records, so a new recovery takes the state back.
class Journal {
 public:
  enum class FlushUrgency {
    kNow,
    kSoon,  ///< May wait a few milliseconds, to share a sync with later records.
  };

  /// What write() does.
  enum class Writing {
    kNothing,   ///< write() must not be called, and answers wait for nothing.
    kToMemory,  ///< Progress and definitions change the state, and never reach the log.
    kToLog,
  };

  static constexpr std::int64_t kMinSegmentAgeMs = 60'000;
  static constexpr std::int64_t kMaxSegmentAgeMs = 24 * 3'600'000L;

  Journal(Storage& storage, GroupCommitter& committer, Checkpointer& checkpointer)
      : storage_(storage), committer_(committer), checkpointer_(checkpointer) {}

  [[nodiscard]] State& state() { return storage_.state; }
  [[nodiscard]] const State& state() const { return storage_.state; }
  [[nodiscard]] const store::CommitLog& log() const { return *storage_.log; }
  [[nodiscard]] LogCache& cache() { return storage_.cache; }
  [[nodiscard]] const Status& health() const { return storage_.health(); }
  [[nodiscard]] store::LogOffset committed() const { return committer_.committed(); }
  /// The store time of a record written now.
  [[nodiscard]] std::int64_t timeMs() const;

  /// Logs and applies the record, unless it is empty, and clears the builder.
  void write(RecordBuilder& builder);
  /// Runs `then` once all that has been written is committed. Calls keep their order.
  void afterCommit(std::function<void()> then, FlushUrgency urgency = FlushUrgency::kNow);
  /// As afterCommit(), with the change of an earlier record, or an empty one if that is unreadable.
  /// Later callbacks wait while a background thread reads it. Only for a master.
  void readAfterCommit(store::LogOffset record, std::function<void(const record::Change&)> then);
  [[nodiscard]] Writing writing() const { return writing_; }
  /// Drops all callbacks that wait in afterCommit().
  void setWriting(Writing writing);

  /// Logs the clock's reading if it has changed, with any step since the last one. Returns whether
  /// that has corrected the log's time. Only for a master.
  ///
  /// While the calendar may yet return from a step back, also logs the time every few minutes, so
  /// that the next master cannot take an idle spell for that return.
  bool keepTime();
  /// As keepTime(), for a step back that no reading shows. Needs format level 2.
  bool noteStepBack(std::int64_t stepMs);

  /// Raises a master's log to the newest format level, unless a FormatObstacle says to wait.
  void raiseFormat();
  /// Raises the log for a request that needs this level. Fails if a replica stands in the way.
  Status requireFormat(std::uint32_t level);

  /// As DiskSpace::check() and fits().
  Status checkRoom(Claim claim, std::uint64_t bytes) { return space().check(log(), claim, bytes); }
  bool hasRoom(Claim claim, std::uint64_t bytes) { return space().fits(log(), claim, bytes); }
  [[nodiscard]] DiskSpace& space() { return storage_.space; }
  /// Whether the disk is so far behind that new messages should wait.
  [[nodiscard]] bool congested() const;
  [[nodiscard]] bool viewsBehind() const { return checkpointer_.viewsBehind(); }

  /// When the newest segment is too old for more records. A quiet broker would never fill it.
  [[nodiscard]] std::int64_t rollTimeMs() const;
  void startSegment();
  void requestCheckpoint() { checkpointer_.request(); }

  /// Applies a replayed or replicated record, and returns the commit offset that it proves.
  Result<store::LogOffset> applyStored(const store::RecordView& record);
  /// Logs the last commit or sync, when no other record will.
  void noteIdleness();

 private:
  friend class ReplicatedLog;

  void apply(const record::Change& change, const store::RecordView& record);
  void append(record::Change& change, std::span<store::Entry> entries);
  /// Adds the clock's reading and step, and appends. Returns whether the log's time was corrected.
  bool appendWithClock(record::Change& change);
  /// By how much the calendar has moved since the log's last reading, if that is of this boot.
  [[nodiscard]] std::optional<std::int64_t> calendarMovedMs(const ClockReading& reading) const;

  Storage& storage_;
  GroupCommitter& committer_;
  Checkpointer& checkpointer_;
  const Clock& clock_ = storage_.environment.clock;
  Writing writing_ = Writing::kNothing;
  FormatObstacle formatObstacle_;
  std::string encoded_;
};

}  // namespace gantry::broker
