// Who may call what, in RocketMQ's protocol.

#include "server/protocol/protocols.h"
#include "server/protocol/rocketmq/names.h"

namespace gantry::rpc {
namespace rocketmq {
namespace {

/// Collects needs under the broker's names. A bad name counts as it is, and is refused later.
struct Wants {
  void topic(access::Need::Kind kind, const mq::Resource& resource) const {
    std::string& name = needs.emplace_back(access::Need{kind}).name;
    if (resolveTopic(caller, resource, name)) name = resource.name();
  }
  void group(const mq::Resource& resource) const {
    std::string& name = needs.emplace_back(access::Need{access::Need::kGroup}).name;
    if (resolveGroup(caller, resource, name)) name = resource.name();
  }

  Caller caller;
  access::Needs& needs;
};

mq::Code codeOfRefusal(ErrorCode code) {
  switch (code) {
    case ErrorCode::kResourceExhausted: return mq::TOO_MANY_REQUESTS;
    case ErrorCode::kMessageTooLarge: return mq::PAYLOAD_TOO_LARGE;
    case ErrorCode::kInvalidArgument: return mq::BAD_REQUEST;
    default: return mq::UNAUTHORIZED;
  }
}

template <typename Request, typename Response>
MethodRule ruleFor(std::string_view method, void (*collect)(const Request&, const Wants&),
                   MethodRule::Revocation revocation = MethodRule::kLetsFinish) {
  MethodRule rule{{method, MethodRule::kAccount, revocation, access::Claim::Scheme::kRocketMq},
                  &typeid(Request)};
  rule.needs = [collect](const MethodRule::Message& request, std::string_view space,
                         access::Needs& needs) {
    collect(static_cast<const Request&>(request), {{.space = std::string(space)}, needs});
  };
  rule.encodeRefusal = [](const Error& why, MethodRule::Message& response) {
    *static_cast<Response&>(response).mutable_status() =
        statusOf(codeOfRefusal(why.code()), why.message());
  };
  return rule;
}

constexpr auto kPublishes = [](const auto& request, const Wants& wants) {
  wants.topic(access::Need::kPublish, request.topic());
};
constexpr auto kConsumes = [](const auto& request, const Wants& wants) {
  wants.topic(access::Need::kSubscribe, request.topic());
  wants.group(request.group());
};
constexpr auto kConsumesQueue = [](const auto& request, const Wants& wants) {
  wants.topic(access::Need::kSubscribe, request.message_queue().topic());
  wants.group(request.group());
};
constexpr auto kNamesAnyGroup = [](const auto& request, const Wants& wants) {
  if (!request.group().name().empty()) wants.group(request.group());
};

/// A batch with a second topic is refused as malformed.
void wantsOfSend(const mq::SendMessageRequest& request, const Wants& wants) {
  if (!request.messages().empty()) kPublishes(request.messages(0), wants);
}

/// A producer lists topics that it has merely tried. It is asked about those that it may publish
/// to.
void wantsOfTelemetry(const mq::TelemetryCommand& command, const Wants& wants) {
  if (!command.settings().has_subscription()) return;
  const mq::Subscription& subscription = command.settings().subscription();
  wants.group(subscription.group());
  for (const mq::SubscriptionEntry& entry : subscription.subscriptions()) {
    wants.topic(access::Need::kSubscribe, entry.topic());
  }
}

std::vector<MethodRule> makeRules() {
  return {
      ruleFor<mq::QueryRouteRequest, mq::QueryRouteResponse>(
          "/apache.rocketmq.v2.MessagingService/QueryRoute",
          [](const auto& request, const Wants& wants) {
            wants.topic(access::Need::kKnow, request.topic());
          }),
      ruleFor<mq::TelemetryCommand, mq::TelemetryCommand>(
          "/apache.rocketmq.v2.MessagingService/Telemetry", wantsOfTelemetry, MethodRule::kEnds),
      ruleFor<mq::HeartbeatRequest, mq::HeartbeatResponse>(
          "/apache.rocketmq.v2.MessagingService/Heartbeat", kNamesAnyGroup),
      ruleFor<mq::NotifyClientTerminationRequest, mq::NotifyClientTerminationResponse>(
          "/apache.rocketmq.v2.MessagingService/NotifyClientTermination", kNamesAnyGroup),

      ruleFor<mq::SendMessageRequest, mq::SendMessageResponse>(
          "/apache.rocketmq.v2.MessagingService/SendMessage", wantsOfSend),
      ruleFor<mq::EndTransactionRequest, mq::EndTransactionResponse>(
          "/apache.rocketmq.v2.MessagingService/EndTransaction", kPublishes),
      ruleFor<mq::RecallMessageRequest, mq::RecallMessageResponse>(
          "/apache.rocketmq.v2.MessagingService/RecallMessage", kPublishes),

      ruleFor<mq::QueryAssignmentRequest, mq::QueryAssignmentResponse>(
          "/apache.rocketmq.v2.MessagingService/QueryAssignment", kConsumes),
      ruleFor<mq::ReceiveMessageRequest, mq::ReceiveMessageResponse>(
          "/apache.rocketmq.v2.MessagingService/ReceiveMessage", kConsumesQueue, MethodRule::kEnds),
      ruleFor<mq::AckMessageRequest, mq::AckMessageResponse>(
          "/apache.rocketmq.v2.MessagingService/AckMessage", kConsumes),
      ruleFor<mq::ChangeInvisibleDurationRequest, mq::ChangeInvisibleDurationResponse>(
          "/apache.rocketmq.v2.MessagingService/ChangeInvisibleDuration", kConsumes),
      ruleFor<mq::ForwardMessageToDeadLetterQueueRequest,
              mq::ForwardMessageToDeadLetterQueueResponse>(
          "/apache.rocketmq.v2.MessagingService/ForwardMessageToDeadLetterQueue", kConsumes),
      ruleFor<mq::SyncLiteSubscriptionRequest, mq::SyncLiteSubscriptionResponse>(
          "/apache.rocketmq.v2.MessagingService/SyncLiteSubscription", kConsumes),
      ruleFor<mq::PullMessageRequest, mq::PullMessageResponse>(
          "/apache.rocketmq.v2.MessagingService/PullMessage", kConsumesQueue, MethodRule::kEnds),
      ruleFor<mq::UpdateOffsetRequest, mq::UpdateOffsetResponse>(
          "/apache.rocketmq.v2.MessagingService/UpdateOffset", kConsumesQueue),
      ruleFor<mq::GetOffsetRequest, mq::GetOffsetResponse>(
          "/apache.rocketmq.v2.MessagingService/GetOffset", kConsumesQueue),
      ruleFor<mq::QueryOffsetRequest, mq::QueryOffsetResponse>(
          "/apache.rocketmq.v2.MessagingService/QueryOffset",
          [](const auto& request, const Wants& wants) {
            wants.topic(access::Need::kSubscribe, request.message_queue().topic());
          }),
  };
}

}  // namespace
}  // namespace rocketmq

const std::vector<MethodRule>& rocketMqRules() {
  static const std::vector<MethodRule> kRules = rocketmq::makeRules();
  return kRules;
}

}  // namespace gantry::rpc
