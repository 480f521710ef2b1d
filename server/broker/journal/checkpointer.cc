#include "server/broker/journal/checkpointer.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "server/base/logging.h"
#include "server/broker/state/checkpoint.h"
#include "server/broker/state/view_key.h"

namespace gantry::broker {
namespace {

constexpr std::int64_t kCheckpointIntervalMs = 60'000;
constexpr std::size_t kCheckpointViewBytes = 24 << 20;
constexpr std::int64_t kFullDiskPauseMs = 1000;

}  // namespace

Checkpointer::Checkpointer(Storage& storage, GroupCommitter& committer, AlarmQueue& alarms)
    : storage_(storage),
      committer_(committer),
      periodic_(alarms, Timeline::kSteady, [this] { request(); }),
      pause_(alarms, Timeline::kSteady, [this] {
        if (stage_ == Stage::kFrozen) plan();
      }) {}

void Checkpointer::noteRecord() {
  periodic_.armNoLaterThan(storage_.environment.clock.steadyMs() + kCheckpointIntervalMs);
}

bool Checkpointer::viewsBehind() const {
  return storage_.views.changedBytes() > kMaxViewBytes && (stage_ != Stage::kFrozen || postponed_);
}

bool Checkpointer::due() const {
  // A checkpoint has a cost for each queue, which enough messages should share.
  constexpr std::uint64_t kMessagesPerQueue = 16;
  constexpr std::uint64_t kLongestStretch = 4;
  const State& state = storage_.state;
  const std::uint64_t stretches = (storage_.applied - end_) / storage_.options.checkpointBytes;
  const std::uint64_t queues = std::max(state.counts().queues, state.counts().subscribedQueues);
  const bool cheap = queues < 1024 || state.unsavedMessages() >= kMessagesPerQueue * queues;
  return stretches >= (cheap ? 1 : kLongestStretch) ||
         storage_.views.changedBytes() + state.keyIndex().bytes() >= kCheckpointViewBytes;
}

void Checkpointer::poll() {
  if (storage_.unloggedChanges) {
    wanted_ = false;
  } else if (stage_ == Stage::kIdle && (wanted_ || due())) {
    wanted_ = false;
    freeze();
    committer_.requestFlush();
  }
  if (stage_ != Stage::kFrozen || pause_.set() || committer_.committed() < needs_) return;
  if (storage_.log->synced() < needs_) return committer_.requestSync();
  const auto saved = std::make_shared<Status>();
  storage_.runJob(
      Background::Urgency::kNormal,
      [saved, job = startSaving()] {
        *saved = job();
        return diskWasFull(*saved) ? Status() : *saved;
      },
      [this, saved] {
        if (!*saved) return postpone(saved->error());
        std::function<Status()> frozen = std::move(saveViews_);
        thaw();
        // `frozen` is the last owner of the frozen views, and freeing them takes milliseconds.
        storage_.environment.background.run(
            Background::Urgency::kNormal, [frozen = std::move(frozen)] {}, [] {});
      });
}

Status Checkpointer::pollInReplay() {
  if (stage_ == Stage::kIdle && due()) freeze();
  if (!postponed_) return saveFrozen();
  const std::uint64_t limit = storage_.options.maxUnsavedReplayBytes;
  const std::uint64_t unsaved =
      storage_.views.changedBytes() + storage_.state.unsavedMessages() * sizeof(IndexEntry);
  if (unsaved < limit) return {};
  if (Status saved = saveFrozen(); !saved || !postponed_) return saved;
  return Error(ErrorCode::kResourceExhausted,
               fmt::format("the disk has no room for the views, and a replay of the commit log "
                           "keeps at most {} MiB of them in memory: {}",
                           limit >> 20, postponed_->message()));
}

Status Checkpointer::close() {
  if (Status saved = saveFrozen(); !saved || stage_ == Stage::kFrozen) return saved;
  const store::LogOffset applied = storage_.applied;
  if (storage_.unloggedChanges || applied <= end_ || applied > committer_.committed()) return {};
  freeze();
  return saveFrozen();
}

void Checkpointer::freeze() {
  periodic_.cancel();
  record::Checkpoint checkpoint = storage_.state.checkpoint();
  checkpoint.set_views_version(kViewsVersion);
  checkpoint.set_log_id(storage_.log->id());
  checkpoint.set_log_offset(raw(storage_.applied));
  putCheckpoint(storage_.views, checkpoint.SerializeAsString());
  end_ = storage_.applied;
  saveViews_ = storage_.views.freeze();
  plan();
}

void Checkpointer::plan() {
  stage_ = Stage::kFrozen;
  needs_ = storage_.applied;
  trimTo_ = store::LogOffset{storage_.state.segments().front().log_offset()};
}

std::function<Status()> Checkpointer::startSaving() {
  stage_ = Stage::kSaving;
  return [&log = *storage_.log, save = saveViews_, trimTo = trimTo_] {
    Status saved = save();
    // A full disk needs the trim most. Views that are older than a trim are rebuilt at a start.
    if ((!saved && !diskWasFull(saved)) || log.begin() >= trimTo) return saved;
    const Status trimmed = log.trim(trimTo);
    return trimmed ? saved : trimmed;
  };
}

Status Checkpointer::saveFrozen() {
  if (stage_ != Stage::kFrozen) return {};
  if (std::min(committer_.committed(), storage_.log->synced()) < needs_) return {};
  Status saved = startSaving()();
  if (saved) thaw();
  if (!diskWasFull(saved)) return saved;
  postpone(saved.error());
  return {};
}

void Checkpointer::postpone(const Error& cause) {
  if (!std::exchange(postponed_, cause)) {
    logWarning("checkpoints wait until the disk has room: " + cause.message());
  }
  plan();
  pause_.armNoLaterThan(storage_.environment.clock.steadyMs() + kFullDiskPauseMs);
}

void Checkpointer::thaw() {
  stage_ = Stage::kIdle;
  storage_.views.thaw();
  saveViews_ = nullptr;
  postponed_.reset();
}

}  // namespace gantry::broker
