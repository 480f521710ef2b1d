#include "server/protocol/rocketmq/groups.h"

#include <algorithm>

#include "server/model/defaults.h"
#include "server/model/settings.h"

namespace gantry::rpc::rocketmq {

v1::GroupSettings newGroupSettings(bool orderly) {
  v1::GroupSettings settings;
  settings.set_orderly(orderly);
  settings.set_max_retries(kDefaultMaxRetries);
  for (const auto delay : defaultDelayLevels()) settings.add_retry_delays_ms(delay.count());
  return settings;
}

v1::GroupSettings useGroup(broker::Broker& broker, const std::string& group,
                           std::span<const std::string> topics) {
  if (const v1::GroupSettings* settings = broker.groupSettings(group)) return *settings;
  v1::PutGroupRequest request;
  request.set_name(group);
  *request.mutable_settings() =
      newGroupSettings(std::ranges::any_of(topics, [&](const std::string& name) {
        const v1::TopicSettings* topic = broker.topicSettings(name);
        return topic != nullptr && topic->ordered();
      }));
  if (broker.options().autoCreateGroups) broker.putGroup(request, [](const v1::GroupResponse&) {});
  return request.settings();
}

v1::StartPosition startIn(const broker::Broker& broker, const std::string& topic) {
  // RocketMQ starts at the beginning of a young topic and at the end of an old one. A push
  // consumer first polls a while after it has started, so the end is taken with a margin.
  constexpr std::int64_t kMarginMs = 60'000;
  v1::StartPosition start;
  if (broker.hasExpiredMessages(topic)) {
    start.set_time_ms(broker.nowMs() - kMarginMs);
  } else {
    start.set_first(true);
  }
  return start;
}

void subscribeIfNew(broker::Broker& broker, const std::string& group, const std::string& topic) {
  if (broker.topicSettings(topic) == nullptr || broker.hasConsumed(group, topic)) return;
  v1::ResetGroupRequest request;
  request.set_group(group);
  request.set_topic(topic);
  *request.mutable_position() = startIn(broker, topic);
  request.set_create(true);
  request.set_only_if_new(true);
  broker.resetGroup(request, [](const v1::ResetGroupResponse&) {});  // A poll meets any refusal.
}

void setFailure(const broker::Broker& broker, const v1::SettleRequest& request,
                std::int64_t attempt, bool giveUp, v1::SettleRequest::Entry& entry) {
  const v1::GroupSettings* group = broker.groupSettings(request.group());
  const bool ordered = broker.consumesInOrder(request.group(), request.topic());
  if (group == nullptr || (giveUp && (!ordered || group->dead_letter_ordered()))) {
    return entry.set_outcome(v1::OUTCOME_DEAD_LETTER);
  }
  const auto& delays = group->retry_delays_ms();
  entry.set_outcome(v1::OUTCOME_FAIL);
  entry.set_delay_ms(delays[std::clamp<std::int64_t>(attempt, 1, delays.size()) - 1]);
}

}  // namespace gantry::rpc::rocketmq
