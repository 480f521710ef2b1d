#include "server/broker/journal/storage_engine.h"

#include "server/broker/journal/recovery.h"

namespace gantry::broker {

Status StorageEngine::open(const std::optional<LogCut>& cut, bool distrustViews) {
  storage.status = recover(*this, cut, distrustViews);
  storage.rebuildFailed = distrustViews && !storage.health();
  return storage.health();
}

void StorageEngine::openBlank(Error damage) {
  storage.log = store::CommitLog::blank(std::move(damage));
  storage.blank = true;
}

void StorageEngine::poll() {
  if (!storage.health()) return;
  checkpointer.poll();
  committer.poll();
  storage.space.review(*storage.log);
  // Space that the log preallocates no longer counts as free, and a short disk has none to spare.
  if (!preallocating_ && storage.log->wantsPreparing() && journal.hasRoom(Claim::kSend, 0)) {
    preallocate([this] { return storage.log->prepare(); });
  }
  if (!preallocating_ && storage.space.wantsFilling(*storage.log)) {
    preallocate([this] { return storage.space.reserve().fill(); });
  }
}

void StorageEngine::preallocate(std::function<Status()> job) {
  preallocating_ = true;
  storage.runJob(
      Background::Urgency::kNormal,
      [job = std::move(job)] {
        static_cast<void>(job());
        return Status();
      },
      [this] { preallocating_ = false; });
}

Status StorageEngine::close(bool save) {
  if (!storage.health() || storage.blank) return storage.health();
  store::CommitLog& log = *storage.log;
  Status& status = storage.status;
  for (const bool marker : {false, true}) {
    if (marker && !(committer.leading() && log.appendMarker(journal.timeMs()))) break;
    status = log.write();
    // Records that do not fit were never acknowledged, so they are dropped, as by a crash.
    if (diskWasFull(status)) return status = log.sync();
    if (status) status = log.sync();
    if (!status) return status;
  }
  if (!save) return status = storage.environment.files.remove(storage.abortFile());
  committer.markCommitted(committer.committable());
  if (Status saved = checkpointer.close(); !saved) return saved;
  return storage.environment.files.remove(storage.abortFile());
}

}  // namespace gantry::broker
