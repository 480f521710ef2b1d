#pragma once

#include <gantry/client_options.h>
#include <gantry/result.h>

#include <functional>
#include <memory>
#include <string>

#include "server/base/clock.h"
#include "server/config/server_options.h"

namespace gantry::broker {
class Broker;
}

namespace gantry::app {

/// A broker, a name server or both on one port, which takes TLS and plaintext, with the threads
/// that run them.
class Server {
 public:
  /// Starts a broker. It recovers the data directory, and returns once it serves requests, is a
  /// master or a slave, and a name server knows that. It waits at most 3 s for other servers.
  static Result<std::unique_ptr<Server>> start(const config::ServerOptions& options);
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
  virtual void post(std::function<void(broker::Broker&, ManualWallClock*)> /*task*/) {}

  // Any thread may call the methods below. They wait for the server's thread.

  /// As access::Authenticator::logIn(). Returns whether the account is an admin.
  virtual Result<bool> logIn(const Credentials& credentials, const std::string& address,
                             bool ofSession) = 0;
  /// In Prometheus's text format. Only if `named` do series name topics, groups or accounts.
  virtual Result<std::string> metrics(bool named) = 0;
  virtual Status checkAlive() = 0;
  /// Whether the server can do the work of its role.
  virtual Status checkReady() = 0;
};

}  // namespace gantry::app
