#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>

namespace gantry::sdk {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

/// Safe for any `timeout`, such as `milliseconds::max()`.
inline Deadline deadlineAfter(std::chrono::milliseconds timeout, Deadline now) {
  constexpr std::chrono::milliseconds kForever = std::chrono::years(50);
  return now + std::clamp(timeout, std::chrono::milliseconds(0), kForever);
}

inline std::int64_t toEpochMs(std::chrono::system_clock::time_point time) {
  return std::chrono::floor<std::chrono::milliseconds>(time).time_since_epoch().count();
}

/// A time beyond the clock's range becomes the nearer end of it.
inline std::chrono::system_clock::time_point fromEpochMs(std::int64_t ms) {
  using std::chrono::milliseconds;
  using std::chrono::system_clock;
  constexpr auto kLimit = std::chrono::floor<milliseconds>(system_clock::duration::max());
  return system_clock::time_point(std::clamp(milliseconds(ms), -kLimit, kLimit));
}

/// "3s" or "250ms".
inline std::string describe(std::chrono::milliseconds length) {
  return length.count() % 1000 == 0 ? std::to_string(length.count() / 1000) + "s"
                                    : std::to_string(length.count()) + "ms";
}

}  // namespace gantry::sdk
