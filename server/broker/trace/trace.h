#pragma once

#include "gantry/v1/trace.pb.h"
#include "server/broker/catalog.h"
#include "server/broker/context.h"
#include "server/broker/lease/consumers.h"

namespace gantry::broker {

/// Answers one page of a trace, reading the log in the background. `consumers` may be null, and
/// must last until the next interruption.
void trace(const BrokerContext& context, const Catalog& catalog, const Consumers* consumers,
           const v1::QueryRequest& request, Reply<v1::TraceResponse> reply);

}  // namespace gantry::broker
