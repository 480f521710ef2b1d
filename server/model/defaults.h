#pragma once

#include <chrono>
#include <vector>

/// The defaults of topics and groups.
namespace gantry::inline model {

inline std::vector<std::chrono::milliseconds> defaultDelayLevels() {
  using namespace std::chrono_literals;
  return {1s,   5s,   10s,  30s,  1min,  2min,  3min,  4min, 5min,
          6min, 7min, 8min, 9min, 10min, 20min, 30min, 1h,   2h};
}

}  // namespace gantry::inline model
