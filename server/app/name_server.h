#pragma once

#include "server/app/server.h"

namespace gantry::app {

struct NameServerOptions {
  std::string listen = "127.0.0.1:9876";  ///< Port 0 takes a free one.
  access::AccessOptions access;
};

/// A directory on a port of its own. It keeps nothing on disk.
Result<std::unique_ptr<Server>> startNameServer(const NameServerOptions& options);

}  // namespace gantry::app
