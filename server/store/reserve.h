#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>

#include "server/store/file_system.h"

namespace gantry::store {

/// The file in a data directory that holds a Reserve's space.
inline constexpr std::string_view kReserveFileName = "reserve";

/// A file system that keeps space of its own in a file, where no other program can take it. When a
/// write finds the disk full, a slice of that space is released and the write is retried. Unlike a
/// sync, a write that was refused for space has lost nothing. The reserve must outlive its files.
class Reserve final : public FileSystem {
 public:
  /// With `bytes` of 0 it makes no file, and only draws on one that is there.
  Reserve(FileSystem& files, Path file, std::uint64_t bytes);

  /// Measures the file as an earlier run, or another Reserve that draws on it, has left it.
  void adopt();
  /// Grows the file to its full size. It waits for the disk.
  Status fill();
  /// Gives the file system a slice of the space. False if there is none, or that fails.
  bool releaseSlice();
  [[nodiscard]] std::uint64_t held() const { return held_; }
  [[nodiscard]] std::uint64_t lacking() const { return bytes_ - std::min(bytes_, held()); }

  Result<std::unique_ptr<File>> open(const Path& path, OpenMode mode) override;
  Result<std::vector<std::string>> list(const Path& directory) override;
  Status createDirectories(const Path& directory) override;
  Status rename(const Path& from, const Path& to) override;
  Status remove(const Path& path) override;
  Status syncDirectory(const Path& directory) override;
  Result<std::uint64_t> freeBytes(const Path& directory) override;
  Result<std::unique_ptr<Lock>> lock(const Path& directory) override;

 private:
  class BackedFile;

  /// Repeats `attempt` while it fails for want of space and some can be given up.
  template <typename Attempt>
  auto drawing(const Attempt& attempt);
  /// As fill(), for a file system that cannot set space aside.
  Status fillByWriting();
  // These need `mutex_`.
  Status openFile(OpenMode mode);
  void measure();

  FileSystem& files_;
  const Path path_;
  const std::uint64_t bytes_;
  std::atomic<std::uint64_t> held_ = 0;
  std::mutex mutex_;
  std::unique_ptr<File> file_;  ///< Set once.
};

}  // namespace gantry::store
