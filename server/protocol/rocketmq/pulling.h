#pragma once

#include "server/protocol/rocketmq/context.h"

/// The calls of a consumer that reads one queue by offset.
namespace gantry::rpc::rocketmq {

void pullMessage(const Context& context, const mq::PullMessageRequest& request, CallerGone gone,
                 Reply<Frames<mq::PullMessageResponse>> reply);
void updateOffset(const Context& context, const mq::UpdateOffsetRequest& request,
                  Reply<mq::UpdateOffsetResponse> reply);
void getOffset(const Context& context, const mq::GetOffsetRequest& request,
               Reply<mq::GetOffsetResponse> reply);
void queryOffset(const Context& context, const mq::QueryOffsetRequest& request,
                 Reply<mq::QueryOffsetResponse> reply);

}  // namespace gantry::rpc::rocketmq
