#pragma once

#include <gantry/result.h>

#include <memory>
#include <string>

#include "server/config/server_options.h"
#include "server/ha/node.h"

namespace gantry::rpc {

class GrpcLoop;

/// Runs a broker's ha::Node over the real transports: gRPC to its master, and etcd. It lives on the
/// loop's thread.
class Replica {
 public:
  /// What it refers to must outlive the replica.
  struct Environment {
    broker::Broker& broker;
    Background& background;
    GrpcLoop& loop;
    bool hasNameServers = false;
    std::string address;  ///< As advertised.
  };

  Status start(const config::ServerOptions& options, Environment environment);
  /// Valid from start() until close().
  [[nodiscard]] ha::Node& node() { return *node_; }
  /// Lets go of the master and of etcd, where the group sees at once that this replica has gone.
  /// The node is not polled again.
  void disconnect();
  /// Closes the broker, once all calls have ended.
  Status close();

 private:
  std::unique_ptr<ha::Network> network_;
  std::unique_ptr<ha::Coordinator> coordinator_;
  std::unique_ptr<ha::Node> node_;
};

}  // namespace gantry::rpc
