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

  /// Whether it is not the calling thread, and may still be working on what it was given.
  [[nodiscard]] bool busyElsewhere() const { return !life_.expired() && *this != current(); }

  bool operator==(const CallerThread& other) const {
    return !life_.owner_before(other.life_) && !other.life_.owner_before(life_);
  }

 private:
  explicit CallerThread(const std::shared_ptr<bool>& life) : life_(life) {}

  std::weak_ptr<bool> life_;
};

}  // namespace gantry::sdk
