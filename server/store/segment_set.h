#pragma once

#include <gantry/result.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "server/store/commit_log.h"
#include "server/store/file_system.h"

namespace gantry::store {

class Quarantine;

struct Segment {
  LogOffset start{};
  std::optional<LogOffset> end;  ///< Absent for the last one.
  std::shared_ptr<File> file;
};

/// Whether `path` is seen not to exist. A mere failure to look is not that.
bool isMissing(FileSystem& files, const Path& path);
/// The starts of the segments in `directory`, oldest first. A missing directory has none.
Result<std::deque<LogOffset>> listSegments(FileSystem& files, const Path& directory);
/// Fails with kConflict while a repair has yet to finish replacing segments.
Status checkNoRepair(FileSystem& files, const Path& directory);
/// Creates `parent`/N, with an N from 1 that is higher than any there.
Result<Path> createNumberedDirectory(FileSystem& files, const Path& parent);

/// The commit log's files, of which there is always at least one, and only a few are kept open.
/// Any number of threads may use it at once, and none waits for another's use of the disk.
class SegmentSet {
 public:
  /// Checks that the segments are of one log and leave no gap. Starts a log if there are none.
  static Result<std::unique_ptr<SegmentSet>> open(FileSystem& files, Path directory);
  SegmentSet(FileSystem& files, Path directory);

  [[nodiscard]] std::uint64_t logId() const { return logId_; }
  [[nodiscard]] LogOffset begin() const;
  [[nodiscard]] Segment last() const;
  /// The segment that holds `offset`, or kNotFound if that is trimmed. A missing file is damage.
  Result<Segment> find(LogOffset offset);
  /// As find(), but leaves `file` null rather than open it.
  Result<Segment> findIfOpen(LogOffset offset);
  /// Notes damage if a segment's file has been deleted, which reads of an open file do not show.
  void checkNames();
  /// The last of the segments whose files have been found missing.
  [[nodiscard]] std::optional<LogOffset> newestMissing() const;

  /// Durably adds an empty segment. Its presence vouches for all before it, so all that must be
  /// synced first.
  Status add(LogOffset start);
  /// Durably adds an empty file.
  Status mark(const char* name);
  /// Makes durable what a killed process did to the directory.
  Status settle();
  /// Deletes the segments that end at or before `offset`.
  Status trim(LogOffset offset);
  /// As CommitLog::cut() and startOver(). Afterwards the set is of no further use.
  Status cut(LogOffset end, Quarantine& quarantine);
  Status startOver(std::uint64_t logId, LogOffset begin, Quarantine& quarantine);

  /// Makes a kCorruption that names the place. The first such error becomes firstDamage().
  Error damage(LogOffset segment, LogOffset offset, std::string_view cause);
  /// Turns a failure of readTwice() into damage() if it blames the medium, or else returns it.
  Error failedRead(LogOffset segment, LogOffset offset, const Error& failure);
  [[nodiscard]] const Error* firstDamage() const { return damaged_ ? &*firstDamage_ : nullptr; }

 private:
  struct OpenFile {
    LogOffset start{};
    std::shared_ptr<File> file;
  };

  [[nodiscard]] Path pathOf(LogOffset start) const;
  /// Fails in the same ways as find().
  Result<std::unique_ptr<File>> openSegment(LogOffset start);
  Error noteMissing(LogOffset start);
  Status inspect(LogOffset start, std::optional<LogOffset> end);
  /// Needs `mutex_`. Returns the file that had to make room, to be closed outside the lock.
  std::shared_ptr<File> keepOpen(OpenFile open);

  FileSystem& files_;
  const Path directory_;
  std::uint64_t logId_ = 0;

  mutable std::mutex mutex_;
  std::deque<LogOffset> starts_;
  std::shared_ptr<File> lastFile_;
  std::vector<OpenFile> recent_;  ///< The least recently used comes first.

  std::optional<Error> firstDamage_;
  std::atomic<bool> damaged_ = false;
  std::atomic<std::uint64_t> missingUntil_ = 0;  ///< One more than newestMissing(), or 0.

  std::mutex trimMutex_;
  std::deque<LogOffset> doomed_;  ///< Trimmed, but not yet deleted.
};

}  // namespace gantry::store
