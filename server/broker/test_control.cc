#include "server/broker/test_control.h"

#include "server/broker/lifecycle.h"

namespace gantry::broker {

void TestControl::whenIdle(std::function<void()> then) {
  lifecycle_.parts->awaitingIdle.push_back(std::move(then));
}

IdleState TestControl::idleState() const {
  const BrokerParts& parts = *lifecycle_.parts;
  IdleState state{.nextDueMs = lifecycle_.alarms.nextCalendarMs(),
                  .committed = lifecycle_.engine->journal.committed()};
  if (parts.consumers) parts.consumers->addTo(state);
  if (parts.writers) parts.writers->transactions.addTo(state);
  return state;
}

}  // namespace gantry::broker
