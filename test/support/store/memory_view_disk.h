#pragma once

#include <gantry/result.h>

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/store/view_disk.h"
#include "test/support/store/faulty_file_system.h"

namespace gantry::testing {

/// A ViewDisk in memory. To restart a broker, hand the next one the same object.
class MemoryViewDisk final : public store::ViewDisk {
 public:
  MemoryViewDisk() = default;
  /// Each commit or clear is a step of `device`. One that fails is applied or not, by its seed.
  /// A commit is refused while the device is full.
  explicit MemoryViewDisk(FaultyFileSystem& device) : device_(&device) {}

  /// While set, reads fail with kCorruption, but for those of keys that start with `spared`, unless
  /// that is empty. clear() unsets it.
  void setDamaged(bool damaged, std::string spared = "");
  [[nodiscard]] bool damaged() const;
  /// How many keys it holds.
  [[nodiscard]] std::size_t size() const;

  Result<std::optional<std::string>> get(std::string_view key) override;
  Status scan(const store::KeyRange& range, const store::KeyVisitor& visit) override;
  Status commit(const std::vector<Change>& changes,
                const std::vector<store::KeyRange>& discards) override;
  Status clear() override;

 private:
  Status mutate(const std::function<void()>& apply);
  [[nodiscard]] bool unreadable(std::string_view key) const {
    return damaged_ && (spared_.empty() || !key.starts_with(spared_));
  }

  FaultyFileSystem* device_ = nullptr;
  mutable std::recursive_mutex mutex_;  // A visitor may read.
  std::map<std::string, std::string, std::less<>> values_;
  bool damaged_ = false;
  std::string spared_;
};

}  // namespace gantry::testing
