#include <gantry/push_consumer.h>

#include <mutex>
#include <utility>
#include <vector>

#include "sdk/src/consumer/lifecycle.h"
#include "sdk/src/consumer/push_session.h"
#include "sdk/src/consumer/subscription.h"
#include "sdk/src/runtime/logging.h"
#include "wire/rules.h"

namespace gantry {
namespace {

using sdk::Phase;

constexpr std::size_t kMaxConcurrency = 4096;
constexpr std::size_t kMaxPrefetchMessages = 1 << 20;

struct Listener {
  decltype(sdk::ListenerCallbacks::consume) consume;
  std::size_t maxBatchSize = 1;
  bool orderly = false;
};

template <typename Verdict>
Listener adapt(std::shared_ptr<BasicMessageListener<Verdict>> listener) {
  if (!listener) return {};
  const std::size_t maxBatchSize = listener->maxBatchSize();
  return {[listener = std::move(listener)](const auto& messages, ConsumeContext& context) {
            return listener->consumeMessage(messages, context) == Verdict::kSuccess;
          },
          maxBatchSize, std::is_same_v<Verdict, OrderlyStatus>};
}

void logIfLate(const Status& allowed) {
  if (!allowed) sdk::log(LogLevel::kError, allowed.error().message());
}

Status checkSetup(const ConsumerOptions& options, const sdk::Selectors& selectors,
                  const Listener& listener) {
  if (selectors.empty() || !listener.consume) {
    return Error(ErrorCode::kFailedPrecondition,
                 "call subscribe() and registerMessageListener() before start().");
  }
  for (const Status& status : {
           sdk::checkCount("concurrency", options.concurrency, kMaxConcurrency),
           sdk::checkCount("prefetchMessages", options.prefetchMessages, kMaxPrefetchMessages),
           sdk::checkCount("prefetchBytes", options.prefetchBytes, INT64_MAX),
           sdk::checkCount("maxBatchSize", listener.maxBatchSize, wire::kMaxBatchMessages),
           sdk::checkLength("suspendTime", options.suspendTime, {}, wire::kMaxDelay),
       }) {
    if (!status) return status;
  }
  return {};
}

}  // namespace

class DefaultMQPushConsumer::Impl : public sdk::ConsumerLifecycle {
 public:
  explicit Impl(ConsumerOptions options)
      : ConsumerLifecycle(options), options_(std::move(options)) {}

  void setListener(Listener listener) {
    const std::lock_guard lock(mutex_);
    const Status allowed = checkConfigurable("registerMessageListener()");
    if (allowed) std::swap(listener_, listener);
    logIfLate(allowed);
  }

  Status start() {
    if (Status launched = launch(); !launched) return launched;
    Status joined = board_->awaitStart(
        router_->requestDeadline(),
        [dispatcher = dispatcher_](const Error& error) { dispatcher->reportRefusal(error); });
    if (!joined) shutdown();
    return joined;
  }

  Status waitUntilLive(std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex_);
    if (!board_) return checkPhase(Phase::kStarted);
    lock.unlock();
    return board_->awaitLive(runtime_.deadlineAfter(timeout));
  }

  Status status() const {
    const std::lock_guard lock(mutex_);
    const Status refusal = board_ ? board_->refusal() : Status();
    return refusal.ok() ? misuse_ : refusal;
  }

  void shutdown() {
    std::unique_lock lock(mutex_);
    const Phase phase = std::exchange(phase_, Phase::kShutDown);
    if (!dispatcher_) return;
    if (phase == Phase::kStarted) {
      drainDeadline_ = runtime_.deadlineAfter(options_.drainTimeout);
      dispatcher_->stop();
      board_->noteShutDown();
      // Drain on the event loop, so that the sessions also end when the caller is the listener.
      runtime_.post([subscriptions = std::move(subscriptions_), deadline = drainDeadline_] {
        for (const auto& subscription : subscriptions) {
          for (const auto& session : subscription->stop()) {
            static_cast<sdk::PushSession&>(*session).drain(deadline);
          }
        }
      });
    }
    lock.unlock();
    dispatcher_->drain(drainDeadline_);
    hooks_->hurryTrace();
    if (dispatcher_->insideCallback()) return;
    board_->awaitEnded(router_->requestDeadline());
    hooks_->closeTrace();
    router_->caller().cancelAll();
  }

 private:
  Status launch() {
    const std::lock_guard lock(mutex_);
    if (Status fresh = checkPhase(Phase::kNew); !fresh) return fresh;
    if (Status checked = checkSetup(options_, selectors_, listener_); !checked) return checked;
    const v1::Order order = !listener_.orderly                          ? v1::ORDER_NONE
                            : options_.orderScope == OrderScope::kQueue ? v1::ORDER_QUEUE
                                                                        : v1::ORDER_KEY;
    auto memberships = open(options_, order);
    if (!memberships) return memberships.error();
    board_ = std::make_shared<sdk::SessionBoard>(runtime_);
    dispatcher_ = std::make_shared<sdk::Dispatcher>(
        runtime_,
        sdk::Dispatcher::Options{
            .concurrency = options_.concurrency,
            .maxBatchSize = listener_.maxBatchSize,
            .suspendTime = listener_.orderly ? std::optional(options_.suspendTime) : std::nullopt,
            .maxMessages = options_.maxMessages},
        sdk::ListenerCallbacks{std::move(listener_.consume), std::move(options_.onRefusal)},
        hooks_);
    const auto makeSession = [dispatcher = dispatcher_, chainLength = listener_.maxBatchSize,
                              messages = options_.prefetchMessages,
                              bytes = options_.prefetchBytes](sdk::Session::Setup setup) {
      setup.chainLength = chainLength;
      return std::make_shared<sdk::PushSession>(std::move(setup), dispatcher, messages, bytes);
    };
    for (v1::Membership& membership : *memberships) {
      subscriptions_.push_back(
          sdk::Subscription::start(std::move(membership), router_, board_, makeSession));
    }
    return {};
  }

  ConsumerOptions options_;
  Listener listener_;
  std::vector<std::shared_ptr<sdk::Subscription>> subscriptions_;
  // The fields below are set once, and read without the lock afterwards.
  std::shared_ptr<sdk::SessionBoard> board_;
  std::shared_ptr<sdk::Dispatcher> dispatcher_;
  sdk::Deadline drainDeadline_;
};

DefaultMQPushConsumer::DefaultMQPushConsumer(ConsumerOptions options)
    : impl_(std::make_shared<Impl>(std::move(options))) {}

DefaultMQPushConsumer::DefaultMQPushConsumer(DefaultMQPushConsumer&& other) noexcept = default;

DefaultMQPushConsumer& DefaultMQPushConsumer::operator=(DefaultMQPushConsumer&& other) noexcept {
  if (this != &other) {
    shutdown();
    impl_ = std::move(other.impl_);
  }
  return *this;
}

DefaultMQPushConsumer::~DefaultMQPushConsumer() { shutdown(); }

void DefaultMQPushConsumer::subscribe(std::string topic, MessageSelector selector) {
  if (sdk::checkHandle(impl_.get()))
    logIfLate(impl_->subscribe(std::move(topic), std::move(selector)));
}

void DefaultMQPushConsumer::registerMessageListener(
    std::shared_ptr<MessageListenerConcurrently> listener) {
  if (sdk::checkHandle(impl_.get())) impl_->setListener(adapt<ConsumeStatus>(std::move(listener)));
}

void DefaultMQPushConsumer::registerMessageListener(
    std::shared_ptr<MessageListenerOrderly> listener) {
  if (sdk::checkHandle(impl_.get())) impl_->setListener(adapt<OrderlyStatus>(std::move(listener)));
}

Status DefaultMQPushConsumer::start() { return sdk::invoke(impl_, &Impl::start); }

Status DefaultMQPushConsumer::waitUntilLive(std::chrono::milliseconds timeout) {
  return sdk::invoke(impl_, &Impl::waitUntilLive, timeout);
}

Status DefaultMQPushConsumer::status() const { return sdk::invoke(impl_, &Impl::status); }

ConsumerCounters DefaultMQPushConsumer::counters() const {
  const Result<ConsumerCounters> counted = sdk::invoke(impl_, &Impl::counters);
  return counted ? *counted : ConsumerCounters();
}

void DefaultMQPushConsumer::shutdown() { sdk::retire(impl_); }

}  // namespace gantry
