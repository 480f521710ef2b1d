#pragma once

#include <string>
#include <string_view>

#include "server/protocol/rocketmq/status.h"

/// A client's topics and groups are the broker's `<namespace>%<name>`. The prefix of a group's
/// topic stays in front: `%DLQ%<namespace>%<group>`.
namespace gantry::rpc::rocketmq {

/// Some clients put their namespace in some resources only, but all put it in every call's header.
std::string_view namespaceOf(const Caller& caller, const mq::Resource& resource);

/// These check the name, and set `name` to the broker's.
Refusal resolveTopic(const Caller& caller, const mq::Resource& topic, std::string& name);
Refusal resolveGroup(const Caller& caller, const mq::Resource& group, std::string& name);

/// What a client in namespace `space` calls the broker's `topic`.
std::string localTopicName(std::string_view space, std::string_view topic);

/// RocketMQ's 5.x clients have no producer groups: any producer of a topic answers for its
/// transactions. The log keeps this name, so it can never change.
std::string producerGroupOf(std::string_view topic);

}  // namespace gantry::rpc::rocketmq
