#pragma once

#include <memory>

#include "server/app/server.h"
#include "server/cli/command.h"
#include "server/config/settings.h"
#include "server/console/console.h"

/// Puts a server behind its --http port.
namespace gantry::cli {

Option httpOption(config::ServerKind kind);

/// Binds the HTTP port, or returns null if the server is to have none. Without --http, a taken port
/// is only warned of, since several brokers may share a machine.
Result<std::unique_ptr<console::Console>> bindHttp(const Arguments& arguments,
                                                   config::ServerKind kind,
                                                   const config::ServerOptions& options);

/// `server` must outlive `console`.
void serveHttp(console::Console& console, app::Server& server, config::ServerKind kind,
               const config::ServerOptions& options);

}  // namespace gantry::cli
