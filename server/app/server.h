#pragma once

#include <gantry/client_options.h>
#include <gantry/result.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/access/options.h"
#include "server/base/logging.h"
#include "server/broker/options.h"
#include "server/etcd/options.h"
#include "server/ha/options.h"

namespace gantry::broker {
class Broker;
class ManualCalendar;
}  // namespace gantry::broker

namespace gantry::rpc {

/// A broker, a name server or both on one port, which takes TLS and plaintext, with the threads
/// that run them.
class Server {
 public:
  struct Options {
    broker::Options broker;
    std::string listen = "127.0.0.1:8081";  ///< Port 0 takes a free one.
    /// As `host:port`. With none, it is a name server itself, for any broker that registers.
    std::vector<std::string> nameServers;
    /// Where clients and slaves reach it: `host:port`, else this host with the port that was bound,
    /// else where it listens.
    std::string advertiseAddress;
    std::string advertiseHost;
    std::string clusterName = "DefaultCluster";
    ha::Options replication;
    etcd::Options etcd;  ///< With endpoints, the broker group elects its master.
    AccessOptions access;
    /// Threads that take polling and large reads off the broker's own. Unset: by the core count.
    std::optional<std::uint32_t> ioThreads;
    /// For whoever serves HTTP in front of it.
    struct Http {
      std::vector<std::string> hosts;
      bool tls = false;
    } http;
    broker::LogOptions log;  ///< For whoever sets up the logger.
    /// For tests: the calendar stands still at this time until AdvanceClock moves it.
    std::optional<std::int64_t> manualClockMs;
    std::optional<Error> sendRefusal;  ///< For tests: as Broker::refuseSends(), from the start.

    /// Whether it cannot work without other servers.
    [[nodiscard]] bool clustered() const {
      return !nameServers.empty() || !etcd.endpoints.empty() ||
             replication.role.value_or(ha::Role::kAsyncMaster) != ha::Role::kAsyncMaster;
    }
  };

  /// Starts a broker. It recovers the data directory, and returns once requests are served, it
  /// leads or follows, and a name server knows that. It waits at most 3 s for other servers.
  static Result<std::unique_ptr<Server>> start(const Options& options);
  /// Stops and waits.
  virtual ~Server() = default;

  /// `host:port`, with the port that was bound.
  [[nodiscard]] virtual const std::string& address() const = 0;
  /// Begins a clean stop. Any thread may call it, any number of times.
  virtual void stop() = 0;
  /// Blocks until the server has stopped: after stop(), or by itself because its disk failed, in
  /// which case the result says why. For one thread.
  virtual Status wait() = 0;

  /// For tests. Runs `task` on the broker's thread, unless there is no broker or it is stopping.
  /// The calendar is null without `manualClockMs`.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps it.
  virtual void post(std::function<void(broker::Broker&, broker::ManualCalendar*)> /*task*/) {}

  // Any thread may call the rest, which waits for the server's own.

  /// Returns whether the account is an admin. Wrong secrets are limited by `address`. The
  /// credentials `ofSession` have been right before, and are checked whatever else that address has
  /// tried.
  virtual Result<bool> logIn(const Credentials& credentials, const std::string& address,
                             bool ofSession) = 0;
  /// In Prometheus's text format. Only if `named` do series name topics, groups or accounts.
  virtual Result<std::string> metrics(bool named) = 0;
  virtual Status checkAlive() = 0;
  /// Whether it can do the work of its role.
  virtual Status checkReady() = 0;
};

}  // namespace gantry::rpc
