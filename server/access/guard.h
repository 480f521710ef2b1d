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
    kAccount,  ///< Any.
    kAdmin,
    kPublish,  ///< To the topic `name`.
    kSubscribe,
    kKnow,     ///< Either of those.
    kInspect,  ///< kSubscribe, or the group of a group's topic. The answer must then be censored.
    kGroup,    ///< To consume as the group `name`.
  };

  Kind kind = kAccount;
  std::string name;
};

/// What a call shows at its start.
struct Claim {
  enum class Scheme : std::uint8_t { kGantry, kRocketMq };

  Scheme scheme = Scheme::kGantry;
  std::string_view method;
  std::string_view address;     ///< Numeric, without a port.
  std::string_view connection;  ///< Differs between open connections.
  bool strict = false;          ///< It passes no address list.
  std::string_view authorization;
  std::string_view date;  ///< Of kRocketMq.
};

/// What a call has proved. It is judged by the policy of the moment, so it can lapse.
struct Identity {
  std::string address;
  std::string accessKey;
  std::string secretKey;  ///< The one that it has signed with, if it had to.
};

struct Unproven {
  std::string why;
  bool stale = false;      ///< It may succeed with a new challenge.
  bool postponed = false;  ///< It was not checked, and may succeed later.
};

/// Decides who a caller is and what it may do. No text of its own shows a secret, or an access key
/// that no account has, since that may be a secret in the wrong place.
class Guard {
 public:
  /// `secret` is that of Challenges. `clock` must outlive the guard, and the guard its Actors.
  Guard(Policy policy, const Clock& clock, std::string secret);

  void adopt(Policy policy) { policy_ = std::move(policy); }
  [[nodiscard]] const Policy& policy() const { return policy_; }

  /// Null if there is none.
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
