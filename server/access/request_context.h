#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/access/access_control.h"
#include "server/access/rule.h"

namespace gantry::access {

/// One request or stream of any protocol: who makes it, whether they may, and its share of the
/// server's budget. A transport derives from it, to supply the credentials and to encode refusals.
/// It lives on the event loop, in a shared_ptr.
class RequestContext : protected RequestBudget::Share,
                       public std::enable_shared_from_this<RequestContext> {
 public:
  RequestContext(AccessControl& control, const Rule& rule) : control_(control), access_(rule) {}

  [[nodiscard]] std::string_view method() const { return access_.method; }
  /// Numeric, without a port. Behind a listed load balancer it is the one in the PROXY header.
  [[nodiscard]] std::string clientAddress() const {
    return control_.proxiedClients.addressOf(peer());
  }
  /// Null without an ACL.
  [[nodiscard]] const Identity* identity() const { return identity_.get(); }
  [[nodiscard]] Actor actor() const;

  /// Whether the client has cancelled, the deadline has passed, or the request has ended.
  [[nodiscard]] bool gone() const { return gone_; }
  /// Checks the rights again, for a request that has waited its turn. False if the request is gone,
  /// or has now been refused.
  bool stillAllowed() { return !gone_ && (!identity_ || passes(authorize())); }
  /// Keeps a change of the broker's role from interrupting the request.
  void keepAcrossRoleChange() { unlist(control_.requests.interruptible, interruptible_); }

 protected:
  enum class Refusal {
    kByErrorCode,
    kUnauthenticated,
    kOutcomeUnknown,  ///< Earlier requests of the stream may still take effect.
  };

  /// Authenticates the caller and admits the request, before its body is read. Returns false after
  /// refuse().
  bool enter();
  /// Whether the caller has the rights that a body needs. With no `needs`, the last ones apply.
  Status permit(Needs needs);
  /// Returns false, after refuse(), if `verdict` is an error.
  bool passes(const Status& verdict);
  /// For a caller with an identity().
  [[nodiscard]] Rights rights() const { return {guard(), *identity_, needs_}; }

  /// From now on a change of the broker's role interrupts the request.
  void makeInterruptible();
  /// Says whether a probe waits for its body. Probes count towards no other limit, so the oldest is
  /// evicted when too many wait.
  void awaitProbe(bool waits);
  /// The answer is on its way. Neither a change of role nor one of the ACL ends the request now.
  void markAnswered();
  /// From now on the request ignores its handler.
  void giveUp() { gone_ = true; }

  [[nodiscard]] virtual net::TcpPeer peer() const = 0;
  /// The credentials that came with the request: `strict`, `authorization` and `date`.
  [[nodiscard]] virtual Claim credentials() const = 0;
  /// Precedes a refusal that a new challenge may avoid.
  virtual void noteStaleChallenge() {}
  /// Ends the request with a refusal, and lets go of its handler.
  virtual void refuse(const Error& why, Refusal kind) = 0;
  /// Ends the request with an unknown outcome, after what has been answered, and lets go of its
  /// handler.
  virtual void interrupt() = 0;
  void evict() override = 0;

 private:
  friend OpenRequests;
  using Place = std::optional<OpenRequests::List::iterator>;

  static void unlist(OpenRequests::List& list, Place& place);
  [[nodiscard]] Guard& guard() const { return *control_.authenticator.guard(); }
  bool authenticate(const net::TcpPeer& from);
  Status admit(const net::TcpPeer& from);
  [[nodiscard]] Status authorize() const;
  void reauthorize();

  AccessControl& control_;
  const Rule& access_;
  Place interruptible_;
  Place revocable_;
  Place awaitedProbe_;
  std::shared_ptr<const Identity> identity_;
  Needs needs_;  ///< Of the last body that had any.
  bool gone_ = false;
};

}  // namespace gantry::access
