#include "server/broker/journal/recovery.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/logging.h"
#include "server/broker/journal/log_evidence.h"
#include "server/broker/journal/storage_engine.h"
#include "server/broker/state/checkpoint.h"
#include "server/broker/state/view_key.h"
#include "server/store/extent.h"
#include "server/store/quarantine.h"
#include "server/store/segment_set.h"

namespace gantry::broker {
namespace {

using store::LogOffset;

/// Returns an empty checkpoint if none is saved, and nothing if the views are damaged.
Result<std::optional<record::Checkpoint>> readSavedCheckpoint(store::ViewDisk& disk) {
  const auto bytes = getCheckpoint(disk);
  if (!bytes && bytes.error().code() != ErrorCode::kCorruption) return bytes.error();
  record::Checkpoint checkpoint;
  if (!bytes || !checkpoint.ParseFromString(*bytes)) return std::nullopt;
  return checkpoint;
}

bool viewsFit(const record::Checkpoint& checkpoint, const store::LogInspector& log) {
  // Views that begin before the log are from before a trim.
  return checkpoint.views_version() == kViewsVersion && checkpoint.log_id() == log.id() &&
         checkpoint.segments(0).log_offset() >= raw(log.segments().front().start);
}

/// What recovery has found out before it changes any file.
struct Findings {
  store::Extent known;
  std::optional<record::Checkpoint> checkpoint;  ///< Where the replay starts, if the views fit.
  bool clearsViews = false;
};

/// Fails with kCorruption if the log lacks what the directory shows it to have held.
Result<Findings> examine(Storage& storage, bool distrustViews) {
  store::FileSystem& files = storage.environment.files;
  const store::Path directory = storage.logDirectory();
  if (Status whole = store::checkNoRepair(files, directory); !whole) return whole.error();
  auto saved = readSavedCheckpoint(storage.environment.viewDisk);
  if (!saved) return saved.error();
  const bool sound = saved->has_value() && !distrustViews;
  record::Checkpoint checkpoint = std::move(*saved).value_or(record::Checkpoint());
  const auto log = store::LogInspector::open(files, directory, checkpoint.log_id());
  if (!log && log.error().code() != ErrorCode::kNotFound) return log.error();
  const auto known =
      knownExtent(files, storage.options.dataDirectory, checkpoint, log ? log->id() : 0);
  if (!known) return known.error();

  const bool fits = sound && log && viewsFit(checkpoint, *log);
  Findings found{.known = log ? *known : store::Extent(),
                 .clearsViews = !fits && (!sound || checkpoint.log_id() != 0)};
  Result<std::optional<std::string>> lost = findLostLog(*known);
  if (log) lost = findLostStart(*log, *known);
  // A repair would need the views, so they stay unless the log is seen to reach as far.
  if (log && lost && !*lost && found.clearsViews) lost = findLostEnd(*log, *known);
  if (!lost) return lost.error();
  if (*lost) {
    return Error(ErrorCode::kCorruption, fmt::format("{}: {}", directory.string(), **lost));
  }
  if (fits) found.checkpoint = std::move(checkpoint);
  if (found.clearsViews) {
    storage.meters.totals.viewRebuilds += sound ? 0 : 1;
    logWarning(sound ? "the views do not fit the commit log; rebuilding them"
                     : "the views are damaged; rebuilding them from the commit log");
  }
  return found;
}

Status clearViews(Storage& storage, const store::Extent& known) {
  store::ExtentFile extent(storage.space.reserve(),
                           store::extentPath(storage.options.dataDirectory));
  // The checkpoint's evidence of how far the log reached must survive the checkpoint.
  Status saved = extent.save(known);
  if (!saved && !diskWasFull(saved)) return saved;
  return storage.environment.viewDisk.clear();
}

Status makeCut(Storage& storage, const LogCut& cut) {
  store::FileSystem& files = storage.space.reserve();
  const auto saved = readSavedCheckpoint(storage.environment.viewDisk);
  if (!saved) return saved.error();
  const record::Checkpoint checkpoint = saved->value_or(record::Checkpoint());
  Result<store::Extent> known = knownExtent(files, storage.options.dataDirectory, checkpoint, 0);
  if (!known) return known.error();

  // The extent and the views are lowered first, so that they never cover what the log has lost.
  const bool emptied = cut.newLogId || cut.from <= known->begin;
  known->synced = emptied ? LogOffset{} : std::min(known->synced, cut.from);
  store::ExtentFile extent(files, store::extentPath(storage.options.dataDirectory));
  Status done = extent.save(*known);
  if (diskWasFull(done)) done = extent.remove();
  if (done && (cut.newLogId || !*saved || checkpoint.log_offset() > raw(cut.from))) {
    done = storage.environment.viewDisk.clear();
  }
  const store::QuarantineTerms terms = storage.quarantineTerms();
  const store::Path directory = storage.logDirectory();
  if (done && cut.setsAside) done = store::Quarantine(files, directory, terms).takeLog();
  if (!done) return done;
  return cut.newLogId
             ? store::CommitLog::startOver(files, directory, *cut.newLogId, cut.from, terms)
             : store::CommitLog::cut(files, directory, cut.from, terms);
}

/// Opens the log, restores the state from a checkpoint that fits, and returns where to replay from.
Result<LogOffset> openLog(Storage& storage, bool distrustViews) {
  const Result<Findings> found = examine(storage, distrustViews);
  if (!found) return found.error();
  store::Reserve& files = storage.space.reserve();
  auto log =
      store::CommitLog::open(files, {.directory = storage.logDirectory(),
                                     .segmentBytes = storage.options.segmentBytes,
                                     .synced = found->known.synced,
                                     .extentFile = store::extentPath(storage.options.dataDirectory),
                                     .quarantine = storage.quarantineTerms()});
  if (!log) return log.error();
  storage.log = std::move(*log);
  if (files.open(storage.abortFile(), store::FileSystem::OpenMode::kExisting)) {
    logWarning("the broker did not stop cleanly; recovering from the commit log");
  }
  if (found->clearsViews) {
    if (Status cleared = clearViews(storage, found->known); !cleared) return cleared.error();
  }
  if (!found->checkpoint) return storage.log->begin();
  storage.state.restore(*found->checkpoint);
  return LogOffset{found->checkpoint->log_offset()};
}

Status replay(StorageEngine& engine, const store::RecordView& record) {
  if (Status saved = engine.checkpointer.pollInReplay(); !saved) return saved;
  const Result<LogOffset> committed = engine.journal.applyStored(record);
  if (!committed) return committed.error();
  engine.committer.markCommitted(*committed);
  engine.storage.state.commit(engine.committer.committed(), [](std::uint32_t, std::uint32_t) {});
  return {};
}

}  // namespace

Status recover(StorageEngine& engine, const std::optional<LogCut>& cut, bool distrustViews) {
  Storage& storage = engine.storage;
  store::Reserve& files = storage.space.reserve();
  files.adopt();
  if (Status made = cut ? makeCut(storage, *cut) : Status(); !made) return made;
  const Result<LogOffset> from = openLog(storage, distrustViews);
  if (!from) return from.error();

  storage.applied = *from;
  engine.checkpointer.resumeFrom(*from);
  engine.committer.markCommitted(*from);
  Status replayed = storage.log->recover(*from, std::bind_front(replay, std::ref(engine)));
  if (!replayed) return replayed;
  storage.loggedCommit = engine.committer.committed();
  engine.committer.setLeading(false, storage.loggedCommit);
  const auto& segments = storage.state.segments();
  if (!segments.empty() && raw(storage.log->begin()) < segments.front().log_offset()) {
    engine.checkpointer.request();  // To delete the files of trimmed segments.
  }
  const Status marked =
      files.open(storage.abortFile(), store::FileSystem::OpenMode::kCreate).status();
  return diskWasFull(marked) ? Status() : marked;  // The file serves only for a warning.
}

}  // namespace gantry::broker
