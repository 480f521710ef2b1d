#pragma once

#include <cstdint>
#include <string_view>

#include "server/broker/context.h"

/// The limits on definitions. Each fails with kResourceExhausted if there is no room for that many
/// more, and never for none. The topics that the broker makes for groups are not counted.
namespace gantry::broker {

/// For one Settle call. A protocol checks it before it builds a larger one.
inline constexpr int kMaxSettleEntries = 16'384;

Status checkRoomForTopic(const BrokerContext& context, std::string_view topic,
                         std::uint32_t queues);
/// For queues that are added to a topic, and so to each subscription to it.
Status checkRoomForQueues(const BrokerContext& context, const Topic& topic, std::uint32_t queues);
/// For the dead letters of a group that does not exist.
Status checkRoomForGroupTopic(const BrokerContext& context, std::string_view topic);
Status checkRoomForGroups(const BrokerContext& context, std::string_view group,
                          std::uint32_t groups);
Status checkRoomForSubscription(const BrokerContext& context, std::string_view topic,
                                std::uint32_t queues);

}  // namespace gantry::broker
