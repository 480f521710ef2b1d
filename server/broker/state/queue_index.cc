#include "server/broker/state/queue_index.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "server/broker/state/view_key.h"

namespace gantry::broker {
namespace {
constexpr std::size_t kChunkEntries = 1024;
static_assert(std::endian::native == std::endian::little, "Chunks hold entries as memory does.");
}  // namespace

std::uint32_t hashMessageGroup(std::string_view group) {
  if (group.empty()) return 0;
  return std::max(static_cast<std::uint32_t>(XXH3_64bits(group.data(), group.size())), 1U);
}

std::string QueueIndex::chunkKey(std::uint64_t end) const {
  return viewKey(View::kQueue, topic_, queue_, end);
}

std::vector<IndexEntry> QueueIndex::read(std::uint64_t from, std::size_t max) const {
  std::vector<IndexEntry> entries = readAsWritten(from, max);
  if (time_ == nullptr || time_->saved().corrections().empty()) return entries;
  for (IndexEntry& entry : entries) entry = corrected(entry);
  return entries;
}

IndexEntry QueueIndex::corrected(IndexEntry entry) const {
  if (time_ != nullptr) entry.storeTimeMs += time_->shiftMs(entry.location().offset);
  return entry;
}

std::optional<IndexEntry> QueueIndex::newest() const {
  if (first_ >= end_) return std::nullopt;
  if (!tail_.empty()) return corrected(tail_.back());
  if (!lastSpilled_) {
    for (const IndexEntry& entry : readAsWritten(end_ - 1, 1)) lastSpilled_ = entry;
  }
  return lastSpilled_ ? std::optional(corrected(*lastSpilled_)) : std::nullopt;
}

std::vector<IndexEntry> QueueIndex::readAsWritten(std::uint64_t from, std::size_t max) const {
  std::vector<IndexEntry> entries;
  if (from >= end_ || max == 0) return entries;
  if (end_ - from <= tail_.size()) {
    const IndexEntry* begin = tail_.data() + tail_.size() - (end_ - from);
    entries.assign(begin, begin + std::min(max, end_ - from));
    return entries;
  }
  // A queue that few messages reach has a short chunk for each checkpoint.
  const std::size_t enough = std::min({max, kChunkEntries / 4, end_ - tail_.size() - from});
  views_->scan({chunkKey(from + 1), chunkKey(UINT64_MAX)},
               [&](std::string_view key, std::string_view chunk) {
                 const std::size_t had = entries.size();
                 const std::uint64_t rest = numberInKey(key) - from - had;
                 const std::size_t more = std::min(max - had, rest);
                 entries.resize(had + more);
                 chunk.remove_prefix(chunk.size() - rest * sizeof(IndexEntry));
                 std::memcpy(&entries[had], chunk.data(), more * sizeof(IndexEntry));
                 return entries.size() < enough;
               });
  return entries;
}

std::function<void()> QueueIndex::warmer(std::uint64_t from, store::LogOffset until) const {
  const store::KeyRange chunks{chunkKey(from + 1), chunkKey(UINT64_MAX)};
  return [&disk = views_->disk(), chunks, until] {
    // The real read reports a failure.
    static_cast<void>(disk.scan(chunks, [&](std::string_view, std::string_view chunk) {
      IndexEntry first;
      std::memcpy(&first, chunk.data(), sizeof first);
      return first.location().offset < until;
    }));
  };
}

std::uint64_t QueueIndex::seek(const std::function<bool(const IndexEntry&)>& before) const {
  const std::optional<IndexEntry> last = newest();
  if (last && before(*last)) return end_;
  std::uint64_t low = first_;
  std::uint64_t high = end_;
  while (low < high) {
    // Each read settles a stretch of offsets, so the last one can settle all that remain.
    const std::uint64_t middle = high - low <= kChunkEntries ? low : low + (high - low) / 2;
    const std::vector<IndexEntry> entries = read(middle, high - middle);
    const auto passed = std::partition_point(entries.begin(), entries.end(), before);
    if (passed == entries.begin()) {
      high = middle;
    } else {
      low = middle + (passed - entries.begin());
      if (passed != entries.end()) break;
    }
  }
  return low;
}

void QueueIndex::restore(std::uint64_t first, std::uint64_t end) {
  first_ = first;
  committed_ = end_ = end;
  lastSpilled_.reset();
}

void QueueIndex::append(const IndexEntry& entry) {
  if (tail_.size() == kChunkEntries) writeChunk();
  tail_.push_back(entry);
  ++end_;
}

void QueueIndex::writeChunk() {
  views_->insert(chunkKey(end_), std::string(reinterpret_cast<const char*>(tail_.data()),
                                             tail_.size() * sizeof(IndexEntry)));
  lastSpilled_ = tail_.back();
  tail_.clear();
}

void QueueIndex::spill() {
  if (tail_.empty()) return;
  writeChunk();
  tail_.shrink_to_fit();
}

void QueueIndex::trim(std::uint64_t first) {
  if (first <= first_) return;
  if (first == end_) tail_ = std::vector<IndexEntry>();
  views_->discard({chunkKey(first_ + 1), chunkKey(first + 1)});
  first_ = first;
}

}  // namespace gantry::broker
