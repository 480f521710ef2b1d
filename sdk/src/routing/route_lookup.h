#pragma once

#include <absl/functional/any_invocable.h>

#include <memory>
#include <vector>

#include "gantry/v1/route.pb.h"
#include "sdk/src/routing/route_table.h"
#include "sdk/src/routing/router.h"

namespace gantry::sdk {

/// Whether the error says nothing of the question.
bool isUnanswered(const Error& error);

std::vector<Route> toRoutes(const google::protobuf::RepeatedPtrField<v1::Route>& routes,
                            const ChannelPtr& source);

/// One GetRoute, put to servers in turn until one knows the answer.
struct RouteLookup {
  RouteQuery query;
  std::vector<ChannelPtr> servers;
  Deadline deadline;
  /// False: each is asked once, and for its share of the time.
  bool persistent = true;
};

/// Calls `done` once, on the event loop. The routes of an answer are not empty.
void askForRoutes(std::shared_ptr<Caller> caller, RouteLookup lookup,
                  absl::AnyInvocable<void(Result<RouteTable::Answer>)> done);

}  // namespace gantry::sdk
