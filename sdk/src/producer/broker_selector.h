#pragma once

#include <map>
#include <string>
#include <vector>

#include "sdk/src/producer/broker_connection.h"

namespace gantry::sdk {

/// Chooses the broker group for sends that may go anywhere, and moves them from groups that fail.
class BrokerSelector {
 public:
  BrokerSelector(SenderContext& context, BatchAccumulator& batches,
                 std::function<void(TopicState&)> onStaleRoute);

  /// The connection to the route's group, which follows that route from now on.
  BrokerConnection& follow(const Route& route);
  /// The index of the topic's share that takes the next send that may go to any group.
  std::uint32_t spread(TopicState& topic, const BatchKind& kind, std::size_t bodyBytes,
                       Deadline now);

  std::map<std::string, BrokerConnection> connections;  ///< By broker group.

 private:
  /// The topic's groups, best first. Equals take turns.
  std::vector<std::uint32_t> rankGroups(TopicState& topic, Deadline now) const;
  void evacuate(BrokerConnection& connection);
  void reviewSoon();
  /// Looks for masters that have fallen silent.
  void review(Deadline due);

  SenderContext& context_;
  BatchAccumulator& batches_;
  const BrokerConnection::Handlers handlers_;
  bool reviewing_ = false;
};

}  // namespace gantry::sdk
