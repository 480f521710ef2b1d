#pragma once

#include "server/broker/catalog.h"
#include "server/broker/context.h"

namespace gantry::broker {

// A page starts at a key that nothing changes while a message is held, so a listing has each
// message that stays held exactly once. A page may be empty though more follow.

/// One page of the delayed messages, by due time.
void reportTimers(const BrokerContext& context, const Catalog& catalog,
                  const v1::ListHeldRequest& request, Reply<v1::ListHeldResponse> reply);
/// One page of the transactions, in the order of their sends.
void reportTransactions(const BrokerContext& context, const Catalog& catalog,
                        const v1::ListHeldRequest& request, Reply<v1::ListHeldResponse> reply);

}  // namespace gantry::broker
