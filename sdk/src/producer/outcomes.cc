#include "sdk/src/producer/outcomes.h"

#include "sdk/src/runtime/logging.h"
#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {
namespace {

void fill(SendResult& result, const v1::Receipt& receipt, std::uint32_t position, MessageId id) {
  if (receipt.message_id().empty()) {
    const MessageId::Text text = id.text();
    result.messageId.assign(text.data(), text.size());
  } else {
    result.messageId = receipt.message_id();
  }
  result.queue = receipt.queue();
  result.offset = receipt.has_offset() ? std::optional(receipt.offset() + position) : std::nullopt;
  result.duplicate = receipt.duplicate();
  result.recallHandle = receipt.recall_handle();
  result.dueTime =
      receipt.due_time_ms() != 0 ? std::optional(fromEpochMs(receipt.due_time_ms())) : std::nullopt;
  result.transactionId = receipt.transaction_id();
}

template <typename Completion>
Completion* completionOf(PendingSend& send) {
  if constexpr (std::is_same_v<Completion, HookedSend>) {
    return send.hooked.get();
  } else {
    return std::get_if<Completion>(&send.completion);
  }
}

/// Calls `visit(completion, result)` for each send that has a `Completion`. One result is reused
/// throughout, which saves an allocation a message.
template <typename Completion, typename Visit>
void forEachResult(Outcome& outcome, const Visit& visit) {
  Result<SendResult> result = outcome.error ? Result<SendResult>(*outcome.error) : SendResult();
  if (result) {
    result->broker = outcome.broker;
    result->spooled = outcome.spooled;
  }
  const auto& receipts = outcome.response.receipts();
  auto receipt = receipts.begin();
  std::uint32_t position = 0;
  for (PendingSend& send : outcome.sends) {
    const bool covered = receipt != receipts.end();
    auto* const completion = completionOf<Completion>(send);
    if (completion != nullptr && !send.finished) {
      if (result) {
        fill(*result, covered ? *receipt : v1::Receipt::default_instance(), position, send.id);
      }
      visit(*completion, result);
    }
    if (covered && ++position >= receipt->count()) {
      ++receipt;
      position = 0;
    }
  }
}

}  // namespace

void wakeWaiters(Outcome& outcome) {
  if (outcome.hooked) {
    forEachResult<HookedSend>(outcome, [](HookedSend& hooked, const Result<SendResult>& result) {
      hooked.stopClock();
      if (!hooked.holdsApplicationCode()) hooked.finish(result);
    });
  }
  forEachResult<BlockedSender*>(
      outcome,
      [](BlockedSender* sender, const Result<SendResult>& result) { sender->complete(result); });
  if (outcome.breach) return;
  forEachResult<SendPromise>(outcome, [](SendPromise& promise, const Result<SendResult>& result) {
    promise.complete(result);
  });
}

void failOrderedFuture(Outcome& outcome) {
  if (auto* const promise = completionOf<SendPromise>(outcome.sends.front())) {
    promise->fail(*outcome.error, outcome.breach);
  }
}

void CallbackQueue::push(Outcome outcome) {
  std::unique_lock lock(mutex_);
  const bool running = pushed_ != done_;
  pushed_ += outcome.sends.size();
  outcomes_.push_back(std::move(outcome));
  lock.unlock();
  if (!running) runtime_.postToPool([self = shared_from_this()] { self->runNext(); });
}

void CallbackQueue::runNext() {
  std::unique_lock lock(mutex_);
  std::deque<Outcome> outcomes = std::exchange(outcomes_, {});
  for (Outcome& outcome : outcomes) {
    lock.unlock();
    if (outcome.hooked) {
      forEachResult<HookedSend>(outcome, [&](HookedSend& hooked, const auto& result) {
        if (!hooked.holdsApplicationCode()) return;
        if (const Gate::Pass pass(gate_); pass) hooked.finish(result);
      });
    }
    forEachResult<SendCallback>(outcome, [&](SendCallback& callback, const auto& result) {
      const Gate::Pass pass(gate_);
      if (!pass) return;
      if (outcome.breach) outcome.breach->callbacksKnow = true;
      try {
        // Destroyed within the pass, because what it owns may own the producer.
        std::exchange(callback, nullptr)(result);
      } catch (...) {
        log(LogLevel::kError, "a send callback threw: " + describeCurrentException());
      }
      if (!outcome.breach) return;
      outcome.breach->told = true;
      --outcome.breach->callbacksOwed;
    });
    const std::size_t count = outcome.sends.size();
    {
      const Gate::Pass pass(gate_);
      outcome.sends = std::vector<PendingSend>();
    }
    lock.lock();
    done_ += count;
    progressed_.notify_all();
    // From here on, a push starts the next run.
    if (pushed_ == done_) return;
  }
  lock.unlock();
  runtime_.postToPool([self = shared_from_this()] { self->runNext(); });
}

bool CallbackQueue::waitForRoom(Deadline deadline) {
  if (hasRoom() || gate_.heldByThisThread()) return true;
  std::unique_lock lock(mutex_);
  return runtime_.waitUntil(progressed_, lock, deadline, [&] { return closed_ || hasRoom(); });
}

bool CallbackQueue::drain(Deadline deadline) {
  if (gate_.heldByThisThread()) return true;
  std::unique_lock lock(mutex_);
  const std::uint64_t target = pushed_;
  return runtime_.waitUntil(progressed_, lock, deadline,
                            [&] { return closed_ || done_ >= target; });
}

void CallbackQueue::close(Deadline deadline) {
  gate_.close();
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    progressed_.notify_all();
  }
  if (!gate_.waitUntilIdle(runtime_, deadline)) {
    log(LogLevel::kWarning, "a send callback is still running after the producer's drainTimeout");
  }
}

}  // namespace gantry::sdk
