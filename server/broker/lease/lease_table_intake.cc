// How messages enter a LeaseTable's windows, and what becomes of those that no live filter matches.

#include <fmt/core.h>

#include "server/broker/lease/lease_table.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

/// A message that has been lent awaits its filter in the window, with its attempts and its lease,
/// unless this many already do.
constexpr std::size_t kMaxAwaitingInWindows = 16'384;
/// How many messages deadLetter() may take into a window to reach its own, and the window's size
/// from which it takes none.
constexpr std::uint64_t kDeadLetterReach = 65'536;
constexpr std::size_t kFullWindow = 2 * kDeadLetterReach;

/// The entries of [from, to). Fewer only when the views have failed, and the broker is stopping.
std::vector<IndexEntry> entriesBetween(const QueueIndex& queue, std::uint64_t from,
                                       std::uint64_t to) {
  std::vector<IndexEntry> entries;
  while (from + entries.size() < to) {
    const std::uint64_t next = from + entries.size();
    const std::vector<IndexEntry> more = queue.read(next, to - next);
    if (more.empty()) break;
    entries.insert(entries.end(), more.begin(), more.end());
  }
  return entries;
}

}  // namespace

void LeaseTable::admit(std::int32_t id, std::span<const IndexEntry> entries) {
  InFlightWindow& window = lane(id);
  for (const IndexEntry& entry : entries) {
    if (sort(id, window, window.next(), {.entry = entry})) {
      window.admit(entry);
      ++open_;
    } else {
      window.skip();
    }
  }
  touch(id);
  account(id, window);
}

bool LeaseTable::sweep(std::int32_t id, std::size_t most) {
  InFlightWindow& window = lane(id);
  ShelfKeeper::Stretch stretch = shelves_.nextStretch(id);
  const ShelfPage marks = shelves_.page(id, stretch.from);
  const auto due = [&](std::uint64_t offset) { return shelves_.due(id, offset, marks.at(offset)); };
  std::uint64_t offset = stretch.from;
  while (offset < stretch.to && !due(offset)) ++offset;
  if (stretch.to - offset > most) stretch.to = offset + most;

  InFlightWindow::Slots taken;
  for (const IndexEntry& entry :
       entriesBetween(*context_.state.queue(subscription_, id), offset, stretch.to)) {
    const Slot slot{
        .entry = entry, .shelved = true, .passedOver = marks.at(offset) == Mark::kPassedOver};
    // A repair can leave a message both open and on the shelf.
    const bool open = window.find(offset) != nullptr;
    // Two members must not have one key, so the lease of a later message is waited out.
    if (due(offset) && !open && window.overtaken(offset, slot)) break;
    if (due(offset) && (open || sort(id, window, offset, slot))) {
      shelves_.set(id, offset, Mark::kTaken);
      if (!open) taken.emplace_back(offset, slot);
    }
    ++offset;
  }
  window.reopen(taken);
  open_ += taken.size();
  account(id, window);
  const bool stuck = offset == stretch.from && offset < stretch.to;
  if (stuck) return false;
  stretch.to = offset;
  shelves_.swept(id, stretch);
  touch(id);
  return true;
}

bool LeaseTable::sort(std::int32_t id, const InFlightWindow& window, std::uint64_t offset,
                      const Slot& slot) {
  using Interest = FilterSet::Interest;
  const Interest interest = filters_.interestIn(slot.entry.tagHash);
  if (interest == Interest::kNone) {
    notePassedOver(id, offset, slot);
    return false;
  }
  const bool waits = interest == Interest::kAbsent
                         ? shelves_.usable()
                         : shelves_.holds(id, window.keyOf(offset, slot), offset);
  if (waits) shelve(id, window, offset, slot);
  return !waits;
}

void LeaseTable::shelve(std::int32_t id, const InFlightWindow& window, std::uint64_t offset,
                        const Slot& slot) {
  shelves_.set(id, offset, Mark::kWaiting);
  holdKey(id, window.keyOf(offset, slot), offset);
}

void LeaseTable::holdKey(std::int32_t id, std::uint64_t key, std::uint64_t offset) {
  if (!ordered()) return;
  shelves_.hold(id, key, offset, commons_.windowRoom(bytes()) > 0);
  account();
}

void LeaseTable::notePassedOver(std::int32_t id, std::uint64_t offset, const Slot& slot) {
  if (!slot.passedOver) ++passedOver_;
  // A message that has been on the shelf keeps a mark, so that a trace can tell what became of it.
  if (slot.shelved || (shelves_.usable() && filters_.mayBeOwed(slot.entry.tagHash))) {
    shelves_.set(id, offset, Mark::kPassedOver);
  }
}

void LeaseTable::passOver(std::int32_t id, std::uint64_t offset) {
  notePassedOver(id, offset, *lane(id).find(offset));
  skip(id, offset);
}

void LeaseTable::awaitFilter(std::int32_t id, std::uint64_t offset) {
  InFlightWindow& window = lane(id);
  Slot* const awaiting = window.find(offset);
  if (awaiting == nullptr) return;  // Shelved with an earlier message of its key.
  // A folded window does not know all that follows with the same key.
  if (shelves_.usable() && !(ordered() && window.folded())) {
    // Newest first, so that what stays of a key precedes all of it that is on the shelf.
    std::vector<std::uint64_t> chain = window.chainFrom(offset, *awaiting);
    if (chain.empty()) chain.push_back(offset);
    for (; !chain.empty(); chain.pop_back()) {
      const Slot& slot = *window.find(chain.back());
      if (!slot.available() || slot.awaitsFilter ||
          (slot.lent && awaitingFilter_ < kMaxAwaitingInWindows)) {
        break;
      }
      shelve(id, window, chain.back(), slot);
      skip(id, chain.back());
    }
    if (chain.empty()) return;
    holdKey(id, window.keyOf(offset, *awaiting), offset);
  }
  awaiting->awaitsFilter = true;
  ++awaitingFilter_;
  window.changed(offset, *awaiting);
  touch(id);
}

void LeaseTable::filtersChanged() {
  for (auto& [id, window] : lanes_) window.forgetRefusals();
  awaitingFilter_ = 0;
  restartSweeps();
}

void LeaseTable::reviewPassedOver() {
  for (auto id = wire::kRetryLane; id < std::ssize(subscription_.cursors); ++id) {
    if (shelves_.review(id)) touch(id);
  }
}

std::uint64_t LeaseTable::reviewedTo(std::int32_t id) const {
  if (!ordered() || !sweeping(id)) return InFlightWindow::kNoHorizon;
  const Shelves::Summary& shelf = shelves_.summary(id);
  return shelf.has_review_from() ? shelf.review_from() : InFlightWindow::kNoHorizon;
}

void LeaseTable::restartSweeps() {
  shelves_.restartSweeps();
  account();
  for (const auto& [id, rest] : shelves_.sweeps()) wake_(id);
}

Status LeaseTable::fetchIn(std::int32_t id, std::uint64_t offset, std::uint64_t end) {
  const Error finished(ErrorCode::kNotFound, "the group has no such unfinished message");
  const QueueIndex* queue = context_.state.queue(subscription_, id);
  if (queue == nullptr || offset < queue->first() || offset >= queue->committed()) return finished;
  InFlightWindow& window = lane(id);
  if (isFoldedAway(id, window, offset)) restoreOne(id, offset);
  if (window.find(offset) != nullptr) return {};
  if (offset < window.next()) {
    if (!shelves_.due(id, offset, shelves_.page(id, offset).at(offset))) return finished;
    for (const IndexEntry& entry : queue->read(offset, 1)) {
      shelves_.set(id, offset, Mark::kTaken);
      window.reopen({{offset, Slot{.entry = entry, .shelved = true}}});
      ++open_;
    }
  } else if (offset >= end || offset - window.next() > kDeadLetterReach ||
             window.size() >= kFullWindow ||
             (commons_.windowBytes >= context_.options.maxWindowBytes && offset > window.next())) {
    return Error(ErrorCode::kConflict,
                 "the message is too far ahead of the group. Nothing was changed. Skip it once the "
                 "group has come nearer");
  }
  // In an ordered lane, what lies on the way may not overtake what waits on the shelf.
  const bool behindShelf = ordered() && shelves_.summary(id).waiting() > 0;
  for (const IndexEntry& entry : entriesBetween(*queue, window.next(), offset + 1)) {
    if (behindShelf && window.next() < offset) {
      shelves_.set(id, window.next(), Mark::kWaiting);
      window.skip();
    } else {
      window.admit(entry);
      ++open_;
    }
  }
  touch(id);
  restartSweeps();
  return window.find(offset) != nullptr ? Status() : Status(finished);
}

Status LeaseTable::deadLetter(std::int32_t id, std::uint64_t offset, std::uint64_t end,
                              std::string_view reason) {
  if (context_.masterless()) {
    return Error(ErrorCode::kUnavailable,
                 "this slave has lost its master, and cannot store a dead letter");
  }
  if (Status fetched = fetchIn(id, offset, end); !fetched) return fetched;
  const Place place = placeOf(id, offset);
  if (Status room = context_.journal.checkRoom(Claim::kDecision, place.slot.entry.size); !room) {
    return room;
  }
  copyOut(place, context_.logReader.fetched(place.slot.entry.location()), reason, std::nullopt);
  if (place.lane.find(offset) == nullptr) return {};
  return Error(ErrorCode::kUnavailable,
               fmt::format("the message cannot be read, and stays unfinished: {}",
                           place.lane.errors().at(offset)));
}

}  // namespace gantry::broker
