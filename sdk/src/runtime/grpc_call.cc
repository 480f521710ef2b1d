#include <algorithm>
#include <optional>

#include "sdk/src/runtime/event_loop.h"
#include "sdk/src/runtime/grpc_channel.h"

namespace gantry::sdk {

using google::protobuf::MessageLite;
using namespace std::chrono_literals;

namespace {

/// Sends only over a connection that is up, which is what lets a failure say "no effect".
/// Its Caller owns it until finish(), and it has one operation pending until then.
class GrpcCall final : public UnaryCall, public std::enable_shared_from_this<GrpcCall> {
 public:
  GrpcCall(std::shared_ptr<GrpcChannel> channel, const char* method, const MessageLite& request,
           const CallOptions& options, MessageLite& response, OnFinished done)
      : channel_(std::move(channel)),
        method_(method),
        request_(serialize(request)),
        options_(options),
        response_(response),
        done_(std::move(done)) {}

  void start() override {
    const std::lock_guard lock(mutex_);
    if (cancelled_) return failSoon(*cancelled_);
    const Deadline now = Clock::now();
    const grpc_connectivity_state state = channel_->transport->GetState(/*try_to_connect=*/true);
    if (state == GRPC_CHANNEL_READY) {
      channel_->noteConnected();
      if (now < options_.deadline) return send();
      return failSoon(explain({grpc::DEADLINE_EXCEEDED, ""}, channel_->address));
    }
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE && !diagnosed_) {
      channel_->missedAt = now;
      // gRPC tells the cause only to a call, which it fails at once. This one is harmless.
      return newExchange().startChallenge(*channel_, diagnosis_.tag());
    }
    if (now >= options_.deadline ||
        (state == GRPC_CHANNEL_TRANSIENT_FAILURE && !options_.waitForConnection)) {
      return failSoon({ErrorCode::kUnavailable, channel_->cannotConnect()});
    }
    // A watch cannot be cancelled, so each is short.
    channel_->transport->NotifyOnStateChange(state,
                                             toGrpcTime(std::min(options_.deadline, now + 100ms)),
                                             &completionQueue(), stateChanged_.tag());
  }

  void cancel(ErrorCode code, std::string cause) override {
    const std::lock_guard lock(mutex_);
    cancelled_ = {code, std::move(cause)};
    if (exchange_) exchange_->context.TryCancel();
  }

 private:
  static constexpr int kMaxChallenges = 5;

  Exchange& newExchange() {
    exchange_.emplace().context.set_deadline(toGrpcTime(options_.deadline));
    return *exchange_;
  }

  void send() {
    std::optional<GrpcChannel::Ticket> ticket = channel_->takeTicket(std::exchange(fetched_, {}));
    if (!ticket) return newExchange().startChallenge(*channel_, challenged_.tag());
    ++sends_;
    challenge_ = std::move(ticket->challenge);
    Exchange& exchange = newExchange();
    channel_->sign(exchange.context, method_, challenge_, ticket->count);
    exchange.start(*channel_, method_, request_, answered_.tag());
  }

  void onStateChanged(bool /*ok*/) {
    diagnosed_ = false;
    start();
  }

  void onDiagnosed(bool /*ok*/) {
    std::unique_lock lock(mutex_);
    diagnosed_ = true;
    lock.unlock();
    channel_->noteFailure(exchange_->status);
    start();
  }

  void onChallenged(bool /*ok*/) {
    std::unique_lock lock(mutex_);
    fetched_ = exchange_->challenge();
    if (!fetched_) {
      return retryOrFail(explain(exchange_->status, channel_->address), /*repeatable=*/true);
    }
    lock.unlock();
    start();
  }

  void onAnswered(bool /*ok*/) {
    std::unique_lock lock(mutex_);
    if (exchange_->parse(response_)) {
      lock.unlock();
      return finish({});
    }
    const CallFailure failure = explain(exchange_->status, channel_->address);
    if (failure.turnedAway()) --sends_;
    if (!channel_->hasCredentials() ||
        !wantsNewChallenge(exchange_->status, exchange_->context, challenge_)) {
      return retryOrFail(failure, options_.kind != CallKind::kOnce);
    }
    channel_->dropChallenge(challenge_);
    if (++staleChallenges_ == kMaxChallenges) return failSoon(failure);
    lock.unlock();
    start();
  }

  void retryOrFail(const CallFailure& failure, bool repeatable) {
    if (cancelled_ ||
        (failure.code == ErrorCode::kUnavailable && repeatable && options_.waitForConnection)) {
      EventLoop::instance().runAt(Clock::now() + (cancelled_ ? 0ms : 20ms), [this] { start(); });
    } else {
      failSoon(failure);
    }
  }

  void failSoon(const CallFailure& failure) {
    const bool unknown = sends_ > 0 && options_.kind != CallKind::kReadOnly;
    Error error(failure.code,
                failure.cause + (unknown ? ". The request may have taken effect." : "."),
                unknown ? Error::Effect::kUnknown : Error::Effect::kNone);
    EventLoop::instance().post([this, error = std::move(error)] { finish(error); });
  }

  void finish(const Status& status) {
    const std::shared_ptr<UnaryCall> self = shared_from_this();
    std::exchange(done_, nullptr)(status, sends_ > 1 && options_.kind != CallKind::kReadOnly);
  }

  const std::shared_ptr<GrpcChannel> channel_;
  const char* const method_;
  const grpc::ByteBuffer request_;
  const CallOptions options_;
  MessageLite& response_;
  OnFinished done_;
  CompletionOf<GrpcCall, &GrpcCall::onStateChanged> stateChanged_{*this};
  CompletionOf<GrpcCall, &GrpcCall::onDiagnosed> diagnosis_{*this};
  CompletionOf<GrpcCall, &GrpcCall::onChallenged> challenged_{*this};
  CompletionOf<GrpcCall, &GrpcCall::onAnswered> answered_{*this};

  std::mutex mutex_;
  std::optional<Exchange> exchange_;
  std::optional<std::string> fetched_;
  std::string challenge_;    ///< The challenge of the last send.
  std::uint64_t sends_ = 0;  ///< Excludes sends that the server turned away.
  int staleChallenges_ = 0;
  bool diagnosed_ = false;
  std::optional<CallFailure> cancelled_;
};

}  // namespace

std::shared_ptr<UnaryCall> GrpcChannel::makeCall(const char* method, const MessageLite& request,
                                                 const CallOptions& options, MessageLite& response,
                                                 UnaryCall::OnFinished done) {
  return std::make_shared<GrpcCall>(self(), method, request, options, response, std::move(done));
}

}  // namespace gantry::sdk
