#include "sdk/src/producer/spool/spool_files.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <utility>

#include "sdk/src/producer/spool/file.h"
#include "sdk/src/runtime/logging.h"

namespace gantry::sdk {
namespace {

using std::filesystem::path;

constexpr std::size_t kHeader = SpoolFiles::kFrameHeaderBytes;
/// Appends leave this much of the disk free, for the replay needs room to sort and for new heads.
constexpr std::uint64_t kReserveBytes = 32 << 20;

std::string markOf(int format) { return fmt::format("GANTRYSPOOL{}", format); }

std::string littleEndian(std::uint64_t number, std::size_t width) {
  std::string bytes(width, '\0');
  for (std::size_t i = 0; i < width; ++i) bytes[i] = static_cast<char>(number >> (8 * i));
  return bytes;
}

std::uint64_t numberIn(std::string_view bytes) {
  std::uint64_t number = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    number |= std::uint64_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
  }
  return number;
}

/// The position is the seed, so that a frame is valid in its own place alone.
std::uint32_t checksum(std::uint64_t position, std::string_view bytes) {
  return ::crc32_z(static_cast<std::uint32_t>(position),
                   reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

/// The payload's size, its checksum, the checksum of those two, and the payload.
std::string makeFrame(std::uint64_t position, std::string_view payload) {
  std::string frame =
      littleEndian(payload.size(), 4) + littleEndian(checksum(position, payload), 4);
  frame += littleEndian(checksum(position, frame), 4);
  return frame.append(payload);
}

/// The payload size of the frame with which `bytes` begin, if its header is sound.
std::optional<std::size_t> payloadSize(std::uint64_t position, std::string_view bytes) {
  if (bytes.size() < kHeader) return std::nullopt;
  const std::size_t size = numberIn(bytes.substr(0, 4));
  if (size == 0 || checksum(position, bytes.substr(0, 8)) != numberIn(bytes.substr(8, 4))) {
    return std::nullopt;
  }
  return size;
}

std::optional<std::string_view> payloadOf(std::uint64_t position, std::string_view bytes) {
  const std::optional<std::size_t> size = payloadSize(position, bytes);
  if (!size || bytes.size() - kHeader < *size) return std::nullopt;
  const std::string_view payload = bytes.substr(kHeader, *size);
  if (checksum(position, payload) != numberIn(bytes.substr(4, 4))) return std::nullopt;
  return payload;
}

/// Whether another frame was begun after the unsound one with which `bytes` begin.
bool isFollowed(std::uint64_t position, std::string_view bytes) {
  if (const auto size = payloadSize(position, bytes)) return bytes.size() > kHeader + *size;
  for (std::size_t skip = kHeader; skip < bytes.size(); ++skip) {
    if (payloadOf(position + skip, bytes.substr(skip))) return true;
  }
  return false;
}

/// The spool's files are their owner's alone in any case, so a failure only shows their names. A
/// directory with the sticky bit, such as /tmp, is meant for everyone.
void closeToOthers(const path& directory) {
  using std::filesystem::perms;
  std::error_code error;
  const perms mode = std::filesystem::status(directory, error).permissions();
  if (error || (mode & perms::sticky_bit) != perms::none) return;
  std::filesystem::permissions(directory, mode & ~perms::others_all, error);
}

}  // namespace

Result<std::unique_ptr<SpoolFiles>> SpoolFiles::open(const path& directory,
                                                     std::uint64_t segmentBytes, Head& head) {
  // The application may change its working directory later.
  std::error_code error;
  path absolute = std::filesystem::absolute(directory, error);
  if (error) return fileError("find", directory, error.value());
  std::unique_ptr<SpoolFiles> files(new SpoolFiles(std::move(absolute), segmentBytes));
  Status status = createDirectories(files->directory_);
  if (status) status = files->lock();
  if (status) status = files->recover(head);
  if (!status) return status.error();
  closeToOthers(files->directory_);
  return files;
}

SpoolFiles::~SpoolFiles() {
  for (const int descriptor : locked_) {
    ::flock(descriptor, LOCK_UN);  // A child of fork() may hold a copy of the descriptor.
    ::close(descriptor);
  }
}

// NFS shares only the locks of regular files. The directory's own lock keeps out version 0.1.
Status SpoolFiles::lock() {
  for (const auto& [name, flags] : {std::pair(directory_, O_RDONLY | O_DIRECTORY),
                                    std::pair(directory_ / "lock", O_RDWR | O_CREAT)}) {
    const int descriptor = ::open(name.c_str(), flags | O_CLOEXEC, 0600);
    if (descriptor < 0 && (errno == ENOSPC || errno == EDQUOT)) break;  // Replaying frees space.
    if (descriptor < 0) return fileError("open", name);
    locked_.push_back(descriptor);
    if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0) continue;
    if (errno != EWOULDBLOCK) return fileError("lock", name);
    return Error(ErrorCode::kConflict,
                 fmt::format("the spool {} is in use by another producer. Give each producer a "
                             "directory of its own.",
                             directory_.native()));
  }
  return {};
}

Status SpoolFiles::recover(Head& head) {
  bool hasHead = false;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory_, error), last; !error && entry != last;
       entry.increment(error)) {
    hasHead |= entry->path().filename() == "head";
    std::uint64_t start = 0;
    if (absl::SimpleAtoi(entry->path().stem().native(), &start) &&
        entry->path().filename() == segmentPath(start).filename()) {
      segments_.insert(start);
    }
  }
  if (error) return fileError("list", directory_, error.value());
  if (!hasHead) {
    head = {};
    return segments_.empty() ? save(head) : damage(directory_ / "head", "is missing");
  }
  Result<Head> found = readHead();
  if (!found) return found.error();
  head = std::move(*found);

  end_ = head.position;
  std::uint64_t lastSize = 0;
  for (const std::uint64_t start : segments_) {
    if (start > end_) return damage(segmentPath(start), "follows a gap");
    const Result<std::uint64_t> sound = checkSegment(start, end_ - start);
    if (!sound) return sound.error();
    lastSize = *sound;
    end_ = std::max(end_, start + *sound);
  }
  if (segments_.empty()) return {};
  const std::uint64_t last = *segments_.rbegin();
  if (last + lastSize < end_) return save(head);  // All segments lie before the head.
  // A killed process may have left the last frame unsynced, and the head must never pass the log.
  if (Status cut = File(segmentPath(last), O_WRONLY).truncateAndSync(lastSize); !cut) return cut;
  return syncDirectory();
}

Result<SpoolFiles::Head> SpoolFiles::readHead() {
  const path name = directory_ / "head";
  const Result<std::string> bytes = File(name, O_RDONLY).read(0, UINT64_MAX);
  if (!bytes) return bytes.error();
  const int format = bytes->starts_with(markOf(kFormat)) ? kFormat : 1;
  const std::string mark = markOf(format);
  if (!bytes->starts_with(mark)) return damage(name, "is not of this version's format");
  const auto payload = payloadOf(format - 1, std::string_view(*bytes).substr(mark.size()));
  if (!payload || payload->size() < 8) return damage(name, "is damaged");
  return Head{numberIn(payload->substr(0, 8)), std::string(payload->substr(8)), format};
}

Result<std::uint64_t> SpoolFiles::checkSegment(std::uint64_t start, std::uint64_t from) {
  const path name = segmentPath(start);
  const Result<std::string> bytes = File(name, O_RDONLY).read(0, UINT64_MAX);
  if (!bytes) return bytes.error();
  for (std::uint64_t offset = from; offset < bytes->size();) {
    const std::string_view rest = std::string_view(*bytes).substr(offset);
    if (const auto payload = payloadOf(start + offset, rest)) {
      offset += kHeader + payload->size();
      continue;
    }
    if (start != *segments_.rbegin() || isFollowed(start + offset, rest)) {
      return damage(name, fmt::format("is damaged at byte {}", offset));
    }
    log(LogLevel::kWarning,
        fmt::format("the spool drops the last {} bytes of {}, whose writing was cut short",
                    rest.size(), name.native()));
    return offset;
  }
  return bytes->size();
}

Status SpoolFiles::append(std::string_view payload, bool fromReserve) {
  if (broken_) return *broken_;
  std::error_code error;
  const std::uint64_t available = std::filesystem::space(directory_, error).available;
  if (!error && !fromReserve && available < kReserveBytes + payload.size()) {
    return fileError("grow in", directory_, ENOSPC);
  }

  std::unique_lock lock(mutex_);
  const std::uint64_t position = end_;
  const bool rolls = segments_.empty() || position - *segments_.rbegin() >= segmentBytes_;
  const std::uint64_t start = rolls ? position : *segments_.rbegin();
  segments_.insert(start);
  appending_ = true;
  lock.unlock();
  Status written = writeFrame(start, position, payload);
  lock.lock();
  appending_ = false;
  if (written) end_ += kHeader + payload.size();
  return written;
}

Status SpoolFiles::writeFrame(std::uint64_t start, std::uint64_t position,
                              std::string_view payload) {
  File file(segmentPath(start), O_WRONLY | O_CREAT);
  Status status = file.opened();
  if (status && position == start) status = syncDirectory();
  if (!status) return status;
  status = file.writeAndSync(position - start, makeFrame(position, payload));
  if (status || file.truncateAndSync(position - start)) return status;
  broken_ = status.error();
  return Error(broken_->code(), broken_->message(), Error::Effect::kUnknown);
}

Result<std::string> SpoolFiles::read(std::uint64_t position) {
  std::unique_lock lock(mutex_);
  const std::uint64_t start = *std::prev(segments_.upper_bound(position));
  lock.unlock();
  File file(segmentPath(start), O_RDONLY);
  Result<std::string> bytes = file.read(position - start, kHeader);
  if (!bytes) return bytes;
  bytes = file.read(position - start, kHeader + payloadSize(position, *bytes).value_or(0));
  if (!bytes) return bytes;
  if (!payloadOf(position, *bytes)) {
    return damage(segmentPath(start), fmt::format("is damaged at byte {}", position - start));
  }
  bytes->erase(0, kHeader);
  return bytes;
}

Status SpoolFiles::save(const Head& head) {
  const path draft = directory_ / "head.new";
  const std::string bytes =
      markOf(head.format) +
      makeFrame(head.format - 1, littleEndian(head.position, 8) + head.unfinished);
  if (Status written = File(draft, O_WRONLY | O_CREAT | O_TRUNC).writeAndSync(0, bytes); !written) {
    return written;
  }
  if (::rename(draft.c_str(), (directory_ / "head").c_str()) != 0)
    return fileError("rename", draft);
  if (Status synced = syncDirectory(); !synced) return synced;

  std::vector<std::uint64_t> spent;
  std::unique_lock lock(mutex_);
  while (!segments_.empty()) {
    const auto next = std::next(segments_.begin());
    const bool last = next == segments_.end();
    // An empty one would be made again under the same name.
    if (last && (appending_ || *segments_.begin() == end_)) break;
    if ((last ? end_ : *next) > head.position) break;
    spent.push_back(segments_.extract(segments_.begin()).value());
  }
  lock.unlock();
  for (const std::uint64_t start : spent) {
    ::unlink(segmentPath(start).c_str());  // The next open() skips a leftover segment.
  }
  return {};
}

Status SpoolFiles::remove() {
  std::error_code error;
  // The head goes last, since segments without one are damage.
  for (const std::uint64_t start : segments_) {
    std::filesystem::remove(segmentPath(start), error);
    if (error) return fileError("remove", segmentPath(start), error.value());
  }
  if (Status synced = syncDirectory(); !synced) return synced;
  std::filesystem::remove_all(directory_, error);
  return error ? fileError("remove", directory_, error.value()) : Status();
}

std::uint64_t SpoolFiles::end() const {
  const std::lock_guard lock(mutex_);
  return end_;
}

Status SpoolFiles::syncDirectory() {
  return ::fsync(locked_.front()) == 0 ? Status() : fileError("sync", directory_);
}

path SpoolFiles::segmentPath(std::uint64_t start) const {
  return directory_ / fmt::format("{:020}.spool", start);
}

Error SpoolFiles::damage(const path& file, std::string_view what) const {
  return {ErrorCode::kCorruption,
          fmt::format("the spool's file {} {}. Nothing was changed. To go on without the spooled "
                      "messages, move {} away.",
                      file.native(), what, directory_.native())};
}

}  // namespace gantry::sdk
