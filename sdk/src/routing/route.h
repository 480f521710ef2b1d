#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "sdk/src/runtime/rpc.h"

namespace gantry::sdk {

/// One broker group's share of a topic, as in `gantry.v1.Route`. Channels to one address are equal.
struct Route {
  std::string broker;
  ChannelPtr channel;  ///< To the master. Null while the group has none.
  std::uint32_t queues = 0;
  std::uint32_t initialQueues = 0;
  std::uint32_t priorityLevels = 0;
  std::uint32_t maxBodyBytes = 0;
  bool ordered = false;
  std::vector<ChannelPtr> slaves;  ///< By address.
  std::uint64_t epoch = 0;
  bool elects = false;
  bool added = false;

  bool operator==(const Route&) const = default;
};

/// In the order of the topic's placement, or by name without a topic. Never empty.
using Routes = std::shared_ptr<const std::vector<Route>>;

/// The route to `broker` in a vector of routes, or null.
auto* findRoute(auto& routes, const std::string& broker) {
  const auto found = std::ranges::find(routes, broker, &Route::broker);
  return found == routes.end() ? nullptr : &*found;
}

}  // namespace gantry::sdk
