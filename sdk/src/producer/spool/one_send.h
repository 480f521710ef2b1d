#pragma once

#include <string>

#include "gantry/v1/producer.pb.h"
#include "sdk/src/routing/router.h"

namespace gantry::sdk {

/// Puts one request to a group's master, once, and blocks for the answer. Unlike in a unary call, a
/// refusal comes back whole, with its `refused_index`. It gives up early if the master cannot be
/// reached or is replaced, or if the router's calls are cancelled.
Result<v1::SendResponse> sendOnce(Router& router, const std::string& broker,
                                  const v1::SendRequest& request, Deadline deadline);

}  // namespace gantry::sdk
