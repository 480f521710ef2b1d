#include "server/store/salvage/log_inspector.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "server/store/medium.h"
#include "server/store/record_reader.h"
#include "server/store/segment_set.h"

namespace gantry::store {
namespace {

constexpr std::size_t kBlockBytes = 4096;
constexpr std::size_t kIdSearchBytes = 16 << 20;

/// A read-only file that reads zeros where the disk fails.
class ForgivingFile final : public File {
 public:
  static Result<std::shared_ptr<ForgivingFile>> open(FileSystem& files, const Path& path) {
    auto file = files.open(path, FileSystem::OpenMode::kReadOnly);
    const Result<std::uint64_t> size = file ? (*file)->size() : file.error();
    if (!size) return size.error();
    return std::make_shared<ForgivingFile>(std::move(*file), *size);
  }
  ForgivingFile(std::unique_ptr<File> file, std::uint64_t size)
      : file_(std::move(file)), size_(size) {}

  /// An error once a read has failed because of the medium.
  [[nodiscard]] const Status& medium() const { return medium_; }
  /// An error once a read has failed for another cause. The zeros then stand for bytes that may be
  /// sound.
  [[nodiscard]] const Status& health() const { return health_; }

  Result<std::size_t> readAt(std::uint64_t position, std::span<char> out) override {
    if (auto count = file_->readAt(position, out)) return count;
    out = out.first(std::min<std::uint64_t>(out.size(), size_ - std::min(size_, position)));
    for (std::span<char> rest = out; !rest.empty();) {
      const auto block = rest.first(std::min(rest.size(), kBlockBytes - position % kBlockBytes));
      if (const auto count = readTwice(*file_, position, block); !count) {
        (blamesMedium(count.error()) ? medium_ : health_) = count.error();
        std::ranges::fill(block, '\0');
      }
      position += block.size();
      rest = rest.subspan(block.size());
    }
    return out.size();
  }
  Result<std::uint64_t> size() override { return size_; }

  bool readIfCached(std::uint64_t /*position*/, std::span<char> /*out*/) override { return false; }
  Status writeAt(std::uint64_t /*position*/, std::string_view /*bytes*/) override {
    return refusal();
  }
  Status allocate(std::uint64_t /*size*/) override { return refusal(); }
  Status truncate(std::uint64_t /*size*/) override { return refusal(); }
  Status sync() override { return refusal(); }

 private:
  static Error refusal() { return {ErrorCode::kIoError, "the file is open only for reading"}; }

  const std::unique_ptr<File> file_;
  const std::uint64_t size_;
  Status medium_;
  Status health_;
};

/// Cuts one segment into pieces. Its reads never fail.
class SegmentWalk {
 public:
  SegmentWalk(std::uint64_t logId, const Segment& segment, LogOffset synced)
      : codec_(logId),
        segment_(segment),
        limit_(std::min(fileEnd(segment), segment.end.value_or(LogOffset{UINT64_MAX}))),
        synced_(segment.end.value_or(synced)),
        reader_(codec_, segment, limit_) {}

  /// Returns nothing at the segment's end. The piece is valid until the next call.
  std::optional<Piece> pieceAt(LogOffset offset) {
    Piece piece{.segment = segment_.start, .offset = offset};
    piece.header = codec_.decodeHeader(offset, fetch(offset, kRecordHeaderBytes));
    if (piece.header) {
      const std::string_view record = fetch(offset, piece.header->size);
      if (codec_.decodeBody(offset, *piece.header, record, entries_)) {
        piece.end = offset + record.size();
        piece.change = record.substr(kRecordHeaderBytes, piece.header->changeSize);
        piece.entries = entries_;
        return piece;
      }
    }
    if (!wasSynced(offset)) return std::nullopt;
    delimit(piece);
    piece.found = fetch(offset, piece.end - offset);
    salvage_.examine(piece);
    return piece;
  }

 private:
  static LogOffset fileEnd(const Segment& segment) {
    const std::uint64_t size = *segment.file->size();
    return segment.start +
           (std::max<std::uint64_t>(size, kSegmentHeaderBytes) - kSegmentHeaderBytes);
  }

  std::string_view fetch(LogOffset offset, std::size_t size) {
    return *reader_.fetch(offset, size, limit_);
  }

  bool wasSynced(LogOffset offset) {
    if (offset >= synced_ && !segment_.end) {
      static_cast<void>(reader_.search(offset, limit_, [&](LogOffset, const RecordHeader& header) {
        synced_ = std::max(synced_, header.synced);
        return synced_ <= offset;
      }));
    }
    return offset < synced_;
  }

  /// Finds the end of a damaged piece, and says what is wrong with it.
  void delimit(Piece& piece) {
    const LogOffset offset = piece.offset;
    piece.cause = "the record fails its checksum";
    if (!piece.header) {
      piece.cause = "the record's header fails its checksum";
      piece.header = codec_.mendHeader(offset, fetch(offset, kRecordHeaderBytes));
    }
    if (piece.header && offset + piece.header->size > std::max(limit_, synced_)) {
      piece.header.reset();
    }
    piece.end = piece.header ? offset + piece.header->size : synced_;
    if (!piece.header) {
      static_cast<void>(reader_.search(offset + 1, limit_, [&](LogOffset next, const auto&) {
        piece.end = next;
        return false;
      }));
    }
    if (piece.end > limit_) piece.cause = "the file is cut short, or the next one is missing";
  }

  const RecordCodec codec_;
  const Segment segment_;
  const LogOffset limit_;
  LogOffset synced_;
  RecordReader reader_;
  Salvage salvage_{codec_};
  std::vector<Entry> entries_;
};

/// The id under which the first record that can be found in `bytes` verifies.
std::optional<std::uint64_t> findLogId(LogOffset start, std::string_view bytes) {
  for (std::size_t at = 0; at + kRecordHeaderBytes <= bytes.size(); ++at) {
    const std::string_view rest = bytes.substr(at);
    const RecordHeader header = RecordCodec::peekHeader(rest);
    if (header.changeSize == 0 || header.synced > start + at || header.size > rest.size()) continue;
    const std::uint64_t id = RecordCodec::impliedLogId(start + at, rest);
    const RecordCodec codec(id);
    if (codec.decodeHeader(start + at, rest) &&
        codec.verifyChange(start + at, header, rest.substr(0, header.size))) {
      return id;
    }
  }
  return std::nullopt;
}

}  // namespace

Result<LogInspector> LogInspector::open(FileSystem& files, Path directory, std::uint64_t likelyId) {
  const auto starts = listSegments(files, directory);
  if (!starts) return starts.error();
  if (starts->empty()) return Error(ErrorCode::kNotFound, directory.string() + " has no segment");
  LogInspector log(files, std::move(directory));
  for (const LogOffset start : *starts) {
    if (!log.segments_.empty()) log.segments_.back().end = start;
    log.segments_.push_back({.start = start});
  }
  // As at a broker's start, the newest segment says which log this is.
  for (auto segment = log.segments_.rbegin(); segment != log.segments_.rend(); ++segment) {
    if (Status read = log.inspectHeader(*segment); !read) return read.error();
  }
  if (Status found = log.id_ == 0 ? log.deduceId(likelyId) : Status(); !found) return found.error();
  return log;
}

Result<std::string> LogInspector::read(Location location) const {
  const auto next = std::ranges::upper_bound(segments_, location.offset, {}, &SegmentFile::start);
  if (next == segments_.begin()) return std::string();
  const LogOffset segment = std::prev(next)->start;
  return readFile(segment, filePosition(segment, location.offset), location.size);
}

Result<std::string> LogInspector::readFile(LogOffset segment, std::uint64_t position,
                                           std::size_t size) const {
  const auto file = ForgivingFile::open(*files_, directory_ / segmentName(segment));
  if (!file) return file.error();
  std::string bytes(std::min<std::uint64_t>(size, *(*file)->size()), '\0');
  bytes.resize(*(*file)->readAt(position, bytes));
  if (!(*file)->health()) return (*file)->health().error();
  return bytes;
}

Status LogInspector::inspectHeader(SegmentFile& segment) {
  const Result<std::string> bytes = readFile(segment.start, 0, kSegmentHeaderBytes);
  if (!bytes) return bytes.error();
  const auto header = decodeSegmentHeader(*bytes, directory_ / segmentName(segment.start));
  if (!header) {
    if (header.error().code() != ErrorCode::kCorruption) return header.error();
    segment.fault = "the segment's header is damaged";
    return {};
  }
  if (id_ == 0) id_ = header->logId;
  if (header->logId != id_) segment.fault = "it belongs to another log than the newest segment";
  if (header->start != segment.start) {
    segment.fault = "the file was made as " + segmentName(header->start);
  }
  segment.foreign = !segment.fault.empty();
  return {};
}

Status LogInspector::deduceId(std::uint64_t likelyId) {
  id_ = likelyId;
  for (const SegmentFile& segment : segments_) {
    const Result<std::string> bytes = readFile(segment.start, 0, kIdSearchBytes);
    if (!bytes) return bytes.error();
    if (bytes->size() < kSegmentHeaderBytes) continue;
    const std::string_view header = std::string_view(*bytes).substr(0, kSegmentHeaderBytes);
    const auto found = findLogId(segment.start, std::string_view(*bytes).substr(header.size()));
    if (!found) continue;
    if ((likelyId | RecordCodec::kHiddenIdBit) == *found) return {};
    // What is left of the header has to tell the last bit.
    const auto likeness = [&](std::uint64_t id) {
      const std::string expected = encodeSegmentHeader({id, segment.start});
      return std::ranges::count_if(std::views::iota(std::size_t{0}, kSegmentHeaderBytes),
                                   [&](auto at) { return expected[at] == header[at]; });
    };
    id_ = std::ranges::max({*found, *found ^ RecordCodec::kHiddenIdBit}, {}, likeness);
    return {};
  }
  return {};
}

Status LogInspector::walk(const SegmentFile& segment, LogOffset synced,
                          const Visitor& visit) const {
  const auto file = ForgivingFile::open(*files_, directory_ / segmentName(segment.start));
  if (!file) return file.error();
  SegmentWalk walk(id_, {segment.start, segment.end, *file}, synced);
  bool damaged = !segment.fault.empty();
  for (LogOffset at = segment.start; const std::optional<Piece> piece = walk.pieceAt(at);) {
    if (!(*file)->health()) break;
    if (Status visited = visit(*piece); !visited) return visited;
    damaged |= piece->damaged();
    at = piece->end;
  }
  if (!(*file)->health()) return (*file)->health();
  // What cannot be read must not pass for a torn tail.
  return damaged ? Status() : (*file)->medium();
}

}  // namespace gantry::store
