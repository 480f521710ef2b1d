#include <gantry/pull_consumer.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <utility>

#include "sdk/src/consumer/assigned_source.h"
#include "sdk/src/consumer/lifecycle.h"
#include "sdk/src/consumer/subscribed_source.h"
#include "sdk/src/runtime/conversions.h"
#include "sdk/src/trace/polled_messages.h"
#include "wire/rules.h"

namespace gantry {

using sdk::Phase;

class DefaultLitePullConsumer::Impl : public sdk::ConsumerLifecycle {
 public:
  explicit Impl(PullConsumerOptions options)
      : ConsumerLifecycle(options), options_(std::move(options)) {}

  Status start() {
    if (Status launched = launch(); !launched) return launched;
    Status joined = subscribed_ ? subscribed_->awaitStart() : Status();
    if (!joined) shutdown(/*asked=*/false);
    return joined;
  }

  Result<std::vector<MessageQueue>> fetchMessageQueues(const std::string& topic) {
    if (const Status started = checkStarted(); !started) return started.error();
    if (const Status valid = wire::checkTopicName(topic); !valid) return valid.error();
    router_->forget(topic);
    const Result<sdk::Routes> routes = router_->lookup({topic}, router_->requestDeadline());
    if (!routes) return routes.error();
    std::vector<MessageQueue> queues;
    for (const sdk::Route& route : **routes) {
      for (std::uint32_t id = 0; id < route.queues; ++id) {
        queues.push_back({topic, id, route.broker});
      }
    }
    return queues;
  }

  Status assign(std::vector<MessageQueue> queues, const MessageSelector& selector) {
    if (Status usable = checkAssignMode("assign()"); !usable) return usable;
    if (options_.messageModel == MessageModel::kBroadcasting) {
      return Error(ErrorCode::kInvalidArgument,
                   "assign() does not go with kBroadcasting: an assigned consumer already reads "
                   "every message of its queues. Give it a group of its own for its offsets.");
    }
    for (MessageQueue& queue : queues) {
      Result<MessageQueue> resolved = resolve(queue);
      if (!resolved) return resolved.error();
      queue = std::move(*resolved);
    }
    return assigned_->assign(queues, selector);
  }

  Result<std::vector<ReceivedMessage>> poll(std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex_);
    if (const Status started = checkPhase(Phase::kStarted); !started) {
      return started.error();
    }
    if (!misuse_) return misuse_.error();
    lock.unlock();
    if (options_.autoCommit) polled_->finish(polled_->takeOwn(), ConsumeOutcome::kConsumed);
    Result<std::vector<ReceivedMessage>> messages = source_->poll(runtime_.deadlineAfter(timeout));
    if (messages) polled_->add(*messages);
    return messages;
  }

  Status commit() {
    if (Status started = checkStarted(); !started) return started;
    if (Status named = checkGroup("commit()"); !named) return named;
    sdk::PolledMessages::Run run = polled_->take();
    Status committed = source_->commit();
    polled_->finish(std::move(run), outcomeOf(committed.ok()));
    return committed;
  }

  Status seekOffset(const MessageQueue& given, std::uint64_t offset) {
    const Result<MessageQueue> queue = resolve(given);
    if (!queue) return queue.error();
    const Result<std::uint64_t> first = offsetAt(*queue, StartPosition::first());
    if (!first) return first.error();
    const Result<std::uint64_t> end = offsetAt(*queue, StartPosition::last());
    if (!end) return end.error();
    return seek(*queue, std::min(std::max(offset, *first), *end));
  }

  Status seekPosition(const MessageQueue& given, StartPosition position) {
    const Result<MessageQueue> queue = resolve(given);
    if (!queue) return queue.error();
    const Result<std::uint64_t> offset = offsetAt(*queue, position);
    return offset ? seek(*queue, *offset) : offset.status();
  }

  Result<std::uint64_t> committed(const MessageQueue& given) {
    const Result<MessageQueue> queue = resolve(given);
    if (!queue) return queue.error();
    if (const Status named = checkGroup("committed()"); !named) return named.error();
    v1::GetOffsetsRequest request;
    request.set_topic(queue->topic);
    request.set_group(progressGroup_);
    const Result<v1::GetOffsetsResponse> found = sdk::getOffsets(*router_, queue->broker, request);
    if (!found) return found.error();
    if (found->from_group()) return sdk::offsetOf(*found, *queue);
    return Error(ErrorCode::kNotFound, "group " + wire::quoted(progressGroup_) +
                                           " has no progress in " + wire::quoted(queue->topic));
  }

  Status setPaused(bool paused) {
    if (Status started = checkStarted(); !started) return started;
    source_->setPaused(paused);
    return {};
  }

  Status setQueuesPaused(const std::vector<MessageQueue>& queues, bool paused) {
    if (Status usable = checkAssignMode("Pausing single queues"); !usable) return usable;
    return assigned_->setPaused(queues, paused);
  }

  Result<std::uint64_t> expiredCount() const {
    const std::lock_guard lock(mutex_);
    return assigned_ ? assigned_->expiredCount() : 0;
  }

  /// `asked`: the application has called shutdown(). A destructor also runs when a loop returns
  /// with an error, so it says nothing about the work on the last poll.
  void shutdown(bool asked) {
    std::unique_lock lock(mutex_);
    phase_ = Phase::kShutDown;
    if (source_ == nullptr) return;
    lock.unlock();
    // An exception that unwinds a scope guard has cut the work on the last poll short.
    const bool commitPolled = asked && options_.autoCommit && std::uncaught_exceptions() == 0;
    source_->shutdown(commitPolled);
    polled_->finish(polled_->takeOwn(), outcomeOf(commitPolled));
    polled_->finish(polled_->take(), ConsumeOutcome::kUnsettled);
    hooks_->closeTrace();
    router_->caller().cancelAll();
  }

 private:
  static ConsumeOutcome outcomeOf(bool committed) {
    return committed ? ConsumeOutcome::kConsumed : ConsumeOutcome::kUnsettled;
  }

  Status seek(const MessageQueue& queue, std::uint64_t offset) {
    Status sought = source_->seek(queue, offset);
    // An assigned queue's new position takes the place of what was polled in the next commit.
    if (sought) polled_->finish(polled_->take(queue), outcomeOf(assigned_ && options_.autoCommit));
    return sought;
  }

  Status launch() {
    const std::lock_guard lock(mutex_);
    if (Status fresh = checkPhase(Phase::kNew); !fresh) return fresh;
    if (Status size =
            sdk::checkCount("maxPollMessages", options_.maxPollMessages, sdk::kMaxPerCall);
        !size) {
      return size;
    }
    if (options_.autoCommit) {
      if (Status name = wire::checkGroupName(options_.group); !name) return name;
    }
    auto memberships = open(options_, v1::ORDER_OF_GROUP);
    if (!memberships) return memberships.error();
    polled_ = std::make_unique<sdk::PolledMessages>(hooks_);
    if (memberships->empty()) {
      progressGroup_ = options_.group;
      assigned_ = std::make_shared<sdk::AssignedSource>(options_, router_);
      source_ = assigned_.get();
    } else {
      progressGroup_ = sdk::progressGroup(memberships->front());
      subscribed_ =
          std::make_unique<sdk::SubscribedSource>(options_, router_, std::move(*memberships));
      source_ = subscribed_.get();
    }
    return {};
  }

  Status checkGroup(const std::string& call) const {
    if (!options_.group.empty()) return {};
    return Error(ErrorCode::kFailedPrecondition,
                 call + " needs a group to keep the offsets. Set `group` in the options.");
  }

  Status checkAssignMode(const std::string& what) const {
    if (Status started = checkStarted(); !started || assigned_) return started;
    return Error(ErrorCode::kFailedPrecondition,
                 what + " does not go with subscribe(), where the broker chooses the queues.");
  }

  Result<MessageQueue> resolve(const MessageQueue& queue) {
    if (const Status started = checkStarted(); !started) return started.error();
    return sdk::resolve(*router_, queue);
  }

  Result<std::uint64_t> offsetAt(const MessageQueue& queue, StartPosition position) {
    v1::GetOffsetsRequest request;
    request.set_topic(queue.topic);
    sdk::toProto(position, *request.mutable_position());
    const Result<v1::GetOffsetsResponse> found = sdk::getOffsets(*router_, queue.broker, request);
    if (!found) return found.error();
    return sdk::offsetOf(*found, queue);
  }

  PullConsumerOptions options_;
  // The fields below are set once, and read without the lock afterwards.
  std::unique_ptr<sdk::PolledMessages> polled_;
  std::string progressGroup_;
  std::unique_ptr<sdk::SubscribedSource> subscribed_;
  std::shared_ptr<sdk::AssignedSource> assigned_;
  sdk::PullSource* source_ = nullptr;  ///< Whichever of the two exists.
};

DefaultLitePullConsumer::DefaultLitePullConsumer(PullConsumerOptions options)
    : impl_(std::make_shared<Impl>(std::move(options))) {}

DefaultLitePullConsumer::DefaultLitePullConsumer(DefaultLitePullConsumer&& other) noexcept =
    default;

DefaultLitePullConsumer& DefaultLitePullConsumer::operator=(
    DefaultLitePullConsumer&& other) noexcept {
  if (this != &other) {
    sdk::retire(impl_, /*asked=*/false);
    impl_ = std::move(other.impl_);
  }
  return *this;
}

DefaultLitePullConsumer::~DefaultLitePullConsumer() { sdk::retire(impl_, /*asked=*/false); }

void DefaultLitePullConsumer::subscribe(std::string topic, MessageSelector selector) {
  if (sdk::checkHandle(impl_.get()))
    static_cast<void>(impl_->subscribe(std::move(topic), std::move(selector)));
}

Status DefaultLitePullConsumer::start() { return sdk::invoke(impl_, &Impl::start); }

Result<std::vector<MessageQueue>> DefaultLitePullConsumer::fetchMessageQueues(
    const std::string& topic) {
  return sdk::invoke(impl_, &Impl::fetchMessageQueues, topic);
}

Status DefaultLitePullConsumer::assign(const std::vector<MessageQueue>& queues,
                                       const MessageSelector& selector) {
  return sdk::invoke(impl_, &Impl::assign, queues, selector);
}

Result<std::vector<ReceivedMessage>> DefaultLitePullConsumer::poll(
    std::chrono::milliseconds timeout) {
  return sdk::invoke(impl_, &Impl::poll, timeout);
}

Status DefaultLitePullConsumer::commit() { return sdk::invoke(impl_, &Impl::commit); }

Status DefaultLitePullConsumer::seek(const MessageQueue& queue, std::uint64_t offset) {
  return sdk::invoke(impl_, &Impl::seekOffset, queue, offset);
}

Status DefaultLitePullConsumer::seek(const MessageQueue& queue, StartPosition position) {
  return sdk::invoke(impl_, &Impl::seekPosition, queue, position);
}

Result<std::uint64_t> DefaultLitePullConsumer::committed(const MessageQueue& queue) {
  return sdk::invoke(impl_, &Impl::committed, queue);
}

Status DefaultLitePullConsumer::pause() { return sdk::invoke(impl_, &Impl::setPaused, true); }

Status DefaultLitePullConsumer::pause(const std::vector<MessageQueue>& queues) {
  return sdk::invoke(impl_, &Impl::setQueuesPaused, queues, true);
}

Status DefaultLitePullConsumer::resume() { return sdk::invoke(impl_, &Impl::setPaused, false); }

Status DefaultLitePullConsumer::resume(const std::vector<MessageQueue>& queues) {
  return sdk::invoke(impl_, &Impl::setQueuesPaused, queues, false);
}

std::uint64_t DefaultLitePullConsumer::expiredCount() const {
  const Result<std::uint64_t> count = sdk::invoke(impl_, &Impl::expiredCount);
  return count ? *count : 0;
}

ConsumerCounters DefaultLitePullConsumer::counters() const {
  const Result<ConsumerCounters> counted = sdk::invoke(impl_, &Impl::counters);
  return counted ? *counted : ConsumerCounters();
}

void DefaultLitePullConsumer::shutdown() { sdk::retire(impl_, /*asked=*/true); }

}  // namespace gantry
