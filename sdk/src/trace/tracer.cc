#include "sdk/src/trace/tracer.h"

#include "sdk/src/consumer/leased_batch.h"
#include "sdk/src/producer/broker_calls.h"
#include "sdk/src/trace/reporter.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

template <typename Keys>
v1::ClientEvent eventAbout(v1::ClientEvent::Kind kind, std::string_view topic, std::string_view id,
                           std::string_view tag, const Keys& keys) {
  v1::ClientEvent event;
  event.set_kind(kind);
  event.set_topic(std::string(topic));
  event.set_message_id(std::string(id));
  event.set_tag(std::string(tag));
  for (const auto& key : keys) event.add_keys(std::string(key));
  return event;
}

void setPosition(v1::ClientEvent& event, std::uint32_t queue, std::uint64_t offset) {
  event.mutable_position()->set_queue(queue);
  event.mutable_position()->set_offset(offset);
}

/// A send may have failed for its topic, tag or keys, and those would fail the whole report.
bool isReportable(const Message& message, std::string_view id) {
  wire::MessageView view;
  view.id = id;
  view.tag = message.tag();
  for (const std::string& key : message.keys()) view.keys.emplace_back(key);
  return wire::checkTopicName(message.topic()) && wire::checkMessage(view, 0);
}

const char* wordFor(TransactionState state) {
  switch (state) {
    case TransactionState::kCommit: return "commit";
    case TransactionState::kRollback: return "rollback";
    case TransactionState::kUnknown: break;
  }
  return "unknown";
}

}  // namespace

Tracer::Tracer(std::shared_ptr<Router> router, std::string client)
    : reporter_(std::make_shared<TraceReporter>(std::move(router))), client_(std::move(client)) {}

void Tracer::sendMessageAfter(SendMessageContext& context, const Result<SendResult>& result) {
  const Message& message = context.message;
  // A report needs the right to publish, as the send did.
  if (!result && (result.error().code() == ErrorCode::kPermissionDenied ||
                  !isReportable(message, context.messageId))) {
    return reporter_->countDropped();
  }
  v1::ClientEvent event =
      eventAbout(v1::ClientEvent::KIND_SEND, message.topic(),
                 result ? result->messageId : context.messageId, message.tag(), message.keys());
  if (!result) {
    event.set_result(result.error().outcomeUnknown() ? "unknown" : "failed");
    event.set_error(reasonForWire(result.error().message()));
  } else if (result->spooled) {
    event.set_result("unknown");
    event.set_error("no broker confirmed it in time, so it went to the producer's spool");
  } else {
    event.set_result("ok");
    if (result->offset) setPosition(event, result->queue, *result->offset);
  }
  report(result ? result->broker : std::string_view(), context, event);
}

void Tracer::consumeMessageAfter(ConsumeMessageContext& context) {
  if (context.outcome == ConsumeOutcome::kUnsettled) return;
  const ReceivedMessage& message = context.message;
  v1::ClientEvent event = eventAbout(v1::ClientEvent::KIND_CONSUME, message.topic(), message.id(),
                                     message.tag(), message.keys());
  setPosition(event, message.queue(), message.offset());
  event.set_attempt(message.attempt());
  event.set_result(context.outcome == ConsumeOutcome::kConsumed ? "ok" : "failed");
  event.set_error(reasonForWire(context.failureReason));
  report(message.broker(), context, event);
}

void Tracer::endTransactionAfter(EndTransactionContext& context) {
  v1::ClientEvent event = eventAbout(v1::ClientEvent::KIND_END_TRANSACTION, context.topic,
                                     context.messageId, context.tag, context.keys);
  event.set_result(wordFor(context.state));
  event.set_from_check(context.fromCheck);
  if (!context.reported) event.set_error(reasonForWire(context.reported.error().message()));
  report(brokerNamedIn(context.transactionId), context, event);
}

void Tracer::report(std::string_view broker, const HookContext& context, v1::ClientEvent& event) {
  event.set_group(std::string(context.group));
  event.set_client(client_);
  event.set_time_ms(toEpochMs(context.startTime));
  event.set_duration_us(context.duration.count());
  reporter_->add(std::string(broker), std::move(event));
}

}  // namespace gantry::sdk
