#include "server/grpc/peer_credentials.h"

#include <fmt/core.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "server/base/logging.h"
#include "wire/proof.h"

namespace gantry::rpc {

std::shared_ptr<grpc::Channel> PeerCredentials::channelTo(const std::string& address) const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 400);  // gRPC adds up to a fifth.
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 3000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 400);
  // A ping is also what makes a host that has rebooted reset the connection.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 5000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel("dns:///" + address, tls_, arguments);
}

void PeerCredentials::sign(const std::string& address, const std::string& challenge,
                           const char* method, grpc::ClientContext& context) {
  if (challenge.empty()) {
    if (!unguardedPeers_.insert(address).second) return;
    return logWarning(fmt::format(
        "{} has no ACL, so anyone can pose as a broker there. Give every server aclEnable",
        address));
  }
  const access::Account* account = accounts_.clusterAccount();
  if (account == nullptr || !wire::isAccessKey(challenge)) return;  // It must fit in a header too.
  const wire::Proof proof{.accessKey = account->accessKey, .challenge = challenge, .count = 1};
  context.AddMetadata(wire::kAuthorizationHeader, proof.sign(account->secretKey, method));
}

}  // namespace gantry::rpc
