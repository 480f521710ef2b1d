#pragma once

#include "server/protocol/rocketmq/cluster.h"

/// The calls of a producer.
namespace gantry::rpc::rocketmq {

/// Takes the bodies out of `request`.
void sendMessage(const Context& context, mq::SendMessageRequest& request, CallerGone gone,
                 Reply<mq::SendMessageResponse> reply);
void endTransaction(const Context& context, const mq::EndTransactionRequest& request,
                    Reply<mq::EndTransactionResponse> reply);
void recallMessage(const Cluster& cluster, const Caller& caller,
                   const mq::RecallMessageRequest& request, Reply<mq::RecallMessageResponse> reply);

}  // namespace gantry::rpc::rocketmq
