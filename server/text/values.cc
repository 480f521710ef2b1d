#include "server/text/values.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "wire/address.h"
#include "wire/rules.h"

namespace gantry::inline text {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

struct Unit {
  std::string_view name;
  milliseconds length;
};
constexpr std::array<Unit, 5> kUnits = {
    {{"d", 24h}, {"h", 1h}, {"m", 1min}, {"s", 1s}, {"ms", 1ms}}};

constexpr milliseconds kLongestDuration = std::chrono::years(100);
/// A smaller count of milliseconds is in early 1973 or before, and most likely counts seconds.
constexpr std::int64_t kSmallestEpochMs = 100'000'000'000;

constexpr std::string_view kDigits = "0123456789";

[[noreturn]] void reject(std::string_view text, std::string_view cause) {
  throw UsageError(fmt::format("{} {}", wire::quoted(text), cause));
}

/// Removes from `text` the characters before `end`, and returns them.
std::string_view take(std::string_view& text, std::size_t end) {
  const std::string_view taken = text.substr(0, end);
  text.remove_prefix(taken.size());
  return taken;
}

Time readTime(std::string_view text, Time now) {
  if (text == "now") return now;
  if (!text.empty() && text.find_first_not_of(kDigits) == std::string_view::npos) {
    const std::int64_t count = parseInteger(text, 0, kLatestTime.time_since_epoch().count());
    if (count != 0 && count < kSmallestEpochMs) {
      reject(text, "is too small for a time, which counts milliseconds since 1970");
    }
    return Time(milliseconds(count));
  }
  if (text.ends_with('s') || text.ends_with('m') || text.ends_with('h') || text.ends_with('d')) {
    return std::max(now - parseDuration(text), Time());
  }
  absl::Time time;
  if (!absl::ParseTime(absl::RFC3339_full, std::string(text), &time, nullptr)) {
    reject(text,
           "is not a time. Write a date and time with a zone (2026-03-01T09:30:00Z or "
           "2026-03-01T17:30:00+08:00), milliseconds since 1970, or how long ago (15m)");
  }
  return Time(milliseconds(absl::ToUnixMillis(time)));
}

}  // namespace

std::int64_t parseInteger(std::string_view text, std::int64_t min, std::int64_t max) {
  std::int64_t value = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end || value < min || value > max) {
    reject(text, max == INT64_MAX ? fmt::format("is not a whole number from {} up", min)
                                  : fmt::format("is not a whole number from {} to {}", min, max));
  }
  return value;
}

bool parseBoolean(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(std::string(text));
  if (lower != "true" && lower != "false") reject(text, "is neither true nor false");
  return lower == "true";
}

milliseconds parseDuration(std::string_view text) {
  if (text == "0") return 0ms;
  milliseconds total = 0ms;
  std::string_view rest = text;
  do {
    const std::string_view digits = take(rest, rest.find_first_not_of(kDigits));
    const auto* unit =
        std::ranges::find(kUnits, take(rest, rest.find_first_of(kDigits)), &Unit::name);
    if (digits.empty() || unit == kUnits.end()) {
      reject(text, "is not a duration. Write whole numbers of ms, s, m, h or d, as in 1m30s");
    }
    std::int64_t count = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), count).ec != std::errc() ||
        count > (kLongestDuration - total) / unit->length) {
      reject(text, "is longer than 100 years");
    }
    total += count * unit->length;
  } while (!rest.empty());
  return total;
}

std::vector<milliseconds> parseDurations(std::string_view text) {
  const std::vector<std::string> parts =
      absl::StrSplit(std::string(text), absl::ByAnyChar(" \t,"), absl::SkipEmpty());
  if (parts.empty()) reject(text, "holds no duration. Write a list such as 10s,1m,1h");
  std::vector<milliseconds> durations(parts.size());
  std::ranges::transform(parts, durations.begin(), parseDuration);
  return durations;
}

Time parseTime(std::string_view text, Time now) {
  const Time time = readTime(text, now);
  if (time < Time() || time > kLatestTime) reject(text, "is not between 1970 and 2200");
  return time;
}

std::pair<std::string, std::string> parseAssignment(std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string_view::npos) reject(text, "is not of the form KEY=VALUE");
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

std::string parseListen(std::string_view text) {
  const wire::Authority parts(text);
  if (parts.hostAsWritten.empty() || parts.hostAsWritten == text) {
    throw UsageError(fmt::format("{} is not of the form HOST:PORT", wire::quoted(text)));
  }
  parseInteger(parts.port, 0, UINT16_MAX);
  return std::string(text);
}

StartPosition parsePosition(std::string_view text, Time now) {
  if (text == "first") return StartPosition::first();
  if (text == "last") return StartPosition::last();
  if (text != "now" && text.find_first_of(kDigits) != 0)
    reject(text, "is not first, last or a time");
  return StartPosition::at(parseTime(text, now));
}

std::int64_t epochMs(std::chrono::system_clock::time_point time) {
  return std::chrono::floor<milliseconds>(time.time_since_epoch()).count();
}

Time currentTime() { return std::chrono::floor<milliseconds>(std::chrono::system_clock::now()); }

std::string formatDuration(milliseconds duration) {
  std::string text;
  for (const Unit& unit : kUnits) {
    if (duration >= unit.length) text += fmt::format("{}{}", duration / unit.length, unit.name);
    duration %= unit.length;
  }
  return text.empty() ? "0s" : text;
}

std::string formatDurations(const std::vector<milliseconds>& durations) {
  std::vector<std::string> texts(durations.size());
  std::ranges::transform(durations, texts.begin(), formatDuration);
  return absl::StrJoin(texts, " ");
}

std::string formatTime(std::chrono::system_clock::time_point time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(time), absl::UTCTimeZone());
}

}  // namespace gantry::inline text
