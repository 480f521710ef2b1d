#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/store/salvage/salvage.h"

namespace gantry::store {

/// Reads a log that is not open, in whatever state, and changes nothing. Unlike recovery it goes on
/// past damage. A block that the disk cannot read counts as zeros.
class LogInspector {
 public:
  struct SegmentFile {
    LogOffset start{};
    std::optional<LogOffset> end;  ///< Absent for the last one.
    std::string fault;             ///< What is wrong with its header, or nothing.
    bool foreign = false;          ///< Its header is valid, but of another log or offset.
  };
  /// The piece is valid during the call. A failure stops the walk and is passed on.
  using Visitor = std::function<Status(const Piece&)>;

  /// `likelyId` counts only if no segment has kept its header. Fails with kUnsupported on a newer
  /// format, and with kNotFound if there is no segment. `files` must outlive the inspector.
  static Result<LogInspector> open(FileSystem& files, Path directory, std::uint64_t likelyId = 0);

  /// The log's id, or 0 if nothing shows it.
  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] const Path& directory() const { return directory_; }
  /// Oldest first.
  [[nodiscard]] const std::vector<SegmentFile>& segments() const { return segments_; }

  /// Visits pieces that leave no gap, up to the segment's end or a torn tail. The log is known to
  /// have been synced up to `synced`, besides what it shows itself.
  Status walk(const SegmentFile& segment, LogOffset synced, const Visitor& visit) const;
  /// The bytes at `location`, not verified, as far as the file has them.
  [[nodiscard]] Result<std::string> read(Location location) const;

 private:
  LogInspector(FileSystem& files, Path directory)
      : files_(&files), directory_(std::move(directory)) {}

  [[nodiscard]] Result<std::string> readFile(LogOffset segment, std::uint64_t position,
                                             std::size_t size) const;
  Status inspectHeader(SegmentFile& segment);
  /// Works out the id of a log with no valid segment header.
  Status deduceId(std::uint64_t likelyId);

  FileSystem* files_;
  Path directory_;
  std::uint64_t id_ = 0;
  std::vector<SegmentFile> segments_;
};

}  // namespace gantry::store
