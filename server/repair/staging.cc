#include "server/repair/staging.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "server/store/segment_set.h"

namespace gantry::repair {
namespace {

using OpenMode = store::FileSystem::OpenMode;

constexpr std::size_t kWriteBytes = 1 << 20;
constexpr const char* kStagedSuffix = ".repaired";
constexpr const char* kMarkDraft = "mark.draft";
// The mark has one name while old segments go, and another while new ones take their names.
constexpr const char* kRemovingMark = "repair.removing";
constexpr const char* kRenamingMark = "repair.renaming";
static_assert(std::string_view(kRemovingMark).starts_with(store::kRepairMarkPrefix) &&
              std::string_view(kRenamingMark).starts_with(store::kRepairMarkPrefix));

Result<std::string> readFile(store::FileSystem& files, const store::Path& path) {
  const auto file = files.open(path, OpenMode::kReadOnly);
  const Result<std::uint64_t> size = file ? (*file)->size() : file.error();
  if (!size) return size.error();
  std::string bytes(*size, '\0');
  if (const auto count = (*file)->readAt(0, bytes); !count) return count.error();
  return bytes;
}

}  // namespace

Status writeFile(store::FileSystem& files, const store::Path& path, std::string_view bytes) {
  const auto file = files.open(path, OpenMode::kCreate);
  if (!file) return file.error();
  Status done = (*file)->writeAt(0, bytes);
  if (done) done = (*file)->truncate(bytes.size());
  return done ? (*file)->sync() : done;
}

Status Staging::discard() {
  file_.reset();
  const auto names = files_.list(directory_);
  if (!names) return names.error();
  for (const std::string& name : *names) {
    if (!name.ends_with(kStagedSuffix)) continue;
    if (Status removed = files_.remove(directory_ / name); !removed) return removed;
  }
  return files_.syncDirectory(directory_);
}

void Staging::startSegment(const store::SegmentHeader& header) {
  endSegment();
  if (!status_) return;
  auto file = files_.open(directory_ / (store::segmentName(header.start) + kStagedSuffix),
                          OpenMode::kCreate);
  status_ = file.status();
  if (file) file_ = std::move(*file);
  written_ = 0;
  buffer_ = store::encodeSegmentHeader(header);
}

void Staging::append(std::string_view records) {
  buffer_ += records;
  if (buffer_.size() >= kWriteBytes) flush();
}

void Staging::flush() {
  if (status_) status_ = file_->writeAt(written_, buffer_);
  written_ += buffer_.size();
  buffer_.clear();
}

void Staging::endSegment() {
  if (!file_) return;
  flush();
  if (status_) status_ = file_->sync();
  file_.reset();
}

Status Staging::commit(const Replacement& replacement, const std::string& note) {
  endSegment();
  const std::string mark =
      fmt::format("{} {:d}\n{}", raw(replacement.movedFrom.value_or(store::LogOffset{UINT64_MAX})),
                  replacement.loses, note);
  Status done = status_;
  if (done) done = writeFile(files_, directory_ / kMarkDraft, mark);
  if (done) done = files_.syncDirectory(directory_);
  if (!done) {
    static_cast<void>(discard());  // Staged files may have filled the disk.
    return done;
  }
  return files_.rename(directory_ / kMarkDraft, directory_ / kRemovingMark);
}

Result<std::string> Staging::swap(const std::function<Status()>& dropViews) {
  // What a killed process did last may not be durable yet.
  if (Status synced = files_.syncDirectory(directory_); !synced) return synced.error();
  const auto names = files_.list(directory_);
  if (!names) return names.error();
  const bool removing = std::ranges::count(*names, kRemovingMark) > 0;
  const auto mark = readFile(files_, directory_ / (removing ? kRemovingMark : kRenamingMark));
  if (!mark) return mark.error();

  Status done = removing ? removeOld(*mark, dropViews) : Status();
  for (const std::string& name : *names) {
    if (done && name.ends_with(kStagedSuffix)) {
      done = files_.rename(directory_ / name, directory_ / store::Path(name).stem());
    }
  }
  if (done) done = files_.syncDirectory(directory_);
  if (done) done = files_.remove(directory_ / kRenamingMark);
  if (done) done = files_.syncDirectory(directory_);
  if (!done) return done.error();
  return mark->substr(mark->find('\n') + 1);
}

Status Staging::removeOld(const std::string& mark, const std::function<Status()>& dropViews) {
  std::uint64_t movedFrom = 0;
  bool loses = false;
  if (!(std::istringstream(mark) >> movedFrom >> loses)) {
    return Error(ErrorCode::kCorruption,
                 fmt::format("{} is damaged. Restore the directory from a copy",
                             (directory_ / kRemovingMark).string()));
  }
  const auto starts = store::listSegments(files_, directory_);
  Status done = starts.status();
  if (done && loses) done = dropViews();
  if (done && loses) done = files_.remove(directory_ / "replica");
  if (!done) return done;
  for (const store::LogOffset start : *starts) {
    if (done && raw(start) >= movedFrom) {
      done = files_.remove(directory_ / store::segmentName(start));
    }
  }
  if (done) done = files_.syncDirectory(directory_);
  if (done) done = files_.rename(directory_ / kRemovingMark, directory_ / kRenamingMark);
  return done ? files_.syncDirectory(directory_) : done;
}

}  // namespace gantry::repair
