#include "server/store/reserve.h"

#include <functional>
#include <random>
#include <utility>
#include <vector>

namespace gantry::store {

template <typename Attempt>
auto Reserve::drawing(const Attempt& attempt) {
  while (true) {
    auto outcome = attempt();
    if (outcome || outcome.error().code() != ErrorCode::kResourceExhausted || !releaseSlice()) {
      return outcome;
    }
  }
}

class Reserve::BackedFile final : public File {
 public:
  BackedFile(Reserve& reserve, std::unique_ptr<File> file)
      : reserve_(reserve), file_(std::move(file)) {}

  Result<std::size_t> readAt(std::uint64_t position, std::span<char> out) override {
    return file_->readAt(position, out);
  }
  bool readIfCached(std::uint64_t position, std::span<char> out) override {
    return file_->readIfCached(position, out);
  }
  void prefetch(std::uint64_t position, std::uint64_t size) override {
    file_->prefetch(position, size);
  }
  void evict(std::uint64_t position, std::uint64_t size) override { file_->evict(position, size); }
  Status writeAt(std::uint64_t position, std::string_view bytes) override {
    return reserve_.drawing([&] { return file_->writeAt(position, bytes); });
  }
  Status allocate(std::uint64_t size) override { return file_->allocate(size); }
  Status truncate(std::uint64_t size) override { return file_->truncate(size); }
  Result<std::uint64_t> size() override { return file_->size(); }
  Status sync() override { return file_->sync(); }

 private:
  Reserve& reserve_;
  const std::unique_ptr<File> file_;
};

Reserve::Reserve(FileSystem& files, Path file, std::uint64_t bytes)
    : files_(files), path_(std::move(file)), bytes_(bytes) {}

void Reserve::adopt() {
  // A thread that holds the lock leaves the size up to date.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && !file_ && bytes_ > 0) static_cast<void>(openFile(OpenMode::kExisting));
  if (lock && file_) measure();
}

Status Reserve::openFile(OpenMode mode) {
  if (file_) return {};
  auto file = files_.open(path_, mode);
  if (!file) return file.error();
  file_ = std::move(*file);
  return {};
}

void Reserve::measure() {
  if (const Result<std::uint64_t> size = file_->size()) held_ = *size;
}

Status Reserve::fill() {
  {
    const std::lock_guard lock(mutex_);
    if (lacking() == 0) return {};
    if (Status opened = openFile(OpenMode::kCreate); !opened) return opened;
    Status allocated = file_->allocate(bytes_);
    measure();
    if (!allocated || lacking() == 0) return allocated;
  }
  return fillByWriting();
}

Status Reserve::fillByWriting() {
  constexpr std::size_t kPieceBytes = 256 << 10;
  // Not zeros, nor one piece again and again, for which some file systems take no space.
  std::mt19937_64 noise(std::random_device{}());
  std::vector<std::uint64_t> piece(kPieceBytes / sizeof(std::uint64_t));
  const std::string_view bytes(reinterpret_cast<const char*>(piece.data()), kPieceBytes);
  const std::uint64_t before = held();
  Status done;
  for (std::uint64_t left = lacking(); done && left > 0;
       left -= std::min<std::uint64_t>(left, kPieceBytes)) {
    std::ranges::generate(piece, std::ref(noise));
    const std::lock_guard lock(mutex_);
    done = file_->writeAt(held(), bytes.substr(0, lacking()));
    measure();
  }
  // A network file system takes the space only now.
  if (done) done = file_->sync();
  if (done) return {};
  const std::lock_guard lock(mutex_);
  static_cast<void>(file_->truncate(std::min(before, held())));  // A later fill() tries again.
  measure();
  return done;
}

bool Reserve::releaseSlice() {
  // Small, because the program that filled the disk may take what a write leaves over.
  constexpr std::uint64_t kLargestSlice = 256 << 10;
  constexpr std::uint64_t kSmallestSlice = 4096;
  {
    const std::lock_guard lock(mutex_);
    if (!openFile(OpenMode::kExisting)) return false;
    measure();
    const std::uint64_t slice = std::clamp(held() / 8, kSmallestSlice, kLargestSlice);
    if (held() == 0 || !file_->truncate(held() - std::min(held(), slice))) return false;
    measure();
  }
  // A journalling file system hands the blocks out again only once that is on record.
  return file_->sync().ok();
}

Result<std::unique_ptr<File>> Reserve::open(const Path& path, OpenMode mode) {
  auto file = drawing([&] { return files_.open(path, mode); });
  if (!file) return file;
  return std::make_unique<BackedFile>(*this, std::move(*file));
}

Result<std::vector<std::string>> Reserve::list(const Path& directory) {
  return files_.list(directory);
}

Status Reserve::createDirectories(const Path& directory) {
  return drawing([&] { return files_.createDirectories(directory); });
}

Status Reserve::rename(const Path& from, const Path& to) {
  return drawing([&] { return files_.rename(from, to); });
}

Status Reserve::remove(const Path& path) { return files_.remove(path); }

Status Reserve::syncDirectory(const Path& directory) { return files_.syncDirectory(directory); }

Result<std::uint64_t> Reserve::freeBytes(const Path& directory) {
  return files_.freeBytes(directory);
}

Result<std::unique_ptr<FileSystem::Lock>> Reserve::lock(const Path& directory) {
  return files_.lock(directory);
}

}  // namespace gantry::store
