#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <limits>
#include <optional>

namespace gantry::inline base {

inline constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();
/// A calendar that jumps by more than this has made a step. Smaller jumps are simply followed.
inline constexpr std::int64_t kClockStepMs = 10 * 60'000L;

/// The fields of `record::ClockReading`.
struct ClockReading {
  std::uint64_t bootId = 0;
  std::int64_t leadMs = 0;
  std::int64_t withheldMs = 0;
};

/// The broker's only source of time. The calendar dates what is stored; the steady clock times
/// what happens within this process.
class Clock {
 public:
  virtual ~Clock() = default;
  /// Wall-clock time since the Unix epoch. It may jump.
  [[nodiscard]] virtual std::chrono::microseconds calendar() const = 0;
  [[nodiscard]] virtual std::int64_t steadyMs() const = 0;
  /// The steady clock, at full resolution, for measurements. Any thread may call it.
  [[nodiscard]] virtual std::chrono::microseconds stopwatch() const {
    return std::chrono::milliseconds(steadyMs());
  }
  /// The boot clock, against which the calendar is checked. It cannot be set, and counts while the
  /// machine sleeps. Nothing for a calendar that is moved on purpose, whose jumps are never steps.
  [[nodiscard]] virtual std::optional<std::chrono::microseconds> sinceBoot() const {
    return std::nullopt;
  }
  /// An id shared by all processes whose sinceBoot() counts from the same moment. 0 if not known.
  [[nodiscard]] virtual std::uint64_t bootId() const { return 0; }
  /// The calendar's standing against the boot clock, or nothing if that is not being checked.
  [[nodiscard]] virtual std::optional<ClockReading> reading() const { return std::nullopt; }

  [[nodiscard]] std::int64_t nowMs() const {
    return std::chrono::floor<std::chrono::milliseconds>(calendar()).count();
  }
  /// The time `delayMs` from now, rounded up so that nothing happens early.
  [[nodiscard]] std::int64_t afterMs(std::int64_t delayMs) const {
    return std::chrono::ceil<std::chrono::milliseconds>(calendar()).count() + delayMs;
  }
};

class SystemClock : public Clock {
 public:
  [[nodiscard]] std::chrono::microseconds calendar() const override {
    return std::chrono::floor<std::chrono::microseconds>(
        std::chrono::system_clock::now().time_since_epoch());
  }
  [[nodiscard]] std::int64_t steadyMs() const override {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::floor<std::chrono::milliseconds>(now).count();
  }
  [[nodiscard]] std::chrono::microseconds stopwatch() const override {
    return std::chrono::floor<std::chrono::microseconds>(
        std::chrono::steady_clock::now().time_since_epoch());
  }
  [[nodiscard]] std::optional<std::chrono::microseconds> sinceBoot() const override {
    timespec now{};
    if (clock_gettime(CLOCK_BOOTTIME, &now) != 0) return stopwatch();
    return std::chrono::seconds(now.tv_sec) + std::chrono::microseconds(now.tv_nsec / 1000);
  }
  [[nodiscard]] std::uint64_t bootId() const override;
};

/// A calendar that moves only when it is told to, beside the real steady clock.
class ManualWallClock : public SystemClock {
 public:
  explicit ManualWallClock(std::int64_t nowMs) : now_(nowMs) {}
  [[nodiscard]] std::chrono::microseconds calendar() const override { return now_; }
  [[nodiscard]] std::optional<std::chrono::microseconds> sinceBoot() const override {
    return std::nullopt;
  }
  void advance(std::chrono::milliseconds by) { now_ += by; }

 private:
  std::chrono::milliseconds now_;
};

}  // namespace gantry::inline base
