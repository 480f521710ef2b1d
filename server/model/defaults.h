#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

/// The defaults of topics and groups.
namespace gantry::inline model {

inline constexpr std::uint32_t kDefaultPriorityLevels = 10;
inline constexpr std::int64_t kDefaultDedupWindowMs = 10 * 60'000L;
inline constexpr std::uint32_t kDefaultMaxRetries = 16;

inline std::vector<std::chrono::milliseconds> defaultDelayLevels() {
  using namespace std::chrono_literals;
  return {1s,   5s,   10s,  30s,  1min,  2min,  3min,  4min, 5min,
          6min, 7min, 8min, 9min, 10min, 20min, 30min, 1h,   2h};
}

}  // namespace gantry::inline model
