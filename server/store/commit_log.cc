#include "server/store/commit_log.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstring>
#include <mutex>
#include <utility>

#include "server/base/check.h"
#include "server/store/extent.h"
#include "server/store/log_format.h"
#include "server/store/log_recovery.h"
#include "server/store/medium.h"
#include "server/store/quarantine.h"
#include "server/store/segment_set.h"
#include "server/store/write_buffer.h"

namespace gantry::store {
namespace {

/// With a record of under 2 GiB on top, offsets within a segment fit 32 bits.
constexpr std::uint64_t kMaxSegmentBytes = std::uint64_t{1} << 31;

// Space is set aside in proportion to what this process has written. Recovery searches all of it.
constexpr std::uint64_t kLeastPreparedBytes = 1 << 20;
constexpr std::uint64_t kMostPreparedBytes = 32 << 20;

// Copying a gap of this size costs about as much as another system call.
constexpr std::uint64_t kMaxGapBytes = 4096;
constexpr std::uint64_t kMaxRunBytes = 256 << 10;

/// How many entries at the front, at least one, are worth getting with one read that ends by
/// `limit`.
std::size_t countNeighbours(std::span<const Location> entries, LogOffset limit) {
  std::size_t count = 1;
  for (; count < entries.size(); ++count) {
    const Location& next = entries[count];
    const LogOffset reached = entries[count - 1].end();
    if (next.offset < reached || next.offset - reached > kMaxGapBytes || next.end() > limit ||
        next.end() - entries.front().offset > kMaxRunBytes) {
      break;
    }
  }
  return count;
}

class SegmentedLog final : public CommitLog {
 public:
  SegmentedLog(FileSystem& files, std::unique_ptr<SegmentSet> segments, const Options& options)
      : segments_(std::move(segments)),
        codec_(segments_->logId()),
        segmentBytes_(options.segmentBytes),
        knownSynced_(options.synced),
        quarantine_(files, options.directory, options.quarantine),
        extent_(files, options.extentFile) {
    // Until recover() has found the end, whole segments are all that is known.
    const LogOffset start = segments_->last().start;
    appendSegment_ = end_ = written_ = synced_ = start;
  }

  [[nodiscard]] std::uint64_t id() const override { return segments_->logId(); }

  Status recover(LogOffset from, const Visitor& visit) override {
    check(!recovered_, "a log is recovered once");
    // The visitor may read the entries of any record that it has seen.
    end_ = written_ = std::max(from, end_.load());
    const auto follow = [&](const RecordView& record) {
      end_ = written_ = std::max(record.end, end_.load());
      synced_ = std::max({synced(), record.synced, std::min(knownSynced_, record.end)});
      return visit(record);
    };
    const auto tail = recoverLog(*segments_, codec_, quarantine_, from, knownSynced_, follow);
    if (!tail) return tail.error();
    end_ = written_ = synced_ = prepared_ = recoveredEnd_ = tail->end;
    writeSegment_ = appendSegment_.load();
    vouched_ = tail->vouched;
    lastRecordEnd_ = tail->lastRecordEnd;
    recovered_ = true;
    const Status saved =
        extent_.save({id(), begin(), end() > begin() ? tail->lastRecordEnd : LogOffset{}});
    // A full disk must not keep the log from opening, and an older extent is still true.
    return !saved && saved.error().code() == ErrorCode::kResourceExhausted ? Status() : saved;
  }

  RecordView append(std::int64_t timeMs, std::string_view change,
                    std::span<Entry> entries) override {
    check(!change.empty(), "only a marker has no change");
    const LogOffset offset = end_;
    lastRecordEnd_ = encode(timeMs, change, entries);
    return {.offset = offset,
            .end = lastRecordEnd_,
            .segment = appendSegment_,
            .opensSegment = offset == appendSegment_,
            .timeMs = timeMs,
            .change = change,
            .entries = entries};
  }

  bool appendMarker(std::int64_t timeMs) override {
    if (segmentEmpty() || std::min(synced(), lastRecordEnd_.load()) <= vouched_) return false;
    encode(timeMs, {}, {});
    return true;
  }

  Status appendCopies(LogOffset segment, std::string_view records, const Visitor& visit) override {
    check(recovered_, "recover() comes before the first append");
    if (segment == end() && !segmentEmpty()) roll();
    while (!records.empty()) {
      const LogOffset offset = end_;
      std::optional<RecordHeader> header = codec_.decodeHeader(offset, records);
      if (segment != appendSegment_ || !header ||
          !codec_.decodeBody(offset, *header, records.substr(0, header->size), copiedEntries_)) {
        return Error(ErrorCode::kCorruption,
                     fmt::format("the record for log offset {} fails its checksum", raw(offset)));
      }
      if (header->changeSize > 0) {
        Status visited = visit({.offset = offset,
                                .end = offset + header->size,
                                .segment = segment,
                                .opensSegment = offset == segment,
                                .timeMs = header->timeMs,
                                .change = records.substr(kRecordHeaderBytes, header->changeSize),
                                .entries = copiedEntries_});
        if (!visited) return visited;
        lastRecordEnd_ = offset + header->size;
      }
      // What another disk had synced says nothing of this one, whose recovery relies on it.
      header->synced = vouched_ = synced_;
      char* out = buffer_.reserve(segment, offset, header->size);
      std::memcpy(out, records.data(), header->size);
      codec_.encodeHeader(offset, *header, out);
      publish(header->size);
      records.remove_prefix(header->size);
    }
    return {};
  }

  [[nodiscard]] bool segmentEmpty() const override { return segmentSize() == 0; }
  [[nodiscard]] bool segmentFull() const override {
    // What is written to a deleted file is lost at the next start.
    return segmentSize() >= segmentBytes_ ||
           (segments_->newestMissing() == appendSegment_.load() && !segmentEmpty());
  }

  void roll() override {
    check(!segmentEmpty(), "an empty segment is not rolled");
    appendSegment_ = end();
  }

  Status write() override {
    if (auto healthy = health(); !healthy) return healthy;
    buffer_.collect(written_, pieces_);
    if (abandoned_) return {};
    for (const WriteBuffer::Piece& piece : pieces_) {
      if (piece.segment != writeSegment_) {
        if (auto started = startSegment(piece.segment); !started) return started;
      }
      const std::uint64_t position = filePosition(piece.segment, piece.offset);
      if (auto done = segments_->last().file->writeAt(position, piece.bytes); !done) {
        return failUnlessFull(done);
      }
      written_ = piece.offset + piece.bytes.size();
    }
    buffer_.release(written_);
    return {};
  }

  void abandon() override { abandoned_ = true; }

  Status sync() override {
    const std::lock_guard lock(syncMutex_);
    if (auto healthy = health(); !healthy) return healthy;
    const LogOffset target = written_;
    if (target == synced_) return {};
    if (auto done = segments_->last().file->sync(); !done) return fail(done);
    synced_ = target;
    extent_.noteSynced(std::min(target, lastRecordEnd_.load()));  // No one would miss a marker.
    return {};
  }

  [[nodiscard]] bool wantsPreparing() const override {
    return recovered_ && prepared_ < prepareTarget(prepareStep() / 2);
  }

  Status prepare() override {
    const std::lock_guard lock(prepareMutex_);
    if (!wantsPreparing()) return {};
    // Advanced even on a failure, so that a full disk is not asked again at once.
    prepared_ = prepareTarget(prepareStep());
    return segments_->last().file->allocate(filePosition(writeSegment_, prepared_));
  }

  [[nodiscard]] LogOffset begin() const override { return segments_->begin(); }
  [[nodiscard]] LogOffset end() const override { return end_; }
  [[nodiscard]] LogOffset written() const override { return written_; }
  [[nodiscard]] LogOffset synced() const override { return synced_; }
  [[nodiscard]] const Error* damage() const override { return segments_->firstDamage(); }
  void checkFiles() const override { segments_->checkNames(); }
  [[nodiscard]] bool lacksFile() const override { return segments_->newestMissing().has_value(); }

  Status read(std::span<const Location> entries, std::string& out) const override {
    return readEntries(entries, Wait::kYes, out).status();
  }

  Result<bool> readIfCached(std::span<const Location> entries, std::string& out) const override {
    return readEntries(entries, Wait::kNo, out);
  }

  void prefetch(LogOffset from, LogOffset until) const override {
    hint(&File::prefetch, from, until);
  }
  void evict(LogOffset from, LogOffset until) const override { hint(&File::evict, from, until); }

  Result<LogOffset> scan(LogOffset from, LogOffset until, const Visitor& visit) const override {
    return scanLog(*segments_, codec_, from, until, written_, visit);
  }

  Result<LogOffset> scanChanges(LogOffset from, LogOffset until,
                                const Visitor& visit) const override {
    return scanLog(*segments_, codec_, from, until, written_, visit, RecordReader::Demand::kChange);
  }

  Result<Stretch> copyRecords(LogOffset from, LogOffset until, bool mayWait) const override {
    if (std::optional<Stretch> buffered = buffer_.copyRecords(from, until)) {
      return std::move(*buffered);
    }
    return copyWrittenRecords(*segments_, codec_, from, std::min(until, written()), mayWait);
  }

  Status trim(LogOffset offset) override {
    extent_.noteBegin(offset);
    return segments_->trim(offset);
  }

 private:
  enum class Wait { kNo, kYes };

  void hint(void (File::*give)(std::uint64_t, std::uint64_t), LogOffset from,
            LogOffset until) const {
    from = std::max(from, begin());
    for (until = std::min(until, written()); from < until;) {
      const auto segment = segments_->find(from);
      if (!segment) return;
      const LogOffset end = std::min(until, segment->end.value_or(until));
      (*segment->file.*give)(filePosition(segment->start, from), end - from);
      from = end;
    }
  }

  [[nodiscard]] std::uint64_t segmentSize() const {
    const LogOffset start = appendSegment_;  // First, so that a roll cannot put it past the end.
    return end() - start;
  }

  /// Returns the new end.
  LogOffset encode(std::int64_t timeMs, std::string_view change, std::span<Entry> entries) {
    check(recovered_, "recover() comes before the first append");
    const std::size_t size = RecordCodec::encodedSize(change, entries);
    check(size <= INT_MAX && segmentSize() + size <= UINT32_MAX, "a segment is under 4 GiB");
    const LogOffset offset = end_;
    vouched_ = synced_;
    codec_.encode(offset, vouched_, timeMs, change, entries,
                  buffer_.reserve(appendSegment_, offset, size));
    publish(size);
    return offset + size;
  }

  void publish(std::size_t size) {
    end_ = end() + size;  // First, so that written() never passes end().
    buffer_.publish(size);
  }

  /// Makes the last file durable at its exact size, and only then adds the next.
  Status startSegment(LogOffset start) {
    // The kernel reports a lost write to only one of two syncs that overlap.
    const std::scoped_lock lock(syncMutex_, prepareMutex_);
    Status done = health();
    const Segment full = segments_->last();
    if (done) done = full.file->truncate(filePosition(full.start, start));
    if (done) done = full.file->sync();
    if (!done) return fail(done);
    if (Status added = segments_->add(start); !added) return failUnlessFull(added);
    synced_ = prepared_ = writeSegment_ = start;
    return {};
  }

  Status health() const {
    const std::lock_guard lock(healthMutex_);
    return health_;
  }

  Status fail(const Status& failure) {
    const std::lock_guard lock(healthMutex_);
    if (health_) health_ = Error(ErrorCode::kIoError, failure.error().message());
    return health_;
  }

  /// A write that the disk had no room for has lost nothing, and can be made again.
  Status failUnlessFull(const Status& failure) {
    return failure.error().code() == ErrorCode::kResourceExhausted ? failure : fail(failure);
  }

  [[nodiscard]] std::uint64_t prepareStep() const {
    return std::clamp(written() - recoveredEnd_, kLeastPreparedBytes, kMostPreparedBytes);
  }

  [[nodiscard]] LogOffset prepareTarget(std::uint64_t ahead) const {
    return std::min(written() + ahead, writeSegment_.load() + segmentBytes_);
  }

  Result<bool> readEntries(std::span<const Location> entries, Wait wait, std::string& out) const {
    if (std::ranges::count(entries, 0U, &Location::size) > 0) {
      return Error(ErrorCode::kNotFound, "the message was damaged, and a repair has set it aside");
    }
    const std::size_t before = out.size();
    out.resize(before + totalSize(entries));
    auto filled = fill(entries, wait, out.data() + before);
    if (!filled || !*filled) out.resize(before);
    return filled;
  }

  Result<bool> fill(std::span<const Location> entries, Wait wait, char* out) const {
    std::string scratch;
    while (!entries.empty()) {
      const Location& first = entries.front();
      if (first.end() > end()) {
        return Error(ErrorCode::kCorruption,
                     fmt::format("an entry is expected at log offset {}, but the log ends at {}",
                                 raw(first.offset), raw(end())));
      }
      std::size_t count = 1;
      // The buffer lets go of an entry only after it is written. The segment is looked up second,
      // so that one which seems to be the last does hold all up to `limit`.
      const LogOffset limit = written_;
      const bool buffered = first.end() > limit && buffer_.copy(first.offset, {out, first.size});
      const auto segment = wait == Wait::kYes && !buffered ? segments_->find(first.offset)
                                                           : segments_->findIfOpen(first.offset);
      if (!segment) return segment.error();
      if (!buffered) {
        if (!segment->file) return false;
        count = countNeighbours(entries, std::min(limit, segment->end.value_or(limit)));
        auto read = readRun(*segment, entries.first(count), wait, scratch, out);
        if (!read || !*read) return read;
      }
      for (const Location& entry : entries.first(count)) {
        if (!codec_.verifyEntry(entry.offset, {out, entry.size})) {
          return segments_->damage(segment->start, entry.offset, "the message fails its checksum");
        }
        out += entry.size;
      }
      entries = entries.subspan(count);
    }
    return true;
  }

  /// Reads entries that lie close together, and puts them end to end.
  Result<bool> readRun(const Segment& segment, std::span<const Location> run, Wait wait,
                       std::string& scratch, char* out) const {
    const LogOffset start = run.front().offset;
    const std::size_t size = run.back().end() - start;
    const bool hasGaps = size != totalSize(run);
    if (hasGaps && scratch.size() < size) scratch.resize(size);
    const std::span<char> into(hasGaps ? scratch.data() : out, size);
    const std::uint64_t position = filePosition(segment.start, start);
    if (wait == Wait::kNo) {
      if (!segment.file->readIfCached(position, into)) return false;
    } else {
      const auto count = readTwice(*segment.file, position, into);
      if (!count) return segments_->failedRead(segment.start, start, count.error());
      if (*count < size) return segments_->damage(segment.start, start + *count, "it ends there");
    }
    if (hasGaps) {
      for (const Location& entry : run) {
        out = std::copy_n(scratch.data() + (entry.offset - start), entry.size, out);
      }
    }
    return true;
  }

  const std::unique_ptr<SegmentSet> segments_;
  const RecordCodec codec_;
  const std::uint64_t segmentBytes_;
  const LogOffset knownSynced_;
  Quarantine quarantine_;
  ExtentFile extent_;
  WriteBuffer buffer_;

  std::atomic<bool> recovered_ = false;
  std::atomic<bool> abandoned_ = false;
  LogOffset recoveredEnd_{};

  // Changed only by the appending thread.
  std::atomic<LogOffset> appendSegment_;
  std::atomic<LogOffset> end_;
  std::atomic<LogOffset> lastRecordEnd_;
  LogOffset vouched_{};
  std::vector<Entry> copiedEntries_;

  // Changed only by write().
  std::atomic<LogOffset> writeSegment_;
  std::atomic<LogOffset> written_;
  std::vector<WriteBuffer::Piece> pieces_;

  std::mutex syncMutex_;
  std::atomic<LogOffset> synced_;

  std::mutex prepareMutex_;
  std::atomic<LogOffset> prepared_;

  mutable std::mutex healthMutex_;
  Status health_;
};

}  // namespace

Result<std::unique_ptr<CommitLog>> CommitLog::open(FileSystem& files, Options options) {
  if (options.segmentBytes == 0 || options.segmentBytes > kMaxSegmentBytes) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("a commit log segment takes from 1 to {} bytes, not {}",
                             kMaxSegmentBytes, options.segmentBytes));
  }
  auto segments = SegmentSet::open(files, options.directory);
  if (!segments) return segments.error();
  return std::make_unique<SegmentedLog>(files, std::move(*segments), options);
}

Status CommitLog::cut(FileSystem& files, const Path& directory, LogOffset end,
                      const QuarantineTerms& terms) {
  const auto segments = SegmentSet::open(files, directory);
  Quarantine quarantine(files, directory, terms);
  return segments ? (*segments)->cut(end, quarantine) : segments.status();
}

Status CommitLog::startOver(FileSystem& files, const Path& directory, std::uint64_t id,
                            LogOffset begin, const QuarantineTerms& terms) {
  const auto segments = SegmentSet::open(files, directory);
  Quarantine quarantine(files, directory, terms);
  return segments ? (*segments)->startOver(id, begin, quarantine) : segments.status();
}

}  // namespace gantry::store
