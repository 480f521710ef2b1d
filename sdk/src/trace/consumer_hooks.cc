#include "sdk/src/trace/consumer_hooks.h"

#include <utility>

#include "sdk/src/message/message_access.h"
#include "sdk/src/trace/reporter.h"

namespace gantry::sdk {

ConsumerHooks::ConsumerHooks(GroupOptions& options, const std::shared_ptr<Router>& router,
                             const std::string& client)
    : group_(options.group),
      tracer_(options.enableMsgTrace ? std::make_shared<Tracer>(router, client) : nullptr),
      chain_(std::exchange(options.consumeMessageHooks, {}), tracer_) {}

ConsumerHooks::Tally& ConsumerHooks::tallyOfThisThread() {
  static std::atomic<std::size_t> threads = 0;
  thread_local const std::size_t number = threads++;
  return tallies_[number % tallies_.size()];
}

void ConsumerHooks::countReceived(std::span<const ReceivedMessage> messages) {
  std::size_t bytes = 0;
  for (const ReceivedMessage& message : messages) bytes += message.body().size();
  Tally& tally = tallyOfThisThread();
  tally.received += messages.size();
  tally.receivedBytes += bytes;
}

void ConsumerHooks::countSettled(std::size_t consumed, std::size_t failed) {
  Tally& tally = tallyOfThisThread();
  if (consumed > 0) tally.consumed += consumed;
  if (failed > 0) tally.failed += failed;
}

ConsumerCounters ConsumerHooks::counters() const {
  ConsumerCounters counters;
  for (const Tally& tally : tallies_) {
    counters.consumed += tally.consumed;
    counters.failedAttempts += tally.failed;
    counters.received += tally.received;
    counters.receivedBytes += tally.receivedBytes;
  }
  counters.hookFailures = chain_.failures();
  if (tracer_) tracer_->reporter().addTo(counters);
  return counters;
}

HookState ConsumerHooks::before(const ReceivedMessage& message) {
  HookState state;
  ConsumeMessageContext context{{group_}, message};
  chain_.before("consumeMessageBefore", state, context,
                [&](ConsumeMessageHook& hook) { hook.consumeMessageBefore(context); });
  return state;
}

void ConsumerHooks::after(const ReceivedMessage& message, HookState& state, ConsumeOutcome outcome,
                          std::string_view failureReason) {
  ConsumeMessageContext context{{group_}, message, outcome, failureReason};
  context.duration = state.elapsed();
  chain_.after("consumeMessageAfter", state, context,
               [&](ConsumeMessageHook& hook) { hook.consumeMessageAfter(context); });
}

void ConsumerHooks::lend(std::span<const ReceivedMessage> messages) {
  countReceived(messages);
  if (empty()) return;
  for (const ReceivedMessage& message : messages) {
    const auto& hooked = MessageAccess::hooked(message) = std::make_shared<HookedDelivery>();
    hooked->owner = this;
    hooked->state = before(message);
  }
}

void ConsumerHooks::settle(const ReceivedMessage& message, ConsumeOutcome outcome,
                           std::string_view failureReason) {
  const bool consumed = outcome == ConsumeOutcome::kConsumed;
  countSettled(consumed ? 1 : 0, consumed ? 0 : 1);
  HookedDelivery* const hooked = MessageAccess::hooked(message).get();
  if (hooked == nullptr || hooked->owner != this || hooked->settled.exchange(true)) return;
  after(message, hooked->state, outcome, failureReason);
}

void ConsumerHooks::hurryTrace() {
  if (tracer_) tracer_->reporter().hurry();
}

void ConsumerHooks::closeTrace() {
  if (tracer_) tracer_->reporter().close();
}

}  // namespace gantry::sdk
