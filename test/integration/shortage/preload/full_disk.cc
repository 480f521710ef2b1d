// In LD_PRELOAD, fails the writes that grow a file while the symbolic link $FULL_DISK_WRITES
// exists, the syncs of files while $FULL_DISK_SYNCS does, and the opening of files to write to
// while $FULL_DISK_OPENS does. The link's target is the error number.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdarg>
#include <cstdint>
#include <cstdlib>

namespace {

/// Whether the link that `variable` names exists. If so, errno is set.
bool switchedOn(const char* variable) {
  const char* const link = std::getenv(variable);
  std::array<char, 8> target{};
  const ssize_t size = link == nullptr ? 0 : ::readlink(link, target.data(), target.size());
  if (size > 0) std::from_chars(target.data(), target.data() + size, errno);
  return size > 0;
}

/// Whether a call on a file that is shorter than `end` is to fail. If so, errno is set.
bool fails(const char* variable, int descriptor, std::int64_t end = INT64_MAX) {
  struct stat facts {};
  return descriptor > STDERR_FILENO && ::fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode) &&
         end > facts.st_size && switchedOn(variable);
}

template <typename Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int open(const char* path, int flags, ...) {
  static auto* const real = original<int(const char*, int, ...)>("open");
  std::va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  const bool writes = (flags & O_ACCMODE) != O_RDONLY;
  return writes && switchedOn("FULL_DISK_OPENS") ? -1 : real(path, flags, mode);
}

extern "C" ssize_t write(int descriptor, const void* bytes, std::size_t size) {
  static auto* const real = original<ssize_t(int, const void*, std::size_t)>("write");
  return fails("FULL_DISK_WRITES", descriptor) ? -1 : real(descriptor, bytes, size);
}

extern "C" ssize_t pwrite(int descriptor, const void* bytes, std::size_t size, off_t position) {
  static auto* const real = original<ssize_t(int, const void*, std::size_t, off_t)>("pwrite");
  return fails("FULL_DISK_WRITES", descriptor, position + static_cast<off_t>(size))
             ? -1
             : real(descriptor, bytes, size, position);
}

extern "C" int fallocate(int descriptor, int mode, off_t position, off_t size) {
  static auto* const real = original<int(int, int, off_t, off_t)>("fallocate");
  return fails("FULL_DISK_WRITES", descriptor) ? -1 : real(descriptor, mode, position, size);
}

extern "C" int fdatasync(int descriptor) {
  static auto* const real = original<int(int)>("fdatasync");
  return fails("FULL_DISK_SYNCS", descriptor) ? -1 : real(descriptor);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
