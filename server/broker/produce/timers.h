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

  void recall(const v1::RecallRequest& request, Reply<v1::RecallResponse> reply,
              const Actor& actor);
  void poll();

 private:
  /// Sets `onDisk`, and recalls nothing, if the message must be fetched first.
  Result<v1::RecallResponse> tryRecall(const v1::RecallRequest& request, const Actor& actor,
                                       std::optional<store::Location>& onDisk);

  const BrokerContext& context_;
  const Catalog& catalog_;
  // Two schedules, so that a storm of retries does not make timers late.
  Schedule timers_;
  Schedule retries_;
};

}  // namespace gantry::broker
