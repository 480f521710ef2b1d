#pragma once

#include <chrono>
#include <cstddef>

#include "server/base/clock.h"

namespace gantry::inline base {

/// A budget for the work that the state thread may do before it turns to requests again. A loop
/// spends its work here, takes at least one step, and stops once the slice is spent, to go on from
/// an alarm.
///
/// A slice ends after so much work or so much time, whichever comes first. A simulated clock stands
/// still meanwhile, so there a slice always ends at the same step.
class Slice {
 public:
  static constexpr std::chrono::microseconds kTime{5000};
  static constexpr std::size_t kBytes = 4 << 20;
  /// A small step, such as a look at an index entry or a change to a map, counts as this many
  /// bytes.
  static constexpr std::size_t kBytesPerStep = 256;
  static constexpr std::size_t kSteps = kBytes / kBytesPerStep;

  explicit Slice(const Clock& clock) : clock_(&clock), end_(clock.stopwatch() + kTime) {}

  /// Counts work that has been done, and the bytes that it read, copied or wrote. It reads the
  /// clock, so a tight loop counts its steps in batches.
  void spend(std::size_t steps, std::size_t bytes = 0) {
    used_ += steps * kBytesPerStep + bytes;
    spent_ = used_ >= kBytes || clock_->stopwatch() >= end_;
  }
  /// Spends the whole slice, for work that has to wait for the disk.
  void end() { spend(0, kBytes); }
  [[nodiscard]] bool spent() const { return spent_; }

 private:
  const Clock* clock_;
  std::chrono::microseconds end_;
  std::size_t used_ = 0;
  bool spent_ = false;
};

}  // namespace gantry::inline base
