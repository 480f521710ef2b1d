#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gantry::store {

using Path = std::filesystem::path;

/// The file that FileSystem::lock() locks in a directory.
inline constexpr std::string_view kLockFileName = "lock";

/// An open file. Any number of threads may use it at once.
class File {
 public:
  virtual ~File() = default;
  /// Fills `out`, or as much of it as the file holds. Returns the count. A failure that blames the
  /// medium is kCorruption.
  virtual Result<std::size_t> readAt(std::uint64_t position, std::span<char> out) = 0;
  /// Fills all of `out` if that needs no wait for the device; otherwise returns false.
  virtual bool readIfCached(std::uint64_t position, std::span<char> out) = 0;
  /// A hint that the range will be read soon. It may wait for the device.
  virtual void prefetch(std::uint64_t /*position*/, std::uint64_t /*size*/) {}
  /// A hint that the range need not stay in memory.
  virtual void evict(std::uint64_t /*position*/, std::uint64_t /*size*/) {}
  virtual Status writeAt(std::uint64_t position, std::string_view bytes) = 0;
  /// Grows the file to `size` with zeros for which the disk has set space aside, if it can do that.
  virtual Status allocate(std::uint64_t size) = 0;
  virtual Status truncate(std::uint64_t size) = 0;
  virtual Result<std::uint64_t> size() = 0;
  /// Makes the contents and the size durable.
  virtual Status sync() = 0;
};

/// The one seam between the commit log and the disk. A full disk is kResourceExhausted; other
/// failures are kIoError, but for those of readAt(). Any number of threads may use it at once.
class FileSystem {
 public:
  /// kCreate keeps the contents of an existing file.
  enum class OpenMode { kExisting, kCreate, kReadOnly };
  /// Releases its lock when destroyed, or when the process dies.
  struct Lock {
    virtual ~Lock() = default;
  };

  virtual ~FileSystem() = default;
  virtual Result<std::unique_ptr<File>> open(const Path& path, OpenMode mode) = 0;
  /// The names in `directory`, in no order.
  virtual Result<std::vector<std::string>> list(const Path& directory) = 0;
  /// Creates the directory and its missing parents, durably.
  virtual Status createDirectories(const Path& directory) = 0;
  virtual Status rename(const Path& from, const Path& to) = 0;
  /// Removes a file or an empty directory. Succeeds if there is none.
  virtual Status remove(const Path& path) = 0;
  /// Makes creates, renames and removes durable.
  virtual Status syncDirectory(const Path& directory) = 0;
  virtual Result<std::uint64_t> freeBytes(const Path& directory) = 0;
  /// Fails with kConflict while someone else holds the directory. To keep out other machines too,
  /// as on NFS, the directory must have a file named kLockFileName.
  virtual Result<std::unique_ptr<Lock>> lock(const Path& directory) = 0;
};

/// The operating system's file system.
FileSystem& posixFileSystem();

}  // namespace gantry::store
