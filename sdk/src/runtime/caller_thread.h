#pragma once

#include <memory>

namespace gantry::sdk {

/// The application's thread that made a call. It may outlive that thread.
class CallerThread {
 public:
  static CallerThread current() {
    thread_local const auto life = std::make_shared<bool>();
    return CallerThread(life);
  }

  /// Whether the thread is alive and is not the calling one, so it may still work on its messages.
  [[nodiscard]] bool busyElsewhere() const { return !life_.expired() && *this != current(); }

  bool operator==(const CallerThread& other) const {
    return !life_.owner_before(other.life_) && !other.life_.owner_before(life_);
  }

 private:
  explicit CallerThread(const std::shared_ptr<bool>& life) : life_(life) {}

  std::weak_ptr<bool> life_;
};

}  // namespace gantry::sdk
