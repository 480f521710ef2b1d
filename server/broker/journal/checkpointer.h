#pragma once

#include <functional>
#include <optional>

#include "server/broker/journal/group_committer.h"

namespace gantry::broker {

/// Saves the views, so that recovery replays only the log after them, and then deletes the files of
/// trimmed segments. A checkpoint is saved only once all that it covers is synced and committed.
class Checkpointer {
 public:
  /// Above this many bytes of unsaved changes to the views, writers should wait.
  static constexpr std::size_t kMaxViewBytes = 48 << 20;

  Checkpointer(Storage& storage, GroupCommitter& committer, AlarmQueue& alarms);

  /// Freezes a checkpoint that is due, and saves a frozen one in the background when it may.
  void poll();
  void request() { wanted_ = true; }
  /// Call after each record. A checkpoint then follows within a minute.
  void noteRecord();
  /// Tells where the checkpoint that recovery has loaded ends.
  void resumeFrom(store::LogOffset offset) { end_ = offset; }
  /// Does poll()'s work on this thread, before each replayed record. On a full disk the views grow
  /// in memory, and this fails at their limit.
  Status pollInReplay();
  /// Saves what may be saved, on this thread, for a clean stop.
  Status close();

  /// The log offset up to which the last checkpoint reaches, saved yet or not.
  [[nodiscard]] store::LogOffset end() const { return end_; }
  [[nodiscard]] bool busy() const { return wanted_ || stage_ != Stage::kIdle; }
  /// Whether changes to the views pile up behind a checkpoint that waits for the disk.
  [[nodiscard]] bool viewsBehind() const;

 private:
  /// Freezing takes a copy of the views' changes. The checkpoint stays kFrozen until the log is
  /// synced and committed up to `needs_`, and the disk has room.
  enum class Stage { kIdle, kFrozen, kSaving };

  /// Whether enough log, or enough changes to the views, have followed the last checkpoint.
  [[nodiscard]] bool due() const;
  void freeze();
  /// Makes the frozen checkpoint also delete the segments that have been trimmed so far. It then
  /// has to wait for the records that trimmed them.
  void plan();
  /// Enters kSaving, and returns the job that any thread can run.
  std::function<Status()> startSaving();
  /// Saves the frozen checkpoint on this thread, if the log has reached `needs_`.
  Status saveFrozen();
  void postpone(const Error& cause);
  void thaw();

  Storage& storage_;
  GroupCommitter& committer_;
  Stage stage_ = Stage::kIdle;
  bool wanted_ = false;
  store::LogOffset end_{};
  store::LogOffset needs_{};
  store::LogOffset trimTo_{};
  std::function<Status()> saveViews_;  ///< Holds the frozen views until they are saved.
  std::optional<Error> postponed_;     ///< The cause, while a checkpoint waits for disk space.
  Alarm periodic_;
  Alarm pause_;  ///< Set after a checkpoint has found the disk full.
};

}  // namespace gantry::broker
