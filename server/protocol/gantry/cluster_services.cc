#include <grpcpp/server_builder.h>

#include "gantry/v1/cluster.grpc.pb.h"
#include "gantry/v1/replication.grpc.pb.h"
#include "server/grpc/calls.h"
#include "server/peers/replica.h"
#include "server/protocol/protocols.h"

namespace gantry::rpc {
namespace {

/// ClusterService and ReplicationService. Their calls survive a role change, since they cause the
/// changes of role that interrupt all others.
class ClusterProtocol final : public Protocol {
 public:
  explicit ClusterProtocol(Replica& replica) : replica_(replica) {}

  std::vector<std::string> registerWith(grpc::ServerBuilder& builder) override {
    builder.RegisterService(&cluster_).RegisterService(&replication_);
    return {v1::ClusterService::service_full_name(), v1::ReplicationService::service_full_name()};
  }

  void serve(GrpcLoop& loop) override {
    const auto plain = [&](auto request, std::string_view name, auto method) {
      rpc::serve(loop, cluster_, request, name, [this, method](const auto& call) {
        call->keepAcrossRoleChange();
        (replica_.node().*method)(call->request, call->reply());
      });
    };
    plain(&Cluster::DescribeReplica, "DescribeReplica", &ha::Node::describeReplica);
    plain(&Cluster::Transfer, "Transfer", &ha::Node::transfer);
    plain(&Cluster::Promote, "Promote", &ha::Node::promote);
    plain(&Cluster::Rejoin, "Rejoin", &ha::Node::rejoin);
    plain(&Cluster::Forget, "Forget", &ha::Node::forget);
    rpc::serve(loop, replication_, &Replication::Follow, "Follow", [this](const auto& call) {
      call->keepAcrossRoleChange();
      return replica_.node().follow(call);
    });
  }

 private:
  using Cluster = StreamedService<v1::ClusterService>;
  using Replication = StreamedService<v1::ReplicationService>;

  Replica& replica_;
  Cluster cluster_{gantryRules()};
  Replication replication_{gantryRules()};
};

}  // namespace

std::unique_ptr<Protocol> makeClusterProtocol(Replica& replica) {
  return std::make_unique<ClusterProtocol>(replica);
}

}  // namespace gantry::rpc
