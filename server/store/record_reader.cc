#include "server/store/record_reader.h"

#include <algorithm>
#include <utility>

#include "server/store/medium.h"

namespace gantry::store {
namespace {

/// Enough to get a small record with one read.
constexpr std::size_t kLeastReadBytes = 4096;

}  // namespace

RecordReader::RecordReader(const RecordCodec& codec, Segment segment, LogOffset limit)
    : codec_(codec), segment_(std::move(segment)), limit_(limit) {}

Result<std::string_view> RecordReader::fetch(LogOffset offset, std::size_t size, LogOffset until) {
  if (offset >= limit_) return std::string_view();
  size = std::min<std::size_t>(size, limit_ - offset);
  if (offset < bufferStart_ || offset + size > bufferEnd_) {
    const auto ahead = std::clamp<std::size_t>(until - offset, kLeastReadBytes, kWindowBytes);
    const auto wanted = std::min<std::size_t>(std::max(size, ahead), limit_ - offset);
    if (wanted > capacity_) {
      buffer_ = std::make_unique_for_overwrite<char[]>(wanted);
      capacity_ = wanted;
    }
    bufferStart_ = bufferEnd_ = offset;
    const auto count =
        readTwice(*segment_.file, filePosition(segment_.start, offset), {buffer_.get(), wanted});
    if (!count) {
      unreadable_ = offset;
      return count.error();
    }
    bufferEnd_ = offset + *count;
  }
  return std::string_view(buffer_.get() + (offset - bufferStart_),
                          std::min<std::size_t>(size, bufferEnd_ - offset));
}

Result<RecordReader::Walk> RecordReader::walk(LogOffset from, LogOffset until,
                                              const CommitLog::Visitor& visit, Demand demand) {
  Walk walk{.stopped = from, .lastRecordEnd = from};
  while (walk.stopped < until) {
    const LogOffset offset = walk.stopped;
    const auto start = fetch(offset, kRecordHeaderBytes, until);
    if (!start) return start.error();
    const auto header = codec_.decodeHeader(offset, *start);
    if (!header) break;
    const auto record = fetch(offset, header->size, until);
    if (!record) return record.error();
    if (!codec_.decodeBody(offset, *header, *record, entries_)) {
      if (demand == Demand::kWhole || !codec_.verifyChange(offset, *header, *record)) break;
      entries_.clear();
      walk.tolerated = offset;
    }

    walk.stopped = offset + header->size;
    walk.vouched = header->synced;
    if (header->changeSize == 0) continue;
    walk.lastRecordEnd = walk.stopped;
    const Status visited = visit({.offset = offset,
                                  .end = walk.stopped,
                                  .segment = segment_.start,
                                  .opensSegment = offset == segment_.start,
                                  .timeMs = header->timeMs,
                                  .change = record->substr(kRecordHeaderBytes, header->changeSize),
                                  .entries = entries_,
                                  .synced = header->synced});
    if (!visited) return visited.error();
  }
  return walk;
}

Status RecordReader::search(LogOffset from, LogOffset until, const HeaderVisitor& visit) {
  for (LogOffset window = from; window < until; window = window + kWindowBytes) {
    const auto starts = std::min<std::size_t>(kWindowBytes, until - window);
    const auto bytes = fetch(window, starts + kRecordHeaderBytes, until);
    if (!bytes) return bytes.error();
    const std::string_view tag = codec_.tag();
    for (std::size_t at = bytes->find(tag); at < starts; at = bytes->find(tag, at + 1)) {
      const auto header = codec_.decodeHeader(window + at, bytes->substr(at));
      if (header && !visit(window + at, *header)) return {};
    }
  }
  return {};
}

}  // namespace gantry::store
