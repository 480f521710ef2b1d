#include "server/grpc/call.h"

#include <google/protobuf/message.h>

#include "server/access/rocketmq_signature.h"
#include "server/grpc/transport_memory.h"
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

std::string_view Call::header(const char* name) const {
  const auto [first, last] = context_.client_metadata().equal_range(name);
  if (first == last) return {};
  return {std::prev(last)->second.data(), std::prev(last)->second.size()};
}

std::string_view Call::space() const {
  const std::string_view relayed = header(kRelayedNamespaceHeader);
  return relayed.empty() ? header("x-mq-namespace") : relayed;
}

access::Claim Call::credentials() const {
  return {.strict = !header(wire::kStrictHeader).empty(),
          .authorization = header(wire::kAuthorizationHeader),
          .date = header(access::RocketMqSignature::kDateHeader)};
}

void Call::noteStaleChallenge() { addTrailer(wire::kStaleChallengeTrailer); }

void Call::refuse(const Error& why, Refusal kind) {
  switch (kind) {
    case Refusal::kByErrorCode: return turnAway(why, grpcStatusOf(why));
    case Refusal::kUnauthenticated: return turnAway(why, {grpc::UNAUTHENTICATED, why.message()});
    case Refusal::kOutcomeUnknown: return turnAway(why, {grpc::UNAVAILABLE, why.message()});
  }
}

Status Call::permit(const MethodRule::Message& request) {
  access::Needs needs;
  if (identity() != nullptr && rule_.needs) rule_.needs(request, space(), needs);
  return RequestContext::permit(std::move(needs));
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
  markAnswered();
  setUnread(0);
  --loop_.openCalls;
  self_.reset();
}

void Call::onAccepted(bool ok) {
  if (ok) {
    started();
    loop_.transportMemory().fit(loop_.access().connections.used(), loop_.access().budget.streams());
  } else {
    --operations_;  // gRPC reports the end only of a call that has started.
  }
  end();
}

void Call::onDone(bool /*ok*/) {
  giveUp();
  ended();
  end();
}

}  // namespace gantry::rpc
