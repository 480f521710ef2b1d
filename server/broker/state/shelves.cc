#include "server/broker/state/shelves.h"

#include <algorithm>

#include "server/broker/state/view_key.h"

namespace gantry::broker {
namespace {

constexpr std::uint64_t kMarksPerByte = 4;
constexpr unsigned kMarkMask = 3;

std::string shelfPageKey(const record::Subscription& def, std::int32_t lane, std::uint64_t shelf,
                         std::uint64_t number) {
  const std::uint32_t topic = lane < 0 ? def.retry_topic() : def.topic();
  const std::uint32_t queue = lane < 0 ? def.retry_queue() : static_cast<std::uint32_t>(lane);
  return viewKey(View::kShelf, topic, queue, number, def.group(), def.topic(), shelf);
}

}  // namespace

Mark ShelfPage::at(std::uint64_t offset) const {
  const std::size_t index = offset % kOffsets / kMarksPerByte;
  if (index >= marks.size()) return Mark::kNone;
  const unsigned byte = static_cast<unsigned char>(marks[index]);
  return static_cast<Mark>(byte >> (2 * (offset % kMarksPerByte)) & kMarkMask);
}

void ShelfPage::set(std::uint64_t offset, Mark mark) {
  const std::size_t index = offset % kOffsets / kMarksPerByte;
  if (index >= marks.size()) marks.resize(index + 1);
  const unsigned shift = 2 * (offset % kMarksPerByte);
  const unsigned others = static_cast<unsigned char>(marks[index]) & ~(kMarkMask << shift);
  marks[index] = static_cast<char>(others | static_cast<unsigned>(mark) << shift);
  while (!marks.empty() && marks.back() == 0) marks.pop_back();
}

ShelfPage Shelves::page(const record::Subscription& def, std::int32_t lane, const Summary& shelf,
                        std::uint64_t number) const {
  const std::uint64_t from = number * ShelfPage::kOffsets;
  if (from >= shelf.end() || from + ShelfPage::kOffsets <= shelf.begin()) return {};
  return {views_.get(shelfPageKey(def, lane, shelf.id(), number)).value_or("")};
}

Mark Shelves::mark(const record::Subscription& def, std::int32_t lane, const Summary& shelf,
                   std::uint64_t offset) const {
  if (offset < shelf.begin() || offset >= shelf.end()) return Mark::kNone;
  return page(def, lane, shelf, offset / ShelfPage::kOffsets).at(offset);
}

std::uint64_t Shelves::count(const record::Subscription& def, std::int32_t lane,
                             const Summary& shelf, Mark mark, std::uint64_t from,
                             std::uint64_t to) const {
  if (mark == Mark::kWaiting) {
    if (from <= shelf.waiting_from() && to >= shelf.end()) return shelf.waiting();
    if (shelf.waiting() == 0) return 0;
    from = std::max(from, shelf.waiting_from());
  }
  from = std::max(from, shelf.begin());
  to = std::min(to, shelf.end());
  std::uint64_t found = 0;
  while (from < to) {
    const std::uint64_t number = from / ShelfPage::kOffsets;
    const ShelfPage marks = page(def, lane, shelf, number);
    for (const auto end = std::min(to, (number + 1) * ShelfPage::kOffsets); from < end; ++from) {
      if (marks.at(from) == mark) ++found;
    }
  }
  return found;
}

void Shelves::apply(const record::Subscription& def, const record::Progress& progress) {
  for (const record::Progress::Page& page : progress.pages()) {
    views_.put(shelfPageKey(def, progress.lane(), progress.shelf().id(), page.number()),
               page.marks());
  }
}

std::uint64_t Shelves::expire(const record::Subscription& def, std::int32_t lane, Cursor& cursor,
                              std::uint64_t first) const {
  return cursor.expire(first, count(def, lane, cursor.shelf(), Mark::kWaiting, 0, first));
}

void Shelves::trim(const record::Trim& trim) {
  // Most topics have no shelf, and a range for each of their queues would be work for nothing.
  std::string nextPage;
  const std::string end = viewKey(View::kShelf, UINT32_MAX);
  for (const record::QueueOffsets& firsts : trim.firsts()) {
    if (const std::string begin = viewKey(View::kShelf, firsts.topic()); nextPage < begin) {
      nextPage = end;
      const auto rest = views_.scanBriefly({begin, end}, [&](std::string_view key, auto) {
        nextPage = key;
        return false;
      });
      if (rest) nextPage = *rest;
    }
    if (nextPage >= viewKey(View::kShelf, firsts.topic() + 1)) continue;
    for (int i = 0; i < firsts.offsets_size(); ++i) {
      const auto queue = static_cast<std::uint32_t>(i);
      const std::uint64_t pages = firsts.offsets(i) / ShelfPage::kOffsets;
      if (pages == 0) continue;
      views_.discard({viewKey(View::kShelf, firsts.topic(), queue),
                      viewKey(View::kShelf, firsts.topic(), queue, pages)});
    }
  }
}

void Shelves::deleteTopic(std::uint32_t topic) {
  views_.discard({viewKey(View::kShelf, topic), viewKey(View::kShelf, topic + 1)});
}

}  // namespace gantry::broker
