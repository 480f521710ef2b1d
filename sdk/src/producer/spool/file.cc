#include "sdk/src/producer/spool/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace gantry::sdk {

using std::filesystem::path;

Error fileError(std::string_view action, const path& file, int number) {
  const bool full = number == ENOSPC || number == EDQUOT || number == EFBIG;
  return {full ? ErrorCode::kResourceExhausted : ErrorCode::kIoError,
          fmt::format("the spool cannot {} {}: {}.", action, file.native(),
                      std::generic_category().message(number))};
}

File::File(path name, int flags)
    : name_(std::move(name)),
      descriptor_(
          static_cast<int>(TEMP_FAILURE_RETRY(::open(name_.c_str(), flags | O_CLOEXEC, 0600)))),
      cause_(errno) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

Status File::opened() const {
  return descriptor_ >= 0 ? Status() : fileError("open", name_, cause_);
}

Result<std::uint64_t> File::size() {
  if (Status usable = opened(); !usable) return usable.error();
  const off_t end = ::lseek(descriptor_, 0, SEEK_END);
  if (end < 0) return fileError("read", name_);
  return static_cast<std::uint64_t>(end);
}

Result<std::string> File::read(std::uint64_t offset, std::uint64_t limit) {
  const Result<std::uint64_t> end = size();
  if (!end) return end.error();
  std::string bytes(std::min(limit, *end - std::min(offset, *end)), '\0');
  for (std::size_t done = 0; done < bytes.size();) {
    const auto count = TEMP_FAILURE_RETRY(
        ::pread(descriptor_, &bytes[done], bytes.size() - done, off_t(offset + done)));
    if (count <= 0) return fileError("read", name_, count < 0 ? errno : EIO);
    done += count;
  }
  return bytes;
}

Status File::write(std::uint64_t offset, std::string_view bytes) {
  if (Status usable = opened(); !usable) return usable;
  for (std::size_t done = 0; done < bytes.size();) {
    const auto count = TEMP_FAILURE_RETRY(
        ::pwrite(descriptor_, &bytes[done], bytes.size() - done, off_t(offset + done)));
    if (count < 0) return fileError("write", name_);
    done += count;
  }
  return {};
}

Status File::writeAndSync(std::uint64_t offset, std::string_view bytes) {
  const Status written = write(offset, bytes);
  return written ? sync() : written;
}

Status File::truncateAndSync(std::uint64_t size) {
  if (Status usable = opened(); !usable) return usable;
  if (TEMP_FAILURE_RETRY(::ftruncate(descriptor_, off_t(size))) != 0) {
    return fileError("truncate", name_);
  }
  return sync();
}

Status File::sync() {
  if (Status usable = opened(); !usable) return usable;
  return ::fsync(descriptor_) == 0 ? Status() : fileError("sync", name_);
}

Status createDirectories(const path& directory) {
  path reached;
  for (const path& part : directory) {
    const path parent = std::exchange(reached, reached / part);
    std::error_code error;
    if (std::filesystem::is_directory(reached, error)) continue;
    if (::mkdir(reached.c_str(), 0750) != 0) {
      const int number = errno;
      if (!std::filesystem::is_directory(reached, error)) {
        return fileError("create the directory", reached, number);
      }
    }
    if (Status synced = File(parent, O_RDONLY).sync(); !synced) return synced;
  }
  return {};
}

}  // namespace gantry::sdk
