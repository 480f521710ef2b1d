#include "server/broker/limits.h"

#include <fmt/core.h>

#include "wire/rules.h"

namespace gantry::broker {
namespace {

struct Limit {
  std::string_view what;
  std::uint64_t most;
  std::uint64_t used;
  std::string_view remedy;

  [[nodiscard]] Status admit(std::uint64_t more, std::string_view subject,
                             std::string_view name) const {
    if (more == 0 || used + more <= most) return {};
    return Error(ErrorCode::kResourceExhausted,
                 fmt::format("there is no room for {} {}: the broker has {} {}, this needs {} "
                             "more, and the limit is {}. {}",
                             subject, wire::quoted(name), used, what, more, most, remedy));
  }
};

Limit queuesOf(const BrokerContext& context) {
  return {"queues", context.options.maxQueues, context.state.counts().queues,
          "Delete a topic or raise maxQueues"};
}

Limit subscribedQueuesOf(const BrokerContext& context) {
  return {"subscribed queues", context.options.maxSubscribedQueues,
          context.state.counts().subscribedQueues, "Delete a group"};
}

}  // namespace

Status checkRoomForTopic(const BrokerContext& context, std::string_view topic,
                         std::uint32_t queues) {
  const Limit topics{"topics", context.options.maxTopics, context.state.counts().topics,
                     "Delete a topic or raise maxTopics"};
  if (Status room = topics.admit(1, "topic", topic); !room) return room;
  return queuesOf(context).admit(queues, "topic", topic);
}

Status checkRoomForQueues(const BrokerContext& context, const Topic& topic, std::uint32_t queues) {
  if (queues == 0) return {};
  constexpr std::string_view kSubject = "more queues in topic";
  if (Status room = queuesOf(context).admit(queues, kSubject, topic.def.name()); !room) return room;
  const std::uint64_t subscribers = topic.subscribers.size();
  return subscribedQueuesOf(context).admit(subscribers * queues, kSubject, topic.def.name());
}

Status checkRoomForGroupTopic(const BrokerContext& context, std::string_view topic) {
  const Limit groupTopics{"topics of retries and dead letters",
                          std::uint64_t{2} * context.options.maxGroups,
                          context.state.topics().size() - context.state.counts().topics,
                          "Create the group first, or raise maxGroups"};
  return groupTopics.admit(1, "topic", topic);
}

Status checkRoomForGroups(const BrokerContext& context, std::string_view group,
                          std::uint32_t groups) {
  const Limit limit{"groups", context.options.maxGroups, context.state.groups().size(),
                    "Delete a group or raise maxGroups"};
  return limit.admit(groups, "group", group);
}

Status checkRoomForSubscription(const BrokerContext& context, std::string_view topic,
                                std::uint32_t queues) {
  constexpr std::string_view kSubject = "a subscription to topic";
  const Limit subscriptions{"subscriptions", context.options.maxSubscriptions,
                            context.state.counts().subscriptions, "Delete a group"};
  if (Status room = subscriptions.admit(1, kSubject, topic); !room) return room;
  return subscribedQueuesOf(context).admit(queues, kSubject, topic);
}

}  // namespace gantry::broker
