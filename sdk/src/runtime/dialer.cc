#include "sdk/src/runtime/dialer.h"

#include <absl/strings/match.h>
#include <gantry/version.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <cstdlib>
#include <tuple>
#include <utility>

#include "sdk/src/runtime/event_loop.h"
#include "sdk/src/runtime/grpc_channel.h"
#include "wire/pem.h"
#include "wire/proof.h"
#include "wire/rules.h"

namespace gantry {

Credentials defaultCredentials() {
  const auto variable = [](const char* name) {
    const char* const value = std::getenv(name);
    return value == nullptr ? "" : value;
  };
  return {variable("GANTRY_ACCESS_KEY"), variable("GANTRY_SECRET_KEY")};
}

namespace sdk {
namespace {

Error invalid(std::string text) { return {ErrorCode::kInvalidArgument, std::move(text)}; }

/// Neither key is quoted, as the two may have been swapped.
Status check(const Credentials& credentials) {
  const auto& [accessKey, secretKey, strict] = credentials;
  if (accessKey.empty() && secretKey.empty()) return {};
  if (accessKey.empty()) return invalid("a secret key is given without its access key.");
  if (secretKey.empty()) return invalid("an access key is given without its secret key.");
  if (wire::isAccessKey(accessKey)) return {};
  return invalid("the access key must be 1 to 255 printable ASCII characters, without spaces.");
}

Status check(const TlsOptions& tls) {
  if (tls.certificateFile.empty() != tls.keyFile.empty()) {
    return invalid("a TLS certificate and its key go together, and only one of them is given.");
  }
  Status usable = tls.caFile.empty() ? Status() : wire::loadAuthorities(tls.caFile).status();
  if (usable && !tls.keyFile.empty()) {
    usable = wire::loadCertificate(tls.certificateFile, tls.keyFile).status();
  }
  return usable ? usable : invalid("cannot set up TLS: " + usable.error().message() + ".");
}

TlsOptions settled(TlsOptions tls) {
  tls.enabled = tls.enabled || !tls.caFile.empty() || !tls.certificateFile.empty() ||
                !tls.serverName.empty() || !tls.verifyServer;
  return tls;
}

std::shared_ptr<grpc::ChannelCredentials> securityFor(const TlsOptions& tls) {
  namespace api = grpc::experimental;
  constexpr unsigned kLookSeconds = 1;
  watchForFork();
  if (!tls.enabled) return grpc::InsecureChannelCredentials();
  api::TlsChannelCredentialsOptions options;
  if (!tls.caFile.empty() || !tls.keyFile.empty()) {
    options.set_certificate_provider(std::make_shared<api::FileWatcherCertificateProvider>(
        tls.keyFile, tls.certificateFile, tls.caFile, kLookSeconds));
  }
  if (!tls.caFile.empty()) options.watch_root_certs();
  if (!tls.keyFile.empty()) options.watch_identity_key_cert_pairs();
  if (!tls.verifyServer) {
    options.set_verify_server_certs(false);
    options.set_certificate_verifier(std::make_shared<api::NoOpCertificateVerifier>());
  }
  options.set_check_call_host(false);  // The handshake has checked the name.
  return api::TlsCredentials(options);
}

}  // namespace

std::shared_ptr<Dialer> Dialer::shared(const TlsOptions& tls, const Credentials& credentials) {
  using Key = std::tuple<bool, bool, std::string, std::string, std::string, std::string,
                         std::string, std::string, bool>;
  struct Registry {
    std::mutex mutex;
    std::map<Key, std::weak_ptr<Dialer>> dialers;
  };
  static auto* const registry = new Registry;
  const Key key(tls.enabled, tls.verifyServer, tls.caFile, tls.certificateFile, tls.keyFile,
                tls.serverName, credentials.accessKey, credentials.secretKey, credentials.strict);
  const std::lock_guard lock(registry->mutex);
  if (auto known = registry->dialers[key].lock()) return known;
  std::erase_if(registry->dialers, [](const auto& entry) { return entry.second.expired(); });
  auto dialer = std::make_shared<Dialer>(tls, credentials);
  registry->dialers[key] = dialer;
  return dialer;
}

Dialer::Dialer(const TlsOptions& tls, Credentials credentials)
    : tls_(settled(tls)), credentials_(std::move(credentials)), security_(securityFor(tls_)) {}

ChannelPtr Dialer::channelTo(const std::string& address) {
  const std::lock_guard lock(mutex_);
  if (ChannelPtr known = channels_[address].lock()) return known;
  std::erase_if(channels_, [](const auto& entry) { return entry.second.expired(); });
  auto channel = std::make_shared<GrpcChannel>(shared_from_this(), address, connect(address));
  channels_[address] = channel;
  return channel;
}

std::shared_ptr<grpc::Channel> Dialer::connect(const std::string& address) const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 400);
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // Notices a host that vanished without closing its connections.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Only the SDK knows which requests are safe to repeat.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetUserAgentPrefix("gantry-cpp/" GANTRY_VERSION);
  if (!tls_.serverName.empty()) {
    arguments.SetSslTargetNameOverride(tls_.serverName);
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, address);
  }
  return grpc::CreateCustomChannel("dns:///" + address, security_, arguments);
}

std::string Dialer::explainHandshake(const std::string& account) const {
  const auto says = [&](const char* phrase) { return absl::StrContains(account, phrase); };
  if (says("certificate verify failed")) {
    return "its TLS certificate has expired, or is not trusted by " +
           (tls_.caFile.empty() ? "the system's authorities" : wire::quoted(tls_.caFile));
  }
  if (says("Hostname Verification Check failed")) {
    return "its TLS certificate is not for the name " +
           (tls_.serverName.empty() ? "that was dialled" : wire::quoted(tls_.serverName));
  }
  if (says("alert protocol version") || says("wrong version number")) {
    return "it does not speak TLS. See its tlsMode";
  }
  if (says("alert internal error")) {
    return "it turned the TLS connection away, as it does past maxHandshakesPerSecond or "
           "maxConnections";
  }
  if (const std::size_t start = account.find("handshake failed"); start != std::string::npos) {
    return "the TLS " + account.substr(start);
  }
  // In TLS 1.3 the client's part of the handshake ends before its certificate is judged.
  if (says("Socket closed") || says("reset by peer") || says("Broken pipe")) {
    return tls_.keyFile.empty()
               ? "it hung up during the TLS handshake, and may want a client certificate"
               : "it hung up during the TLS handshake, and may not trust the client certificate";
  }
  return {};
}

Result<ChannelPtr> dial(const std::string& address, const ClientOptions& options) {
  if (Status valid = check(options.credentials); !valid) return valid.error();
  if (Status valid = check(options.tls); !valid) return valid.error();
  return Dialer::shared(options.tls, options.credentials)->channelTo(address);
}

}  // namespace sdk
}  // namespace gantry
