#include "server/broker/state/cursor.h"

#include <algorithm>

namespace gantry::broker {

std::uint64_t Cursor::oldestUnfinished() const {
  std::uint64_t oldest = gaps_.empty() ? next_ : gaps_.begin()->first;
  if (shelf().waiting() > 0) oldest = std::min(oldest, shelf().waiting_from());
  if (shelf().has_review_from()) oldest = std::min(oldest, shelf().review_from());
  return oldest;
}

const record::Progress::Open* Cursor::open(std::uint64_t offset) const {
  auto gap = gaps_.upper_bound(offset);
  if (gap == gaps_.begin()) return nullptr;
  --gap;
  return offset - gap->first < gap->second.count ? &gap->second.open : nullptr;
}

void Cursor::apply(const record::Progress& progress) {
  if (progress.reset()) {
    close(0, next_);
    shelf_.reset();
  }
  if (progress.has_shelf()) shelf_ = std::make_shared<record::Progress::Shelf>(progress.shelf());
  next_ = progress.next();
  for (const record::Progress::Range& range : progress.ranges()) {
    close(range.offset(), range.offset() + range.count());
    if (!range.has_open()) continue;
    gaps_.emplace(range.offset(), Gap{range.count(), range.open()});
    open_ += range.count();
  }
}

std::uint64_t Cursor::expire(std::uint64_t first, std::uint64_t shelved) {
  const std::uint64_t expired = close(0, first) + (first > next_ ? first - next_ : 0);
  next_ = std::max(next_, first);
  if (shelf_ && shelf_->end() <= first) {
    shelf_.reset();
  } else if (shelf_ && shelf_->begin() < first) {
    auto rest = std::make_shared<record::Progress::Shelf>(*shelf_);
    rest->set_begin(first);
    rest->set_waiting(rest->waiting() - std::min(rest->waiting(), shelved));
    rest->set_waiting_from(std::max(rest->waiting_from(), first));
    if (rest->has_review_from()) rest->set_review_from(std::max(rest->review_from(), first));
    shelf_ = std::move(rest);
  }
  return expired + shelved;
}

void Cursor::shiftDeadlines(std::int64_t fromMs, std::int64_t byMs) {
  for (auto& [offset, gap] : gaps_) {
    const std::int64_t untilMs = gap.open.until_time_ms();
    if (untilMs == 0 || untilMs <= fromMs) continue;
    gap.open.set_until_time_ms(std::max<std::int64_t>(untilMs + byMs, 1));
  }
}

void Cursor::describe(record::Progress& progress) const {
  progress.set_next(next_);
  if (shelf_) *progress.mutable_shelf() = *shelf_;
  for (const auto& [offset, gap] : gaps_) {
    record::Progress::Range& range = *progress.add_ranges();
    range.set_offset(offset);
    range.set_count(gap.count);
    *range.mutable_open() = gap.open;
  }
}

std::uint64_t Cursor::close(std::uint64_t begin, std::uint64_t end) {
  std::uint64_t closed = 0;
  auto gap = gaps_.upper_bound(begin);
  if (gap != gaps_.begin()) --gap;
  while (gap != gaps_.end() && gap->first < end) {
    const std::uint64_t gapBegin = gap->first;
    const std::uint64_t gapEnd = gapBegin + gap->second.count;
    if (gapEnd <= begin) {
      ++gap;
      continue;
    }
    closed += std::min(gapEnd, end) - std::max(gapBegin, begin);
    if (gapEnd > end) gaps_.emplace(end, Gap{gapEnd - end, gap->second.open});
    if (gapBegin < begin) {
      gap->second.count = begin - gapBegin;
      ++gap;
    } else {
      gap = gaps_.erase(gap);
    }
  }
  open_ -= closed;
  return closed;
}

}  // namespace gantry::broker
