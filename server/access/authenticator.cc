#include "server/access/authenticator.h"

#include <fmt/core.h>

#include "server/base/logging.h"
#include "wire/proof.h"

namespace gantry::access {

Status Authenticator::load() {
  if (!options_.enabled) return {};
  Result<Policy> policy = file_.load();
  if (!policy) return policy.error();
  Result<std::string> secret = wire::randomSecret();
  if (!secret) return secret.error();
  guard_.emplace(std::move(*policy), clock_, std::move(*secret));
  return {};
}

void Authenticator::watch(EventLoop& loop, std::function<void()> reloaded) {
  if (!guard_) return;
  file_.watch([this, &loop, reloaded = std::move(reloaded)](Policy policy) {
    loop.post([this, reloaded, policy = std::move(policy)]() mutable {
      guard_->adopt(std::move(policy));
      reloaded();
      logInfo(fmt::format("the ACL file is reloaded, with {} accounts",
                          guard_->policy().accounts.size()));
    });
  });
}

Result<bool> Authenticator::logIn(const Credentials& credentials, std::string_view address,
                                  bool ofSession) {
  if (!guard_) return true;
  const auto denial = [&](ErrorCode code, const char* why) {
    noteDenial(address, "an HTTP login", why);
    return Error(code, why);
  };
  const GuessLimits::Source source{.address = address, .accessKey = credentials.accessKey};
  if (!ofSession && logins_.judge(source, clock_.steadyMs()) != GuessLimits::Verdict::kCheck) {
    return denial(ErrorCode::kResourceExhausted, GuessLimits::kRefusal);
  }
  const Account* account = guard_->find(credentials.accessKey);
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

void Authenticator::noteDenial(std::string_view address, std::string_view method,
                               std::string_view why) {
  ++denials_;
  const std::string name(method.substr(method.rfind('/') + 1));
  denialLog_.warn(name, fmt::format("denied {} from {}: {}", name, address, why));
}

const Account* Authenticator::clusterAccount() const {
  if (!guard_) return nullptr;
  const std::string& key = options_.clusterAccessKey;
  return guard_->find(key.empty() ? guard_->policy().firstAdmin : key);
}

}  // namespace gantry::access
