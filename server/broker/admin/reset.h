#pragma once

#include "server/broker/catalog.h"
#include "server/broker/context.h"
#include "server/broker/lease/consumers.h"

namespace gantry::broker {

/// Serves an operator's reset, a member's seek, and the commit of a consumer that reads by offset.
/// The group has moved when this returns, though counting the messages may delay the reply.
void resetGroup(const BrokerContext& context, Catalog& catalog, Consumers& consumers,
                const v1::ResetGroupRequest& request, Reply<v1::ResetGroupResponse> reply);

}  // namespace gantry::broker
