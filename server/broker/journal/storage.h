#pragma once

#include <gantry/result.h>

#include <functional>
#include <memory>

#include "server/broker/environment.h"
#include "server/broker/journal/disk_space.h"
#include "server/broker/journal/log_cache.h"
#include "server/broker/meters.h"
#include "server/broker/options.h"
#include "server/broker/state/state.h"
#include "server/store/commit_log.h"
#include "server/store/view_store.h"

namespace gantry::broker {

inline bool diskWasFull(const Status& status) {
  return !status && status.error().code() == ErrorCode::kResourceExhausted;
}

/// An open data directory and its health, which the classes of a StorageEngine share.
struct Storage {
  Storage(const Options& options, Environment environment, Meters& meters);

  /// Once this fails, nothing more is committed and the broker must be stopped.
  [[nodiscard]] const Status& health() const { return status ? views.health() : status; }
  /// Whether only damaged views make health() fail. A recovery that distrusts them rebuilds them.
  [[nodiscard]] bool viewsDamaged() const;
  /// Whether recovery has failed because the log is damaged.
  [[nodiscard]] bool logDamaged() const;
  /// Whether no background job uses the storage.
  [[nodiscard]] bool idle() const { return runningJobs == 0 && !environment.background.busy(); }
  [[nodiscard]] store::QuarantineTerms quarantineTerms() const;
  [[nodiscard]] store::Path logDirectory() const { return options.dataDirectory / "commitlog"; }
  /// This file exists from recovery to a clean stop, so at a start it means a crash.
  [[nodiscard]] store::Path abortFile() const { return options.dataDirectory / "abort"; }

  /// Runs `job` in the background. Its failure fails health(), and `then` runs only while healthy.
  void runJob(Background::Urgency urgency, std::function<Status()> job, std::function<void()> then);

  const Options& options;
  Environment environment;
  Meters& meters;
  LogCache cache;
  store::ViewStore views;
  State state;
  DiskSpace space;
  std::unique_ptr<store::CommitLog> log;  ///< Null until recovery has opened it.
  store::LogOffset applied{};             ///< The end of the last record that `state` includes.
  store::LogOffset loggedCommit{};        ///< The highest commit offset that a record states.
  Status status;                          ///< The first failure of the log. Nothing clears it.
  int runningJobs = 0;
  bool unloggedChanges = false;  ///< `state` has changes that the log lacks.
  bool blank = false;            ///< `log` is an empty placeholder for a damaged one.
  bool rebuildFailed = false;    ///< Rebuilding the views has been tried, in vain.
};

}  // namespace gantry::broker
