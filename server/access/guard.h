#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "server/access/challenges.h"
#include "server/access/guess_limits.h"
#include "server/access/policy.h"
#include "server/access/signed_dates.h"
#include "server/base/clock.h"
#include "server/model/actor.h"

namespace gantry::access {

/// A right that a request needs.
struct Need {
  enum Kind : std::uint8_t {
    kAccount,  ///< Any account will do.
    kAdmin,
    kPublish,  ///< To the topic `name`.
    kSubscribe,
    kKnow,     ///< kPublish or kSubscribe.
    kInspect,  ///< kSubscribe, or the group of a group's topic. The answer must then be redacted.
    kGroup,    ///< To consume as the group `name`.
  };

  Kind kind = kAccount;
  std::string name;
};

/// The credentials and origin that a call presents, before they are verified.
struct Claim {
  enum class Scheme : std::uint8_t { kGantry, kRocketMq };

  Scheme scheme = Scheme::kGantry;
  std::string_view method;
  std::string_view address;     ///< Numeric, without a port.
  std::string_view connection;  ///< Differs between open connections.
  bool strict = false;          ///< The ACL's address lists do not apply.
  std::string_view authorization;
  std::string_view date;  ///< The signed date, for kRocketMq.
};

/// An authenticated caller. Each check uses the current policy, so a reload can revoke it.
struct Identity {
  std::string address;
  std::string accessKey;
  std::string secretKey;  ///< The key that signed the call, if a signature was needed.
};

struct Unproven {
  std::string why;
  bool stale = false;      ///< The call may succeed with a new challenge.
  bool postponed = false;  ///< The secret was not checked. A later call may succeed.
};

/// Decides who a caller is and what it may do. Its error texts never show a secret, or an access
/// key that no account has, since that may be a secret in the wrong place.
class Guard {
 public:
  /// `secret` is the key for Challenges. `clock` must outlive the guard, and the guard its Actors.
  Guard(Policy policy, const Clock& clock, std::string secret);

  void adopt(Policy policy) { policy_ = std::move(policy); }
  [[nodiscard]] const Policy& policy() const { return policy_; }

  /// Null if no account has that key.
  [[nodiscard]] const Account* find(std::string_view accessKey) const;

  std::string challenge() { return challenges_.issue(); }
  std::variant<Identity, Unproven> authenticate(const Claim& claim);
  /// Fails with kPermissionDenied.
  [[nodiscard]] Status authorize(const Identity& identity, const Need& need) const;
  [[nodiscard]] Actor actorOf(std::shared_ptr<const Identity> identity) const;

 private:
  Policy policy_;
  const Clock& clock_;
  Challenges challenges_;
  SignedDates dates_;
  GuessLimits guesses_;
};

}  // namespace gantry::access
