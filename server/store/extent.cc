#include "server/store/extent.h"

#include <array>
#include <cstring>
#include <string>

#include "server/store/checksum.h"
#include "server/store/medium.h"
#include "server/store/segment_set.h"

namespace gantry::store {
namespace {

/// One offset of the extent. Each has its own checksum, so that a torn write spoils only one.
struct Bound {
  std::uint64_t logId = 0;
  LogOffset offset{};
};

constexpr std::size_t kBoundBytes = sizeof(Bound) + sizeof(std::uint32_t);
constexpr std::uint64_t kBeginPosition = 0;
constexpr std::uint64_t kSyncedPosition = kBoundBytes;

std::string encodeBound(const Bound& bound) {
  std::string bytes(kBoundBytes, '\0');
  std::memcpy(bytes.data(), &bound, sizeof bound);
  const std::uint32_t checksum = crc32c(UINT32_MAX, std::string_view(bytes.data(), sizeof bound));
  std::memcpy(&bytes[sizeof bound], &checksum, sizeof checksum);
  return bytes;
}

Bound decodeBound(const char* bytes) {
  Bound bound;
  std::memcpy(static_cast<void*>(&bound), bytes, sizeof bound);
  return encodeBound(bound) == std::string_view(bytes, kBoundBytes) ? bound : Bound();
}

}  // namespace

Result<Extent> ExtentFile::read() const {
  if (isMissing(files_, path_)) return Extent();
  const auto file = files_.open(path_, FileSystem::OpenMode::kReadOnly);
  if (!file) return file.error();
  std::array<char, 2 * kBoundBytes> bytes{};
  if (const auto count = readTwice(**file, 0, bytes); !count) {
    if (blamesMedium(count.error())) return Extent();
    return count.error();
  }
  const Bound begin = decodeBound(&bytes[kBeginPosition]);
  const Bound synced = decodeBound(&bytes[kSyncedPosition]);
  const std::uint64_t logId = begin.logId != 0 ? begin.logId : synced.logId;
  return Extent{logId, begin.offset, synced.logId == logId ? synced.offset : LogOffset{}};
}

Status ExtentFile::save(const Extent& extent) {
  if (path_.empty()) return {};
  file_.reset();
  if (Status made = files_.createDirectories(path_.parent_path()); !made) return made;
  auto file = files_.open(path_, FileSystem::OpenMode::kCreate);
  if (!file) return file.error();
  Status done = (*file)->writeAt(kBeginPosition, encodeBound({extent.logId, extent.begin}) +
                                                     encodeBound({extent.logId, extent.synced}));
  if (done) done = (*file)->sync();
  if (done) done = files_.syncDirectory(path_.parent_path());
  if (!done) return done;
  file_ = std::move(*file);
  logId_ = extent.logId;
  synced_ = extent.synced;
  return {};
}

Status ExtentFile::remove() {
  file_.reset();
  if (isMissing(files_, path_.parent_path())) return {};
  const Status removed = files_.remove(path_);
  return removed ? files_.syncDirectory(path_.parent_path()) : removed;
}

void ExtentFile::noteBegin(LogOffset begin) {
  if (file_ && file_->writeAt(kBeginPosition, encodeBound({logId_, begin}))) {
    static_cast<void>(file_->sync());
  }
}

void ExtentFile::noteSynced(LogOffset synced) {
  if (!file_ || synced <= synced_) return;
  synced_ = synced;
  static_cast<void>(file_->writeAt(kSyncedPosition, encodeBound({logId_, synced})));
}

}  // namespace gantry::store
