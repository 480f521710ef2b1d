#pragma once

#include "server/protocol/rocketmq/context.h"

/// The calls of a simple or a push consumer.
namespace gantry::rpc::rocketmq {

/// What a push consumer is told to ask for in a poll. It asks for less when its cache is nearly
/// full.
inline constexpr std::int32_t kPushBatchSize = 32;

void receiveMessage(const Context& context, const mq::ReceiveMessageRequest& request,
                    const CallerGone& gone, Reply<Frames<mq::ReceiveMessageResponse>> reply);
void ackMessage(const Context& context, const mq::AckMessageRequest& request,
                Reply<mq::AckMessageResponse> reply);
void changeInvisibleDuration(const Context& context,
                             const mq::ChangeInvisibleDurationRequest& request,
                             Reply<mq::ChangeInvisibleDurationResponse> reply);
/// How a FIFO push consumer reports a failure. The group's settings decide what follows.
void forwardToDeadLetters(const Context& context,
                          const mq::ForwardMessageToDeadLetterQueueRequest& request,
                          Reply<mq::ForwardMessageToDeadLetterQueueResponse> reply);

}  // namespace gantry::rpc::rocketmq
