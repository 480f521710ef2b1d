#include <grpcpp/server_builder.h>

#include "gantry/v1/registry.grpc.pb.h"
#include "gantry/v1/route.grpc.pb.h"
#include "server/broker/broker.h"
#include "server/grpc/calls.h"
#include "server/namesrv/directory.h"
#include "server/peers/replica.h"
#include "server/protocol/protocols.h"

namespace gantry::rpc {
namespace {

template <typename Request, typename Response>
std::unique_ptr<StreamHandler<Request>> turnAway(StreamCall<Request, Response>& call) {
  call.closeWith({grpc::StatusCode::UNIMPLEMENTED, "this is a broker, and no name server"});
  return nullptr;
}

/// RouteService and RegistryService. The directory's calls survive a role change of the broker in
/// the same process, since the directory has no role.
class NameProtocol final : public Protocol {
 public:
  explicit NameProtocol(Roles roles) : roles_(roles) {}

  std::vector<std::string> registerWith(grpc::ServerBuilder& builder) override {
    builder.RegisterService(&routes_).RegisterService(&registry_);
    return {v1::RouteService::service_full_name(), v1::RegistryService::service_full_name()};
  }

  void serve(GrpcLoop& loop) override {
    rpc::serve(loop, routes_, &Routes::GetRoute, "GetRoute", [this](const auto& call) {
      if (knowsCluster()) {
        call->keepAcrossRoleChange();
        return roles_.directory->getRoute(call->request, call->reply());
      }
      roles_.broker->getRoute(call->request, [this, call](v1::GetRouteResponse response) {
        for (v1::Route& route : *response.mutable_routes()) roles_.replica->node().locate(route);
        call->respond(response);
      });
    });
    rpc::serve(loop, routes_, &Routes::WatchRoutes, "WatchRoutes", [this](const auto& call) {
      call->keepAcrossRoleChange();
      return knowsCluster() ? roles_.directory->watchRoutes(call) : turnAway(*call);
    });
    rpc::serve(loop, registry_, &Registry::Register, "Register", [this](const auto& call) {
      call->keepAcrossRoleChange();
      return roles_.directory != nullptr ? roles_.directory->enrol(call) : turnAway(*call);
    });
  }

 private:
  using Routes = StreamedService<v1::RouteService>;
  using Registry = StreamedService<v1::RegistryService>;

  [[nodiscard]] bool knowsCluster() const {
    return roles_.directory != nullptr && roles_.directory->isOpen();
  }

  Roles roles_;
  Routes routes_{gantryRules()};
  Registry registry_{gantryRules()};
};

}  // namespace

std::unique_ptr<Protocol> makeNameProtocol(Roles roles) {
  return std::make_unique<NameProtocol>(roles);
}

}  // namespace gantry::rpc
