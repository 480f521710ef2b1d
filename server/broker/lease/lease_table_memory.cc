// How a LeaseTable counts its memory, gives it back, and restores its windows from the cursors.

#include <algorithm>

#include "server/broker/lease/lease_table.h"

namespace gantry::broker {
namespace {

/// A window may have so many messages whatever the other groups hold, so that none stands still.
constexpr std::size_t kGuaranteedWindow = 32;
/// About what a range of open messages costs in its cursor, with the grant if it is leased.
constexpr std::size_t kGapBytes = 192;
/// About what a lease's deadline and its place in a grant cost.
constexpr std::size_t kLeaseBytes = 48;

/// What is left of the guarantee, if only the messages before `end` can be leased.
std::size_t guaranteedRoom(const InFlightWindow& window, std::uint64_t end) {
  return kGuaranteedWindow - window.offsetsBefore(end, kGuaranteedWindow).size();
}

/// Makes slots of a cursor's open messages, by rising offset.
class SlotReader {
 public:
  SlotReader(const QueueIndex& queue, std::size_t atOnce) : queue_(queue), atOnce_(atOnce) {}

  /// Adds none if the views have failed, and the broker is stopping.
  void add(std::uint64_t offset, const record::Progress::Open& open) {
    if (offset >= entriesFrom_ + entries_.size()) {
      entriesFrom_ = offset;
      entries_ = queue_.read(offset, atOnce_);
      ++reads;
      if (entries_.empty()) return;
    }
    slots.emplace_back(offset, Slot{.entry = entries_[offset - entriesFrom_],
                                    .attempts = open.attempts(),
                                    .lease = open.lease(),
                                    .lent = open.lent() || open.attempts() > 0});
  }

  InFlightWindow::Slots slots;
  std::size_t reads = 0;  ///< Of the index.

 private:
  const QueueIndex& queue_;
  std::size_t atOnce_;
  std::vector<IndexEntry> entries_;
  std::uint64_t entriesFrom_ = 0;
};

constexpr std::size_t kEntriesReadAtOnce = 1024;
constexpr std::size_t kIndexReadsAtOnce = 32;

}  // namespace

void LeaseTable::load(std::int32_t id, Orphans& orphans) {
  InFlightWindow& window = lane(id);
  const Cursor& cursor = subscription_.cursor(id);
  SlotReader reader(*context_.state.queue(subscription_, id), kEntriesReadAtOnce);
  for (const auto& [begin, gap] : cursor.gaps()) {
    if (gap.open.lease() == 0 && gap.open.until_time_ms() == 0 && gap.open.error().empty()) {
      window.setHorizon(std::min(window.horizon(), begin));
      continue;
    }
    for (std::uint64_t offset = begin; offset < begin + gap.count; ++offset) {
      reader.add(offset, gap.open);
    }
  }
  window.restore(reader.slots);
  open_ += reader.slots.size();
  for (const auto& [offset, slot] : reader.slots) {
    loadOpen({id, window, offset, *window.find(offset)}, *cursor.open(offset), orphans);
  }
  account(id, window);
  // Reports say how many messages wait behind one that has failed.
  while (!window.errors().empty() && window.folded() && !commons_.windowsAreScarce()) {
    unfold(id, kEntriesReadAtOnce);
  }
}

void LeaseTable::loadOpen(const Place& place, const record::Progress::Open& open,
                          Orphans& orphans) {
  if (!open.error().empty()) place.lane.setError(place.offset, open.error());
  if (open.holder() != 0 && !ordered()) return;  // Nothing to wait for: order is not at stake.
  if (open.lease() == 0) {
    setDeadline(place, open.until_time_ms());
  } else if (open.holder() == 0) {
    beginLease(place, open.lease(), nullptr, open.until_time_ms());
  } else {
    Holder*& orphan = orphans[open.holder()];
    if (orphan == nullptr) orphan = &orphans_.emplace_back(Holder{.hash = open.holder()});
    orphan->grants[open.lease()].offsets.push_back(place.offset);
    beginLease(place, open.lease(), orphan, open.until_time_ms());
  }
  place.lane.requeue(place.offset, place.slot);
}

void LeaseTable::fold(bool all) {
  save();
  for (auto& [id, window] : lanes_) {
    if (all || window.errors().empty()) open_ -= window.fold();
    account(id, window);
  }
}

void LeaseTable::unfold(std::int32_t id, std::size_t most) {
  InFlightWindow& window = lane(id);
  if (window.unlogged()) save();  // The cursor must not show what has been finished as open.
  const auto& gaps = subscription_.cursor(id).gaps();
  SlotReader reader(*context_.state.queue(subscription_, id), most);
  std::uint64_t offset = window.horizon();
  auto gap = gaps.upper_bound(offset);
  if (gap != gaps.begin()) --gap;
  for (std::size_t looks = 0;
       gap != gaps.end() && looks < most && reader.reads < kIndexReadsAtOnce;) {
    offset = std::max(offset, gap->first);
    if (offset >= gap->first + gap->second.count) {
      ++gap;
      continue;
    }
    if (window.find(offset) == nullptr) reader.add(offset, gap->second.open);
    ++offset;
    ++looks;
  }
  window.restore(reader.slots);
  window.setHorizon(gap == gaps.end() ? InFlightWindow::kNoHorizon : offset);
  open_ += reader.slots.size();
  account(id, window);
}

bool LeaseTable::isFoldedAway(std::int32_t id, const InFlightWindow& window,
                              std::uint64_t offset) const {
  return offset >= window.horizon() && window.find(offset) == nullptr &&
         subscription_.cursor(id).open(offset) != nullptr;
}

void LeaseTable::restoreOne(std::int32_t id, std::uint64_t offset) {
  SlotReader reader(*context_.state.queue(subscription_, id), 1);
  reader.add(offset, *subscription_.cursor(id).open(offset));
  lane(id).restore(reader.slots);
  open_ += reader.slots.size();
}

std::size_t LeaseTable::room(const InFlightWindow& window) const {
  const std::size_t shared = commons_.windowRoom(bytes()) / InFlightWindow::kSlotBytes;
  if (shared >= kGuaranteedWindow) return shared;
  return std::max(shared, guaranteedRoom(window, window.horizon()));
}

std::size_t LeaseTable::roomToReview(std::int32_t id, const InFlightWindow& window) const {
  const std::uint64_t end = reviewedTo(id);
  return end == InFlightWindow::kNoHorizon ? 0 : guaranteedRoom(window, end);
}

void LeaseTable::account(std::int32_t id, InFlightWindow& window) {
  const std::uint64_t bytes = window.bytes() + subscription_.cursor(id).gaps().size() * kGapBytes;
  laneBytes_ += bytes - std::exchange(window.charged, bytes);
  account();
}

void LeaseTable::account() { memory_.set(laneBytes_ + leased_ * kLeaseBytes + shelves_.bytes()); }

}  // namespace gantry::broker
