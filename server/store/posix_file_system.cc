#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>
#include <vector>

#include "server/base/descriptor.h"
#include "server/store/descriptor_wait.h"
#include "server/store/file_system.h"

namespace gantry::store {
namespace {

constexpr std::uint64_t kHugePageBytes = 2 << 20;
constexpr std::uint64_t kJustWrittenBytes = 64 << 20;

Error failure(std::string_view action, const Path& path, int number = errno) {
  const bool full = number == ENOSPC || number == EDQUOT;
  return {full ? ErrorCode::kResourceExhausted : ErrorCode::kIoError,
          fmt::format("cannot {} {}: {}", action, path.native(),
                      std::generic_category().message(number))};
}

Error readFailure(const Path& path, int number = errno) {
  // File systems report a failed checksum as EBADMSG, and damaged metadata as EUCLEAN.
  const bool medium = number == EIO || number == EBADMSG || number == EUCLEAN;
  return {medium ? ErrorCode::kCorruption : ErrorCode::kIoError,
          failure("read", path, number).message()};
}

/// On a failure the descriptor is negative, and errno has the cause.
Descriptor openDescriptor(const Path& path, int flags) {
  int number = -1;
  withDescriptor(path.native(), [&] {
    number = static_cast<int>(TEMP_FAILURE_RETRY(::open(path.c_str(), flags | O_CLOEXEC, 0640)));
    return number >= 0 ? 0 : errno;
  });
  return Descriptor(number);
}

class PosixFile final : public File {
 public:
  PosixFile(Descriptor descriptor, Path path)
      : descriptor_(std::move(descriptor)), path_(std::move(path)) {}

  Result<std::size_t> readAt(std::uint64_t position, std::span<char> out) override {
    std::size_t done = 0;
    while (done < out.size()) {
      const auto count = TEMP_FAILURE_RETRY(::pread(
          descriptor_.get(), &out[done], out.size() - done, static_cast<off_t>(position + done)));
      if (count < 0) return readFailure(path_);
      if (count == 0) break;
      done += static_cast<std::size_t>(count);
    }
    return done;
  }

  bool readIfCached(std::uint64_t position, std::span<char> out) override {
    const iovec into{out.data(), out.size()};
    const auto count =
        ::preadv2(descriptor_.get(), &into, 1, static_cast<off_t>(position), RWF_NOWAIT);
    if (count >= 0 || errno != EOPNOTSUPP) return std::cmp_equal(count, out.size());
    // The file system cannot tell, so only what this process has just written counts as cached.
    if (writtenTo_ == 0 || position + kJustWrittenBytes < writtenTo_) return false;
    const Result<std::size_t> read = readAt(position, out);
    return read && *read == out.size();
  }

  // Through a mapping the kernel reads into huge pages, at a fifth of the cost of readahead(). A
  // kernel before 5.14 refuses, and is left to notice the pattern of reads itself.
  void prefetch(std::uint64_t position, std::uint64_t size) override {
    const std::uint64_t start = position - position % kHugePageBytes;
    const std::size_t length = position + size - start;
    void* const mapped = ::mmap(nullptr, length, PROT_READ, MAP_SHARED, descriptor_.get(),
                                static_cast<off_t>(start));
    if (mapped == MAP_FAILED) return;
    ::madvise(mapped, length, MADV_HUGEPAGE);
    ::madvise(mapped, length, MADV_POPULATE_READ);
    ::munmap(mapped, length);
  }

  void evict(std::uint64_t position, std::uint64_t size) override {
    // The kernel keeps a page that the range covers in part.
    const std::uint64_t start = position - position % kHugePageBytes;
    ::posix_fadvise(descriptor_.get(), static_cast<off_t>(start),
                    static_cast<off_t>(position + size - start), POSIX_FADV_DONTNEED);
  }

  Status writeAt(std::uint64_t position, std::string_view bytes) override {
    for (std::size_t done = 0; done < bytes.size();) {
      const auto count =
          TEMP_FAILURE_RETRY(::pwrite(descriptor_.get(), &bytes[done], bytes.size() - done,
                                      static_cast<off_t>(position + done)));
      if (count < 0) return failure("write", path_);
      done += static_cast<std::size_t>(count);
    }
    writtenTo_ = position + bytes.size();
    return {};
  }

  Status allocate(std::uint64_t newSize) override {
    const auto oldSize = size();
    if (!oldSize || *oldSize >= newSize) return oldSize.status();
    // Not posix_fallocate(), whose emulation writes zeros over what another thread is writing.
    const auto result =
        TEMP_FAILURE_RETRY(::fallocate(descriptor_.get(), 0, static_cast<off_t>(*oldSize),
                                       static_cast<off_t>(newSize - *oldSize)));
    if (result != 0 && errno != EOPNOTSUPP) return failure("set space aside for", path_);
    return {};
  }

  Status truncate(std::uint64_t newSize) override {
    if (TEMP_FAILURE_RETRY(::ftruncate(descriptor_.get(), static_cast<off_t>(newSize))) != 0) {
      return failure("truncate", path_);
    }
    return {};
  }

  Result<std::uint64_t> size() override {
    struct stat facts {};
    if (::fstat(descriptor_.get(), &facts) != 0) return failure("get the size of", path_);
    return static_cast<std::uint64_t>(facts.st_size);
  }

  Status sync() override {
    if (::fdatasync(descriptor_.get()) != 0) return failure("sync", path_);
    return {};
  }

 private:
  const Descriptor descriptor_;
  const Path path_;
  std::atomic<std::uint64_t> writtenTo_ = 0;
};

struct DirectoryLock final : FileSystem::Lock {
  Descriptor directory{-1};
  Descriptor file{-1};
};

Status lockOrRefuse(const Descriptor& descriptor, const Path& directory) {
  if (::flock(descriptor.get(), LOCK_EX | LOCK_NB) == 0) return {};
  if (errno != EWOULDBLOCK) return failure("lock", directory);
  return Error(ErrorCode::kConflict,
               fmt::format("{} is locked: it is in use by another process. Stop that one, or use "
                           "another directory.",
                           directory.native()));
}

class PosixFileSystem final : public FileSystem {
 public:
  Result<std::unique_ptr<File>> open(const Path& path, OpenMode mode) override {
    const int access = mode == OpenMode::kReadOnly ? O_RDONLY : O_RDWR;
    Descriptor descriptor =
        openDescriptor(path, access | (mode == OpenMode::kCreate ? O_CREAT : 0));
    if (descriptor.get() < 0) return failure("open", path);
    return std::make_unique<PosixFile>(std::move(descriptor), path);
  }

  Result<std::vector<std::string>> list(const Path& directory) override {
    std::vector<std::string> names;
    std::error_code error;
    std::filesystem::directory_iterator entry;
    withDescriptor(directory.native(), [&] {
      entry = std::filesystem::directory_iterator(directory, error);
      return error.value();
    });
    for (; !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error) return failure("list", directory, error.value());
    return names;
  }

  Status createDirectories(const Path& directory) override {
    Path reached;
    for (const Path& part : directory) {
      const Path parent = reached.empty() ? "." : reached;
      reached /= part;
      std::error_code error;
      if (std::filesystem::is_directory(reached, error)) continue;
      if (::mkdir(reached.c_str(), 0750) != 0) {
        const Error failed = failure("create the directory", reached);
        if (!std::filesystem::is_directory(reached, error)) return failed;
      }
      if (auto synced = syncDirectory(parent); !synced) return synced;
    }
    return {};
  }

  Status rename(const Path& from, const Path& to) override {
    if (::rename(from.c_str(), to.c_str()) != 0) return failure("rename", from);
    return {};
  }

  Status remove(const Path& path) override {
    if (std::remove(path.c_str()) != 0 && errno != ENOENT) return failure("remove", path);
    return {};
  }

  Status syncDirectory(const Path& directory) override {
    const Descriptor descriptor = openDescriptor(directory, O_RDONLY | O_DIRECTORY);
    if (descriptor.get() < 0 || ::fsync(descriptor.get()) != 0) return failure("sync", directory);
    return {};
  }

  Result<std::uint64_t> freeBytes(const Path& directory) override {
    std::error_code error;
    const auto space = std::filesystem::space(directory, error);
    if (error) return failure("get the free space of", directory, error.value());
    return space.available;
  }

  Result<std::unique_ptr<Lock>> lock(const Path& directory) override {
    // NFS shares only the locks of regular files. The directory's own lock keeps out version 0.1,
    // and holds if the file is deleted.
    auto lock = std::make_unique<DirectoryLock>();
    lock->directory = openDescriptor(directory, O_RDONLY | O_DIRECTORY);
    if (lock->directory.get() < 0) return failure("open", directory);
    if (Status locked = lockOrRefuse(lock->directory, directory); !locked) return locked.error();

    lock->file = openDescriptor(directory / kLockFileName, O_RDWR);
    if (lock->file.get() >= 0) {
      if (Status locked = lockOrRefuse(lock->file, directory); !locked) return locked.error();
    } else if (errno != ENOENT && errno != EROFS && errno != EACCES) {  // A reader can do without.
      return failure("open", directory / kLockFileName);
    }
    return lock;
  }
};

}  // namespace

FileSystem& posixFileSystem() {
  static PosixFileSystem files;
  return files;
}

}  // namespace gantry::store
