#include "server/protocol/rocketmq/receiving.h"

#include <fmt/core.h>

#include "server/broker/limits.h"
#include "server/filter/filter.h"
#include "server/protocol/rocketmq/delivery_frames.h"
#include "server/protocol/rocketmq/groups.h"
#include "server/protocol/rocketmq/last_deliveries.h"
#include "server/protocol/rocketmq/names.h"
#include "server/protocol/rocketmq/polling.h"
#include "server/protocol/rocketmq/producers.h"
#include "server/protocol/rocketmq/validation.h"

namespace gantry::rpc::rocketmq {
namespace {

constexpr std::string_view kListenerFailed = "the listener failed";

Refusal importReceive(const Context& context, const mq::ReceiveMessageRequest& request,
                      v1::ReceiveRequest& receive) {
  const Caller& caller = context.caller;
  v1::Membership& membership = *receive.mutable_membership();
  Refusal refusal =
      resolveTopic(caller, request.message_queue().topic(), *membership.mutable_topic());
  if (!refusal) refusal = resolveGroup(caller, request.group(), *membership.mutable_group());
  if (!refusal) refusal = importPoll(caller, request, *membership.mutable_filter(), receive);
  if (!refusal && !request.auto_renew()) {
    receive.set_invisible_ms(millisecondsOf(request.invisible_duration()));
    refusal = checkInvisibleTime(receive.invisible_ms(), 1);
  }
  if (refusal) return refusal;
  membership.set_member(caller.member);
  membership.set_timeout_ms(kClientTimeoutMs);
  receive.set_request_id(request.attempt_id());
  // A push consumer goes on with its batch after a failure, so it must not hold a key's next step.
  receive.set_one_per_key(request.auto_renew());
  return {};
}

/// Sets up a group's first use of a topic, unless the broker is going to refuse it.
void prepareFirstUse(broker::Broker& broker, v1::Membership& membership) {
  if (broker.hasConsumed(membership.group(), membership.topic())) return;
  *membership.mutable_start() = startIn(broker, membership.topic());
  const bool hasTopic =
      broker.options().autoCreateTopics || broker.topicSettings(membership.topic()) != nullptr;
  if (hasTopic && filter::Filter::compile(membership.filter())) {
    useGroup(broker, membership.group(), {&membership.topic(), 1});
  }
}

template <typename Request>
Refusal importSettle(const Caller& caller, const Request& request, v1::SettleRequest& settle) {
  if (Refusal refusal = resolveTopic(caller, request.topic(), *settle.mutable_topic())) {
    return refusal;
  }
  return resolveGroup(caller, request.group(), *settle.mutable_group());
}

v1::SettleRequest::Entry& addEntry(std::string_view handle, v1::Outcome outcome,
                                   v1::SettleRequest& settle) {
  if (handle.starts_with(kPushMark)) handle.remove_prefix(kPushMark.size());
  v1::SettleRequest::Entry& entry = *settle.add_entries();
  entry.set_receipt(std::string(handle));
  entry.set_outcome(outcome);
  return entry;
}

const v1::Error& errorOfEntry(const v1::SettleResponse& settled, int index) {
  return settled.has_error() ? settled.error() : settled.results(index).error();
}

/// Push consumers repeat a settlement without end on any code but INVALID_RECEIPT_HANDLE, so all
/// that can never succeed gets that one.
mq::Status statusOfEntry(const v1::SettleResponse& settled, int index) {
  return statusOf(errorOfEntry(settled, index),
                  {{v1::CODE_INVALID_ARGUMENT, mq::INVALID_RECEIPT_HANDLE},
                   {v1::CODE_TOPIC_NOT_FOUND, mq::INVALID_RECEIPT_HANDLE},
                   {v1::CODE_GROUP_NOT_FOUND, mq::INVALID_RECEIPT_HANDLE}});
}

/// Names a push consumer's loop of polls. Empty if its deliveries are never in doubt.
std::string pollerOf(const Caller& caller, const mq::ReceiveMessageRequest& request,
                     const v1::Membership& membership) {
  if (!request.auto_renew() || caller.namesLostPolls) return {};
  return fmt::format("{} {} {}", membership.group(), membership.topic(),
                     request.message_queue().id());
}

/// Turns the broker's answer to a poll into the client's.
struct PollAnswer {
  void operator()(v1::ReceiveResponse received) {
    // A member that was expelled (STALE_LEASE) gets an empty answer, and polls again.
    if (received.has_error() && received.error().code() != v1::CODE_STALE_LEASE) {
      return refuse(reply, statusOf(received.error()));
    }
    if (received.messages().empty()) return refuse(reply, noMessageStatus());
    if (gone()) {
      // The client's heartbeats would keep leases that it knows nothing of.
      for (const v1::LeasedMessage& leased : received.messages()) {
        addEntry(leased.receipt(), v1::OUTCOME_RELEASE, frames.subscription);
      }
      return frames.broker.settle(frames.subscription, [](const v1::SettleResponse&) {});
    }
    if (!poller.empty()) {
      LastDeliveries::Delivery delivery{.steadyMs = frames.broker.steadyMs(),
                                        .written = frames.written,
                                        .streamChanged = streamChanged};
      for (const v1::LeasedMessage& leased : received.messages()) {
        delivery.receipts.push_back(leased.receipt());
      }
      last.note(client, poller, std::move(delivery));
    }
    const std::size_t bytes = received.ByteSizeLong();
    frames.received = std::move(received);
    reply(framesOf<mq::ReceiveMessageResponse>(std::move(frames), bytes));
  }

  DeliveryFrames frames;
  CallerGone gone;
  LastDeliveries& last;
  std::string client;
  std::string poller;  ///< Empty if the delivery is not to be noted.
  LastDeliveries::StreamChanged streamChanged;
  Reply<Frames<mq::ReceiveMessageResponse>> reply;
};

}  // namespace

void receiveMessage(const Context& context, const mq::ReceiveMessageRequest& request,
                    const CallerGone& gone, Reply<Frames<mq::ReceiveMessageResponse>> reply) {
  v1::ReceiveRequest receive;
  if (const Refusal refusal = importReceive(context, request, receive)) {
    return refuse(reply, *refusal);
  }
  broker::Broker& broker = context.broker;
  const Caller& caller = context.caller;
  prepareFirstUse(broker, *receive.mutable_membership());
  v1::SettleRequest limit;
  limit.set_group(receive.membership().group());
  limit.set_topic(receive.membership().topic());
  DeliveryFrames frames{broker, Exporter({caller, request.message_queue().topic(), broker}), limit,
                        receive.invisible_ms()};
  std::string poller = pollerOf(caller, request, receive.membership());
  // Deliveries in doubt may have reached the listener, so their leases get the client timeout.
  for (const std::string& receipt : context.lastDeliveries.takeInDoubt(caller.key(), poller)) {
    addEntry(receipt, v1::OUTCOME_EXTEND, limit).set_delay_ms(kClientTimeoutMs);
  }
  // Messages that queue behind a full cache may take longer than that, so they are never limited.
  if (request.batch_size() < kPushBatchSize) poller.clear();
  broker.receive(
      receive, gone,
      PollAnswer{std::move(frames), gone, context.lastDeliveries, caller.key(), std::move(poller),
                 context.lastDeliveries.watchStream(caller.key(), broker.steadyMs()),
                 std::move(reply)});
  // Limit the leases after the poll, because a repeated attempt id releases them at once.
  if (!limit.entries().empty()) broker.settle(limit, [](const v1::SettleResponse&) {});
}

void ackMessage(const Context& context, const mq::AckMessageRequest& request,
                Reply<mq::AckMessageResponse> reply) {
  v1::SettleRequest settle;
  if (const Refusal refusal = importSettle(context.caller, request, settle)) {
    return refuse(reply, *refusal);
  }
  if (request.entries_size() > broker::kMaxSettleEntries) {
    return refuse(reply,
                  statusOf(mq::BAD_REQUEST, fmt::format("a call acknowledges at most {} messages",
                                                        broker::kMaxSettleEntries)));
  }
  auto response = responseOf<mq::AckMessageResponse>(okStatus());
  for (const mq::AckMessageEntry& entry : request.entries()) {
    addEntry(entry.receipt_handle(), v1::OUTCOME_ACK, settle);
    mq::AckMessageResultEntry& result = *response.add_entries();
    result.set_message_id(entry.message_id());
    result.set_receipt_handle(entry.receipt_handle());
  }
  context.broker.settle(settle, [response = std::move(response), reply = std::move(reply)](
                                    const v1::SettleResponse& settled) mutable {
    for (int i = 0; i < response.entries_size(); ++i) {
      const mq::Status& status = *response.mutable_entries(i)->mutable_status() =
          statusOfEntry(settled, i);
      if (i == 0) {
        *response.mutable_status() = status;
      } else if (status.code() != response.status().code()) {
        *response.mutable_status() = statusOf(mq::MULTIPLE_RESULTS, "the entries' results differ");
      }
    }
    reply(std::move(response));
  });
}

void changeInvisibleDuration(const Context& context,
                             const mq::ChangeInvisibleDurationRequest& request,
                             Reply<mq::ChangeInvisibleDurationResponse> reply) {
  const std::string& handle = request.receipt_handle();
  // Clients adopt the handle of the response even if it reports a failure.
  auto answer = [handle, reply = std::move(reply)](mq::Status status) {
    auto response = responseOf<mq::ChangeInvisibleDurationResponse>(std::move(status));
    response.set_receipt_handle(handle);
    reply(std::move(response));
  };
  const std::int64_t invisibleMs = millisecondsOf(request.invisible_duration());
  v1::SettleRequest settle;
  Refusal refusal = importSettle(context.caller, request, settle);
  if (!refusal) refusal = checkInvisibleTime(invisibleMs, 0);
  if (!refusal && (request.suspend() || !request.lite_topic().empty())) {
    refusal = liteTopicsRefusal();
  }
  if (refusal) return answer(std::move(*refusal));

  const bool failed = handle.starts_with(kPushMark);
  auto& entry = addEntry(handle, failed ? v1::OUTCOME_FAIL : v1::OUTCOME_EXTEND, settle);
  entry.set_delay_ms(invisibleMs);
  if (failed) entry.set_error(std::string(kListenerFailed));
  context.broker.settle(settle, [answer = std::move(answer)](const v1::SettleResponse& settled) {
    answer(statusOfEntry(settled, 0));
  });
}

void forwardToDeadLetters(const Context& context,
                          const mq::ForwardMessageToDeadLetterQueueRequest& request,
                          Reply<mq::ForwardMessageToDeadLetterQueueResponse> reply) {
  v1::SettleRequest settle;
  if (const Refusal refusal = importSettle(context.caller, request, settle)) {
    return refuse(reply, *refusal);
  }
  auto& entry = addEntry(request.receipt_handle(), v1::OUTCOME_FAIL, settle);
  entry.set_error(std::string(kListenerFailed));
  // A client that was allowed one attempt has left the retries to the broker.
  setFailure(context.broker, settle, request.delivery_attempt(),
             /*giveUp=*/request.max_delivery_attempts() != 1, entry);
  context.broker.settle(settle, [reply = std::move(reply)](const v1::SettleResponse& settled) {
    mq::Status status = statusOfEntry(settled, 0);
    // Clients repeat this call on any failure, and hold up the message group meanwhile. A message
    // whose lease has ended comes again, so nothing is lost by letting them go on.
    if (status.code() == mq::INVALID_RECEIPT_HANDLE &&
        errorOfEntry(settled, 0).code() != v1::CODE_INVALID_ARGUMENT) {
      status = okStatus();
    }
    reply(responseOf<mq::ForwardMessageToDeadLetterQueueResponse>(std::move(status)));
  });
}

}  // namespace gantry::rpc::rocketmq
