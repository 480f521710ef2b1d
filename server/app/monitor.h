#pragma once

#include <gantry/result.h>

#include <filesystem>
#include <memory>
#include <string>

#include "server/access/access_control.h"
#include "server/base/event_loop.h"

namespace gantry::broker {
class Broker;
}
namespace gantry::rpc {
class Replica;
}
namespace gantry::namesrv {
class Directory;
}

namespace gantry::app {

/// Answers scrapes. It copies figures on the loop, a little at a time, and words them on the
/// caller's thread. Any thread but the loop's may call it; scrapes take turns.
class Monitor {
 public:
  /// Each must live until the loop is stopping, and the loop as long as the monitor.
  struct Subjects {
    EventLoop& loop;
    const access::AccessControl& access;
    broker::Broker* broker = nullptr;  ///< Null, like `replica`, for a name server.
    rpc::Replica* replica = nullptr;
    const namesrv::Directory* directory = nullptr;
    std::filesystem::path certificateFile;
    std::filesystem::path dataDirectory;
  };

  static std::unique_ptr<Monitor> create(Subjects subjects);
  virtual ~Monitor() = default;

  /// As in Server::metrics().
  virtual Result<std::string> scrape(bool named) = 0;
};

}  // namespace gantry::app
