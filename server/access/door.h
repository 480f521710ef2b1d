#pragma once

#include <gantry/client_options.h>

#include <list>
#include <memory>
#include <optional>
#include <set>

#include "server/access/budget.h"
#include "server/access/guard.h"
#include "server/access/policy_file.h"
#include "server/base/sparse_log.h"

namespace grpc {
class ChannelCredentials;
}

namespace gantry::rpc {

class Call;
class EventLoop;

/// What every call passes on its way in, and the credentials for the way out. It lives on the
/// loop's thread, and must outlive all calls.
class Door {
 public:
  /// Fails if the ACL file or the TLS files cannot be used.
  static Result<std::unique_ptr<Door>> open(const AccessOptions& options, bool callsOthers);

  /// From now until close(), it follows the ACL file. `address` is for a warning.
  void attach(EventLoop& loop, const std::string& address, bool isLoopback);
  void close() { file_.stopWatching(); }

  /// Null without aclEnable.
  [[nodiscard]] acl::Guard* guard() { return guard_ ? &*guard_ : nullptr; }
  [[nodiscard]] Budget& budget() { return budget_; }
  /// For the console, whose users give their secret itself. As Server::logIn().
  Result<bool> logIn(const Credentials& credentials, std::string_view address, bool ofSession);
  void noteDenial(std::string_view address, std::string_view method, std::string_view why);
  [[nodiscard]] std::uint64_t denials() const { return denials_; }

  [[nodiscard]] const std::shared_ptr<grpc::ChannelCredentials>& peerCredentials() const {
    return peerCredentials_;
  }
  /// As which this server calls others. Null if it has none. Valid until the loop's next event.
  [[nodiscard]] const acl::Account* clusterAccount() const;
  void noteUnguardedPeer(const std::string& address);

  /// The calls that are looked at again when the ACL changes.
  std::list<Call*> revocable;
  /// The probes whose request has yet to come, oldest first.
  std::list<Call*> awaitedProbes;

 private:
  Door(const AccessOptions& options, bool callsOthers);

  void adopt(acl::Policy policy);

  broker::SystemClock clock_;
  std::string clusterAccessKey_;
  std::optional<acl::Guard> guard_;
  /// Apart from the guard's, since behind a proxy logins come from the address of the console's
  /// calls.
  acl::GuessLimits logins_;
  Budget budget_;
  std::shared_ptr<grpc::ChannelCredentials> peerCredentials_;
  std::uint64_t denials_ = 0;
  SparseLog denialLog_;
  std::set<std::string> unguardedPeers_;
  PolicyFile file_;
};

}  // namespace gantry::rpc
