#pragma once

#include "server/broker/catalog.h"
#include "server/broker/context.h"

namespace gantry::broker {

enum class HeldList {
  kTimers,        ///< The delayed messages, by due time.
  kTransactions,  ///< The transactions, in the order of their sends.
};

/// Answers with one page. A page starts at a key that nothing changes while a message is held, so a
/// listing has each message that stays held exactly once. A page may be empty though more follow.
void listHeld(const BrokerContext& context, const Catalog& catalog, HeldList list,
              const v1::ListHeldRequest& request, Reply<v1::ListHeldResponse> reply);

}  // namespace gantry::broker
