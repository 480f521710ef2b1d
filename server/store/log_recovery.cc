#include "server/store/log_recovery.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "server/store/medium.h"

namespace gantry::store {
namespace {

constexpr std::string_view kBadRecord = "the record fails its checksum";

/// Where the last record that starts before `end` ends, or where it starts if it is not whole.
/// `segment` is the start of its segment, and the answer if there is no such record.
Result<LogOffset> reachBefore(RecordReader& reader, LogOffset segment, LogOffset end) {
  std::optional<LogOffset> last;
  LogOffset until = end;
  for (std::uint64_t reach = 4096; !last && until > segment; reach *= 4) {
    const LogOffset from = until - segment > reach ? LogOffset{raw(until) - reach} : segment;
    const Status searched = reader.search(from, until, [&](LogOffset offset, const RecordHeader&) {
      last = offset;
      return true;
    });
    if (!searched) return searched.error();
    until = from;
  }
  if (!last) return segment;
  const auto walk = reader.walk(*last, *last + 1, [](const RecordView&) { return Status(); });
  if (!walk) return walk.error();
  return walk->stopped;
}

/// Why no record can be copied from `from`. The offset comes from a slave, and may be wrong.
Error explainBadStart(SegmentSet& segments, const RecordCodec& codec, const Segment& segment,
                      LogOffset from, LogOffset limit) {
  RecordReader reader(codec, segment, limit);
  const Result<LogOffset> reached = reachBefore(reader, segment.start, from);
  if (!reached) return reached.error();
  if (*reached <= from) return segments.damage(segment.start, *reached, kBadRecord);
  return {ErrorCode::kInvalidArgument, fmt::format("no record starts at log offset {}", raw(from))};
}

/// Finds a record after `bad` whose header says that the bytes at `bad` were synced. The rest of
/// that record need not be sound.
Result<std::optional<LogOffset>> findWitness(RecordReader& reader, LogOffset bad, LogOffset limit) {
  std::optional<LogOffset> witness;
  const Status searched =
      reader.search(bad, limit, [&](LogOffset offset, const RecordHeader& header) {
        if (header.synced > bad) witness = offset;
        return !witness;
      });
  if (!searched) return searched.error();
  return witness;
}

/// After a failed sync the kernel can show bytes that it will never write. Writing them again
/// makes the next sync cover them.
Status rewrite(RecordReader& reader, const Segment& segment, LogOffset from, LogOffset until) {
  for (LogOffset at = from; at < until; at = at + RecordReader::kWindowBytes) {
    const auto size = std::min<std::size_t>(RecordReader::kWindowBytes, until - at);
    const auto bytes = reader.fetch(at, size, until);
    if (!bytes) return bytes.error();
    if (auto done = segment.file->writeAt(filePosition(segment.start, at), *bytes); !done) {
      return done;
    }
  }
  return {};
}

}  // namespace

Result<LogOffset> scanLog(SegmentSet& segments, const RecordCodec& codec, LogOffset from,
                          LogOffset until, LogOffset written, const CommitLog::Visitor& visit,
                          RecordReader::Demand demand) {
  until = std::min(until, written);
  while (from < until) {
    const auto segment = segments.find(from);
    if (!segment) return segment.error();
    const LogOffset limit = std::min(segment->end.value_or(written), written);
    const LogOffset stop = std::min(until, limit);
    RecordReader reader(codec, *segment, limit);
    const auto walk = reader.walk(from, stop, visit, demand);
    if (const std::optional<LogOffset>& offset = reader.unreadable()) {
      return segments.failedRead(segment->start, *offset, walk.error());
    }
    if (!walk) return walk.error();
    if (const std::optional<LogOffset>& offset = walk->tolerated) {
      segments.damage(segment->start, *offset, kBadRecord);
    }
    from = walk->stopped;
    if (from < stop) return segments.damage(segment->start, from, kBadRecord);
  }
  return from;
}

Result<Stretch> copyWrittenRecords(SegmentSet& segments, const RecordCodec& codec, LogOffset from,
                                   LogOffset until, bool mayWait) {
  const auto segment = mayWait ? segments.find(from) : segments.findIfOpen(from);
  if (!segment) return segment.error();
  Stretch stretch{segment->start};
  if (!segment->file) return stretch;
  const std::uint64_t available = std::min(until, segment->end.value_or(until)) - from;
  const std::uint64_t position = filePosition(segment->start, from);
  std::string& bytes = stretch.bytes;
  bytes.resize(std::min<std::uint64_t>(available, RecordReader::kWindowBytes));
  std::vector<Entry> entries;
  while (true) {
    if (mayWait) {
      const auto count = readTwice(*segment->file, position, bytes);
      if (!count) return segments.failedRead(segment->start, from, count.error());
    } else if (!segment->file->readIfCached(position, bytes)) {
      return Stretch{segment->start};
    }
    std::size_t whole = 0;
    std::optional<RecordHeader> next;
    while ((next = codec.decodeHeader(from + whole, std::string_view(bytes).substr(whole))) &&
           codec.decodeBody(from + whole, *next, std::string_view(bytes).substr(whole, next->size),
                            entries)) {
      whole += next->size;
    }
    if (whole > 0) {
      bytes.resize(whole);
      return stretch;
    }
    if (!next || next->size > available || next->size <= bytes.size()) {
      if (!mayWait) return Stretch{segment->start};
      return explainBadStart(segments, codec, *segment, from, from + available);
    }
    bytes.resize(next->size);
  }
}

Result<RecoveredTail> recoverLog(SegmentSet& segments, const RecordCodec& codec,
                                 Quarantine& quarantine, LogOffset from, LogOffset synced,
                                 const CommitLog::Visitor& visit) {
  if (from < segments.begin()) {
    return Error(
        ErrorCode::kCorruption,
        fmt::format("the commit log is needed from offset {}, but its oldest segment is {}",
                    raw(from), segmentName(segments.begin())));
  }
  // A segment is made only when all before it is durable, so only the last can have a torn tail.
  const Segment last = segments.last();
  const auto reached = scanLog(segments, codec, from, last.start, last.start, visit);
  if (!reached) return reached.error();
  from = *reached;

  const auto size = last.file->size();
  if (!size) return size.error();
  const LogOffset limit = last.start + (*size - kSegmentHeaderBytes);
  if (limit < synced) {
    return segments.damage(last.start, limit,
                           fmt::format("the log ends there but was synced up to offset {}, so the "
                                       "file was cut short or segment {} is missing",
                                       raw(synced), segmentName(limit)));
  }
  RecordReader reader(codec, last, limit);
  const auto walk = reader.walk(from, limit, visit);
  if (const std::optional<LogOffset>& offset = reader.unreadable()) {
    return segments.failedRead(last.start, *offset, walk.error());
  }
  if (!walk) return walk.error();
  const LogOffset end = walk->stopped;

  if (end == from && from > last.start) {
    const auto before = from <= limit ? reachBefore(reader, last.start, from) : limit;
    if (!before) return before.error();
    if (*before != from) {
      return segments.damage(last.start, from,
                             "the log was synced up to there, but no whole record ends there");
    }
  }
  const auto witness = findWitness(reader, end, limit);
  if (!witness) return witness.error();
  if (const std::optional<LogOffset>& offset = *witness) {
    return segments.damage(
        last.start, end,
        fmt::format("the record fails its checksum, and the one at {} shows that it was synced",
                    raw(*offset)));
  }
  if (end < synced) {
    return segments.damage(
        last.start, end,
        fmt::format("no whole record starts there, but the log was synced up to offset {}",
                    raw(synced)));
  }

  const Result<std::uint64_t> contents = endOfContents(*last.file, filePosition(last.start, end));
  if (!contents) return contents.error();
  if (*contents > filePosition(last.start, end)) {
    if (Status marked = segments.mark(kTornMark); !marked) return marked.error();
    quarantine.copyTail(*last.file, last.start, {segments.logId(), end});
    quarantine.finishCut();
  }

  const LogOffset vouched = std::max(walk->vouched, last.start);
  Status done = rewrite(reader, last, std::max(vouched, from), end);
  if (done) done = last.file->truncate(filePosition(last.start, end));
  if (done) done = last.file->sync();
  if (done) done = segments.settle();
  if (!done) return done.error();
  return RecoveredTail{end, vouched, walk->lastRecordEnd};
}

}  // namespace gantry::store
