#pragma once

#include "server/broker/journal/journal.h"
#include "server/broker/journal/replicated_log.h"

namespace gantry::broker {

/// Owns a data directory's Storage and the classes that work on it, from one recovery to the next.
class StorageEngine {
 public:
  StorageEngine(const Options& options, Environment environment, AlarmQueue& alarms, Meters& meters)
      : storage(options, environment, meters),
        committer(storage, alarms, [this] { journal.noteIdleness(); }),
        checkpointer(storage, committer, alarms) {}

  /// Runs recover(). A failure shows in Storage::health() too.
  Status open(const std::optional<LogCut>& cut, bool distrustViews);
  /// Replaces open() for a damaged log. Leaves all files alone, is empty and takes no records.
  void openBlank(Error damage);
  /// Starts the disk work that is due. Call after every event.
  void poll();
  /// Syncs everything and, if `save`, takes a checkpoint if it may. The storage must be idle().
  Status close(bool save);

  Storage storage;
  GroupCommitter committer;
  Checkpointer checkpointer;
  Journal journal{storage, committer, checkpointer};
  ReplicatedLog replicatedLog{journal};

 private:
  /// Allocates disk space in the background, one job at a time. A failure is ignored: the job is
  /// tried again, and the writer reports what is really wrong with the disk.
  void preallocate(std::function<Status()> job);

  bool preallocating_ = false;
};

}  // namespace gantry::broker
