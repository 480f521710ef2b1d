#pragma once

#include <gantry/start_position.h>

#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

/// The values that people type in options and settings, and how they are shown again.
namespace gantry::inline text {

inline constexpr const char* kDefaultAddress = "127.0.0.1:8081";

using Time = std::chrono::sys_time<std::chrono::milliseconds>;
/// The start of 2200, which leaves room in clocks that count nanoseconds.
inline constexpr Time kLatestTime = std::chrono::sys_days(std::chrono::year(2200) / 1 / 1);

/// The command line or the configuration is wrong. The parsers below throw it.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Returns `parse()`, putting `subject` in front of the UsageError that it may throw.
template <typename Parse>
auto about(std::string_view subject, const Parse& parse) {
  try {
    return parse();
  } catch (const UsageError& error) {
    throw UsageError(std::string(subject) + ": " + error.what());
  }
}

std::int64_t parseInteger(std::string_view text, std::int64_t min, std::int64_t max);
/// "true" or "false", in any case.
bool parseBoolean(std::string_view text);
/// Whole numbers of ms, s, m, h and d, as in "500ms" or "1h30m". At most 100 years.
std::chrono::milliseconds parseDuration(std::string_view text);
/// At least one duration, separated by spaces or commas.
std::vector<std::chrono::milliseconds> parseDurations(std::string_view text);
/// RFC 3339 with its zone, milliseconds since the epoch, "now", or a duration before `now`.
Time parseTime(std::string_view text, Time now);
/// Splits "KEY=VALUE" at its first `=`.
std::pair<std::string, std::string> parseAssignment(std::string_view text);
/// "HOST:PORT", where the port may be 0.
std::string parseListen(std::string_view text);
/// "first", "last" or a time.
StartPosition parsePosition(std::string_view text, Time now);

Time currentTime();
std::int64_t epochMs(std::chrono::system_clock::time_point time);
/// The formatters give text that the parsers above read back.
std::string formatDuration(std::chrono::milliseconds duration);
std::string formatDurations(const std::vector<std::chrono::milliseconds>& durations);
std::string formatTime(std::chrono::system_clock::time_point time);

}  // namespace gantry::inline text
