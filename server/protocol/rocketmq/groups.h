#pragma once

#include <span>
#include <string>

#include "server/protocol/rocketmq/context.h"

/// How a consumer group that a RocketMQ client is the first to use is set up, and what its settings
/// make of a failure.
namespace gantry::rpc::rocketmq {

/// RocketMQ's default group settings, except that an ordered message is retried without limit.
v1::GroupSettings newGroupSettings(bool orderly);

/// The group's settings. A missing group is created if the broker allows that, and is orderly if
/// one of `topics` is ordered.
v1::GroupSettings useGroup(broker::Broker& broker, const std::string& group,
                           std::span<const std::string> topics);

/// Where a group that is new to `topic` starts. RocketMQ's clients cannot choose.
v1::StartPosition startIn(const broker::Broker& broker, const std::string& topic);
/// Subscribes the group at startIn() now, if the topic exists and the group is new to it. A simple
/// consumer may first poll long after its start.
void subscribeIfNew(broker::Broker& broker, const std::string& group, const std::string& topic);

/// Gives `entry`, of `request`, the outcome for a message whose delivery number `attempt` has
/// failed: a dead letter at once if `giveUp` and the group allows that, and otherwise a retry after
/// its delay.
void setFailure(const broker::Broker& broker, const v1::SettleRequest& request,
                std::int64_t attempt, bool giveUp, v1::SettleRequest::Entry& entry);

}  // namespace gantry::rpc::rocketmq
