#pragma once

#include <gantry/group_options.h>

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <string>

#include "sdk/src/trace/hook_chain.h"
#include "sdk/src/trace/tracer.h"

namespace gantry::sdk {

class ConsumerHooks;

struct HookedDelivery {
  const ConsumerHooks* owner = nullptr;
  HookState state;
  std::atomic<bool> settled = false;
};

/// One consumer's hooks and counters. Any thread but the event loop may use it.
class ConsumerHooks {
 public:
  /// Takes the hooks out of `options`, whose copies the event loop may destroy.
  ConsumerHooks(GroupOptions& options, const std::shared_ptr<Router>& router,
                const std::string& client);

  void countReceived(std::span<const ReceivedMessage> messages);
  void countSettled(std::size_t consumed, std::size_t failed);
  [[nodiscard]] ConsumerCounters counters() const;

  /// Whether there are no hooks, so that before() and after() have nothing to do.
  [[nodiscard]] bool empty() const { return chain_.empty(); }
  HookState before(const ReceivedMessage& message);
  void after(const ReceivedMessage& message, HookState& state, ConsumeOutcome outcome,
             std::string_view failureReason = {});

  /// For messages that the application settles itself. They are counted, and carry their HookState,
  /// so that nothing is left of one that is never settled.
  void lend(std::span<const ReceivedMessage> messages);
  void settle(const ReceivedMessage& message, ConsumeOutcome outcome,
              std::string_view failureReason = {});

  /// As TraceReporter's hurry() and close().
  void hurryTrace();
  void closeTrace();

 private:
  /// Listener threads count in different cache lines.
  struct alignas(64) Tally {
    std::atomic<std::uint64_t> received = 0;
    std::atomic<std::uint64_t> receivedBytes = 0;
    std::atomic<std::uint64_t> consumed = 0;
    std::atomic<std::uint64_t> failed = 0;
  };

  Tally& tallyOfThisThread();

  std::array<Tally, 16> tallies_;
  const std::string group_;
  const std::shared_ptr<Tracer> tracer_;  ///< Null without `enableMsgTrace`.
  HookChain<ConsumeMessageHook> chain_;
};

}  // namespace gantry::sdk
