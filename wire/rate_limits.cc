#include "wire/rate_limits.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <iterator>

namespace gantry::wire {

double RateLimits::tokensOf(std::string_view key, std::int64_t nowMs) {
  const Bucket* const bucket = buckets_.find(key);
  if (bucket == nullptr) return burst_;
  return std::min(burst_, bucket->tokens + static_cast<double>(nowMs - bucket->atMs) * perMs_);
}

bool RateLimits::allows(std::string_view key, std::int64_t nowMs, double reserve) {
  return tokensOf(key, nowMs) >= 1 + reserve * burst_;
}

void RateLimits::spend(std::string_view key, std::int64_t nowMs) {
  buckets_.put(key, {std::max(0.0, tokensOf(key, nowMs) - 1), nowMs});
}

bool RateLimits::take(std::string_view key, std::int64_t nowMs) {
  if (!allows(key, nowMs)) return false;
  spend(key, nowMs);
  return true;
}

std::string rateKeyOf(std::string_view address) {
  std::string key(address);
  in6_addr parsed{};
  if (inet_pton(AF_INET6, key.c_str(), &parsed) == 1 && !IN6_IS_ADDR_V4MAPPED(&parsed)) {
    key.assign(std::begin(parsed.s6_addr), std::begin(parsed.s6_addr) + 8);
  }
  return key;
}

}  // namespace gantry::wire
