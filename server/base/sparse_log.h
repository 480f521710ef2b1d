#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace gantry::inline base {

/// For warnings that strangers can cause at will: one a minute of each kind. For any thread.
class SparseLog {
 public:
  /// There must be few kinds.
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
