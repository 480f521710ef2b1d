#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "server/store/view_disk.h"

namespace gantry::broker {

/// The first byte of a key in the views, and the numbers that follow it.
enum class View : char {
  kCheckpoint = 'c',   ///< piece, but for the first
  kShelf = 'f',        ///< topic, queue, page, group, the group's topic, shelf
  kHold = 'h',         ///< hold id
  kRecentId = 'i',     ///< minute, topic, fingerprint, message id
  kKeyIndex = 'k',     ///< segment, bucket, end of the run
  kFact = 'm',         ///< the fact's own key
  kMilestone = 'p',    ///< segment, topic, log offset of the record
  kQueue = 'q',        ///< topic, queue, end of the chunk
  kSchedule = 's',     ///< kind of hold, due time, hold id
  kTraceIndex = 't',   ///< segment, topic, log offset of the entry
  kTransaction = 'x',  ///< hold id
};

/// Raised when a key or value changes shape, so that older views are rebuilt from the log. Also
/// raised with the format level, so that an older broker replays the log and meets that level.
inline constexpr std::uint32_t kViewsVersion = 3;

/// Big-endian, so that keys sort as their numbers do.
template <std::unsigned_integral Number>
void appendKeyPart(std::string& key, Number number) {
  for (int shift = 8 * (sizeof number - 1); shift >= 0; shift -= 8) {
    key.push_back(static_cast<char>(number >> shift));
  }
}
inline void appendKeyPart(std::string& key, std::string_view text) { key.append(text); }

template <typename... Parts>
std::string keyOf(const Parts&... parts) {
  std::string key;
  (appendKeyPart(key, parts), ...);
  return key;
}

template <typename... Parts>
std::string viewKey(View view, const Parts&... parts) {
  return keyOf(static_cast<std::uint8_t>(view), parts...);
}

/// The 64-bit number that ends `bytesAfter` before the end of `key`.
inline std::uint64_t numberInKey(std::string_view key, std::size_t bytesAfter = 0) {
  std::uint64_t number = 0;
  for (const char byte : key.substr(key.size() - bytesAfter - 8, 8)) {
    number = number << 8 | static_cast<unsigned char>(byte);
  }
  return number;
}

}  // namespace gantry::broker
