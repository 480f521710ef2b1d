#include "server/store/segment_set.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <random>
#include <utility>

#include "server/store/log_format.h"
#include "server/store/medium.h"
#include "server/store/quarantine.h"

namespace gantry::store {
namespace {

constexpr std::size_t kMaxOpenFiles = 64;
/// A new segment has this name until its header is durable.
constexpr std::string_view kDraftName = "draft";

std::uint64_t randomLogId() {
  std::random_device random;
  return std::uniform_int_distribution<std::uint64_t>(1)(random);
}

}  // namespace

bool isMissing(FileSystem& files, const Path& path) {
  const std::string name = path.filename();
  if (name.empty() || name == "." || name == "..") return false;
  const Path parent = path.has_parent_path() ? path.parent_path() : ".";
  const auto names = files.list(parent);
  return names ? std::ranges::count(*names, name) == 0 : isMissing(files, parent);
}

Result<std::deque<LogOffset>> listSegments(FileSystem& files, const Path& directory) {
  const auto names = files.list(directory);
  std::deque<LogOffset> starts;
  if (!names && isMissing(files, directory)) return starts;
  if (!names) return names.error();
  for (const std::string& name : *names) {
    if (const auto start = parseSegmentName(name)) starts.push_back(*start);
  }
  std::ranges::sort(starts);
  return starts;
}

Status checkNoRepair(FileSystem& files, const Path& directory) {
  const auto names = files.list(directory);
  if (!names) return isMissing(files, directory) ? Status() : names.error();
  const auto marks = [](const std::string& name) { return name.starts_with(kRepairMarkPrefix); };
  if (std::ranges::none_of(*names, marks)) return {};
  return Error(ErrorCode::kConflict,
               fmt::format("a repair of {} was interrupted. Run `gantry store repair` again",
                           directory.string()));
}

Result<Path> createNumberedDirectory(FileSystem& files, const Path& parent) {
  if (Status made = files.createDirectories(parent); !made) return made.error();
  const auto taken = files.list(parent);
  if (!taken) return taken.error();
  std::uint64_t highest = 0;
  for (const std::string& name : *taken) {
    std::uint64_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    highest = std::max(highest, number);
  }
  Path directory = parent / std::to_string(highest + 1);
  if (Status made = files.createDirectories(directory); !made) return made.error();
  return directory;
}

SegmentSet::SegmentSet(FileSystem& files, Path directory)
    : files_(files), directory_(std::move(directory)) {}

Result<std::unique_ptr<SegmentSet>> SegmentSet::open(FileSystem& files, Path directory) {
  if (auto made = files.createDirectories(directory); !made) return made.error();
  if (Status whole = checkNoRepair(files, directory); !whole) return whole.error();
  auto listed = listSegments(files, directory);
  if (!listed) return listed.error();

  auto set = std::make_unique<SegmentSet>(files, std::move(directory));
  const std::deque<LogOffset>& starts = set->starts_ = std::move(*listed);
  if (starts.empty()) {
    set->logId_ = randomLogId();
    if (auto added = set->add(LogOffset{0}); !added) return added.error();
    return set;
  }
  // Newest first, since that is where a newer format shows.
  std::optional<LogOffset> end;
  for (auto start = starts.rbegin(); start != starts.rend(); end = *start++) {
    if (auto sound = set->inspect(*start, end); !sound) return sound.error();
  }
  return set;
}

Status SegmentSet::inspect(LogOffset start, std::optional<LogOffset> end) {
  const Path path = pathOf(start);
  auto file = files_.open(path, FileSystem::OpenMode::kExisting);
  if (!file) return file.error();
  std::array<char, kSegmentHeaderBytes> bytes{};
  const auto count = readTwice(**file, 0, bytes);
  if (!count) return failedRead(start, start, count.error());
  const auto header = decodeSegmentHeader({bytes.data(), *count}, path);
  if (!header) return header.error();
  if (header->start != start) {
    return damage(start, start, "the file was made as " + segmentName(header->start));
  }
  if (!end) {
    logId_ = header->logId;
    lastFile_ = std::move(*file);
    return {};
  }
  if (header->logId != logId_) {
    return damage(start, start, "it belongs to another log than the newest segment");
  }
  const auto size = (*file)->size();
  if (!size) return size.error();
  if (*size < filePosition(start, *end)) {
    const LogOffset reached = start + (*size - kSegmentHeaderBytes);
    return damage(start, reached,
                  fmt::format("it ends there and the next segment is {}, so it was cut short or "
                              "segment {} is missing",
                              segmentName(*end), segmentName(reached)));
  }
  return {};
}

Path SegmentSet::pathOf(LogOffset start) const { return directory_ / segmentName(start); }

LogOffset SegmentSet::begin() const {
  const std::lock_guard lock(mutex_);
  return starts_.front();
}

Segment SegmentSet::last() const {
  const std::lock_guard lock(mutex_);
  return {starts_.back(), std::nullopt, lastFile_};
}

Result<Segment> SegmentSet::findIfOpen(LogOffset offset) {
  const std::lock_guard lock(mutex_);
  if (offset >= starts_.back()) return Segment{starts_.back(), std::nullopt, lastFile_};
  if (offset < starts_.front()) {
    return Error(ErrorCode::kNotFound,
                 fmt::format("log offset {} has been deleted: the log begins at {}", raw(offset),
                             raw(starts_.front())));
  }
  const auto next = std::upper_bound(starts_.begin(), starts_.end(), offset);
  Segment segment{*std::prev(next), *next, nullptr};
  const auto open = std::ranges::find(recent_, segment.start, &OpenFile::start);
  if (open != recent_.end()) {
    segment.file = open->file;
    std::rotate(open, std::next(open), recent_.end());
  }
  return segment;
}

Result<Segment> SegmentSet::find(LogOffset offset) {
  auto segment = findIfOpen(offset);
  if (!segment || segment->file) return segment;
  auto file = openSegment(segment->start);
  if (!file) return file.error();
  segment->file = std::move(*file);

  std::shared_ptr<File> evicted;
  const std::lock_guard lock(mutex_);
  if (segment->start >= starts_.front()) evicted = keepOpen({segment->start, segment->file});
  return segment;
}

void SegmentSet::checkNames() {
  std::unique_lock lock(mutex_);
  const std::deque<LogOffset> expected = starts_;
  lock.unlock();
  const auto listed = listSegments(files_, directory_);
  if (!listed) return;
  for (const LogOffset start : expected) {
    // A trim moves the beginning before it deletes.
    if (!std::ranges::binary_search(*listed, start) && start >= begin()) noteMissing(start);
  }
}

Error SegmentSet::noteMissing(LogOffset start) {
  Error error = damage(start, start, "the file is missing");
  const std::lock_guard lock(mutex_);
  missingUntil_ = std::max(missingUntil_.load(), raw(start) + 1);
  return error;
}

std::optional<LogOffset> SegmentSet::newestMissing() const {
  const std::uint64_t until = missingUntil_;
  return until == 0 ? std::nullopt : std::optional(LogOffset{until - 1});
}

Result<std::unique_ptr<File>> SegmentSet::openSegment(LogOffset start) {
  auto file = files_.open(pathOf(start), FileSystem::OpenMode::kExisting);
  if (file) return file;
  const auto listed = listSegments(files_, directory_);
  // Only now: a trim moves the beginning before it deletes, so this covers all that the list lacks.
  if (start < begin()) return findIfOpen(start).error();
  if (!listed || std::ranges::binary_search(*listed, start)) return file;
  return noteMissing(start);
}

std::shared_ptr<File> SegmentSet::keepOpen(OpenFile open) {
  recent_.push_back(std::move(open));
  if (recent_.size() <= kMaxOpenFiles) return nullptr;
  std::shared_ptr<File> evicted = std::move(recent_.front().file);
  recent_.erase(recent_.begin());
  return evicted;
}

Status SegmentSet::add(LogOffset start) {
  const Path draftPath = directory_ / kDraftName;
  auto draft = files_.open(draftPath, FileSystem::OpenMode::kCreate);
  if (!draft) return draft.error();
  if (auto done = (*draft)->writeAt(0, encodeSegmentHeader({logId_, start})); !done) return done;
  if (auto done = (*draft)->sync(); !done) return done;
  if (auto done = files_.rename(draftPath, pathOf(start)); !done) return done;
  if (auto done = files_.syncDirectory(directory_); !done) return done;
  // Opened again so that its errors carry its real name.
  auto file = files_.open(pathOf(start), FileSystem::OpenMode::kExisting);
  if (!file) return file.error();

  std::shared_ptr<File> evicted;
  const std::lock_guard lock(mutex_);
  if (lastFile_) evicted = keepOpen({starts_.back(), std::move(lastFile_)});
  starts_.push_back(start);
  lastFile_ = std::move(*file);
  return {};
}

Status SegmentSet::mark(const char* name) {
  const auto file = files_.open(directory_ / name, FileSystem::OpenMode::kCreate);
  return file ? files_.syncDirectory(directory_) : file.status();
}

Status SegmentSet::settle() {
  if (auto removed = files_.remove(directory_ / kDraftName); !removed) return removed;
  return files_.syncDirectory(directory_);
}

Status SegmentSet::trim(LogOffset offset) {
  const std::lock_guard trimLock(trimMutex_);
  std::vector<OpenFile> closing;  // The last close of a deleted file waits for the disk.
  {
    const std::lock_guard lock(mutex_);
    while (starts_.size() > 1 && starts_[1] <= offset) {
      doomed_.push_back(starts_.front());
      starts_.pop_front();
    }
    const auto kept = [&](const OpenFile& open) { return open.start >= starts_.front(); };
    std::ranges::remove_copy_if(recent_, std::back_inserter(closing), kept);
    std::erase_if(recent_, std::not_fn(kept));
  }
  for (; !doomed_.empty(); doomed_.pop_front()) {
    if (auto removed = files_.remove(pathOf(doomed_.front())); !removed) return removed;
    // Each removal is synced, since removals that a crash reordered would leave a gap.
    if (auto synced = files_.syncDirectory(directory_); !synced) return synced;
  }
  return {};
}

Status SegmentSet::cut(LogOffset end, Quarantine& quarantine) {
  for (; starts_.size() > 1 && starts_.back() >= end; starts_.pop_back()) {
    if (auto taken = quarantine.takeSegment({logId_, starts_.back()}); !taken) return taken;
  }
  auto file = files_.open(pathOf(starts_.back()), FileSystem::OpenMode::kExisting);
  if (!file) return file.error();
  quarantine.copyTail(**file, starts_.back(), {logId_, end});
  quarantine.finishCut();
  if (auto done = (*file)->truncate(filePosition(starts_.back(), end)); !done) return done;
  return (*file)->sync();
}

Status SegmentSet::startOver(std::uint64_t logId, LogOffset begin, Quarantine& quarantine) {
  lastFile_.reset();
  // Newest first: what a crash leaves must look like a log that is behind, not like a whole one.
  for (; !starts_.empty(); starts_.pop_back()) {
    if (auto taken = quarantine.takeSegment({logId_, starts_.back()}); !taken) return taken;
  }
  quarantine.finishCut();
  quarantine.makeRoom();
  logId_ = logId;
  return add(begin);
}

Error SegmentSet::failedRead(LogOffset segment, LogOffset offset, const Error& failure) {
  return blamesMedium(failure) ? damage(segment, offset, failure.message()) : failure;
}

Error SegmentSet::damage(LogOffset segment, LogOffset offset, std::string_view cause) {
  Error error(
      ErrorCode::kCorruption,
      fmt::format("segment {} is damaged at log offset {} (byte {} of the file): {}",
                  pathOf(segment).string(), raw(offset), filePosition(segment, offset), cause));
  const std::lock_guard lock(mutex_);
  if (!damaged_) firstDamage_ = error;
  damaged_ = true;
  return error;
}

}  // namespace gantry::store
