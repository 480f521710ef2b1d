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

Limit queuesOf(const Core& core) {
  return {"queues", core.options.maxQueues, core.state.census().queues,
          "Delete a topic or raise maxQueues"};
}

Limit subscribedQueuesOf(const Core& core) {
  return {"subscribed queues", core.options.maxSubscribedQueues,
          core.state.census().subscribedQueues, "Delete a group"};
}

}  // namespace

Status checkRoomForTopic(const Core& core, std::string_view topic, std::uint32_t queues) {
  const Limit topics{"topics", core.options.maxTopics, core.state.census().topics,
                     "Delete a topic or raise maxTopics"};
  if (Status room = topics.admit(1, "topic", topic); !room) return room;
  return queuesOf(core).admit(queues, "topic", topic);
}

Status checkRoomForQueues(const Core& core, const Topic& topic, std::uint32_t queues) {
  if (queues == 0) return {};
  constexpr std::string_view kSubject = "more queues in topic";
  if (Status room = queuesOf(core).admit(queues, kSubject, topic.def.name()); !room) return room;
  const std::uint64_t subscribers = topic.subscribers.size();
  return subscribedQueuesOf(core).admit(subscribers * queues, kSubject, topic.def.name());
}

Status checkRoomForGroupTopic(const Core& core, std::string_view topic) {
  const Limit groupTopics{"topics of retries and dead letters",
                          std::uint64_t{2} * core.options.maxGroups,
                          core.state.topics().size() - core.state.census().topics,
                          "Create the group first, or raise maxGroups"};
  return groupTopics.admit(1, "topic", topic);
}

Status checkRoomForGroups(const Core& core, std::string_view group, std::uint32_t groups) {
  const Limit limit{"groups", core.options.maxGroups, core.state.groups().size(),
                    "Delete a group or raise maxGroups"};
  return limit.admit(groups, "group", group);
}

Status checkRoomForSubscription(const Core& core, std::string_view topic, std::uint32_t queues) {
  constexpr std::string_view kSubject = "a subscription to topic";
  const Limit subscriptions{"subscriptions", core.options.maxSubscriptions,
                            core.state.census().subscriptions, "Delete a group"};
  if (Status room = subscriptions.admit(1, kSubject, topic); !room) return room;
  return subscribedQueuesOf(core).admit(queues, kSubject, topic);
}

}  // namespace gantry::broker
