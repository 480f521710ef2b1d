#include "server/repair/checkpoint_view.h"

namespace gantry::repair {

CheckpointView::CheckpointView(store::ViewDisk& disk, const record::Checkpoint& checkpoint,
                               const DamageScan& scan)
    : checkpoint_(checkpoint), views_(disk) {
  state_.restore(checkpoint);
  for (const auto& [from, until] : scan.lostStretches) findQueued(from, until);
  if (!scan.lostStretches.empty()) findHeld(scan);
}

void CheckpointView::findQueued(LogOffset from, LogOffset until) {
  for (const auto& [id, topic] : state_.topics()) {
    for (const broker::QueueIndex& queue : topic.queues) {
      const auto offsetAt = [&](LogOffset at) {
        return queue.seek([at](const auto& entry) { return entry.logOffset < raw(at); });
      };
      const std::uint64_t end = offsetAt(until);
      for (std::uint64_t offset = offsetAt(from); offset < end && health();) {
        const std::vector<broker::IndexEntry> entries = queue.read(offset, end - offset);
        if (entries.empty()) break;
        for (const broker::IndexEntry& entry : entries) topics[entry.location().offset] = id;
        offset += entries.size();
      }
    }
  }
}

void CheckpointView::findHeld(const DamageScan& scan) {
  constexpr std::size_t kPage = 4096;
  using record::Hold;
  for (const Hold::Kind kind : {Hold::TIMER, Hold::RETRY, Hold::HALF, Hold::ABANDONED}) {
    for (broker::Holds::Position from;;) {
      const std::vector<Hold> page = state_.holds().list(kind, from, kPage);
      if (page.empty()) break;
      for (const Hold& hold : page) {
        const LogOffset at{hold.log_offset()};
        if (scan.lostBetween(at, at + 1)) holds[at] = hold;
      }
      from = {page.back().due_time_ms(), page.back().id() + 1};
    }
  }
}

}  // namespace gantry::repair
