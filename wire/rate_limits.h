#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "wire/recent_keys.h"

namespace gantry::wire {

/// A token bucket for each key. Past 16,384 keys, the one that was used longest ago starts afresh.
/// Times are of a steady clock.
class RateLimits {
 public:
  RateLimits(double perSecond, double burst) : perMs_(perSecond / 1000), burst_(burst) {}

  /// Whether a token is left, besides the part `reserve` of a full bucket.
  [[nodiscard]] bool allows(std::string_view key, std::int64_t nowMs, double reserve = 0);
  void spend(std::string_view key, std::int64_t nowMs);
  /// Spends a token if one is left.
  [[nodiscard]] bool take(std::string_view key, std::int64_t nowMs);

 private:
  struct Bucket {
    double tokens = 0;
    std::int64_t atMs = 0;
  };

  double tokensOf(std::string_view key, std::int64_t nowMs);

  double perMs_;
  double burst_;
  RecentKeys<Bucket> buckets_{16'384};
};

/// The key for a client's numeric address. One IPv6 host can use all addresses of its /64 network.
std::string rateKeyOf(std::string_view address);

}  // namespace gantry::wire
