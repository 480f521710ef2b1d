#include "sdk/src/runtime/logging.h"

#include <fmt/format.h>

#include <cstdio>
#include <exception>
#include <mutex>

namespace gantry {
namespace {

struct Log {
  std::mutex mutex;
  LogSink sink;
  LogLevel minimum = LogLevel::kWarning;
};

/// Never destroyed: clients log while the process exits.
Log& theLog() {
  static auto* const log = new Log;
  return *log;
}

}  // namespace

std::string_view toString(LogLevel level) {
  switch (level) {
    case LogLevel::kDebug: return "debug";
    case LogLevel::kInfo: return "info";
    case LogLevel::kWarning: return "warning";
    case LogLevel::kError: return "error";
    case LogLevel::kOff: break;
  }
  return "off";
}

void setLogSink(LogSink sink, LogLevel minimum) {
  Log& log = theLog();
  const std::lock_guard lock(log.mutex);
  log.sink.swap(sink);
  log.minimum = minimum;
}

void sdk::log(LogLevel level, std::string_view line) {
  Log& log = theLog();
  const std::lock_guard lock(log.mutex);
  if (level < log.minimum) return;
  const auto print = [](LogLevel level, std::string_view line) {
    static_cast<void>(
        std::fputs(fmt::format("gantry {}: {}\n", toString(level), line).c_str(), stderr));
  };
  if (!log.sink) return print(level, line);
  try {
    log.sink(level, line);
  } catch (...) {
    print(LogLevel::kError, "the log sink threw: " + describeCurrentException());
  }
}

std::string sdk::describeCurrentException() {
  try {
    throw;
  } catch (const std::exception& exception) {
    return exception.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

}  // namespace gantry
