#include "sdk/src/consumer/dispatcher.h"

#include <algorithm>
#include <utility>

#include "sdk/src/consumer/handout.h"
#include "sdk/src/runtime/logging.h"
#include "sdk/src/runtime/runtime.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

constexpr std::string_view kNoReason = "the listener gave no reason";

bool callListener(const ListenerCallbacks& callbacks, const std::vector<ReceivedMessage>& messages,
                  ConsumeContext& context) {
  try {
    return callbacks.consume(messages, context);
  } catch (...) {
    context.setFailureReason(describeCurrentException());
    log(LogLevel::kWarning, "a listener of topic " + wire::quoted(messages.front().topic()) +
                                " threw " + wire::quoted(context.failureReason()));
    return false;
  }
}

}  // namespace

Dispatcher::Dispatcher(Runtime& runtime, const Options& options, ListenerCallbacks callbacks,
                       std::shared_ptr<ConsumerHooks> hooks)
    : runtime_(runtime),
      options_(options),
      hooks_(std::move(hooks)),
      allowance_(options.maxMessages.value_or(UINT64_MAX)),
      callbacks_(std::make_shared<const ListenerCallbacks>(std::move(callbacks))) {}

void Dispatcher::submit(std::shared_ptr<LeasedBatch> batch,
                        std::shared_ptr<OutcomeObserver> observer) {
  std::size_t added = 0;
  {
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    // Workers that exist may all be blocked, so they are not counted on for these chains.
    added = std::min(batch->work().unclaimedChains(), options_.concurrency - workers_);
    workers_ += added;
    jobs_.push_back({std::move(batch), std::move(observer)});
  }
  for (; added > 0; --added) postWorker();
}

void Dispatcher::prune() {
  const std::lock_guard lock(mutex_);
  std::erase_if(jobs_, [](const Job& job) { return job.batch->work().unclaimedChains() == 0; });
}

void Dispatcher::reportRefusal(const Error& error) {
  runtime_.postToPool([self = shared_from_this(), error] {
    const Gate::Pass pass(self->gate_);
    std::unique_lock lock(self->mutex_);
    const auto callbacks = self->callbacks_;
    lock.unlock();
    if (!pass || self->stopped_ || !callbacks->onRefusal) return;
    try {
      callbacks->onRefusal(error);
    } catch (...) {
      log(LogLevel::kError, "onRefusal threw " + wire::quoted(describeCurrentException()));
    }
  });
}

void Dispatcher::stop() {
  gate_.close();
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  jobs_.clear();
}

void Dispatcher::drain(Deadline deadline) {
  gate_.waitUntilIdle(runtime_, deadline);
  std::shared_ptr<const ListenerCallbacks> callbacks;  // Destroyed after the lock is let go.
  const std::lock_guard lock(mutex_);
  callbacks.swap(callbacks_);
}

void Dispatcher::postWorker() {
  runtime_.postToPool([self = shared_from_this()] { self->work(); });
}

bool Dispatcher::hasWork() {
  while (!jobs_.empty() && jobs_.front().batch->work().unclaimedChains() == 0) jobs_.pop_front();
  return !jobs_.empty();
}

void Dispatcher::work() {
  const Gate::Pass pass(gate_);
  std::unique_lock lock(mutex_);
  if (pass && hasWork()) {
    {
      const Job job = jobs_.front();
      const auto callbacks = callbacks_;
      lock.unlock();
      runJob(job, *callbacks);
    }
    lock.lock();
    if (hasWork()) {
      lock.unlock();
      return postWorker();  // Requeue, so that a backlog starves no other client.
    }
  }
  --workers_;
}

void Dispatcher::runJob(const Job& job, const ListenerCallbacks& callbacks) {
  Worklist& work = job.batch->work();
  std::vector<ReceivedMessage> messages;
  for (Worklist::Index next = work.claim(); next != Worklist::kEnd; next = work.claim()) {
    while (next != Worklist::kEnd) {
      next = runCall(*job.batch, next, callbacks, messages);
      job.observer->onCallFinished();
    }
  }
  job.observer->onRunFinished();
}

Worklist::Index Dispatcher::runCall(LeasedBatch& batch, Worklist::Index first,
                                    const ListenerCallbacks& callbacks,
                                    std::vector<ReceivedMessage>& messages) {
  Worklist& work = batch.work();
  const auto giveBack = [&] {
    work.release(first);
    return Worklist::kEnd;
  };
  if (allowance() == 0) return giveBack();

  messages.clear();
  Handout handout(messages, options_.maxBatchSize);
  for (Worklist::Index i = first; i != Worklist::kEnd && !handout.full(); i = work.after(i)) {
    Result<ReceivedMessage> message = batch.message(i);
    if (!message && i != first) break;  // The next call fails this message alone.
    if (!message) {
      log(LogLevel::kWarning, message.error().message());
      return work.fail(
          i, std::make_shared<Failure>(Failure{message.error().message(), options_.suspendTime}));
    }
    handout.add(std::move(*message));
  }
  const std::size_t count = !stopped_ && batch.held(runtime_) ? takeAllowance(messages.size()) : 0;
  if (count == 0) return giveBack();
  while (messages.size() > count) messages.pop_back();

  hooks_->countReceived(messages);
  std::vector<HookState> states;
  if (!hooks_->empty()) {
    for (const ReceivedMessage& message : messages) states.push_back(hooks_->before(message));
  }
  ConsumeContext context;
  const bool succeeded = callListener(callbacks, messages, context);
  const std::size_t consumed = succeeded ? count : std::min(count, context.consumedCount());
  const std::size_t failed =
      context.release() ? 0 : std::min(count - consumed, work.ordered() ? 1 : count);
  const std::string_view reason =
      context.failureReason().empty() ? kNoReason : context.failureReason();
  hooks_->countSettled(consumed, failed);
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (i < consumed) {
      hooks_->after(messages[i], states[i], ConsumeOutcome::kConsumed);
    } else if (i < consumed + failed) {
      hooks_->after(messages[i], states[i], ConsumeOutcome::kFailed, reason);
    } else {
      hooks_->after(messages[i], states[i], ConsumeOutcome::kUnsettled);
    }
  }

  Worklist::Index next = first;
  for (std::size_t i = 0; i < consumed; ++i) next = work.consume(next);
  if (consumed == count) return next;
  if (context.release()) {
    work.release(next);
    return Worklist::kEnd;
  }

  const auto failure = std::make_shared<const Failure>(Failure{
      std::string(reason), context.retryDelay() ? context.retryDelay() : options_.suspendTime,
      context.deadLetter()});
  for (std::size_t i = 0; i < failed; ++i) next = work.fail(next, failure);
  return next;
}

std::size_t Dispatcher::takeAllowance(std::size_t wanted) {
  if (!options_.maxMessages) return wanted;
  std::uint64_t left = allowance_.load();
  std::uint64_t taken = 0;
  do {
    taken = std::min<std::uint64_t>(wanted, left);
  } while (!allowance_.compare_exchange_weak(left, left - taken));
  return taken;
}

}  // namespace gantry::sdk
