#pragma once

#include <gantry/client_options.h>

#include <functional>
#include <optional>

#include "server/access/guard.h"
#include "server/access/policy_file.h"
#include "server/base/event_loop.h"
#include "server/base/sparse_log.h"

namespace gantry::access {

/// A server's accounts: keeps the Guard in step with the ACL file, checks the console's logins, and
/// logs denials. It lives on the event loop.
class Authenticator {
 public:
  /// `clock` must outlive the authenticator.
  Authenticator(const AclOptions& options, bool callsOthers, const Clock& clock)
      : options_(options), clock_(clock), file_(options, callsOthers) {}

  /// Reads the ACL file, if the ACL is enabled.
  Status load();
  /// Follows the ACL file until stopWatching(). `reloaded` runs on `loop` after each change.
  void watch(EventLoop& loop, std::function<void()> reloaded);
  void stopWatching() { file_.stopWatching(); }

  /// Null without aclEnable.
  [[nodiscard]] Guard* guard() { return guard_ ? &*guard_ : nullptr; }
  /// The account with which this server calls others, or null. Valid until the loop's next event.
  [[nodiscard]] const Account* clusterAccount() const;

  /// Checks a secret that a user of the console has typed, and returns whether the account is an
  /// admin. Wrong secrets are limited by `address`. With `ofSession`, the credentials belong to a
  /// session that has logged in, and are checked whatever else that address has tried.
  Result<bool> logIn(const Credentials& credentials, std::string_view address, bool ofSession);
  void noteDenial(std::string_view address, std::string_view method, std::string_view why);
  [[nodiscard]] std::uint64_t denials() const { return denials_; }

 private:
  AclOptions options_;
  const Clock& clock_;
  std::optional<Guard> guard_;
  /// Logins have limits apart from the guard's. Behind a proxy they come from the same address as
  /// the console's own calls, which wrong logins must not lock out.
  GuessLimits logins_;
  std::uint64_t denials_ = 0;
  SparseLog denialLog_;
  PolicyFile file_;
};

}  // namespace gantry::access
