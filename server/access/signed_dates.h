#pragma once

#include <gantry/result.h>

#include <bitset>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "wire/recent_keys.h"

namespace gantry::access {

/// Judges the dates that RocketMQ's clients sign, which is all that limits the use of a recorded
/// signature.
///
/// A date must be within five minutes of now. Most clients write their local time as if it were
/// UTC, so that holds in any time zone, and a recorded date would pass again and again as the time
/// further west. So a date that the account has signed before cannot bring in a new zone, except
/// UTC and the server's own, or from an address that is using the account, as when clocks go back.
class SignedDates {
 public:
  /// For a date that `accessKey` has signed correctly. Fails with kPermissionDenied.
  Status take(const std::string& accessKey, std::string_view address, std::string_view date,
              std::int64_t nowMs);

 private:
  struct History {
    std::set<int> zones;  ///< In minutes east of UTC.
    /// The seconds that the account has signed, by hour. Kept while they are current in some zone.
    std::map<std::int64_t, std::bitset<3600>> seconds;
  };

  std::map<std::string, History> histories_;  ///< By access key.
  /// When each address last used each account.
  wire::RecentKeys<std::int64_t> usedMs_{65'536};
};

}  // namespace gantry::access
