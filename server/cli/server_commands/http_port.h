#pragma once

#include <memory>

#include "server/cli/command.h"
#include "server/config/settings.h"
#include "server/console/console.h"

/// Puts a server behind its --http port.
namespace gantry::cli {

Option httpOption(ServerKind kind);

/// Null if there is to be none. Without --http, a taken port is only warned of, since several
/// brokers may share a machine.
Result<std::unique_ptr<console::Console>> bindHttp(const Arguments& arguments, ServerKind kind,
                                                   const ServerOptions& options);

/// `server` must outlive `console`.
void serveHttp(console::Console& console, rpc::Server& server, ServerKind kind,
               const ServerOptions& options);

}  // namespace gantry::cli
