#pragma once

#include <gantry/client_options.h>

#include "server/console/console.h"

namespace gantry::cli {

/// Answers the console's scripts as the commands answer with --json: through the SDK, as the
/// account that is logged in. `connection` says how to reach the cluster.
Result<std::string> answerConsole(const ClientOptions& connection, const console::ApiCall& call);

}  // namespace gantry::cli
