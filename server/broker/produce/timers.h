#pragma once

#include "server/broker/catalog.h"
#include "server/broker/context.h"
#include "server/broker/produce/schedule.h"
#include "server/model/actor.h"

namespace gantry::broker {

/// Publishes delayed messages and retries when they are due, unless they are recalled first.
class Timers {
 public:
  Timers(const BrokerContext& context, const Catalog& catalog);

  Result<v1::RecallResponse> recall(const v1::RecallRequest& request, const Actor& actor);
  void poll();

 private:
  const BrokerContext& context_;
  const Catalog& catalog_;
  // Apart, so that a storm of retries does not make timers late.
  Schedule timers_;
  Schedule retries_;
};

}  // namespace gantry::broker
