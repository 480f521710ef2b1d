#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace gantry::sdk {

/// The directory of a spool's intake, or of one of its backlogs: a log of checksummed frames in
/// `POSITION.spool` segments, and the file `head`, which says how far the log has been taken and
/// holds what was taken and is unfinished.
///
/// Each frame is synced before the next is written, so only the last can be torn. One thread
/// appends while another reads and saves the head.
class SpoolFiles {
 public:
  struct Head {
    std::uint64_t position = 0;
    std::string unfinished;
    int format = 1;  ///< Of `unfinished`. A spool of format 1 has no backlogs.
  };
  static constexpr int kFormat = 2;
  static constexpr std::size_t kFrameHeaderBytes = 12;

  /// Creates and locks the directory, and cuts off a torn tail. Other damage fails with kCorruption
  /// and changes nothing.
  static Result<std::unique_ptr<SpoolFiles>> open(const std::filesystem::path& directory,
                                                  std::uint64_t segmentBytes, Head& head);
  SpoolFiles(const SpoolFiles&) = delete;
  SpoolFiles& operator=(const SpoolFiles&) = delete;
  ~SpoolFiles();

  /// Durable on success. After an error with an unknown outcome, all later appends fail. Leaves the
  /// replay some room on the disk, unless `fromReserve` is set.
  Status append(std::string_view payload, bool fromReserve = false);
  /// The payload of the frame at `position`, which is before end().
  Result<std::string> read(std::uint64_t position);
  /// Replaces the head durably, and deletes the segments that lie before it.
  Status save(const Head& head);
  /// Deletes the directory, when all in it is finished and no thread uses it.
  Status remove();
  [[nodiscard]] std::uint64_t end() const;
  [[nodiscard]] const std::filesystem::path& directory() const { return directory_; }

 private:
  SpoolFiles(std::filesystem::path directory, std::uint64_t segmentBytes)
      : directory_(std::move(directory)), segmentBytes_(segmentBytes) {}

  Status lock();
  Status recover(Head& head);
  Result<Head> readHead();
  /// Returns how many of the segment's bytes are sound. Checks those from `from` on.
  Result<std::uint64_t> checkSegment(std::uint64_t start, std::uint64_t from);
  Status writeFrame(std::uint64_t start, std::uint64_t position, std::string_view payload);
  Status syncDirectory();
  [[nodiscard]] std::filesystem::path segmentPath(std::uint64_t start) const;
  [[nodiscard]] Error damage(const std::filesystem::path& file, std::string_view what) const;

  const std::filesystem::path directory_;
  const std::uint64_t segmentBytes_;
  std::vector<int> locked_;  ///< The descriptors of the directory and of its lock file.
  std::optional<Error> broken_;

  mutable std::mutex mutex_;
  std::set<std::uint64_t> segments_;  ///< The start position of each segment.
  std::uint64_t end_ = 0;
  bool appending_ = false;
};

}  // namespace gantry::sdk
