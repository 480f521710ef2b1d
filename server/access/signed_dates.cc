#include "server/access/signed_dates.h"

#include <absl/time/time.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

#include "server/access/rocketmq_signature.h"
#include "wire/rules.h"

namespace gantry::access {
namespace {

constexpr absl::Duration kMaxSkew = absl::Minutes(5);
constexpr std::int64_t kHourMs = 3'600'000;
constexpr int kWestmostHours = -12;
constexpr int kEastmostHours = 14;
/// The zones that are not whole hours, in minutes, summer times included.
constexpr std::array kOddZones = {-570, -210, -150, 210, 270, 330, 345,
                                  390,  525,  570,  630, 765, 825};

/// The form of RocketMqSignature::dateAt(), which names no zone despite its Z.
bool isCompact(std::string_view date) { return date.size() == 16; }

std::optional<absl::Time> parseSignedDate(std::string_view date) {
  // %Y would take all the digits that follow it.
  const char* const format = isCompact(date) ? "%E4Y%m%dT%H%M%SZ" : absl::RFC3339_full;
  absl::Time time;
  if (!absl::ParseTime(format, std::string(date), &time, nullptr)) return std::nullopt;
  return time;
}

/// The zone, in minutes, whose clocks are `ahead` of UTC by about so much.
std::optional<int> zoneAhead(absl::Duration ahead) {
  if (absl::AbsDuration(ahead) > absl::Hours(24)) return std::nullopt;
  const auto zone = static_cast<int>(
      absl::ToInt64Minutes(absl::Floor(ahead + absl::Seconds(450), absl::Minutes(15))));
  const bool exists = zone % 60 == 0 ? zone >= kWestmostHours * 60 && zone <= kEastmostHours * 60
                                     : std::ranges::binary_search(kOddZones, zone);
  if (!exists || absl::AbsDuration(ahead - absl::Minutes(zone)) > kMaxSkew) return std::nullopt;
  return zone;
}

}  // namespace

Status SignedDates::take(const std::string& accessKey, std::string_view address,
                         std::string_view date, std::int64_t nowMs) {
  const auto refusal = [&](std::string_view why) {
    return Error(ErrorCode::kPermissionDenied,
                 fmt::format("the signed date {} {}", wire::quoted(date), why));
  };
  const std::optional<absl::Time> time = parseSignedDate(date);
  if (!time) {
    return refusal(fmt::format("cannot be parsed. Write the header {} as {}, or by RFC 3339",
                               RocketMqSignature::kDateHeader, RocketMqSignature::dateAt(nowMs)));
  }
  const absl::Time now = absl::FromUnixMillis(nowMs);
  const std::optional<int> zone = zoneAhead(*time - now);
  if (!zone || (*zone != 0 && !isCompact(date))) {
    return refusal(
        fmt::format("is over 5 minutes from the server's, {}, whatever the time zone. "
                    "Check both clocks",
                    RocketMqSignature::dateAt(nowMs)));
  }
  if (!isCompact(date)) return {};

  History& history = histories_[accessKey];
  history.seconds.erase(history.seconds.begin(),
                        history.seconds.lower_bound(nowMs / kHourMs + kWestmostHours - 1));
  const auto second = static_cast<std::uint64_t>(absl::ToUnixSeconds(*time));
  auto signedBefore = history.seconds[static_cast<std::int64_t>(second / 3600)][second % 3600];
  const std::string user = fmt::format("{} {}", address, accessKey);
  if (signedBefore && *zone != 0 && !history.zones.contains(*zone)) {
    const std::int64_t* const usedMs = usedMs_.find(user);
    const bool inUse = usedMs != nullptr && nowMs - *usedMs < kHourMs / 12;
    if (!inUse && *zone * 60 != absl::LocalTimeZone().At(now).offset) {
      return refusal(
          "was signed earlier by this account, in a time zone further east, so the signature may "
          "be a recorded one. Run the client with TZ=UTC, or give it an account of its own");
    }
  }
  signedBefore = true;
  history.zones.insert(*zone);
  usedMs_.put(user, nowMs);
  return {};
}

}  // namespace gantry::access
