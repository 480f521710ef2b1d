#pragma once

#include <gantry/client_options.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "sdk/src/runtime/rpc.h"

namespace grpc {
class Channel;
class ChannelCredentials;
}  // namespace grpc

namespace gantry::sdk {

/// Makes gRPC channels. All clients whose `tls` and `credentials` agree share one Dialer and its
/// channels.
class Dialer : public std::enable_shared_from_this<Dialer> {
 public:
  /// The options must have been checked.
  static std::shared_ptr<Dialer> shared(const TlsOptions& tls, const Credentials& credentials);
  Dialer(const TlsOptions& tls, Credentials credentials);

  ChannelPtr channelTo(const std::string& address);
  [[nodiscard]] const Credentials& credentials() const { return credentials_; }
  /// Explains gRPC's error text for a failed attempt to connect. Empty unless TLS failed.
  [[nodiscard]] std::string explainHandshake(const std::string& account) const;
  [[nodiscard]] bool usesTls() const { return tls_.enabled; }

 private:
  [[nodiscard]] std::shared_ptr<grpc::Channel> connect(const std::string& address) const;

  const TlsOptions tls_;
  const Credentials credentials_;
  const std::shared_ptr<grpc::ChannelCredentials> security_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Channel>> channels_;
};

/// As Runtime::channelTo().
Result<ChannelPtr> dial(const std::string& address, const ClientOptions& options);

}  // namespace gantry::sdk
