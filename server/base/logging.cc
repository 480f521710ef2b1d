#include "server/base/logging.h"

#include <spdlog/spdlog.h>

#include <atomic>

namespace gantry::inline base {
namespace {

void writeToSpdlog(LogOptions::Level level, std::string_view text) {
  switch (level) {
    case LogOptions::Level::kDebug: return spdlog::debug(text);
    case LogOptions::Level::kInfo: return spdlog::info(text);
    case LogOptions::Level::kWarning: return spdlog::warn(text);
    case LogOptions::Level::kError: return spdlog::error(text);
  }
}

std::atomic logWriter = &writeToSpdlog;

}  // namespace

void divertLog(void (*write)(LogOptions::Level, std::string_view)) { logWriter = write; }

void logDebug(std::string_view text) { logWriter.load()(LogOptions::Level::kDebug, text); }
void logInfo(std::string_view text) { logWriter.load()(LogOptions::Level::kInfo, text); }
void logWarning(std::string_view text) { logWriter.load()(LogOptions::Level::kWarning, text); }
void logError(std::string_view text) { logWriter.load()(LogOptions::Level::kError, text); }

}  // namespace gantry::inline base
