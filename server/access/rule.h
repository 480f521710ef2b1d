#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "server/access/guard.h"

namespace gantry::access {

using Needs = std::vector<Need>;

/// Tells whether the caller has a right.
struct Rights {
  bool operator()(const Need& need) const { return guard.authorize(identity, need).ok(); }

  const Guard& guard;
  const Identity& identity;
  const Needs& granted;  ///< What the caller's request needed.
};

/// Who may call one method of a protocol. A method without a rule cannot be called.
struct Rule {
  enum Entry : std::uint8_t {
    kNoOne,
    kAnyone,  ///< No account is needed, and requests must be small.
    kProbe,   ///< As kAnyone, but the call is answered at once and counts towards no limit.
    kAccount,
    kAdmin,
    kServer,  ///< An admin, whose call counts towards no limit.
  };
  /// What a loss of rights does to a call that is under way.
  enum Revocation : std::uint8_t {
    kLetsFinish,  ///< The call goes on, since it may have had its effect.
    kEnds,
    kRefusesRequests,  ///< A stream whose handler asks permit() about each request.
  };

  std::string_view method;  ///< `/package.Service/Method`
  Entry entry = kNoOne;
  Revocation revocation = kLetsFinish;
  Claim::Scheme scheme = Claim::Scheme::kGantry;
};

}  // namespace gantry::access
