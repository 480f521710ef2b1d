#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gantry/v1/producer.pb.h"
#include "test/support/group/simulated_group.h"

namespace gantry::testing {

/// One message for topic "t".
inline v1::SendRequest sendOf(const std::string& id) {
  v1::SendRequest request;
  request.set_topic("t");
  v1::Message& message = *request.add_messages();
  message.set_id(id);
  message.set_body(std::string(200, 'x'));
  return request;
}

/// The same as request `number` of a producer, with the number as its id.
inline v1::SendRequest numberedSend(std::uint64_t number, std::uint64_t oldestUnanswered) {
  v1::SendRequest request = sendOf(std::to_string(number));
  request.mutable_sequence()->set_producer_id(7);
  request.mutable_sequence()->set_number(number);
  request.mutable_sequence()->set_oldest_unanswered(oldestUnanswered);
  return request;
}

/// The text of the refusal, or nothing.
inline std::string send(SimulatedGroup::Replica& replica, const std::string& id) {
  return replica.call(&broker::Broker::send, sendOf(id)).error().message();
}

inline std::string promote(SimulatedGroup::Replica& replica, bool alone = false) {
  v1::PromoteRequest request;
  request.set_alone(alone);
  return replica.call(&ha::Node::promote, request).error().message();
}

inline bool shows(SimulatedGroup& group, SimulatedGroup::Replica& replica,
                  const std::vector<std::string>& ids) {
  return group.runUntil([&] { return replica.visible() == ids; });
}

}  // namespace gantry::testing
