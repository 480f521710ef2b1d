#pragma once

#include <string_view>

/// Lines for the operator. This keeps the logging library's headers out of the broker's files.
namespace gantry::inline base {

struct LogOptions {
  enum class Level { kDebug, kInfo, kWarning, kError };
  enum class Format { kText, kJson };

  Level level = Level::kInfo;  ///< The lowest level that is written.
  Format format = Format::kText;
};

/// Sends log lines to `write` instead of spdlog's default logger.
void divertLog(void (*write)(LogOptions::Level level, std::string_view text));

void logDebug(std::string_view text);
void logInfo(std::string_view text);
void logWarning(std::string_view text);
void logError(std::string_view text);

}  // namespace gantry::inline base
