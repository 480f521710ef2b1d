#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "server/model/quota.h"

namespace gantry::inline model {

/// Who makes a call. The caller has checked the names in a request; this is for what only the
/// broker knows. The default may do everything.
struct Actor {
  /// Owns the delayed and half messages that it sends. Empty for a caller without one.
  std::string account;
  /// May decide and recall the messages of other accounts.
  bool admin = true;
  Quota quota;  ///< Of the account, over all topics.
  /// Null means every topic. It may be kept, and follows changes of the rules.
  std::function<bool(std::string_view topic)> mayPublish;
};

}  // namespace gantry::inline model
