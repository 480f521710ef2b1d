#include "sdk/src/trace/producer_hooks.h"

#include <stdexcept>
#include <utility>

#include "sdk/src/message/message_access.h"
#include "sdk/src/trace/reporter.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

Status checkTraceContext(std::string_view id, std::string_view traceContext) {
  wire::MessageView view;
  view.id = id;
  view.traceContext = traceContext;
  return wire::checkMessage(view, 0);
}

}  // namespace

ProducerHooks::ProducerHooks(ProducerOptions& options, const std::shared_ptr<Router>& router,
                             const std::string& client)
    : group(options.group),
      tracer(options.enableMsgTrace ? std::make_shared<Tracer>(router, client) : nullptr),
      send(std::exchange(options.sendMessageHooks, {}), tracer),
      endTransaction(std::exchange(options.endTransactionHooks, {}), tracer) {}

void ProducerHooks::addTo(ClientCounters& counters) const {
  counters.hookFailures += send.failures() + endTransaction.failures();
  if (tracer) tracer->reporter().addTo(counters);
}

HookedSend::HookedSend(std::shared_ptr<ProducerHooks> hooks, SendMode mode, const Message& message,
                       std::string_view id)
    : hooks_(std::move(hooks)),
      mode_(mode),
      message_(&message),
      id_(id),
      traceContext_(message.traceContext()) {
  SendMessageContext context{{hooks_->group}, mode_, message, id_};
  hooks_->send.before("sendMessageBefore", state_, context, [&](SendMessageHook& hook) {
    context.traceContext = traceContext_;
    hook.sendMessageBefore(context);
    if (context.traceContext == traceContext_) return;
    // An invalid trace context would fail the send, so it counts as the hook's failure.
    const Status valid = checkTraceContext(id_, context.traceContext);
    if (!valid) throw std::invalid_argument(valid.error().message());
    traceContext_ = context.traceContext;
  });
  if (!outlivesCall()) return;
  withoutBody_ = MessageAccess::withoutBody(message);
  message_ = &withoutBody_;
}

void HookedSend::finish(const Result<SendResult>& result) {
  SendMessageContext context{{hooks_->group}, mode_, *message_, id_, std::move(traceContext_)};
  context.duration = duration_ ? *duration_ : state_.elapsed();
  hooks_->send.after("sendMessageAfter", state_, context,
                     [&](SendMessageHook& hook) { hook.sendMessageAfter(context, result); });
}

}  // namespace gantry::sdk
