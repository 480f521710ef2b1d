#include "test/support/store/memory_view_disk.h"

#include <utility>

namespace gantry::testing {
namespace {

Error damage() { return {ErrorCode::kCorruption, "injected damage to the views"}; }

}  // namespace

void MemoryViewDisk::setDamaged(bool damaged, std::string spared) {
  const std::lock_guard lock(mutex_);
  damaged_ = damaged;
  spared_ = std::move(spared);
}

bool MemoryViewDisk::damaged() const {
  const std::lock_guard lock(mutex_);
  return damaged_;
}

std::size_t MemoryViewDisk::size() const {
  const std::lock_guard lock(mutex_);
  return values_.size();
}

Result<std::optional<std::string>> MemoryViewDisk::get(std::string_view key) {
  const std::lock_guard lock(mutex_);
  if (unreadable(key)) return damage();
  const auto found = values_.find(key);
  if (found == values_.end()) return std::nullopt;
  return found->second;
}

Status MemoryViewDisk::scan(const store::KeyRange& range, const store::KeyVisitor& visit) {
  const std::lock_guard lock(mutex_);
  if (unreadable(range.begin)) return damage();
  auto at = values_.lower_bound(range.begin);
  while (at != values_.end() && at->first < range.end && visit(at->first, at->second)) ++at;
  return {};
}

Status MemoryViewDisk::commit(const std::vector<Change>& changes,
                              const std::vector<store::KeyRange>& discards) {
  if (device_ != nullptr && device_->full()) {
    return Error(ErrorCode::kResourceExhausted, "cannot save the views: No space left on device");
  }
  return mutate([&] {
    for (const Change& change : changes) {
      if (change.value) {
        values_[std::string(change.key)] = *change.value;
      } else {
        values_.erase(std::string(change.key));
      }
    }
    for (const store::KeyRange& range : discards) {
      if (range.begin >= range.end) continue;
      values_.erase(values_.lower_bound(range.begin), values_.lower_bound(range.end));
    }
  });
}

Status MemoryViewDisk::clear() {
  return mutate([&] {
    values_.clear();
    damaged_ = false;
  });
}

Status MemoryViewDisk::mutate(const std::function<void()>& apply) {
  const std::lock_guard lock(mutex_);
  Status status = device_ != nullptr ? device_->step() : Status();
  if (status || device_->tossCoin()) apply();
  return status;
}

}  // namespace gantry::testing
