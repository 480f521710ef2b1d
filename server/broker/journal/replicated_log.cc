#include "server/broker/journal/replicated_log.h"

#include "server/base/check.h"
#include "server/broker/journal/journal.h"

namespace gantry::broker {

ReplicatedLog::ReplicatedLog(Journal& journal)
    : journal_(journal),
      storage_(journal.storage_),
      committer_(journal.committer_),
      checkpointer_(journal.checkpointer_) {}

void ReplicatedLog::lead(v1::Epoch epoch) {
  check(!storage_.unloggedChanges, "a master's state is that of its log");
  committer_.setLeading(true, epoch.synchronous() ? committed() : kNoLimit);
  // No record, not even a new segment's snapshot, may precede the epoch's: slaves would take it for
  // a part of the epoch before.
  record::Change change;
  epoch.set_log_offset(raw(storage_.log->end()));
  *change.mutable_epoch() = std::move(epoch);
  journal_.appendWithClock(change);
}

Status ReplicatedLog::appendCopies(store::LogOffset segment, std::string_view records) {
  check(!committer_.leading() && !storage_.unloggedChanges, "a slave's state is that of its log");
  // Applying a sound record must not clear an earlier failure of the disk.
  if (!storage_.status) return storage_.status;
  committer_.requestFlush();
  return storage_.log->appendCopies(segment, records, [this](const store::RecordView& record) {
    return storage_.status = journal_.applyStored(record).status();
  });
}

void ReplicatedLog::setFormatObstacle(FormatObstacle obstacle) {
  journal_.formatObstacle_ = std::move(obstacle);
}

}  // namespace gantry::broker
