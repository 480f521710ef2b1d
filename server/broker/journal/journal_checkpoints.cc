#include <fmt/core.h>

#include <algorithm>

#include "server/base/logging.h"
#include "server/broker/journal/journal.h"
#include "server/broker/journal/log_evidence.h"
#include "server/broker/journal/snapshot_bytes.h"
#include "server/broker/state/checkpoint.h"
#include "server/broker/state/view_key.h"
#include "server/store/quarantine.h"
#include "server/store/segment_set.h"

namespace gantry::broker {
namespace {

using store::LogOffset;

constexpr std::size_t kCheckpointViewBytes = 24 << 20;
constexpr std::int64_t kFullDiskPauseMs = 1000;

bool diskWasFull(const Status& status) {
  return !status && status.error().code() == ErrorCode::kResourceExhausted;
}

/// An empty one if there is none. Nothing if the views are damaged.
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

}  // namespace

/// What a start has found out before it changes anything.
struct Journal::Findings {
  store::Extent known;
  std::optional<record::Checkpoint> checkpoint;  ///< To go on from.
  bool clearsViews = false;
};

Status Journal::open(const std::optional<LogCut>& cut, bool distrustViews) {
  failure_ = recover(cut, distrustViews);
  rebuildFailed_ = distrustViews && !health();
  refusedAsDamaged_ = !failure_ && failure_.error().code() == ErrorCode::kCorruption &&
                      views_.health() && (!log_ || log_->damage() != nullptr);
  return health();
}

void Journal::openBlank(Error damage) {
  log_ = store::CommitLog::blank(std::move(damage));
  blank_ = true;
}

bool Journal::viewsDamaged() const {
  const auto corrupt = [](const Status& status) {
    return !status && status.error().code() == ErrorCode::kCorruption;
  };
  return corrupt(views_.health()) && (failure_ || corrupt(failure_)) && !rebuildFailed_;
}

store::QuarantineTerms Journal::quarantineTerms() const {
  // With a margin, so that it gives way before sends are refused.
  const std::uint64_t reserved = options_.diskReservedBytes;
  return {.leaveFreeBytes = reserved + reserved / 8 + space_.owedBytes(), .warn = logWarning};
}

Status Journal::recover(const std::optional<LogCut>& cut, bool distrustViews) {
  store::Reserve& files = space_.reserve();
  files.adopt();
  if (cut) {
    if (Status made = makeCut(*cut); !made) return made;
  }
  const Result<Findings> found = examine(distrustViews);
  if (!found) return found.error();
  auto log = store::CommitLog::open(files, {.directory = logDirectory(),
                                            .segmentBytes = options_.segmentBytes,
                                            .synced = found->known.synced,
                                            .extentFile = store::extentPath(options_.dataDirectory),
                                            .quarantine = quarantineTerms()});
  if (!log) return log.error();
  log_ = std::move(*log);
  if (files.open(abortFile(), store::FileSystem::OpenMode::kExisting)) {
    logWarning("the broker did not stop cleanly; recovering from the commit log");
  }
  if (found->clearsViews) {
    if (Status cleared = clearViews(found->known); !cleared) return cleared;
  }

  if (found->checkpoint) state_.restore(*found->checkpoint);
  const auto from = found->checkpoint ? LogOffset{found->checkpoint->log_offset()} : log_->begin();
  applied_ = checkpointed_ = committed_ = from;
  Status recovered =
      log_->recover(from, [this](const store::RecordView& record) { return replay(record); });
  if (!recovered) return recovered;
  commitLimit_ = commitOnRecord_ = committed_;
  checkpointRunning_ = checkpointJob_ != nullptr;
  checkpointWanted_ =
      !state_.segments().empty() && raw(log_->begin()) < state_.segments().front().log_offset();
  const Status marked = files.open(abortFile(), store::FileSystem::OpenMode::kCreate).status();
  return diskWasFull(marked) ? Status() : marked;  // The file serves only for a warning.
}

Result<Journal::Findings> Journal::examine(bool distrustViews) {
  store::FileSystem& files = environment_.files;
  if (Status whole = store::checkNoRepair(files, logDirectory()); !whole) return whole.error();
  auto saved = readSavedCheckpoint(environment_.viewDisk);
  if (!saved) return saved.error();
  const bool sound = saved->has_value() && !distrustViews;
  record::Checkpoint checkpoint = std::move(*saved).value_or(record::Checkpoint());
  const auto log = store::LogInspector::open(files, logDirectory(), checkpoint.log_id());
  if (!log && log.error().code() != ErrorCode::kNotFound) return log.error();
  const auto known = knownExtent(files, options_.dataDirectory, checkpoint, log ? log->id() : 0);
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
    return Error(ErrorCode::kCorruption, fmt::format("{}: {}", logDirectory().string(), **lost));
  }
  if (fits) found.checkpoint = std::move(checkpoint);
  if (found.clearsViews) {
    meters_.totals.viewRebuilds += sound ? 0 : 1;
    logWarning(sound ? "the views do not fit the commit log; rebuilding them"
                     : "the views are damaged; rebuilding them from the commit log");
  }
  return found;
}

Status Journal::clearViews(const store::Extent& known) {
  store::ExtentFile extent(space_.reserve(), store::extentPath(options_.dataDirectory));
  // What the checkpoint has shown of the log must outlast it.
  Status saved = extent.save(known);
  if (!saved && !diskWasFull(saved)) return saved;
  return environment_.viewDisk.clear();
}

Status Journal::makeCut(const LogCut& cut) {
  store::FileSystem& files = space_.reserve();
  const auto saved = readSavedCheckpoint(environment_.viewDisk);
  if (!saved) return saved.error();
  const record::Checkpoint checkpoint = saved->value_or(record::Checkpoint());
  Result<store::Extent> known = knownExtent(files, options_.dataDirectory, checkpoint, 0);
  if (!known) return known.error();

  // First, so that neither the extent nor the views ever cover what the log has given up.
  const bool emptied = cut.newLogId || cut.from <= known->begin;
  known->synced = emptied ? LogOffset{} : std::min(known->synced, cut.from);
  store::ExtentFile extent(files, store::extentPath(options_.dataDirectory));
  Status done = extent.save(*known);
  if (diskWasFull(done)) done = extent.remove();
  if (done && (cut.newLogId || !*saved || checkpoint.log_offset() > raw(cut.from))) {
    done = environment_.viewDisk.clear();
  }
  const store::QuarantineTerms terms = quarantineTerms();
  if (done && cut.setsAside) done = store::Quarantine(files, logDirectory(), terms).takeLog();
  if (!done) return done;
  return cut.newLogId
             ? store::CommitLog::startOver(files, logDirectory(), *cut.newLogId, cut.from, terms)
             : store::CommitLog::cut(files, logDirectory(), cut.from, terms);
}

Status Journal::replay(const store::RecordView& record) {
  if (!checkpointJob_ && (checkpointDue() || viewsFull())) freezeCheckpoint();
  if (Status saved = saveInReplay(); !saved) return saved;
  const Result<LogOffset> committed = applyStored(record);
  if (!committed) return committed.error();
  committed_ = std::max(committed_, *committed);
  state_.commit(committed_, [](std::uint32_t, std::uint32_t) {});
  return {};
}

Status Journal::saveInReplay() {
  if (!checkpointPostponed_) return saveFrozen();
  const std::uint64_t unsaved =
      views_.changedBytes() + state_.unsavedMessages() * sizeof(IndexEntry);
  if (unsaved < options_.maxUnsavedReplayBytes) return {};
  if (Status saved = saveFrozen(); !saved || !checkpointPostponed_) return saved;
  return Error(ErrorCode::kResourceExhausted,
               fmt::format("the disk has no room for the views, and a replay of the commit log "
                           "keeps at most {} MiB of them in memory: {}",
                           options_.maxUnsavedReplayBytes >> 20, checkpointPostponed_->message()));
}

Result<LogOffset> Journal::applyStored(const store::RecordView& record) {
  record::Change change;
  // Only an empty state takes anything from a snapshot.
  const std::string_view needed =
      state_.segments().empty() ? record.change : splitSnapshot(record.change).rest;
  if (Status parsed = parseChange(needed, record.offset, change); !parsed) return parsed.error();
  if (needed.size() < record.change.size()) change.mutable_snapshot();
  apply(change, record);
  appendedUpTo(record.end);
  if (!views_.health()) return views_.health().error();
  return state_.epoch().synchronous() ? LogOffset{change.committed()} : record.end;
}

Status Journal::close(bool save) {
  if (!health() || blank_) return health();
  for (const bool marker : {false, true}) {
    if (marker && !(leading_ && log_->appendMarker(timeMs()))) break;
    failure_ = log_->write();
    // No one has been told of what does not fit, so it is dropped, as by a crash.
    if (diskWasFull(failure_)) return failure_ = log_->sync();
    if (failure_) failure_ = log_->sync();
    if (!failure_) return failure_;
  }
  if (!save) return failure_ = environment_.files.remove(abortFile());
  committed_ = std::max(committed_, std::min(flushed(), commitLimit_));
  if (Status saved = saveFrozen(); !saved) return saved;
  if (!checkpointJob_ && !strayed_ && applied_ > checkpointed_ && applied_ <= committed_) {
    freezeCheckpoint();
    if (Status saved = saveFrozen(); !saved) return saved;
  }
  return environment_.files.remove(abortFile());
}

bool Journal::checkpointDue() const {
  // A checkpoint has a cost for each queue, which enough messages should share.
  constexpr std::uint64_t kMessagesPerQueue = 16;
  constexpr std::uint64_t kLongestStretch = 4;
  const std::uint64_t stretches = (applied_ - checkpointed_) / options_.checkpointBytes;
  const std::uint64_t queues = std::max(state_.counts().queues, state_.counts().subscribedQueues);
  const bool cheap = queues < 1024 || state_.unsavedMessages() >= kMessagesPerQueue * queues;
  return stretches >= (cheap ? 1 : kLongestStretch);
}

bool Journal::viewsFull() const {
  return views_.changedBytes() + state_.keyIndex().bytes() >= kCheckpointViewBytes;
}

void Journal::pollCheckpoint() {
  if (strayed_) checkpointWanted_ = false;
  if (!checkpointRunning_ && !strayed_ && (checkpointWanted_ || checkpointDue() || viewsFull())) {
    checkpointWanted_ = false;
    checkpointRunning_ = true;
    freezeCheckpoint();
    flushWanted_ = true;
  }
  if (!checkpointJob_ || checkpointPause_.set() || committed_ < checkpointNeeds_) return;
  if (log_->synced() >= checkpointNeeds_) {
    const auto saved = std::make_shared<Status>();
    runJob(
        Background::Urgency::kNormal, checkpointRunning_,
        [saved, job = std::exchange(checkpointJob_, {})] {
          *saved = job();
          return diskWasFull(*saved) ? Status() : *saved;
        },
        [this, saved] {
          if (!*saved) return postponeCheckpoint(saved->error());
          std::function<Status()> frozen = std::move(saveViews_);
          thawCheckpoint();
          // It has the last hold on the frozen views, and freeing them takes milliseconds.
          environment_.background.run(
              Background::Urgency::kNormal, [frozen = std::move(frozen)] {}, [] {});
        });
  } else {
    syncWanted_ |= !syncing_;
  }
}

void Journal::freezeCheckpoint() {
  periodicCheckpoint_.cancel();
  record::Checkpoint checkpoint = state_.checkpoint();
  checkpoint.set_views_version(kViewsVersion);
  checkpoint.set_log_id(log_->id());
  checkpoint.set_log_offset(raw(applied_));
  putCheckpoint(views_, checkpoint.SerializeAsString());
  checkpointed_ = applied_;
  saveViews_ = views_.freeze();
  planCheckpoint();
}

void Journal::planCheckpoint() {
  checkpointNeeds_ = applied_;
  checkpointJob_ = [this, save = saveViews_, oldest = state_.segments().front().log_offset()] {
    Status saved = save();
    // A full disk needs the space most. Views that a trim has left behind are rebuilt at a start.
    if ((!saved && !diskWasFull(saved)) || raw(log_->begin()) >= oldest) return saved;
    const Status trimmed = log_->trim(LogOffset{oldest});
    return trimmed ? saved : trimmed;
  };
}

void Journal::postponeCheckpoint(const Error& cause) {
  if (!std::exchange(checkpointPostponed_, cause)) {
    logWarning("checkpoints wait until the disk has room: " + cause.message());
  }
  checkpointRunning_ = true;
  planCheckpoint();
  checkpointPause_.armNoLaterThan(environment_.clock.steadyMs() + kFullDiskPauseMs);
}

void Journal::thawCheckpoint() {
  views_.thaw();
  saveViews_ = nullptr;
  checkpointPostponed_.reset();
}

Status Journal::saveFrozen() {
  if (!checkpointJob_ || std::min(committed_, log_->synced()) < checkpointNeeds_) return {};
  Status saved = std::exchange(checkpointJob_, {})();
  if (diskWasFull(saved)) {
    postponeCheckpoint(saved.error());
    return {};
  }
  if (saved) thawCheckpoint();
  return saved;
}

}  // namespace gantry::broker
