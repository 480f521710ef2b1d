#include "server/access/door.h"

#include <fmt/format.h>

#include "server/base/logging.h"
#include "server/grpc/call.h"
#include "server/grpc/tls.h"
#include "wire/proof.h"

namespace gantry::rpc {

Door::Door(const AccessOptions& options, bool callsOthers)
    : clusterAccessKey_(options.acl.clusterAccessKey),
      budget_({.streams = options.maxStreams,
               .streamsOfAccount =
                   options.acl.enabled ? (options.maxStreams + 1) / 2 : options.maxStreams,
               .streamsOfStrangers =
                   options.acl.enabled ? options.maxStreams / 8 + 1 : options.maxStreams,
               .bytes = options.maxBytesInFlight},
              clock_),
      file_(options.acl, callsOthers) {}

Result<std::unique_ptr<Door>> Door::open(const AccessOptions& options, bool callsOthers) {
  if (Status usable = checkTls(options.tls); !usable) return usable.error();
  std::unique_ptr<Door> door(new Door(options, callsOthers));
  auto credentials = rpc::peerCredentials(options.tls);
  if (!credentials) return credentials.error();
  door->peerCredentials_ = std::move(*credentials);
  if (!options.acl.enabled) return door;

  Result<acl::Policy> policy = door->file_.load();
  if (!policy) return policy.error();
  Result<std::string> secret = wire::randomSecret();
  if (!secret) return secret.error();
  door->guard_.emplace(std::move(*policy), door->clock_, std::move(*secret));
  return door;
}

void Door::attach(EventLoop& loop, const std::string& address, bool isLoopback) {
  if (guard_) {
    file_.watch([this, &loop](acl::Policy policy) {
      loop.post([this, policy = std::move(policy)]() mutable { adopt(std::move(policy)); });
    });
  } else if (!isLoopback) {
    broker::logWarning(fmt::format(
        "listening on {} without an ACL: whoever reaches it can read, send and delete everything. "
        "Set aclEnable and aclFile",
        address));
  }
}

void Door::adopt(acl::Policy policy) {
  guard_->adopt(std::move(policy));
  std::vector<std::shared_ptr<Call>> calls;  // Ending one call can end others.
  calls.reserve(revocable.size());
  for (Call* call : revocable) calls.push_back(call->shared_from_this());
  for (const std::shared_ptr<Call>& call : calls) call->reconsider();
  broker::logInfo(
      fmt::format("the ACL file is reloaded, with {} accounts", guard_->policy().accounts.size()));
}

Result<bool> Door::logIn(const Credentials& credentials, std::string_view address, bool ofSession) {
  if (!guard_) return true;
  const auto denial = [&](ErrorCode code, const char* why) {
    noteDenial(address, "an HTTP login", why);
    return Error(code, why);
  };
  const acl::GuessLimits::Source source{.address = address, .accessKey = credentials.accessKey};
  if (!ofSession && logins_.judge(source, clock_.steadyMs()) != acl::GuessLimits::Verdict::kCheck) {
    return denial(ErrorCode::kResourceExhausted, acl::GuessLimits::kRefusal);
  }
  const acl::Account* account = guard_->find(credentials.accessKey);
  const auto mark = [](std::string_view secret) {
    return wire::hmac(wire::Digest::kSha256, "-", secret);
  };
  const bool same = wire::isSameSignature(mark(account != nullptr ? account->secretKey : ""),
                                          mark(credentials.secretKey));
  if (same && account != nullptr) {
    logins_.noteRight(source);
    return account->admin;
  }
  if (!ofSession) logins_.noteWrong(source, clock_.steadyMs());
  return denial(ErrorCode::kPermissionDenied,
                "the access key is unknown, or the secret key is wrong");
}

void Door::noteDenial(std::string_view address, std::string_view method, std::string_view why) {
  ++denials_;
  const std::string name(method.substr(method.rfind('/') + 1));
  denialLog_.warn(name, fmt::format("denied {} from {}: {}", name, address, why));
}

const acl::Account* Door::clusterAccount() const {
  if (!guard_) return nullptr;
  return guard_->find(clusterAccessKey_.empty() ? guard_->policy().firstAdmin : clusterAccessKey_);
}

void Door::noteUnguardedPeer(const std::string& address) {
  if (!unguardedPeers_.insert(address).second) return;
  broker::logWarning(fmt::format(
      "{} has no ACL, so anyone can pose as a broker there. Give every server aclEnable", address));
}

}  // namespace gantry::rpc
