#pragma once

#include "server/broker/catalog.h"
#include "server/broker/context.h"

namespace gantry::broker {

/// Checks every message, and then writes them at the disk's pace. Reads run in the background.
void resend(const BrokerContext& context, Catalog& catalog, const v1::ResendRequest& request,
            Reply<v1::HandledResponse> reply);

Result<v1::HandledResponse> dismiss(const BrokerContext& context, const Catalog& catalog,
                                    const v1::DismissRequest& request);

}  // namespace gantry::broker
