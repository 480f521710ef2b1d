#pragma once

#include <fmt/core.h>
#include <gantry/result.h>

#include <filesystem>
#include <string>

namespace gantry::broker {

/// What to do about damage that no other replica makes good.
inline std::string repairAdvice(const std::filesystem::path& data) {
  return fmt::format(
      "`gantry store verify --data {0}` lists all damage. Restore the file from a copy, or run "
      "`gantry store repair --data {0}`, which sets aside what is damaged and keeps the rest",
      data.string());
}

inline Error refusalToStart(const Error& damage, const std::filesystem::path& data) {
  return {ErrorCode::kCorruption,
          fmt::format("{}. The log was not changed. {}", damage.message(), repairAdvice(data))};
}

}  // namespace gantry::broker
