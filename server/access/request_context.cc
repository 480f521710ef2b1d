#include "server/access/request_context.h"

#include <utility>
#include <vector>

namespace gantry::access {

Actor RequestContext::actor() const { return identity_ ? guard().actorOf(identity_) : Actor(); }

bool RequestContext::enter() {
  if (access_.entry == Rule::kNoOne) {
    return passes(Error(ErrorCode::kPermissionDenied, "no rule says who may make this call"));
  }
  // A server that is full must still be able to tell a client why.
  if (access_.entry == Rule::kProbe) return true;
  if (access_.entry == Rule::kAnyone) {
    return passes(control_.budget.admit(*this, RequestBudget::kStrangers));
  }
  const net::TcpPeer from = peer();
  if (control_.authenticator.guard() != nullptr && !(authenticate(from) && passes(authorize()))) {
    return false;
  }
  if (!passes(admit(from))) return false;
  if (identity_ && access_.revocation != Rule::kLetsFinish) {
    revocable_ = control_.requests.revocable.insert(control_.requests.revocable.end(), this);
  }
  return true;
}

bool RequestContext::authenticate(const net::TcpPeer& from) {
  const std::string address = control_.proxiedClients.addressOf(from);
  const std::string connection = from.host + ' ' + from.port;
  Claim claim = credentials();
  claim.scheme = access_.scheme;
  claim.method = access_.method;
  claim.address = address;
  claim.connection = connection;
  auto outcome = guard().authenticate(claim);
  if (auto* identity = std::get_if<Identity>(&outcome)) {
    identity_ = std::make_shared<Identity>(std::move(*identity));
    return true;
  }
  const auto& unproven = std::get<Unproven>(outcome);
  if (unproven.stale) {
    noteStaleChallenge();
  } else {
    control_.authenticator.noteDenial(address, access_.method, unproven.why);
  }
  if (unproven.postponed) return passes(Error(ErrorCode::kResourceExhausted, unproven.why));
  refuse({ErrorCode::kPermissionDenied, unproven.why}, Refusal::kUnauthenticated);
  return false;
}

Status RequestContext::admit(const net::TcpPeer& from) {
  // A server that is full must still be able to replicate.
  const bool ofServer = access_.entry == Rule::kServer;
  Status counted = control_.connections.noteUse(from, ofServer);
  if (!counted || ofServer) return counted;
  return control_.budget.admit(*this, identity_ ? identity_->accessKey : "");
}

Status RequestContext::authorize() const {
  Status allowed = guard().authorize(
      *identity_, {access_.entry == Rule::kAccount ? Need::kAccount : Need::kAdmin});
  for (auto need = needs_.begin(); allowed && need != needs_.end(); ++need) {
    allowed = guard().authorize(*identity_, *need);
  }
  if (!allowed) {
    control_.authenticator.noteDenial(clientAddress(), access_.method, allowed.error().message());
  }
  return allowed;
}

Status RequestContext::permit(Needs needs) {
  if (!identity_) return {};
  if (!needs.empty()) needs_ = std::move(needs);
  return authorize();
}

bool RequestContext::passes(const Status& verdict) {
  if (!verdict) refuse(verdict.error(), Refusal::kByErrorCode);
  return verdict.ok();
}

void RequestContext::reauthorize() {
  if (!revocable_ || gone_) return;
  const bool perRequest = access_.revocation == Rule::kRefusesRequests;
  if (perRequest) needs_.clear();
  if (const Status allowed = authorize(); !allowed) {
    refuse(allowed.error(), perRequest ? Refusal::kOutcomeUnknown : Refusal::kByErrorCode);
  }
}

void RequestContext::makeInterruptible() {
  OpenRequests::List& list = control_.requests.interruptible;
  interruptible_ = list.insert(list.end(), this);
}

void RequestContext::awaitProbe(bool waits) {
  constexpr std::size_t kMaxAwaitedProbes = 1024;
  OpenRequests::List& awaited = control_.requests.awaitedProbes;
  unlist(awaited, awaitedProbe_);
  if (!waits || access_.entry != Rule::kProbe) return;
  if (awaited.size() == kMaxAwaitedProbes) {
    RequestContext& oldest = *awaited.front();
    unlist(awaited, oldest.awaitedProbe_);
    oldest.evict();
  }
  awaitedProbe_ = awaited.insert(awaited.end(), this);
}

void RequestContext::markAnswered() {
  keepAcrossRoleChange();
  unlist(control_.requests.revocable, revocable_);
}

void RequestContext::unlist(OpenRequests::List& list, Place& place) {
  if (place) list.erase(*std::exchange(place, std::nullopt));
}

void OpenRequests::interruptAll() {
  while (!interruptible.empty()) {
    RequestContext& request = *interruptible.front();
    request.keepAcrossRoleChange();
    request.interrupt();
  }
}

void OpenRequests::reauthorizeAll() {
  std::vector<std::shared_ptr<RequestContext>> held;  // Ending one request can end others.
  held.reserve(revocable.size());
  for (RequestContext* request : revocable) held.push_back(request->shared_from_this());
  for (const std::shared_ptr<RequestContext>& request : held) request->reauthorize();
}

}  // namespace gantry::access
