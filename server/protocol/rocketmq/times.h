#pragma once

#include <algorithm>
#include <cstdint>

namespace gantry::rpc::rocketmq {

/// A Duration or a Timestamp in milliseconds, rounded up so that nothing happens early. An absurd
/// value stays absurd, and does not overflow.
template <typename Time>
std::int64_t millisecondsOf(const Time& time) {
  constexpr std::int64_t kMaxSeconds = std::int64_t{1} << 40;
  const std::int64_t nanos = time.nanos();
  return std::clamp<std::int64_t>(time.seconds(), -kMaxSeconds, kMaxSeconds) * 1000 +
         (nanos + (nanos > 0 ? 999'999 : 0)) / 1'000'000;
}

/// Clients fail on a time outside the years 1970 to 9999, so `ms` is clamped to that range.
template <typename Time>
void setMilliseconds(Time& time, std::int64_t ms) {
  constexpr std::int64_t kLatestMs = 253'402'214'400'000;
  ms = std::clamp<std::int64_t>(ms, 0, kLatestMs);
  time.set_seconds(ms / 1000);
  time.set_nanos(static_cast<std::int32_t>(ms % 1000 * 1'000'000));
}

}  // namespace gantry::rpc::rocketmq
