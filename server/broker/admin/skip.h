#pragma once

#include "server/broker/catalog.h"
#include "server/broker/context.h"
#include "server/broker/lease/consumers.h"

namespace gantry::broker {

/// Finds the message in the background, and makes it a dead letter of the group.
void skipMessage(const BrokerContext& context, Catalog& catalog, Consumers& consumers,
                 const v1::SkipMessageRequest& request, Reply<v1::SkipMessageResponse> reply);

}  // namespace gantry::broker
