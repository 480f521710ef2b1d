#pragma once

#include <gantry/result.h>

#include <memory>
#include <string>

#include "server/config/server_options.h"
#include "server/ha/node.h"

namespace gantry::rpc {

class GrpcLoop;

/// Gives a broker's ha::Node the real world: its master over gRPC, and etcd. It lives on the loop's
/// thread.
class Replica {
 public:
  /// All of it must outlive the replica.
  struct Environment {
    broker::Broker& broker;
    Background& background;
    GrpcLoop& loop;
    bool hasNameServers = false;
    std::string address;  ///< As advertised.
  };

  Replica();
  ~Replica();

  Status start(const config::ServerOptions& options, Environment environment);
  /// From start() until close().
  [[nodiscard]] ha::Node& node() { return *node_; }
  /// Lets go of the master and of etcd, where the group sees at once that this replica has gone.
  /// The node is not polled again.
  void disconnect();
  /// Closes the broker, once all calls have ended.
  Status close();

 private:
  class GrpcNetwork;

  std::unique_ptr<GrpcNetwork> network_;
  std::unique_ptr<ha::Coordinator> coordinator_;
  std::unique_ptr<ha::Node> node_;
};

}  // namespace gantry::rpc
