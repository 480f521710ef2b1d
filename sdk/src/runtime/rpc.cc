#include "sdk/src/runtime/rpc.h"

#include <fmt/format.h>

#include "wire/rules.h"

namespace gantry::sdk {
namespace {

constexpr const char* kShutDown = "the client was shut down";

}  // namespace

bool Channel::setTrouble(const std::string& trouble, bool ofTls) {
  const std::lock_guard lock(mutex_);
  tlsTrouble_ = ofTls;
  return std::exchange(trouble_, trouble) != trouble;
}

std::string Channel::trouble() const {
  const std::lock_guard lock(mutex_);
  return trouble_;
}

void Channel::noteAdvertised(const std::string& broker) {
  const std::lock_guard lock(mutex_);
  advertisedFor_ = broker;
}

std::string Channel::remedy() const {
  const std::lock_guard lock(mutex_);
  if (tlsTrouble_) return "Check the TLS settings of both sides";
  if (advertisedFor_.empty()) {
    return "Check the endpoint, and that a broker or name server is running there";
  }
  return fmt::format(
      "A broker of group {} advertises that address: check that it is running, and that its "
      "advertiseAddress or brokerIP1 can be reached from this machine",
      wire::quoted(advertisedFor_));
}

std::string Channel::cannotConnect() const {
  const std::string cause = trouble();
  return fmt::format("cannot connect to {}{}. {}", address, cause.empty() ? "" : ": " + cause,
                     remedy());
}

std::string Channel::doesNotAnswer() const {
  if (!trouble().empty()) return cannotConnect() + ".";
  return fmt::format("{} does not answer. {}.", address, remedy());
}

std::string hasNoMaster(const std::string& broker) {
  return fmt::format(
      "broker group {} has no master. Check its brokers with `gantry cluster show`, and start "
      "those that are down.",
      wire::quoted(broker));
}

std::weak_ptr<UnaryCall> Caller::start(const ChannelPtr& channel, const char* method,
                                       const google::protobuf::MessageLite& request,
                                       const CallOptions& options,
                                       google::protobuf::MessageLite& response,
                                       UnaryCall::OnFinished done) {
  const std::uint64_t number = started_++;
  const auto call =
      channel->makeCall(method, request, options, response,
                        [this, self = shared_from_this(), number, done = std::move(done)](
                            const Status& status, bool repeated) mutable {
                          {
                            const std::lock_guard lock(mutex_);
                            calls_.erase(number);
                          }
                          done(status, repeated);
                        });
  {
    const std::lock_guard lock(mutex_);
    calls_.emplace(number, call);
    if (cancelled_) call->cancel(ErrorCode::kCancelled, kShutDown);
  }
  call->start();
  return call;
}

void Caller::abandon(const std::weak_ptr<UnaryCall>& call, std::string cause) {
  if (const auto running = call.lock()) {
    running->cancel(ErrorCode::kUnavailable, std::move(cause));
  }
}

bool Caller::cancelled() {
  const std::lock_guard lock(mutex_);
  return cancelled_;
}

Error Caller::refusal(const v1::Error& error, bool repeated) {
  Error refused = wire::fromProto(error);
  if (!repeated) return refused;
  return {refused.code(),
          "the connection broke after the request was sent, so it may have taken effect. Its "
          "repetition was refused: " +
              refused.message(),
          Error::Effect::kUnknown};
}

void Caller::cancelAll() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  for (const auto& [number, call] : calls_) call->cancel(ErrorCode::kCancelled, kShutDown);
}

}  // namespace gantry::sdk
