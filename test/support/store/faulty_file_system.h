#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/store/file_system.h"

namespace gantry::testing {

/// A disk in memory that knows what has been synced, and breaks on request. A seed decides all.
///
/// The fault model: until a sync, each write may be kept, lost or kept in part, and each change of
/// size or directory entry kept or lost, independently of the others. A write never harms bytes
/// outside its range. As on Linux, a sync that fails may abandon the writes that it was to cover:
/// reads still see them, but no later sync makes them durable.
class FaultyFileSystem final : public store::FileSystem {
 public:
  explicit FaultyFileSystem(std::uint64_t seed);

  /// Fails the operation that finds steps() at `step`, and all after it. Reads go on working.
  void failFrom(int step);
  /// Fails that operation alone, as a device does that seems to recover.
  void failAt(int step);
  /// How many operations have tried to change the disk. A restart does not reset it.
  [[nodiscard]] int steps() const;
  /// Whether an operation has failed since the last restart.
  [[nodiscard]] bool failed() const;
  /// Decides the fate of all that is unsynced, and then restarts the process.
  void powerCycle();
  /// Like a kill: clears the fault, drops locks and invalidates open files. What was unsynced
  /// stays visible, and unsynced.
  void restartProcess();

  /// What freeBytes() reports. Writes do not heed it.
  void setFreeBytes(std::uint64_t bytes);
  /// Lets the files grow by `bytes` in all, whatever setFreeBytes() said. Past that, writes fail
  /// with kResourceExhausted until files shrink or go. With no value there is room again.
  void leaveRoom(std::optional<std::uint64_t> bytes);
  [[nodiscard]] bool full() const;
  /// Runs when a sync of a file has begun and has yet to take effect. It may use the disk.
  void duringSync(std::function<void()> meanwhile);
  /// While cold, readIfCached() refuses a range until readAt() has read it.
  void setCold(bool cold);
  /// With this, cold bytes stay cold after readAt(), as when memory is short.
  void cacheNothing();
  /// How many calls of readAt() there have been while cold.
  [[nodiscard]] int coldReads() const;
  /// Damages the byte at `position`, which must exist. A second call repairs it.
  void flipBit(const store::Path& path, std::uint64_t position);

  /// For other fakes on the same device: counts a step, and fails if it is due to.
  Status step();
  bool tossCoin();

  Result<std::unique_ptr<store::File>> open(const store::Path& path, OpenMode mode) override;
  Result<std::vector<std::string>> list(const store::Path& directory) override;
  Status createDirectories(const store::Path& directory) override;
  Status rename(const store::Path& from, const store::Path& to) override;
  Status remove(const store::Path& path) override;
  Status syncDirectory(const store::Path& directory) override;
  Result<std::uint64_t> freeBytes(const store::Path& directory) override;
  Result<std::unique_ptr<Lock>> lock(const store::Path& directory) override;

 private:
  struct Device;
  class OpenFile;
  class HeldLock;

  std::shared_ptr<Device> device_;
};

}  // namespace gantry::testing
