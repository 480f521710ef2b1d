#pragma once

#include <gantry/result.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/access/options.h"
#include "server/grpc/grpc_loop.h"
#include "server/grpc/protocol.h"
#include "server/grpc/tls.h"

namespace gantry::rpc {

/// Raises the process's soft limit on descriptors to the hard one, as each connection takes one.
void raiseDescriptorLimit();

/// One port that takes TLS and plaintext, the gRPC server behind it, and the event loop on which
/// its calls arrive. The owner runs that loop, and ends with shutDown().
class Port {
 public:
  struct Options {
    std::string listen;  ///< `host:port`. Port 0 takes a free one.
    access::AccessOptions access;
    /// Where a self-signed certificate is kept. If empty, each start makes a new one.
    std::filesystem::path certificateDirectory;
    std::size_t maxRequestBytes = 0;
    unsigned pollers = 0;  ///< As in GrpcLoop::startPollers().
    Offload offload;
  };

  /// Serves health and reflection besides `protocols`. `control` and `peers` must outlive the port.
  static Result<std::unique_ptr<Port>> open(const Options& options, access::AccessControl& control,
                                            PeerCredentials& peers,
                                            std::vector<std::unique_ptr<Protocol>> protocols);
  virtual ~Port() = default;

  [[nodiscard]] virtual GrpcLoop& loop() = 0;
  /// `host:port`, with the port that was bound.
  [[nodiscard]] virtual const std::string& address() const = 0;
  /// Whether only this machine can connect.
  [[nodiscard]] virtual bool isLoopback() const = 0;

  /// Takes no more connections or calls. Open calls go on.
  virtual void stopListening() = 0;
  /// Lets answers travel for a moment, cancels the calls that are left, and runs the loop until
  /// they have ended and `busy` is false. Then it runs `last` and closes the loop. Outgoing
  /// streams must have been destroyed.
  virtual void shutDown(const std::function<bool()>& busy, const std::function<void()>& last) = 0;
};

}  // namespace gantry::rpc
