#pragma once

#include <absl/functional/any_invocable.h>

#include <memory>
#include <string>
#include <vector>

#include "gantry/v1/route.pb.h"
#include "sdk/src/routing/route_table.h"

namespace gantry::sdk {

struct RouteQuery {
  std::string topic;  ///< Empty asks for all broker groups.
  bool create = false;
  bool createWithPriorities = false;
};

std::vector<Route> toRoutes(const google::protobuf::RepeatedPtrField<v1::Route>& routes,
                            const ChannelPtr& source);

/// One GetRoute, put to servers in turn until one knows the answer.
struct RouteLookup {
  RouteQuery query;
  std::vector<ChannelPtr> servers;
  Deadline deadline;
  /// If false, each server is asked once, with an equal share of the time.
  bool persistent = true;
};

/// Calls `done` once, on the event loop. The routes of an answer are not empty.
void askForRoutes(std::shared_ptr<Caller> caller, RouteLookup lookup,
                  absl::AnyInvocable<void(Result<RouteTable::Answer>)> done);

}  // namespace gantry::sdk
