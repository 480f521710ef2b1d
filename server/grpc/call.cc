#include "server/grpc/call.h"

#include <google/protobuf/message.h>

#include "server/access/door.h"
#include "server/access/rocketmq_signature.h"
#include "server/grpc/transport_memory.h"
#include "server/net/census.h"
#include "server/net/proxied_clients.h"
#include "wire/proof.h"

namespace gantry::rpc {
namespace {

grpc::Status grpcStatusOf(const Error& error) {
  switch (error.code()) {
    case ErrorCode::kResourceExhausted:
    case ErrorCode::kMessageTooLarge: return {grpc::RESOURCE_EXHAUSTED, error.message()};
    case ErrorCode::kInvalidArgument: return {grpc::INTERNAL, error.message()};  // As gRPC has it.
    default: return {grpc::PERMISSION_DENIED, error.message()};
  }
}

}  // namespace

std::string Call::clientAddress() const { return loop_.proxiedClients->addressOf(context_.peer()); }

std::string_view Call::header(const char* name) const {
  const auto [first, last] = context_.client_metadata().equal_range(name);
  if (first == last) return {};
  return {std::prev(last)->second.data(), std::prev(last)->second.size()};
}

std::string_view Call::space() const {
  const std::string_view relayed = header(kRelayedNamespaceHeader);
  return relayed.empty() ? header("x-mq-namespace") : relayed;
}

broker::Actor Call::actor() const {
  return identity_ ? loop_.door->guard()->actorOf(identity_) : broker::Actor();
}

bool Call::enter() {
  if (rule_.entry == Rule::kNoOne) {
    return passes(Error(ErrorCode::kPermissionDenied, "no rule says who may make this call"));
  }
  // A server that is full must still be able to tell a client why.
  if (rule_.entry == Rule::kProbe) return true;
  Door& door = *loop_.door;
  if (rule_.entry == Rule::kAnyone) return passes(door.budget().admit(*this, Budget::kStrangers));
  const std::string peer = context_.peer();
  if (door.guard() != nullptr && !(authenticate(*door.guard(), peer) && passes(authorize()))) {
    return false;
  }
  if (!passes(takePlace(peer))) return false;
  if (identity_ && rule_.revocation != Rule::kLetsFinish) {
    revocable_ = door.revocable.insert(door.revocable.end(), this);
  }
  return true;
}

Status Call::takePlace(const std::string& peer) {
  // A server that is full must still be able to replicate.
  const bool ofServer = rule_.entry == Rule::kServer;
  Status placed = loop_.census->noteUse(TcpPeer::named(peer), ofServer);
  if (!placed || ofServer) return placed;
  Budget& budget = loop_.door->budget();
  loop_.transportMemory->fit(loop_.census->used(), budget.streams());
  return budget.admit(*this, identity_ ? identity_->accessKey : "");
}

bool Call::passes(const Status& verdict) {
  if (!verdict) turnAway(verdict.error(), grpcStatusOf(verdict.error()));
  return verdict.ok();
}

void Call::awaitProbe(bool waits) {
  constexpr std::size_t kMaxAwaitedProbes = 1024;
  std::list<Call*>& awaited = loop_.door->awaitedProbes;
  if (awaitedProbe_) awaited.erase(*std::exchange(awaitedProbe_, std::nullopt));
  if (!waits || rule_.entry != Rule::kProbe) return;
  if (awaited.size() == kMaxAwaitedProbes) {
    Call& oldest = *awaited.front();
    oldest.awaitProbe(false);
    oldest.evict();
  }
  awaitedProbe_ = awaited.insert(awaited.end(), this);
}

bool Call::authenticate(acl::Guard& guard, const std::string& peer) {
  const std::string address = loop_.proxiedClients->addressOf(peer);
  auto outcome = guard.authenticate({.scheme = rule_.scheme,
                                     .method = rule_.method,
                                     .address = address,
                                     .connection = peer,
                                     .strict = !header(wire::kStrictHeader).empty(),
                                     .authorization = header(wire::kAuthorizationHeader),
                                     .date = header(acl::RocketMqSignature::kDateHeader)});
  if (auto* identity = std::get_if<acl::Identity>(&outcome)) {
    identity_ = std::make_shared<acl::Identity>(std::move(*identity));
    return true;
  }
  const auto& unproven = std::get<acl::Unproven>(outcome);
  if (unproven.stale) {
    addTrailer(wire::kStaleChallengeTrailer);
  } else {
    loop_.door->noteDenial(address, rule_.method, unproven.why);
  }
  if (unproven.postponed) return passes(Error(ErrorCode::kResourceExhausted, unproven.why));
  turnAway({ErrorCode::kPermissionDenied, unproven.why}, {grpc::UNAUTHENTICATED, unproven.why});
  return false;
}

Status Call::authorize() const {
  const acl::Guard& guard = *loop_.door->guard();
  Status allowed = guard.authorize(
      *identity_, {rule_.entry == Rule::kAccount ? acl::Need::kAccount : acl::Need::kAdmin});
  for (auto need = needs_.begin(); allowed && need != needs_.end(); ++need) {
    allowed = guard.authorize(*identity_, *need);
  }
  if (!allowed) {
    loop_.door->noteDenial(clientAddress(), rule_.method, allowed.error().message());
  }
  return allowed;
}

Status Call::permit(const Rule::Message& request) {
  if (!identity_) return {};
  Needs needs;
  if (rule_.needs) rule_.needs(request, space(), needs);
  if (!needs.empty()) needs_ = std::move(needs);
  return authorize();
}

bool Call::stillAllowed() {
  if (gone_ || !identity_) return !gone_;
  return passes(authorize());
}

void Call::reconsider() {
  if (!revocable_ || gone_) return;
  if (rule_.revocation == Rule::kRefusesRequests) needs_.clear();
  const Status allowed = authorize();
  if (allowed) return;
  // Its earlier requests may yet take effect, which a denial would rule out.
  turnAway(allowed.error(), rule_.revocation == Rule::kRefusesRequests
                                ? grpc::Status(grpc::UNAVAILABLE, allowed.error().message())
                                : grpcStatusOf(allowed.error()));
}

void Call::censor(Rule::Message& response) const {
  rule_.censor({*loop_.door->guard(), *identity_, needs_}, response);
}

void Call::settle() {
  shelter();
  if (revocable_) loop_.door->revocable.erase(*std::exchange(revocable_, std::nullopt));
}

void Call::evict() {
  giveUp();
  context_.TryCancel();
}

void* Call::await() {
  self_ = shared_from_this();
  ++loop_.openCalls;
  context_.AsyncNotifyWhenDone(done_.tag());
  ++operations_;  // The end of the call, which may be reported before its start.
  return begin(accepted_);
}

void Call::end() {
  if (--operations_ > 0) return;
  settle();
  setUnread(0);
  --loop_.openCalls;
  self_.reset();
}

void Call::onAccepted(bool ok) {
  if (ok) {
    started();
  } else {
    --operations_;  // gRPC reports the end only of a call that has started.
  }
  end();
}

void Call::onDone(bool /*ok*/) {
  gone_ = true;
  ended();
  end();
}

void interruptCalls(EventLoop& loop) {
  while (!loop.interruptible.empty()) {
    Call& call = *static_cast<Call*>(loop.interruptible.front());
    call.shelter();
    call.interrupt();
  }
}

}  // namespace gantry::rpc
