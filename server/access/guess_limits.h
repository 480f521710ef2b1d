#pragma once

#include <cstdint>
#include <string_view>

#include "wire/rate_limits.h"
#include "wire/recent_keys.h"

namespace gantry::access {

/// Limits how fast one address may try wrong secrets: for each access key, and for all together.
///
/// Past a limit even a right secret goes unchecked, or guessing could go on. So that this harms few
/// others at that address, a connection that has proved an account is always checked, and one that
/// has failed may use only half of each bucket.
class GuessLimits {
 public:
  struct Source {
    std::string_view address;
    std::string_view connection;  ///< Empty for a connection that makes only one attempt.
    std::string_view accessKey;   ///< As claimed. Unknown ones are treated like the rest.
  };
  enum class Verdict : std::uint8_t {
    kCheck,
    kRefuse,    ///< Over the limit, and this connection has sent a wrong secret.
    kPostpone,  ///< Over the limit because of other connections from its address.
  };

  static constexpr const char* kRefusal =
      "too many wrong secret keys have come from this address, so this one was not checked. "
      "Correct the client that has them, and try again in a few seconds";

  /// Times are of a steady clock.
  [[nodiscard]] Verdict judge(const Source& source, std::int64_t nowMs);
  void noteRight(const Source& source);
  void noteWrong(const Source& source, std::int64_t nowMs);

 private:
  wire::RateLimits ofAccount_{/*perSecond=*/1, /*burst=*/20};
  wire::RateLimits ofAddress_{/*perSecond=*/10, /*burst=*/100};
  /// Whether each connection's last secret for an access key was right.
  wire::RecentKeys<bool> connections_{65'536};
  /// The accounts that each address has proved. `ofAddress_` does not hold those back.
  wire::RecentKeys<bool> regulars_{65'536};
};

}  // namespace gantry::access
