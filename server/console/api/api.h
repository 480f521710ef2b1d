#pragma once

#include <gantry/client_options.h>

#include "server/console/console.h"

namespace gantry::console {

/// Answers the console's scripts as the commands answer with --json: through the SDK, as the
/// account that is logged in. `connection` says how to reach the cluster.
Result<std::string> answerApiCall(const ClientOptions& connection, const ApiCall& call);

}  // namespace gantry::console
