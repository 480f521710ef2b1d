#pragma once

#include "server/protocol/rocketmq/cluster.h"

namespace gantry::rpc::rocketmq {

void queryRoute(const Cluster& cluster, const Caller& caller, const mq::QueryRouteRequest& request,
                Reply<mq::QueryRouteResponse> reply);
void queryAssignment(const Cluster& cluster, const Caller& caller,
                     const mq::QueryAssignmentRequest& request,
                     Reply<mq::QueryAssignmentResponse> reply);

}  // namespace gantry::rpc::rocketmq
