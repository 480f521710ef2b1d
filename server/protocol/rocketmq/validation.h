#pragma once

#include <cstdint>

#include "server/protocol/rocketmq/status.h"

/// RocketMQ's rules, each with the code that its clients expect. Where GantryMQ's limit on a size
/// or a time is more generous, that one applies.
namespace gantry::rpc::rocketmq {

Refusal checkCaller(const Caller& caller);

/// `topic` is null if the send is about to create it.
Refusal checkMessage(const mq::Message& message, const v1::TopicSettings* topic,
                     const broker::Broker& broker);

/// `minMs` is 1 for a receive and 0 for a change.
Refusal checkInvisibleTime(std::int64_t ms, std::int64_t minMs);

}  // namespace gantry::rpc::rocketmq
