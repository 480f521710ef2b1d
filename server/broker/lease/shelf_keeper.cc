#include "server/broker/lease/shelf_keeper.h"

#include <algorithm>

#include "wire/rules.h"

namespace gantry::broker {
namespace {

/// The exact held keys and the bit set take about 9 MiB and 4 MiB at most.
constexpr std::size_t kMaxExactHeldKeys = 400'000;
constexpr int kHeldBitIndexBits = 23;
/// So many keys are held exactly even when memory is short.
constexpr std::size_t kMinExactHeldKeys = 64;

std::uint64_t heldKeyOf(std::int32_t lane, std::uint64_t key) {
  return key << 32 | static_cast<std::uint32_t>(lane);
}

/// The index of a word, and a mask for it.
std::pair<std::uint32_t, std::uint64_t> heldBitOf(std::uint64_t heldKey) {
  constexpr std::uint64_t kSpread = 0x9e3779b97f4a7c15;
  const std::uint64_t bit = (heldKey * kSpread) >> (64 - kHeldBitIndexBits);
  return {static_cast<std::uint32_t>(bit / 64), std::uint64_t{1} << (bit % 64)};
}

}  // namespace

const Shelves::Summary& ShelfKeeper::summary(std::int32_t lane) const {
  const auto edit = edits_.find(lane);
  return edit == edits_.end() ? subscription_.cursor(lane).shelf() : edit->second.summary;
}

ShelfPage ShelfKeeper::page(std::int32_t lane, std::uint64_t offset) const {
  const std::uint64_t number = offset / ShelfPage::kOffsets;
  if (const auto edit = edits_.find(lane); edit != edits_.end()) {
    const auto page = edit->second.pages.find(number);
    if (page != edit->second.pages.end()) return page->second;
  }
  return context_.state.shelves().page(subscription_.def, lane, subscription_.cursor(lane).shelf(),
                                       number);
}

bool ShelfKeeper::has(std::int32_t lane, std::uint64_t offset) const {
  if (offset < summary(lane).begin() || offset >= summary(lane).end()) return false;
  const Mark mark = page(lane, offset).at(offset);
  return mark == Mark::kWaiting || mark == Mark::kPassedOver;
}

ShelfKeeper::Edit& ShelfKeeper::edit(std::int32_t lane) {
  const auto [edit, added] = edits_.try_emplace(lane);
  if (added) edit->second.summary = subscription_.cursor(lane).shelf();
  return edit->second;
}

void ShelfKeeper::set(std::int32_t lane, std::uint64_t offset, Mark mark) {
  Edit& changes = edit(lane);
  Shelves::Summary& shelf = changes.summary;
  const std::uint64_t number = offset / ShelfPage::kOffsets;
  auto marks = changes.pages.find(number);
  if (marks == changes.pages.end()) marks = changes.pages.emplace(number, page(lane, offset)).first;
  if (shelf.end() == 0) {
    shelf.set_id(raw(context_.journal.log().end()));
    shelf.set_begin(offset);
  }
  shelf.set_begin(std::min(shelf.begin(), offset));
  shelf.set_end(std::max(shelf.end(), offset + 1));
  if (marks->second.at(offset) == Mark::kWaiting && shelf.waiting() > 0) {
    shelf.set_waiting(shelf.waiting() - 1);
  }
  if (mark == Mark::kWaiting) {
    shelf.set_waiting_from(shelf.waiting() == 0 ? offset : std::min(shelf.waiting_from(), offset));
    shelf.set_waiting(shelf.waiting() + 1);
  }
  marks->second.set(offset, mark);
}

bool ShelfKeeper::review(std::int32_t lane) {
  if (summary(lane).end() == 0) return false;
  Shelves::Summary& shelf = edit(lane).summary;
  shelf.set_review_from(shelf.begin());
  return true;
}

void ShelfKeeper::restartSweeps() {
  std::exchange(heldKeys_, {});
  std::exchange(heldBits_, {});
  heldLanes_.clear();
  sweeps_.clear();
  for (auto lane = wire::kRetryLane; lane < std::ssize(subscription_.cursors); ++lane) {
    const Shelves::Summary& shelf = summary(lane);
    std::uint64_t from = shelf.waiting() > 0 ? shelf.waiting_from() : UINT64_MAX;
    if (shelf.has_review_from()) from = std::min(from, shelf.review_from());
    if (from != UINT64_MAX) sweeps_[lane] = {from, shelf.end()};
  }
}

ShelfKeeper::Stretch ShelfKeeper::nextStretch(std::int32_t lane) const {
  const Stretch& rest = sweeps_.at(lane);
  const std::uint64_t from =
      std::max(rest.from, context_.state.queue(subscription_, lane)->first());
  const std::uint64_t pageEnd = (from / ShelfPage::kOffsets + 1) * ShelfPage::kOffsets;
  return {from, std::max(from, std::min(rest.to, pageEnd))};
}

bool ShelfKeeper::due(std::int32_t lane, std::uint64_t offset, Mark mark) const {
  if (mark != Mark::kPassedOver) return mark == Mark::kWaiting;
  return summary(lane).has_review_from() && offset >= summary(lane).review_from();
}

void ShelfKeeper::swept(std::int32_t lane, Stretch stretch) {
  const Stretch rest = sweeps_.at(lane);
  const bool done = stretch.to >= rest.to;
  if (done) {
    sweeps_.erase(lane);
  } else {
    sweeps_.at(lane).from = stretch.to;
  }
  if (summary(lane).has_review_from() && (done || summary(lane).review_from() < stretch.to)) {
    Shelves::Summary& shelf = edit(lane).summary;
    shelf.set_review_from(stretch.to);
    if (done) shelf.clear_review_from();
  }
  const std::uint64_t oldest = summary(lane).waiting_from();
  if (summary(lane).waiting() == 0 || oldest < rest.from || oldest >= stretch.to) return;
  const ShelfPage marks = page(lane, stretch.from);
  std::uint64_t offset = std::max(oldest, stretch.from);
  while (offset < stretch.to && marks.at(offset) != Mark::kWaiting) ++offset;
  if (offset == oldest) return;
  Shelves::Summary& shelf = edit(lane).summary;
  shelf.set_waiting_from(offset);
  // The count is too high if views were rebuilt after retention had removed waiting messages.
  if (offset >= shelf.end()) shelf.set_waiting(0);
}

void ShelfKeeper::hold(std::int32_t lane, std::uint64_t key, std::uint64_t offset, bool room) {
  const std::uint64_t held = heldKeyOf(lane, key);
  if (const auto known = heldKeys_.find(held); known != heldKeys_.end()) {
    known->second = std::min(known->second, offset);
  } else if (!room && heldKeys_.size() >= kMinExactHeldKeys) {
    std::uint64_t& from = heldLanes_.try_emplace(lane, offset).first->second;
    from = std::min(from, offset);
  } else if (heldKeys_.size() < kMaxExactHeldKeys) {
    heldKeys_.emplace(held, offset);
  } else {
    const auto [word, mask] = heldBitOf(held);
    heldBits_[word] |= mask;
  }
}

bool ShelfKeeper::holds(std::int32_t lane, std::uint64_t key, std::uint64_t offset) const {
  if (heldKeys_.empty()) return false;
  if (const auto whole = heldLanes_.find(lane);
      whole != heldLanes_.end() && offset > whole->second) {
    return true;
  }
  const std::uint64_t held = heldKeyOf(lane, key);
  if (const auto known = heldKeys_.find(held); known != heldKeys_.end()) {
    return offset > known->second;
  }
  const auto [word, mask] = heldBitOf(held);
  const auto found = heldBits_.find(word);
  return found != heldBits_.end() && (found->second & mask) != 0;
}

std::size_t ShelfKeeper::bytes() const {
  constexpr std::size_t kBytesPerPlace = 17;
  return (heldKeys_.capacity() + heldBits_.capacity()) * kBytesPerPlace;
}

void ShelfKeeper::log(std::int32_t lane, record::Progress& progress) {
  auto changes = edits_.extract(lane);
  if (!changes) return;
  *progress.mutable_shelf() = std::move(changes.mapped().summary);
  for (auto& [number, marks] : changes.mapped().pages) {
    record::Progress::Page& page = *progress.add_pages();
    page.set_number(number);
    page.set_marks(std::move(marks.marks));
  }
}

}  // namespace gantry::broker
