#pragma once

#include <gantry/counters.h>

#include <memory>
#include <string>

#include "sdk/src/trace/hook_chain.h"
#include "sdk/src/trace/tracer.h"

namespace gantry::sdk {

/// One producer's hooks.
struct ProducerHooks {
  /// Takes the hooks out of `options`, whose copies the event loop may destroy.
  ProducerHooks(ProducerOptions& options, const std::shared_ptr<Router>& router,
                const std::string& client);

  void addTo(ClientCounters& counters) const;

  const std::string group;
  const std::shared_ptr<Tracer> tracer;  ///< Null without `enableMsgTrace`.
  HookChain<SendMessageHook> send;
  HookChain<EndTransactionHook> endTransaction;
};

/// One message on its way from the send hooks' "before" to their "after".
class HookedSend {
 public:
  /// Runs the "before" hooks. `message` must outlive this object, unless outlivesCall().
  HookedSend(std::shared_ptr<ProducerHooks> hooks, SendMode mode, const Message& message,
             std::string_view id);
  HookedSend(const HookedSend&) = delete;
  HookedSend& operator=(const HookedSend&) = delete;

  [[nodiscard]] const std::string& traceContext() const { return traceContext_; }
  [[nodiscard]] bool outlivesCall() const {
    return mode_ == SendMode::kAsync || mode_ == SendMode::kOneway;
  }
  /// If true, the event loop may neither finish nor destroy this object.
  [[nodiscard]] bool holdsApplicationCode() const { return hooks_->send.holdsApplicationCode(); }

  /// Ends the duration, so that a wait for the callback pool is no part of it.
  void stopClock() { duration_ = state_.elapsed(); }
  void finish(const Result<SendResult>& result);

 private:
  const std::shared_ptr<ProducerHooks> hooks_;
  const SendMode mode_;
  const Message* message_;
  Message withoutBody_;
  const std::string id_;
  std::string traceContext_;
  HookState state_;
  std::optional<std::chrono::microseconds> duration_;
};

}  // namespace gantry::sdk
