#pragma once

#include <memory>
#include <string>
#include <vector>

namespace grpc {
class ServerBuilder;
}

namespace gantry::rpc {

class GrpcLoop;

/// A wire protocol: its gRPC services, and their translation onto the broker or the directory. The
/// broker and the directory outlive every call, but not the protocol.
class Protocol {
 public:
  virtual ~Protocol() = default;
  /// Returns the full names of its services.
  virtual std::vector<std::string> registerWith(grpc::ServerBuilder& builder) = 0;
  /// Starts taking calls, once the server is built.
  virtual void serve(GrpcLoop& loop) = 0;
  /// Every call has ended, and the broker is about to be destroyed.
  virtual void leaveBroker() {}
};

/// The services that need no credentials: AuthService, and gRPC's health and reflection, for
/// themselves and for `services`.
std::unique_ptr<Protocol> makeIntrospection(std::vector<std::string> services);

}  // namespace gantry::rpc
