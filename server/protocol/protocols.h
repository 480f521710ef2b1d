#pragma once

#include <memory>
#include <vector>

#include "server/base/clock.h"
#include "server/grpc/method_rule.h"
#include "server/grpc/protocol.h"

namespace gantry::broker {
class Broker;
}
namespace gantry::namesrv {
class Directory;
}

namespace gantry::rpc {

class Registrar;
class Replica;

/// What a process has. A name server has only the directory, and `gantry broker` all but that.
/// `gantry serve` has all, and its broker answers for routes until the directory is open.
struct Roles {
  broker::Broker* broker = nullptr;
  Registrar* registrar = nullptr;
  namesrv::Directory* directory = nullptr;
  Replica* replica = nullptr;
};

/// The broker's services of proto/gantry/v1. `calendar` is null unless tests may move the clock.
std::unique_ptr<Protocol> makeGantryProtocol(broker::Broker& broker, ManualWallClock* calendar);
/// ClusterService and ReplicationService.
std::unique_ptr<Protocol> makeClusterProtocol(Replica& replica);
/// RouteService and RegistryService.
std::unique_ptr<Protocol> makeNameProtocol(Roles roles);
/// The service of proto/apache/rocketmq/v2.
std::unique_ptr<Protocol> makeRocketMqProtocol(Roles roles);
/// For a name server: tells the caller of any other method to turn to a broker.
std::unique_ptr<Protocol> makeUnimplementedService();

/// Who may call each method of the two protocols.
const std::vector<MethodRule>& gantryRules();
const std::vector<MethodRule>& rocketMqRules();

}  // namespace gantry::rpc
