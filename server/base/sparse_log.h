#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace gantry::inline base {

/// A rate-limited log for warnings that strangers can cause at will: one line a minute of each
/// kind. Thread-safe.
class SparseLog {
 public:
  /// Every `kind` is remembered for good, so there must be few.
  void warn(const std::string& kind, std::string_view text);

 private:
  struct Kind {
    std::chrono::steady_clock::time_point quietUntil;
    std::uint64_t omitted = 0;
  };

  std::mutex mutex_;
  std::map<std::string, Kind> kinds_;
};

}  // namespace gantry::inline base
