#pragma once

#include <gantry/result.h>

#include <filesystem>
#include <mutex>
#include <string>

#include "server/access/access_control.h"
#include "server/base/event_loop.h"
#include "server/metrics/families.h"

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

/// Answers Prometheus scrapes. Copies figures on the loop, a little at a time, and formats them on
/// the caller's thread. Any thread but the loop's may call it; scrapes take turns.
class Monitor {
 public:
  /// What the monitor reads. Each must live until the loop is stopping, and the loop as long as the
  /// monitor.
  struct Subjects {
    EventLoop& loop;
    const access::AccessControl& access;
    broker::Broker* broker = nullptr;  ///< Null, like `replica`, for a name server.
    rpc::Replica* replica = nullptr;
    const namesrv::Directory* directory = nullptr;
    std::filesystem::path certificateFile;
    std::filesystem::path dataDirectory;
  };

  explicit Monitor(Subjects subjects) : subjects_(std::move(subjects)) {}

  /// As in Server::metrics().
  Result<std::string> scrape(bool named);

 private:
  Status addSnapshot(metrics::Page& page, bool named);

  const Subjects subjects_;
  std::mutex mutex_;
  broker::MetricsSnapshot::StoreTimes storeTimes_;
};

}  // namespace gantry::app
