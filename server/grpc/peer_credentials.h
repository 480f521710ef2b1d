#pragma once

#include <memory>
#include <set>
#include <string>

#include "server/access/authenticator.h"

namespace grpc {
class Channel;
class ChannelCredentials;
class ClientContext;
}  // namespace grpc

namespace gantry::rpc {

/// The TLS settings and the account with which this server calls other servers.
class PeerCredentials {
 public:
  /// `accounts` must outlive the credentials.
  PeerCredentials(std::shared_ptr<grpc::ChannelCredentials> tls,
                  const access::Authenticator& accounts)
      : tls_(std::move(tls)), accounts_(accounts) {}

  /// A new connection to `host:port`. While a stream waits for it, it tries to connect at least
  /// twice a second. A peer that stays silent for 25 s is taken for gone.
  [[nodiscard]] std::shared_ptr<grpc::Channel> channelTo(const std::string& address) const;

  [[nodiscard]] bool signsCalls() const { return accounts_.clusterAccount() != nullptr; }
  /// Signs a call to `address` with the server's own account, if it has one.
  void sign(const std::string& address, const std::string& challenge, const char* method,
            grpc::ClientContext& context);

 private:
  std::shared_ptr<grpc::ChannelCredentials> tls_;
  const access::Authenticator& accounts_;
  std::set<std::string> unguardedPeers_;  ///< The servers without an ACL, each warned of once.
};

}  // namespace gantry::rpc
