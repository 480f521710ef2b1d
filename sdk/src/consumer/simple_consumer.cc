#include <gantry/simple_consumer.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <utility>

#include "sdk/src/consumer/lifecycle.h"
#include "sdk/src/consumer/settler.h"
#include "sdk/src/consumer/start_rule.h"
#include "sdk/src/runtime/runtime.h"
#include "sdk/src/trace/consumer_hooks.h"
#include "wire/rules.h"

namespace gantry {
namespace {

using namespace std::chrono_literals;
using sdk::Loan;
using sdk::Phase;
using std::chrono::milliseconds;

constexpr const char* kHeartbeat = "/gantry.v1.ConsumerService/Heartbeat";
constexpr milliseconds kMaxAwait = 5min;
/// With several topics or broker groups, how long one is waited on before all are tried again.
constexpr milliseconds kTurn = 200ms;
constexpr milliseconds kPauseAfterSetback = 50ms;

/// One topic on one broker group.
struct Source {
  const v1::Membership* membership;
  std::string broker;
};

milliseconds timeUntil(sdk::Deadline deadline, sdk::Deadline now) {
  return std::max(0ms, std::chrono::ceil<milliseconds>(deadline - now));
}

Error notReceivedError(const ReceivedMessage& message) {
  return {ErrorCode::kInvalidArgument,
          "message " + wire::quoted(message.id()) +
              " did not come from receive() on one of this consumer's topics."};
}

}  // namespace

class SimpleConsumer::Impl : public sdk::ConsumerLifecycle,
                             public std::enable_shared_from_this<Impl> {
 public:
  explicit Impl(SimpleConsumerOptions options)
      : ConsumerLifecycle(options), options_(std::move(options)) {}

  Status start() {
    if (Status launched = launch(); !launched) return launched;
    Status joined = join();
    if (joined) return {};
    if (sdk::isRefusal(joined.error())) {
      shutdown();
      return joined;
    }
    runtime_.sleepUntil(started_ + std::min(sdk::kShortestUnjoinedStart, options_.requestTimeout));
    return {};
  }

  Result<std::vector<ReceivedMessage>> receive(std::size_t maxMessages,
                                               milliseconds invisibleTime) {
    for (const Status& status :
         {checkStarted(), misuse(), sdk::checkCount("maxMessages", maxMessages, sdk::kMaxPerCall),
          checkInvisibleTime(invisibleTime)}) {
      if (!status) return status.error();
    }
    const sdk::Deadline deadline = runtime_.deadlineAfter(options_.awaitDuration);
    std::optional<sdk::Deadline> giveUp;  // Set while no broker answers.
    for (;;) {
      bool answered = false;
      Result<std::vector<ReceivedMessage>> messages =
          tryEach(maxMessages, deadline, invisibleTime, answered);
      if (messages) hooks_->lend(*messages);
      if (messages ? !messages->empty() : !sdk::isUnanswered(messages.error())) return messages;
      const sdk::Deadline now = runtime_.now();
      if (answered) {
        if (now >= deadline) return std::vector<ReceivedMessage>();
        giveUp.reset();
      } else if (!giveUp) {
        giveUp = router_->requestDeadline();
      } else if (now >= *giveUp) {
        return messages;
      }
      if (!messages) runtime_.sleepUntil(runtime_.deadlineAfter(kPauseAfterSetback));
    }
  }

  Status ack(std::span<const ReceivedMessage> messages) {
    if (Status started = checkStarted(); !started) return started;
    Status first;
    std::vector<const ReceivedMessage*> own;
    for (const ReceivedMessage& message : messages) {
      if (received(message)) {
        own.push_back(&message);
      } else if (first.ok()) {
        first = notReceivedError(message);
      }
    }
    const Status settled = settler_->ack(own);
    return first.ok() ? settled : first;
  }

  Status fail(const ReceivedMessage& message, const std::string& reason,
              std::optional<milliseconds> retryDelay) {
    Status valid = sdk::checkLength("retryDelay", retryDelay.value_or(0ms), 0ms, wire::kMaxDelay);
    if (valid) valid = checkReceived(message);
    if (!valid) return valid;
    return settler_->fail(message, reason, retryDelay);
  }

  Status changeInvisibleTime(const ReceivedMessage& message, milliseconds invisibleTime) {
    Status valid = checkInvisibleTime(invisibleTime);
    if (valid) valid = checkReceived(message);
    if (!valid) return valid;
    return settler_->extend(message, invisibleTime);
  }

  void shutdown() {
    std::unique_lock lock(mutex_);
    if (std::exchange(phase_, Phase::kShutDown) != Phase::kStarted) return;
    runtime_.cancel(heartbeatTimer_);
    const std::vector<sdk::ChannelPtr> replicas = joinedReplicas();
    lock.unlock();
    hooks_->closeTrace();
    router_->caller().cancelAll();
    // Where this fails, the membership ends by silence.
    const auto caller = std::make_shared<sdk::Caller>(runtime_);
    std::vector<std::future<Result<v1::Done>>> answers;
    answers.reserve(replicas.size());
    for (const sdk::ChannelPtr& replica : replicas) {
      answers.push_back(sdk::futureOf<v1::Done>([&](auto done) {
        caller->callAsync<v1::Done>(
            replica, kHeartbeat, heartbeat(/*leave=*/true),
            {.deadline = router_->requestDeadline(), .waitForConnection = false}, std::move(done));
      }));
    }
    for (auto& answer : answers) static_cast<void>(runtime_.get(answer));
  }

 private:
  static Status checkInvisibleTime(milliseconds time) {
    return sdk::checkLength("invisibleTime", time, 1ms, wire::kMaxInvisibleTime);
  }

  Status launch() {
    const std::lock_guard lock(mutex_);
    if (Status fresh = checkPhase(Phase::kNew); !fresh) return fresh;
    if (selectors_.empty()) {
      return Error(ErrorCode::kFailedPrecondition, "call subscribe() before start().");
    }
    Status valid = sdk::checkLength("awaitDuration", options_.awaitDuration, 0ms, kMaxAwait);
    if (!valid) return valid;
    auto memberships = open(options_, v1::ORDER_OF_GROUP);
    if (!memberships) return memberships.error();
    started_ = runtime_.now();
    memberships_ = std::move(*memberships);
    settler_ =
        std::make_unique<sdk::Settler>(router_, hooks_, sdk::progressGroup(memberships_.front()));
    scheduleHeartbeat();
    return {};
  }

  Status misuse() const {
    const std::lock_guard lock(mutex_);
    return misuse_;
  }

  [[nodiscard]] bool received(const ReceivedMessage& message) const {
    return !message.receipt().empty() && selectors_.contains(std::string(message.topic()));
  }

  Status checkReceived(const ReceivedMessage& message) const {
    if (Status started = checkStarted(); !started) return started;
    if (!received(message)) return notReceivedError(message);
    return {};
  }

  /// Joins the group with a Receive, which is the only way. Any message that it brings is released,
  /// or, if the answer is lost, returns when its invisible time ends. Without an invisible time,
  /// heartbeats would keep that lease for hours.
  Status join() {
    const Result<std::vector<Source>> sources = findSources();
    if (!sources) return sources.error();
    Status setback;
    for (const Source& source : *sources) {
      const Result<Loan> loan = request(source, 1, 0ms, options_.sessionTimeout);
      if (loan) {
        settler_->release(*loan);
        continue;
      }
      if (!sdk::isUnanswered(loan.error())) return loan.error();
      setback = loan.error();
    }
    return setback;
  }

  Result<std::vector<Source>> findSources() {
    std::vector<Source> sources;
    for (const v1::Membership& membership : memberships_) {
      const Result<sdk::Routes> routes = router_->lookup(
          {.topic = membership.topic(), .create = true}, router_->requestDeadline());
      if (!routes) return routes.error();
      ensureStartRule(membership, *routes);
      for (const sdk::Route& route : **routes) sources.push_back({&membership, route.broker});
    }
    return sources;
  }

  void ensureStartRule(const v1::Membership& membership, const sdk::Routes& routes) {
    if (const std::lock_guard lock(mutex_); startRules_.contains(membership.topic())) return;
    auto made = sdk::futureOf<sdk::StartRule>([&](auto done) {
      sdk::StartRule::make(*router_, membership, routes, started_, std::move(done));
    });
    sdk::StartRule rule = *runtime_.get(made);
    const std::lock_guard lock(mutex_);
    startRules_.emplace(membership.topic(), std::move(rule));
  }

  /// Asks one source at a time, since a second request could lease messages that nobody is waiting
  /// for, and waits only on the last. Returns the first messages, a lasting error, or else what the
  /// last source said. Sets `answered` if any broker was there.
  Result<std::vector<ReceivedMessage>> tryEach(std::size_t maxMessages, sdk::Deadline deadline,
                                               milliseconds invisibleTime, bool& answered) {
    const Result<std::vector<Source>> sources = findSources();
    if (!sources) return sources.error();
    const std::size_t count = sources->size();
    const std::size_t first = turn_++;
    for (std::size_t i = 0;; ++i) {
      const bool last = i + 1 == count;
      const milliseconds wait = std::min(timeUntil(deadline, runtime_.now()), count == 1 ? kMaxAwait
                                                                              : last     ? kTurn
                                                                                         : 0ms);
      const Result<Loan> loan =
          request((*sources)[(first + i) % count], maxMessages, wait, invisibleTime);
      if (!loan) {
        // One broker group may have yet to get the topic. The next lookup tells if it is gone.
        if (loan.error().code() == ErrorCode::kTopicNotFound && router_->hasNameServer()) {
          if (last) return Error(ErrorCode::kUnavailable, loan.error().message());
          continue;
        }
        if (last || !sdk::isUnanswered(loan.error())) return loan.error();
        continue;
      }
      answered = true;
      std::vector<ReceivedMessage> messages = settler_->decode(*loan);
      if (last || !messages.empty()) return messages;
    }
  }

  /// Tries each of the group's replicas once, the master first.
  Result<Loan> request(const Source& source, std::size_t maxMessages, milliseconds wait,
                       milliseconds invisibleTime) {
    const std::string& topic = source.membership->topic();
    v1::ReceiveRequest request;
    *request.mutable_membership() = *source.membership;
    request.set_max_messages(static_cast<std::uint32_t>(maxMessages));
    request.set_wait_ms(wait.count());
    request.set_invisible_ms(invisibleTime.count());
    // A loop over the result would go on to a key's next message after a failure.
    request.set_one_per_key(true);
    request.set_request_id(std::to_string(runtime_.randomNumber()));
    std::unique_lock lock(mutex_);
    const bool late = !tried_.emplace(topic, source.broker).second;
    *request.mutable_membership()->mutable_start() =
        startRules_.at(topic).at(source.broker, late, runtime_.now());
    joined_.try_emplace(source.broker);
    lock.unlock();

    sdk::ChannelPtr slave;
    auto response = router_->callGroup<v1::ReceiveResponse>(
        source.broker, "/gantry.v1.ConsumerService/Receive", request,
        {.call = {router_->requestDeadline() + wait, sdk::CallKind::kIdempotent,
                  /*waitForConnection=*/false},
         .orSlaves = true},
        &slave);
    if (!response) {
      if (!sdk::isUnanswered(response.error()) || !router_->hasNameServer()) router_->forget(topic);
      return response.error();
    }
    lock.lock();
    joined_[source.broker] = slave;
    return Loan{{topic, source.broker, slave ? slave->address : ""}, std::move(*response)};
  }

  [[nodiscard]] v1::HeartbeatRequest heartbeat(bool leave) const {
    v1::HeartbeatRequest request;
    request.set_group(sdk::progressGroup(memberships_.front()));
    request.set_member(memberships_.front().member());
    request.set_leave(leave);
    return request;
  }

  /// Needs `mutex_`.
  [[nodiscard]] std::vector<sdk::ChannelPtr> joinedReplicas() const {
    std::vector<sdk::ChannelPtr> replicas;
    for (const auto& [broker, slave] : joined_) {
      sdk::ChannelPtr replica = slave ? slave : router_->masterOf(broker);
      if (replica) replicas.push_back(std::move(replica));
    }
    return replicas;
  }

  /// Keeps this member's filter in force between calls of receive(). Needs `mutex_`.
  void scheduleHeartbeat() {
    heartbeatTimer_ = runtime_.runAfter(options_.sessionTimeout / 4, [self = shared_from_this()] {
      const std::lock_guard lock(self->mutex_);
      if (self->phase_ != Phase::kStarted) return;
      self->scheduleHeartbeat();
      for (const sdk::ChannelPtr& replica : self->joinedReplicas()) {
        self->router_->caller().callAsync<v1::Done>(
            replica, kHeartbeat, self->heartbeat(/*leave=*/false),
            {.deadline = self->router_->requestDeadline(), .waitForConnection = false},
            [](const Result<v1::Done>&) {});
      }
    });
  }

  SimpleConsumerOptions options_;
  std::map<std::string, sdk::StartRule> startRules_;     ///< By topic.
  std::set<std::pair<std::string, std::string>> tried_;  ///< Topics and broker groups.
  /// The broker groups that were asked for messages, each with the slave that answered last, or
  /// null for the master.
  std::map<std::string, sdk::ChannelPtr> joined_;
  sdk::Timer heartbeatTimer_;
  std::atomic<std::size_t> turn_ = 0;
  // The fields below do not change after start(), and are then read without the lock.
  sdk::Deadline started_;
  std::vector<v1::Membership> memberships_;
  std::unique_ptr<sdk::Settler> settler_;
};

SimpleConsumer::SimpleConsumer(SimpleConsumerOptions options)
    : impl_(std::make_shared<Impl>(std::move(options))) {}

SimpleConsumer::SimpleConsumer(SimpleConsumer&& other) noexcept = default;

SimpleConsumer& SimpleConsumer::operator=(SimpleConsumer&& other) noexcept {
  if (this != &other) {
    shutdown();
    impl_ = std::move(other.impl_);
  }
  return *this;
}

SimpleConsumer::~SimpleConsumer() { shutdown(); }

void SimpleConsumer::subscribe(std::string topic, MessageSelector selector) {
  if (sdk::checkHandle(impl_.get()))
    static_cast<void>(impl_->subscribe(std::move(topic), std::move(selector)));
}

Status SimpleConsumer::start() { return sdk::invoke(impl_, &Impl::start); }

Result<std::vector<ReceivedMessage>> SimpleConsumer::receive(std::size_t maxMessages,
                                                             milliseconds invisibleTime) {
  return sdk::invoke(impl_, &Impl::receive, maxMessages, invisibleTime);
}

Status SimpleConsumer::ack(const ReceivedMessage& message) {
  return sdk::invoke(impl_, &Impl::ack, std::span(&message, 1));
}

Status SimpleConsumer::ack(const std::vector<ReceivedMessage>& messages) {
  return sdk::invoke(impl_, &Impl::ack, std::span(messages));
}

Status SimpleConsumer::fail(const ReceivedMessage& message, const std::string& reason,
                            std::optional<milliseconds> retryDelay) {
  return sdk::invoke(impl_, &Impl::fail, message, reason, retryDelay);
}

Status SimpleConsumer::changeInvisibleTime(const ReceivedMessage& message,
                                           milliseconds invisibleTime) {
  return sdk::invoke(impl_, &Impl::changeInvisibleTime, message, invisibleTime);
}

ConsumerCounters SimpleConsumer::counters() const {
  const Result<ConsumerCounters> counted = sdk::invoke(impl_, &Impl::counters);
  return counted ? *counted : ConsumerCounters();
}

void SimpleConsumer::shutdown() { sdk::retire(impl_); }

}  // namespace gantry
