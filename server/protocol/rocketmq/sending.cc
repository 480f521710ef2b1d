#include "server/protocol/rocketmq/sending.h"

#include <fmt/core.h>

#include "server/protocol/rocketmq/messages.h"
#include "server/protocol/rocketmq/names.h"
#include "server/protocol/rocketmq/producers.h"
#include "server/protocol/rocketmq/times.h"
#include "server/protocol/rocketmq/validation.h"
#include "server/protocol/waiting_send.h"
#include "wire/rules.h"

namespace gantry::rpc::rocketmq {
namespace {

bool isHalf(const mq::Message& message) {
  return message.system_properties().message_type() == mq::TRANSACTION;
}

Refusal checkBatch(const mq::SendMessageRequest& request) {
  if (request.messages().empty()) {
    return statusOf(mq::MESSAGE_CORRUPTED, "no message to send: the request holds none");
  }
  if (std::cmp_greater(request.messages_size(), wire::kMaxBatchMessages)) {
    return statusOf(mq::PAYLOAD_TOO_LARGE,
                    fmt::format("a request holds at most {} messages, not {}",
                                wire::kMaxBatchMessages, request.messages_size()));
  }
  const mq::Message& first = request.messages(0);
  for (const mq::Message& message : request.messages()) {
    if (message.topic().name() != first.topic().name() ||
        message.topic().resource_namespace() != first.topic().resource_namespace()) {
      return statusOf(
          mq::MESSAGE_CORRUPTED,
          "topic in message is not same: the messages of a request must share one topic");
    }
    if (isHalf(message) != isHalf(first)) {
      return statusOf(mq::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE,
                      "either all messages of a request are transactional, or none is");
    }
  }
  return {};
}

Refusal importSend(const Context& context, mq::SendMessageRequest& request, v1::SendRequest& send) {
  if (Refusal refusal = checkBatch(request)) return refusal;
  const mq::Message& first = request.messages(0);
  if (Refusal refusal = resolveTopic(context.caller, first.topic(), *send.mutable_topic())) {
    return refusal;
  }
  if (wire::isGroupTopic(send.topic())) {
    return statusOf(mq::ILLEGAL_TOPIC, fmt::format("only the broker writes to topic {}",
                                                   wire::quoted(first.topic().name())));
  }
  const v1::TopicSettings* topic = context.broker.topicSettings(send.topic());
  for (mq::Message& message : *request.mutable_messages()) {
    Refusal refusal = checkMessage(message, topic, context.broker);
    if (!refusal) refusal = importMessage(message, *send.add_messages());
    if (refusal) return refusal;
  }
  send.set_dedup_by_id(true);  // Clients resend after any failure, under the same id.
  send.set_sender(context.caller.clientId);
  if (isHalf(first)) {
    v1::TransactionOptions& transaction = *send.mutable_transaction();
    transaction.set_producer_group(producerGroupOf(send.topic()));
    transaction.set_producer(context.caller.clientId);
    transaction.set_first_check_ms(
        millisecondsOf(first.system_properties().orphaned_transaction_recovery_duration()));
    // The client's Settings may not name this topic for minutes.
    context.producers.publishes(context.caller, first.topic(), send.topic());
  }
  return {};
}

v1::Decision decisionOf(mq::TransactionResolution resolution) {
  if (resolution == mq::COMMIT) return v1::DECISION_COMMIT;
  return resolution == mq::ROLLBACK ? v1::DECISION_ROLLBACK : v1::DECISION_UNKNOWN;
}

}  // namespace

void sendMessage(const Context& context, mq::SendMessageRequest& request, CallerGone gone,
                 Reply<mq::SendMessageResponse> reply) {
  v1::SendRequest send;
  if (const Refusal refusal = importSend(context, request, send)) return refuse(reply, *refusal);
  auto answer = [reply = std::move(reply)](const v1::SendResponse& sent) {
    auto response = responseOf<mq::SendMessageResponse>(statusOf(sent.error()));
    for (const v1::Receipt& receipt : sent.receipts()) {
      mq::SendResultEntry& entry = *response.add_entries();
      *entry.mutable_status() = response.status();
      entry.set_message_id(receipt.message_id());
      entry.set_transaction_id(receipt.transaction_id());
      entry.set_offset(receipt.offset());
      entry.set_recall_handle(receipt.recall_handle());
    }
    reply(std::move(response));
  };
  sendWhenReady(context.broker, context.offload,
                {.request = std::make_shared<const v1::SendRequest>(std::move(send)),
                 .reply = std::move(answer),
                 .actor = context.caller.actor,
                 .gone = std::move(gone)});
}

void endTransaction(const Context& context, const mq::EndTransactionRequest& request,
                    Reply<mq::EndTransactionResponse> reply) {
  v1::EndTransactionRequest end;
  if (const Refusal refusal = resolveTopic(context.caller, request.topic(), *end.mutable_topic())) {
    return refuse(reply, *refusal);
  }
  if (request.transaction_id().empty()) {
    return refuse(reply, statusOf(mq::INVALID_TRANSACTION_ID,
                                  "transaction id cannot be empty: the send's result has it"));
  }
  end.set_transaction_id(request.transaction_id());
  end.set_decision(decisionOf(request.resolution()));
  end.set_producer(context.caller.clientId);
  auto answer = [reply = std::move(reply)](const v1::Done& done) {
    reply(responseOf<mq::EndTransactionResponse>(
        statusOf(done.error(), {{v1::CODE_NOT_FOUND, mq::INVALID_TRANSACTION_ID}})));
  };
  context.broker.endTransaction(end, std::move(answer), context.caller.actor);
}

void recallMessage(const Cluster& cluster, const Caller& caller,
                   const mq::RecallMessageRequest& request,
                   Reply<mq::RecallMessageResponse> reply) {
  v1::RecallRequest recall;
  if (const Refusal refusal = resolveTopic(caller, request.topic(), *recall.mutable_topic())) {
    return refuse(reply, *refusal);
  }
  recall.set_recall_handle(request.recall_handle());
  auto answer = [reply = std::move(reply)](const v1::RecallResponse& outcome) {
    if (!outcome.has_error() && !outcome.recalled()) {
      return refuse(reply, statusOf(mq::BAD_REQUEST,
                                    "the message has fallen due, and can no longer be recalled"));
    }
    auto response = responseOf<mq::RecallMessageResponse>(statusOf(outcome.error()));
    response.set_message_id(outcome.message_id());
    reply(std::move(response));
  };
  cluster.recall(recall, std::move(answer), caller.actor);
}

}  // namespace gantry::rpc::rocketmq
