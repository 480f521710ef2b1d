#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/access/options.h"
#include "server/base/logging.h"
#include "server/broker/options.h"
#include "server/etcd/options.h"
#include "server/ha/options.h"

namespace gantry::config {

/// Everything that a broker can be configured with.
struct ServerOptions {
  broker::Options broker;
  std::string listen = "127.0.0.1:8081";  ///< Port 0 takes a free one.
  /// As `host:port`. With none, the broker is a name server itself, for any broker that registers.
  std::vector<std::string> nameServers;
  /// Where clients and slaves reach the broker: `host:port`, else this host with the port that was
  /// bound, else where it listens.
  std::string advertiseAddress;
  std::string advertiseHost;
  std::string clusterName = "DefaultCluster";
  ha::Options replication;
  etcd::Options etcd;  ///< With endpoints, the broker group elects its master.
  access::AccessOptions access;
  /// Threads that take polling and large reads off the broker's own. Unset: by the core count.
  std::optional<std::uint32_t> ioThreads;
  /// Settings of the console's HTTP port.
  struct Http {
    std::vector<std::string> hosts;
    bool tls = false;
  } http;
  LogOptions log;  ///< For whoever sets up the logger.
  /// For tests: the calendar stands still at this time until AdvanceClock moves it.
  std::optional<std::int64_t> manualClockMs;
  std::optional<Error> sendRefusal;  ///< For tests: the answer to every send, from the start.

  /// Whether the broker cannot work without other servers.
  [[nodiscard]] bool clustered() const {
    return !nameServers.empty() || !etcd.endpoints.empty() ||
           replication.role.value_or(ha::Role::kAsyncMaster) != ha::Role::kAsyncMaster;
  }
};

}  // namespace gantry::config
