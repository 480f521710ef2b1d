#pragma once

#include <gantry/hooks.h>

#include <memory>
#include <string>

namespace gantry::v1 {
class ClientEvent;
}

namespace gantry::sdk {

class Router;
class TraceReporter;

/// The hook behind `enableMsgTrace`: it turns what it sees into events, for a TraceReporter. It
/// never waits, so the event loop may call it too.
class Tracer final : public SendMessageHook, public ConsumeMessageHook, public EndTransactionHook {
 public:
  Tracer(std::shared_ptr<Router> router, std::string client);

  void sendMessageAfter(SendMessageContext& context, const Result<SendResult>& result) override;
  void consumeMessageAfter(ConsumeMessageContext& context) override;
  void endTransactionAfter(EndTransactionContext& context) override;

  /// Close the reporter before the router's calls are cancelled.
  [[nodiscard]] TraceReporter& reporter() const { return *reporter_; }

 private:
  void report(std::string_view broker, const HookContext& context, v1::ClientEvent& event);

  const std::shared_ptr<TraceReporter> reporter_;
  const std::string client_;
};

}  // namespace gantry::sdk
