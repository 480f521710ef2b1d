#pragma once

#include <memory>
#include <string>
#include <vector>

namespace grpc {
class ServerBuilder;
}
namespace gantry::broker {
class Broker;
class ManualCalendar;
}  // namespace gantry::broker
namespace gantry::namesrv {
class Directory;
}

namespace gantry::rpc {

class EventLoop;
class Registrar;
class Replica;

/// A wire protocol: its gRPC services, and their translation onto the broker or the directory.
/// Those outlive every call, but not the protocol.
class Protocol {
 public:
  virtual ~Protocol() = default;
  /// Returns the full names of its services.
  virtual std::vector<std::string> registerWith(grpc::ServerBuilder& builder) = 0;
  /// Starts taking calls, once the server is built.
  virtual void serve(EventLoop& loop) = 0;
  /// Every call has ended, and the broker is about to be destroyed.
  virtual void leaveBroker() {}
};

/// What a process has. A name server has only the directory, and `gantry broker` all but that.
/// `gantry serve` has all, and its broker answers for routes until the directory is open.
struct Roles {
  broker::Broker* broker = nullptr;
  Registrar* registrar = nullptr;
  namesrv::Directory* directory = nullptr;
  Replica* replica = nullptr;
};

/// The broker's services of proto/gantry/v1. `calendar` is null unless tests may move the clock.
std::unique_ptr<Protocol> makeGantryProtocol(broker::Broker& broker,
                                             broker::ManualCalendar* calendar);
/// ClusterService and ReplicationService.
std::unique_ptr<Protocol> makeClusterProtocol(Replica& replica);
/// RouteService and RegistryService.
std::unique_ptr<Protocol> makeNameProtocol(Roles roles);
/// The service of proto/apache/rocketmq/v2.
std::unique_ptr<Protocol> makeRocketMqProtocol(Roles roles);
/// What needs no credentials: AuthService, and gRPC's health and reflection, for themselves and
/// for `services`.
std::unique_ptr<Protocol> makeIntrospection(std::vector<std::string> services);

}  // namespace gantry::rpc
