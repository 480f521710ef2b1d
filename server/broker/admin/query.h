#pragma once

#include "server/broker/catalog.h"
#include "server/broker/context.h"

namespace gantry::broker {

/// Answers one page of a query. Key lookups and reads run in the background, and a time range is
/// worked through a few queues at a time, so that a search holds up nothing else.
void query(const BrokerContext& context, const Catalog& catalog, const v1::QueryRequest& request,
           Reply<v1::QueryResponse> reply);

}  // namespace gantry::broker
