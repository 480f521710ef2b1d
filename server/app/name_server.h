#pragma once

#include "server/app/server.h"

namespace gantry::app {

struct NameServerOptions {
  std::string listen = "127.0.0.1:9876";  ///< Port 0 takes a free one.
  access::AccessOptions access;
};

/// Starts a name server: a route directory on a port of its own, which keeps nothing on disk.
Result<std::unique_ptr<Server>> startNameServer(const NameServerOptions& options);

}  // namespace gantry::app
