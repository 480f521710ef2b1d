#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/store/commit_log.h"
#include "server/store/file_system.h"
#include "server/store/log_format.h"

namespace gantry::store {

/// Keeps what a log gives up, in case it held the last copy of something: cut bytes in
/// `quarantine/cut/`, and damaged logs in `damaged/`, both beside the log's directory. All of it is
/// bounded, and gives way to a disk that runs short, oldest first.
///
/// An object serves one cut, or one call of the other methods.
class Quarantine {
 public:
  static constexpr std::size_t kMostCutFiles = 100;

  Quarantine(FileSystem& files, Path logDirectory, QuarantineTerms terms);

  /// Copies the segment's bytes from `from.start` on, unless they are all zeros, into a file that
  /// is a segment itself. If that fails they are reported as dropped.
  void copyTail(File& file, LogOffset segment, const SegmentHeader& from);
  /// Durably takes a whole segment out of the log.
  Status takeSegment(const SegmentHeader& segment);
  /// Ends a cut: deletes the oldest files that exceed the bounds.
  void finishCut();

  /// Moves all segments, in whatever state, to a new directory in `damaged/`. Of the earlier logs
  /// there, only the last is kept.
  Status takeLog();

  /// Deletes what is kept until the disk has more free than the terms ask.
  void makeRoom();

 private:
  [[nodiscard]] Result<Path> nextCutFile(LogOffset offset);
  Status copy(File& file, std::uint64_t position, std::uint64_t size, const SegmentHeader& header);
  // Both lists are ordered oldest first.
  [[nodiscard]] std::vector<Path> cutFiles() const;
  [[nodiscard]] std::vector<Path> damagedLogs() const;
  [[nodiscard]] bool hasRoom(std::uint64_t bytes) const;
  void drop(const Path& file, std::string_view cause);
  void dropLog(const Path& log, bool onlyForRoom);
  void warn(const std::string& text) const;

  FileSystem& files_;
  const Path log_;
  const Path cuts_;
  const Path damaged_;
  const QuarantineTerms terms_;
  std::optional<std::uint64_t> cutNumber_;  ///< Set once this cut has a file.
};

/// The end of the last byte from `position` on that is not zero, or `position`.
Result<std::uint64_t> endOfContents(File& file, std::uint64_t position);

}  // namespace gantry::store
