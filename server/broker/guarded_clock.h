#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

#include "server/base/clock.h"
#include "server/broker/meters.h"

namespace gantry::broker {

/// A clock whose calendar is checked against the boot clock. A step of the calendar is doubted for
/// ten minutes, in which the earlier of the two times holds, so that nothing happens early.
///
/// Its own calendar steps only in resume(), check() and compare(),
/// and belongs to the broker's thread.
class GuardedClock final : public Clock {
 public:
  static constexpr std::chrono::minutes kDoubt{10};

  /// `seed` stands in for a boot id that the source does not know.
  GuardedClock(const Clock& source, Meters::Calendar& meters, std::uint64_t seed);

  [[nodiscard]] std::chrono::microseconds calendar() const override;
  [[nodiscard]] std::int64_t steadyMs() const override { return source_.steadyMs(); }
  [[nodiscard]] std::chrono::microseconds stopwatch() const override { return source_.stopwatch(); }
  [[nodiscard]] std::optional<std::chrono::microseconds> sinceBoot() const override {
    return source_.sinceBoot();
  }
  [[nodiscard]] std::uint64_t bootId() const override { return bootId_; }
  [[nodiscard]] std::optional<ClockReading> reading() const override;

  /// Goes on from an earlier process's reading, if that is of this boot. A step since then is
  /// doubted like any other.
  void resume(const ClockReading& earlier);
  /// Looks at the source's calendar.
  void check();
  /// Doubts the source's calendar if it is a step away from the time that `witness` shows.
  void compare(std::int64_t timeMs, std::string_view witness);
  [[nodiscard]] bool doubting() const { return doubtUntil_.has_value(); }
  /// By how much calendar() is behind the time that was expected, or 0.
  [[nodiscard]] std::int64_t behindMs() const {
    return doubting() ? std::chrono::round<std::chrono::milliseconds>(expected_ - used_).count()
                      : 0;
  }

 private:
  void doubt(std::chrono::microseconds boot, std::string_view witness);

  const Clock& source_;
  Meters::Calendar& meters_;
  const bool checked_;  ///< Whether the source has a boot clock.
  std::uint64_t bootId_;
  // Each of the next three calendars is kept as its lead over the boot clock.
  std::chrono::microseconds shown_{};     ///< The source's, at the last check().
  std::chrono::microseconds expected_{};  ///< The one before the step, or a witness's.
  std::chrono::microseconds used_{};
  /// The last time of a witness that agreed, unless there has been a doubt since.
  std::optional<std::int64_t> agreedAtMs_;
  // The next two times are by the boot clock.
  std::optional<std::chrono::microseconds> doubtUntil_;
  /// Until then `used_` does not go back, so that a calendar which flaps is not followed.
  std::chrono::microseconds holdUntil_{};
};

}  // namespace gantry::broker
