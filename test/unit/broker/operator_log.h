#pragma once

#include <string>
#include <string_view>

#include "server/base/logging.h"

namespace gantry::testing {

/// Collects the warnings that brokers in this thread write while it lives.
class OperatorLog {
 public:
  OperatorLog() {
    lines().clear();
    divertLog([](LogOptions::Level level, std::string_view line) {
      if (level >= LogOptions::Level::kWarning) lines().append(line).append("\n");
    });
  }
  OperatorLog(const OperatorLog&) = delete;
  OperatorLog& operator=(const OperatorLog&) = delete;
  ~OperatorLog() {
    divertLog([](LogOptions::Level, std::string_view) {});
  }

  [[nodiscard]] static const std::string& warnings() { return lines(); }

 private:
  static std::string& lines() {
    static std::string all;
    return all;
  }
};

}  // namespace gantry::testing
