#pragma once

#include <vector>

#include "gantry/v1/trace.pb.h"
#include "server/broker/catalog.h"
#include "server/broker/context.h"
#include "server/broker/produce/publisher.h"

/// The events that clients report. A message of the trace topic holds several, as a ReportRequest,
/// and has their message ids as its keys.
namespace gantry::broker {

/// Stores the events as a send of the actor's would be, under the same quotas and limits.
void storeEvents(const BrokerContext& context, Catalog& catalog, Publisher& publisher,
                 const v1::ReportRequest& request, Reply<v1::Done> reply, const Actor& actor);

/// Appends the events about the message `id` that a message of the trace topic holds.
void readEvents(const v1::Message& stored, std::string_view id, std::vector<v1::ClientEvent>& out);

}  // namespace gantry::broker
