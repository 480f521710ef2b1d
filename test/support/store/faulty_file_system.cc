#include "test/support/store/faulty_file_system.h"

#include <algorithm>
#include <climits>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <utility>

#include "server/base/check.h"

namespace gantry::testing {
namespace {

using store::Path;

Path normal(const Path& path) {
  const Path result = path.lexically_normal();
  return result.has_filename() ? result : result.parent_path();
}

Error missing(const Path& path) {
  return {ErrorCode::kIoError, path.string() + ": no such file or directory"};
}

Error noSpace() { return {ErrorCode::kResourceExhausted, "no space left on the simulated device"}; }

void overwrite(std::string& contents, std::size_t position, std::string_view bytes) {
  if (bytes.empty()) return;
  contents.resize(std::max(contents.size(), position + bytes.size()));
  contents.replace(position, bytes.size(), bytes);
}

/// A write, or without bytes a change of size to `position`.
struct Edit {
  std::size_t position = 0;
  std::optional<std::string> bytes;

  void applyTo(std::string& contents) const {
    if (bytes) {
      overwrite(contents, position, *bytes);
    } else {
      contents.resize(position);
    }
  }
};

struct Inode {
  void edit(Edit change) {
    change.applyTo(visible);
    unsynced.push_back(std::move(change));
  }

  std::string visible;
  std::string durable;
  std::vector<Edit> unsynced;
  std::string cached;  ///< Not zero where a byte has been read.
};

using Names = std::map<Path, std::shared_ptr<Inode>>;

/// A create has only `to`, a remove only `from`, and a rename both.
struct NameEdit {
  Path from;
  Path to;
  std::shared_ptr<Inode> inode;

  [[nodiscard]] Path directory() const { return (to.empty() ? from : to).parent_path(); }

  void applyTo(Names& names) const {
    if (const auto old = names.find(from); old != names.end() && old->second == inode) {
      names.erase(old);
    }
    if (!to.empty()) names[to] = inode;
  }
};

}  // namespace

struct FaultyFileSystem::Device {
  explicit Device(std::uint64_t seed) : random(seed) {}

  std::size_t below(std::size_t bound) { return random() % bound; }

  Status step() {
    if (steps++ < failFrom) return {};
    if (std::exchange(recovers, false)) failFrom = INT_MAX;
    failed = true;
    return Error(ErrorCode::kIoError, "injected disk failure");
  }

  [[nodiscard]] std::uint64_t used() const {
    std::uint64_t bytes = 0;
    for (const auto& [path, inode] : visible) bytes += inode->visible.size();
    return bytes;
  }

  [[nodiscard]] std::uint64_t room() const {
    return capacity ? *capacity - std::min(*capacity, used()) : UINT64_MAX / 2;
  }

  void edit(NameEdit change) {
    change.applyTo(visible);
    unsynced.push_back(std::move(change));
  }

  void crash(Inode& inode) {
    const std::size_t fate = below(6);  // Keep all, lose all, or decide each.
    for (const Edit& change : inode.unsynced) {
      const std::size_t own = fate < 2 ? fate : below(4);
      if (own == 1) continue;
      if (own != 2 || !change.bytes) {
        change.applyTo(inode.durable);
        continue;
      }
      const std::string_view bytes = *change.bytes;
      for (std::size_t at = 0; at < bytes.size();) {
        const std::size_t size = 1 + below(bytes.size() / 2 + 1);
        if (below(2) == 0) overwrite(inode.durable, change.position + at, bytes.substr(at, size));
        at += size;
      }
    }
    inode.unsynced.clear();
    inode.visible = inode.durable;
  }

  void restart() {
    ++process;
    failFrom = INT_MAX;
    recovers = failed = false;
    locked.clear();
  }

  std::mutex mutex;
  std::mt19937_64 random;
  int steps = 0;
  int failFrom = INT_MAX;
  bool recovers = false;
  bool failed = false;
  int process = 0;
  bool cold = false;
  bool caches = true;
  int coldReads = 0;
  std::uint64_t freeBytes = std::uint64_t{1} << 40;
  std::optional<std::uint64_t> capacity;
  std::function<void()> duringSync;
  std::set<Path> directories{"", "/", "."};
  std::set<Path> locked;
  Names visible;
  Names durable;
  std::vector<NameEdit> unsynced;
};

class FaultyFileSystem::OpenFile final : public store::File {
 public:
  OpenFile(std::shared_ptr<Device> device, std::shared_ptr<Inode> inode)
      : device_(std::move(device)), inode_(std::move(inode)), process_(device_->process) {}

  Result<std::size_t> readAt(std::uint64_t position, std::span<char> out) override {
    const std::lock_guard lock(device_->mutex);
    if (position >= inode_->visible.size()) return std::size_t{0};
    const std::size_t count = inode_->visible.copy(out.data(), out.size(), position);
    if (device_->cold) ++device_->coldReads;
    if (device_->cold && device_->caches)
      overwrite(inode_->cached, position, std::string(count, 'x'));
    return count;
  }

  bool readIfCached(std::uint64_t position, std::span<char> out) override {
    const std::lock_guard lock(device_->mutex);
    const std::string_view cached = inode_->cached;
    const std::size_t end = position + out.size();
    if (end > inode_->visible.size()) return false;
    if (device_->cold && (end > cached.size() || cached.find('\0', position) < end)) return false;
    inode_->visible.copy(out.data(), out.size(), position);
    return true;
  }

  Status writeAt(std::uint64_t position, std::string_view bytes) override {
    const std::lock_guard lock(device_->mutex);
    const bool working = alive() && !device_->failed;
    Status status = step();
    // The write that meets the fault gets part of the way.
    if (!status) bytes = bytes.substr(0, working ? device_->below(bytes.size() + 1) : 0);
    if (status && position + bytes.size() > largestSize()) {
      bytes = bytes.substr(0, largestSize() - std::min(position, largestSize()));
      status = noSpace();
    }
    if (!bytes.empty()) inode_->edit({position, std::string(bytes)});
    return status;
  }

  Status allocate(std::uint64_t size) override {
    const std::lock_guard lock(device_->mutex);
    Status status = step();
    if (status && size > largestSize()) return noSpace();
    if (status && size > inode_->visible.size()) inode_->edit({.position = size});
    return status;
  }

  Status truncate(std::uint64_t size) override {
    const std::lock_guard lock(device_->mutex);
    Status status = step();
    if (status) inode_->edit({.position = size});
    return status;
  }

  Result<std::uint64_t> size() override {
    const std::lock_guard lock(device_->mutex);
    return inode_->visible.size();
  }

  Status sync() override {
    if (device_->duringSync) device_->duringSync();
    const std::lock_guard lock(device_->mutex);
    Status status = step();
    if (status) {
      for (const Edit& change : inode_->unsynced) change.applyTo(inode_->durable);
      inode_->unsynced.clear();
    } else if (alive() && device_->below(2) == 0) {
      std::erase_if(inode_->unsynced, [](const Edit& change) { return change.bytes.has_value(); });
    }
    return status;
  }

 private:
  [[nodiscard]] bool alive() const { return process_ == device_->process; }
  [[nodiscard]] std::uint64_t largestSize() const {
    return inode_->visible.size() + device_->room();
  }

  Status step() {
    if (!alive()) return Error(ErrorCode::kIoError, "the process that opened the file is gone");
    return device_->step();
  }

  const std::shared_ptr<Device> device_;
  const std::shared_ptr<Inode> inode_;
  const int process_;
};

class FaultyFileSystem::HeldLock final : public Lock {
 public:
  HeldLock(std::shared_ptr<Device> device, Path directory)
      : device_(std::move(device)), directory_(std::move(directory)), process_(device_->process) {}

  ~HeldLock() override {
    const std::lock_guard lock(device_->mutex);
    if (process_ == device_->process) device_->locked.erase(directory_);
  }

 private:
  const std::shared_ptr<Device> device_;
  const Path directory_;
  const int process_;
};

FaultyFileSystem::FaultyFileSystem(std::uint64_t seed) : device_(std::make_shared<Device>(seed)) {}

void FaultyFileSystem::failFrom(int step) {
  const std::lock_guard lock(device_->mutex);
  device_->failFrom = step;
  device_->recovers = false;
}

void FaultyFileSystem::failAt(int step) {
  const std::lock_guard lock(device_->mutex);
  device_->failFrom = step;
  device_->recovers = true;
}

int FaultyFileSystem::steps() const {
  const std::lock_guard lock(device_->mutex);
  return device_->steps;
}

bool FaultyFileSystem::failed() const {
  const std::lock_guard lock(device_->mutex);
  return device_->failed;
}

void FaultyFileSystem::powerCycle() {
  const std::lock_guard lock(device_->mutex);
  for (const NameEdit& change : std::exchange(device_->unsynced, {})) {
    if (device_->below(2) == 0) change.applyTo(device_->durable);
  }
  device_->visible = device_->durable;
  for (const auto& [path, inode] : device_->visible) device_->crash(*inode);
  device_->restart();
}

void FaultyFileSystem::restartProcess() {
  const std::lock_guard lock(device_->mutex);
  device_->restart();
}

void FaultyFileSystem::setFreeBytes(std::uint64_t bytes) {
  const std::lock_guard lock(device_->mutex);
  device_->freeBytes = bytes;
}

void FaultyFileSystem::leaveRoom(std::optional<std::uint64_t> bytes) {
  const std::lock_guard lock(device_->mutex);
  device_->capacity = bytes ? std::optional(device_->used() + *bytes) : std::nullopt;
}

bool FaultyFileSystem::full() const {
  const std::lock_guard lock(device_->mutex);
  return device_->room() == 0;
}

void FaultyFileSystem::duringSync(std::function<void()> meanwhile) {
  device_->duringSync = std::move(meanwhile);
}

void FaultyFileSystem::setCold(bool cold) {
  const std::lock_guard lock(device_->mutex);
  device_->cold = cold;
  for (const auto& [path, inode] : device_->visible) inode->cached.clear();
}

void FaultyFileSystem::cacheNothing() {
  setCold(true);
  const std::lock_guard lock(device_->mutex);
  device_->caches = false;
}

int FaultyFileSystem::coldReads() const {
  const std::lock_guard lock(device_->mutex);
  return device_->coldReads;
}

void FaultyFileSystem::flipBit(const Path& path, std::uint64_t position) {
  const std::lock_guard lock(device_->mutex);
  Inode& inode = *device_->visible.at(normal(path));
  check(position < inode.visible.size(), "the byte to damage exists");
  const auto flip = [&](std::string& bytes, std::size_t start) {
    if (position >= start && position - start < bytes.size()) bytes[position - start] ^= 1;
  };
  flip(inode.visible, 0);
  flip(inode.durable, 0);
  for (Edit& change : inode.unsynced) {
    if (change.bytes) flip(*change.bytes, change.position);
  }
}

Status FaultyFileSystem::step() {
  const std::lock_guard lock(device_->mutex);
  return device_->step();
}

bool FaultyFileSystem::tossCoin() {
  const std::lock_guard lock(device_->mutex);
  return device_->below(2) == 0;
}

Result<std::unique_ptr<store::File>> FaultyFileSystem::open(const Path& path, OpenMode mode) {
  const std::lock_guard lock(device_->mutex);
  const Path name = normal(path);
  if (!device_->visible.contains(name)) {
    if (mode == OpenMode::kExisting || !device_->directories.contains(name.parent_path())) {
      return missing(path);
    }
    if (auto status = device_->step(); !status) return status.error();
    device_->edit({.to = name, .inode = std::make_shared<Inode>()});
  }
  return std::make_unique<OpenFile>(device_, device_->visible.at(name));
}

Result<std::vector<std::string>> FaultyFileSystem::list(const Path& directory) {
  const std::lock_guard lock(device_->mutex);
  const Path parent = normal(directory);
  if (!device_->directories.contains(parent)) return missing(directory);
  std::vector<std::string> names;
  const auto note = [&](const Path& path) {
    if (path != parent && path.parent_path() == parent) names.push_back(path.filename());
  };
  for (const Path& path : device_->directories) note(path);
  for (const auto& [path, inode] : device_->visible) note(path);
  std::ranges::reverse(names);  // Callers must not count on an order.
  return names;
}

Status FaultyFileSystem::createDirectories(const Path& directory) {
  const std::lock_guard lock(device_->mutex);
  Path path = normal(directory);
  if (device_->directories.contains(path)) return {};
  if (auto status = device_->step(); !status) return status;
  while (device_->directories.insert(path).second) path = path.parent_path();
  return {};
}

Status FaultyFileSystem::rename(const Path& from, const Path& to) {
  const std::lock_guard lock(device_->mutex);
  if (auto status = device_->step(); !status) return status;
  const auto found = device_->visible.find(normal(from));
  if (found == device_->visible.end()) return missing(from);
  device_->edit({found->first, normal(to), found->second});
  return {};
}

Status FaultyFileSystem::remove(const Path& path) {
  const std::lock_guard lock(device_->mutex);
  if (auto status = device_->step(); !status) return status;
  const auto found = device_->visible.find(normal(path));
  if (found != device_->visible.end())
    device_->edit({.from = found->first, .inode = found->second});
  return {};
}

Status FaultyFileSystem::syncDirectory(const Path& directory) {
  const std::lock_guard lock(device_->mutex);
  if (auto status = device_->step(); !status) return status;
  const Path synced = normal(directory);
  for (NameEdit& change : std::exchange(device_->unsynced, {})) {
    if (change.directory() == synced) {
      change.applyTo(device_->durable);
    } else {
      device_->unsynced.push_back(std::move(change));
    }
  }
  return {};
}

Result<std::uint64_t> FaultyFileSystem::freeBytes(const Path& /*directory*/) {
  const std::lock_guard lock(device_->mutex);
  return device_->capacity ? device_->room() : device_->freeBytes;
}

Result<std::unique_ptr<store::FileSystem::Lock>> FaultyFileSystem::lock(const Path& directory) {
  const std::lock_guard lock(device_->mutex);
  const Path path = normal(directory);
  if (!device_->directories.contains(path)) return missing(directory);
  if (!device_->locked.insert(path).second) {
    return Error(ErrorCode::kConflict,
                 path.string() + " is locked: it is in use by another process");
  }
  return std::make_unique<HeldLock>(device_, path);
}

}  // namespace gantry::testing
