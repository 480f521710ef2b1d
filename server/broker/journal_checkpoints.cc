#include <fmt/core.h>

#include <algorithm>

#include "server/broker/journal.h"
#include "server/broker/log.h"
#include "server/broker/state/checkpoint.h"
#include "server/broker/state/view_key.h"

namespace gantry::broker {
namespace {

using store::LogOffset;

constexpr std::size_t kCheckpointViewBytes = 24 << 20;
constexpr std::int64_t kFullDiskPauseMs = 1000;

bool diskWasFull(const Status& status) {
  return !status && status.error().code() == ErrorCode::kResourceExhausted;
}

}  // namespace

Status Journal::open(const std::optional<LogCut>& cut) {
  failure_ = recover(cut);
  refusedAsDamaged_ = !failure_ && failure_.error().code() == ErrorCode::kCorruption &&
                      views_.health() && (!log_ || log_->damage() != nullptr);
  return health();
}

void Journal::openBlank(Error damage) {
  log_ = store::CommitLog::blank(std::move(damage));
  blank_ = true;
}

Status Journal::recover(const std::optional<LogCut>& cut) {
  store::Reserve& files = space_.reserve();
  files.adopt();
  if (cut) {
    if (Status made = makeCut(*cut); !made) return made;
  }
  auto log = store::CommitLog::open(
      files, {.directory = logDirectory(), .segmentBytes = options_.segmentBytes});
  if (!log) return log.error();
  log_ = std::move(*log);
  if (files.open(abortFile(), store::FileSystem::OpenMode::kExisting)) {
    logWarning("the broker did not stop cleanly; recovering from the commit log");
  }

  const Result<LogOffset> from = loadCheckpoint();
  if (!from) return from.error();
  applied_ = checkpointed_ = committed_ = *from;
  Status recovered =
      log_->recover(*from, [this](const store::RecordView& record) { return replay(record); });
  if (!recovered) return recovered;
  commitLimit_ = commitOnRecord_ = committed_;
  checkpointRunning_ = checkpointJob_ != nullptr;
  checkpointWanted_ =
      !state_.segments().empty() && raw(log_->begin()) < state_.segments().front().log_offset();
  return files.open(abortFile(), store::FileSystem::OpenMode::kCreate).status();
}

Status Journal::makeCut(const LogCut& cut) {
  const auto bytes = getCheckpoint(environment_.viewDisk);
  record::Checkpoint checkpoint;
  // First, so that the views never cover what the log has lost.
  if (cut.newLogId || !bytes || !checkpoint.ParseFromString(*bytes) ||
      checkpoint.log_offset() > raw(cut.from)) {
    if (Status cleared = environment_.viewDisk.clear(); !cleared) return cleared;
  }
  store::FileSystem& files = space_.reserve();
  if (cut.setsAside) {
    const Result<store::Path> aside =
        store::CommitLog::setAside(files, logDirectory(), options_.dataDirectory / "damaged");
    if (!aside) return aside.error();
    logWarning(fmt::format("the damaged log is now in {}. Delete it once this replica is in sync",
                           aside->string()));
  }
  return cut.newLogId ? store::CommitLog::startOver(files, logDirectory(), *cut.newLogId, cut.from)
                      : store::CommitLog::cut(files, logDirectory(), cut.from);
}

Result<LogOffset> Journal::loadCheckpoint() {
  const auto bytes = getCheckpoint(environment_.viewDisk);
  record::Checkpoint checkpoint;
  if (bytes && checkpoint.ParseFromString(*bytes) && checkpoint.views_version() == kViewsVersion &&
      checkpoint.log_id() == log_->id()) {
    const std::uint64_t oldest = checkpoint.segments(0).log_offset();
    // Otherwise the views are an old copy, from before a trim.
    if (oldest >= raw(log_->begin())) {
      state_.restore(checkpoint);
      return LogOffset{checkpoint.log_offset()};
    }
  }
  if (!bytes || !bytes->empty()) {
    logWarning("the views do not fit the commit log; rebuilding them");
    if (Status cleared = environment_.viewDisk.clear(); !cleared) return cleared.error();
  }
  return log_->begin();
}

Status Journal::replay(const store::RecordView& record) {
  // A segment exists only once those before it are synced, so a long replay can save here.
  if (record.opensSegment && !checkpointJob_ && checkpointDue()) freezeCheckpoint();
  if (Status saved = checkpointPostponed_ ? Status() : saveFrozen(); !saved) return saved;
  const Result<LogOffset> committed = applyStored(record);
  if (!committed) return committed.error();
  committed_ = std::max(committed_, *committed);
  state_.commit(committed_, [](std::uint32_t, std::uint32_t) {});
  return {};
}

Result<LogOffset> Journal::applyStored(const store::RecordView& record) {
  record::Change change;
  if (Status parsed = parseChange(record.change, record.offset, change); !parsed) {
    return parsed.error();
  }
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
  const std::uint64_t queues = std::max(state_.census().queues, state_.census().subscribedQueues);
  const bool cheap = queues < 1024 || state_.unsavedMessages() >= kMessagesPerQueue * queues;
  return stretches >= (cheap ? 1 : kLongestStretch);
}

void Journal::pollCheckpoint() {
  if (strayed_) checkpointWanted_ = false;
  if (!checkpointRunning_ && !strayed_ &&
      (checkpointWanted_ || checkpointDue() ||
       views_.changedBytes() + state_.keyIndex().bytes() >= kCheckpointViewBytes)) {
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
  if (!std::exchange(checkpointPostponed_, true)) {
    logWarning("checkpoints wait until the disk has room: " + cause.message());
  }
  checkpointRunning_ = true;
  planCheckpoint();
  checkpointPause_.ringBy(environment_.clock.steadyMs() + kFullDiskPauseMs);
}

void Journal::thawCheckpoint() {
  views_.thaw();
  saveViews_ = nullptr;
  checkpointPostponed_ = false;
}

Status Journal::saveFrozen() {
  if (!checkpointJob_ || committed_ < checkpointNeeds_) return {};
  Status saved = std::exchange(checkpointJob_, {})();
  if (diskWasFull(saved)) {
    postponeCheckpoint(saved.error());
    return {};
  }
  if (saved) thawCheckpoint();
  return saved;
}

}  // namespace gantry::broker
