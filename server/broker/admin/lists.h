#pragma once

#include "server/broker/context.h"
#include "server/broker/lease/consumers.h"

/// The lists of topics and of groups. A page has those with the next ids, and is made in slices.
namespace gantry::broker {

void listTopics(const BrokerContext& context, const v1::ListRequest& request,
                Reply<v1::ListTopicsResponse> reply);
void listGroups(const BrokerContext& context, Consumers& consumers, const v1::ListRequest& request,
                Reply<v1::ListGroupsResponse> reply);

}  // namespace gantry::broker
