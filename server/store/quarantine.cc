#include "server/store/quarantine.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <ranges>

#include "server/store/medium.h"
#include "server/store/segment_set.h"

namespace gantry::store {
namespace {

constexpr std::size_t kCopyStepBytes = 1 << 20;
/// A copy takes this many of the zeros that follow, with which the last record may end.
constexpr std::uint64_t kTrailingZeroBytes = 4096;
constexpr std::string_view kForRoom = "the disk is short of room";

std::uint64_t leadingNumber(const Path& path) {
  const std::string name = path.filename();
  std::uint64_t number = 0;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return number;
}

/// The directory's entries whose names start with a number, sorted by number and then by name.
std::vector<Path> numberedIn(FileSystem& files, const Path& directory) {
  std::vector<Path> paths;
  if (const auto names = files.list(directory)) {
    for (const std::string& name : *names) {
      if (leadingNumber(name) > 0) paths.push_back(directory / name);
    }
  }
  std::ranges::sort(paths, {},
                    [](const Path& path) { return std::pair(leadingNumber(path), path); });
  return paths;
}

}  // namespace

Result<std::uint64_t> endOfContents(File& file, std::uint64_t position) {
  Result<std::uint64_t> size = file.size();
  if (!size) return size;
  std::string bytes;
  for (std::uint64_t end = *size; end > position; end -= bytes.size()) {
    bytes.assign(std::min<std::uint64_t>(kCopyStepBytes, end - position), '\0');
    if (const auto count = readTwice(file, end - bytes.size(), bytes); !count) return count.error();
    const std::size_t last = bytes.find_last_not_of('\0');
    if (last != std::string::npos) return end - bytes.size() + last + 1;
  }
  return position;
}

Quarantine::Quarantine(FileSystem& files, Path logDirectory, QuarantineTerms terms)
    : files_(files),
      log_(std::move(logDirectory)),
      cuts_(log_.parent_path() / "quarantine" / "cut"),
      damaged_(log_.parent_path() / "damaged"),
      terms_(std::move(terms)) {}

std::vector<Path> Quarantine::cutFiles() const { return numberedIn(files_, cuts_); }
std::vector<Path> Quarantine::damagedLogs() const { return numberedIn(files_, damaged_); }

void Quarantine::warn(const std::string& text) const {
  if (terms_.warn) terms_.warn(text);
}

bool Quarantine::hasRoom(std::uint64_t bytes) const {
  const Result<std::uint64_t> free = files_.freeBytes(log_.parent_path());
  return !free || *free > terms_.leaveFreeBytes + bytes;
}

Result<Path> Quarantine::nextCutFile(LogOffset offset) {
  if (!cutNumber_) {
    if (Status made = files_.createDirectories(cuts_); !made) return made.error();
    const std::vector<Path> earlier = cutFiles();
    cutNumber_ = earlier.empty() ? 1 : leadingNumber(earlier.back()) + 1;
  }
  return cuts_ / fmt::format("{}-{}", *cutNumber_, segmentName(offset));
}

void Quarantine::copyTail(File& file, LogOffset segment, const SegmentHeader& from) {
  const std::uint64_t position = filePosition(segment, from.start);
  const Result<std::uint64_t> end = endOfContents(file, position);
  if (end && *end == position) return;
  const Status kept = end ? copy(file, position, *end - position, from) : end.status();
  if (kept) return;
  warn(fmt::format("what is cut off the commit log at offset {} is not kept: {}", raw(from.start),
                   kept.error().message()));
}

Status Quarantine::copy(File& file, std::uint64_t position, std::uint64_t size,
                        const SegmentHeader& header) {
  if (!hasRoom(size)) return Error(ErrorCode::kResourceExhausted, std::string(kForRoom));
  const Result<Path> path = nextCutFile(header.start);
  const auto kept = path ? files_.open(*path, FileSystem::OpenMode::kCreate) : path.error();
  if (!kept) return kept.error();
  Status done = (*kept)->writeAt(0, encodeSegmentHeader(header));
  size += kTrailingZeroBytes;
  std::string bytes;
  for (std::uint64_t at = 0; done && at < size; at += kCopyStepBytes) {
    bytes.resize(std::min<std::uint64_t>(kCopyStepBytes, size - at));
    const auto count = readTwice(file, position + at, bytes);
    done =
        count ? (*kept)->writeAt(kSegmentHeaderBytes + at, {bytes.data(), *count}) : count.status();
  }
  if (done) done = (*kept)->sync();
  if (done) done = files_.syncDirectory(cuts_);
  if (!done) static_cast<void>(files_.remove(*path));
  return done;
}

Status Quarantine::takeSegment(const SegmentHeader& segment) {
  const Path path = log_ / segmentName(segment.start);
  const auto file = files_.open(path, FileSystem::OpenMode::kExisting);
  if (!file) return file.error();
  const Result<std::uint64_t> end = endOfContents(**file, kSegmentHeaderBytes);
  Status done;
  if (end && *end == kSegmentHeaderBytes) {
    done = files_.remove(path);
  } else if (const Result<Path> kept = nextCutFile(segment.start);
             kept && files_.rename(path, *kept)) {
    done = files_.syncDirectory(cuts_);
  } else {
    copyTail(**file, segment.start, segment);  // The log may be on a disk of its own.
    done = files_.remove(path);
    finishCut();
  }
  return done ? files_.syncDirectory(log_) : done;
}

void Quarantine::finishCut() {
  if (!cutNumber_) return;
  const std::vector<Path> kept = cutFiles();
  std::uint64_t bytes = 0;
  std::size_t count = 0;
  for (const Path& path : std::views::reverse(kept)) {
    if (const auto file = files_.open(path, FileSystem::OpenMode::kReadOnly)) {
      if (const Result<std::uint64_t> size = (*file)->size()) bytes += *size;
    }
    if (++count > kMostCutFiles || bytes > terms_.mostCutBytes) {
      drop(path, "the quarantine is full");
    } else if (leadingNumber(path) == *cutNumber_) {
      warn(fmt::format("bytes that are cut off the commit log are kept in {}", path.string()));
    }
  }
}

Status Quarantine::takeLog() {
  auto starts = listSegments(files_, log_);
  if (!starts || starts->empty()) return starts.status();
  const std::vector<Path> earlier = damagedLogs();
  for (std::size_t i = 0; i + 1 < earlier.size(); ++i) dropLog(earlier[i], /*onlyForRoom=*/false);
  const Result<Path> numbered = createNumberedDirectory(files_, damaged_);
  if (!numbered) return numbered.error();
  const Path aside = *numbered / log_.filename();
  if (Status made = files_.createDirectories(aside); !made) return made;

  // Newest first: what a crash leaves must look like a log that is behind, not like a whole one.
  for (; !starts->empty(); starts->pop_back()) {
    const std::string name = segmentName(starts->back());
    Status moved = files_.rename(log_ / name, aside / name);
    if (moved) moved = files_.syncDirectory(aside);
    if (moved) moved = files_.syncDirectory(log_);
    if (!moved) return moved;
  }
  warn(fmt::format("the damaged log is now in {}. Delete it once this replica is in sync",
                   aside.string()));
  return {};
}

// A damaged log goes first, since a master was seen to have all that it had committed.
void Quarantine::makeRoom() {
  if (hasRoom(0)) return;
  for (const Path& log : damagedLogs()) dropLog(log, /*onlyForRoom=*/true);
  for (const Path& path : cutFiles()) {
    if (hasRoom(0)) return;
    drop(path, kForRoom);
  }
}

void Quarantine::dropLog(const Path& log, bool onlyForRoom) {
  const Path directory = log / log_.filename();
  const auto starts = listSegments(files_, directory);
  if (!starts) return;
  for (const LogOffset start : *starts) {
    if (onlyForRoom && hasRoom(0)) return;
    drop(directory / segmentName(start), onlyForRoom ? kForRoom : "two later logs are kept");
  }
  // The directories stay if an operator has put anything there.
  for (const Path& empty : {directory, log}) static_cast<void>(files_.remove(empty));
}

void Quarantine::drop(const Path& file, std::string_view cause) {
  if (!files_.remove(file)) return;
  // A journalling file system hands the blocks out again only once that is on record.
  static_cast<void>(files_.syncDirectory(file.parent_path()));
  warn(fmt::format("deleted {}, which had been set aside, because {}", file.string(), cause));
}

}  // namespace gantry::store
