#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "server/model/quota.h"

namespace gantry::inline model {

/// Who makes a call. The caller has checked the names in a request; this is for what only the
/// broker knows. The default may do everything.
struct Actor {
  /// Owns the delayed and half messages that it sends. Empty for a caller without an account.
  std::string account;
  /// May decide and recall the messages of other accounts.
  bool admin = true;
  Quota quota;  ///< The account's quota, over all topics.
  /// Whether the caller may send to a topic. Null allows every topic. The function may be kept, and
  /// follows changes of the rules.
  std::function<bool(std::string_view topic)> mayPublish;
};

}  // namespace gantry::inline model
