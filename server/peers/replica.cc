#include "server/peers/replica.h"

#include <fmt/core.h>

#include <random>

#include "gantry/v1/replication.pb.h"
#include "server/etcd/etcd.h"
#include "server/grpc/outgoing.h"
#include "wire/rules.h"

namespace gantry::rpc {
namespace {

class GrpcNetwork final : public ha::Network {
 public:
  explicit GrpcNetwork(GrpcLoop& loop) : loop_(loop) {}

  std::unique_ptr<Link> dial(const std::string& address, Handlers handlers) override {
    return std::make_unique<GrpcLink>(loop_, address, std::move(handlers));
  }

 private:
  class GrpcLink final : public Link {
   public:
    GrpcLink(GrpcLoop& loop, const std::string& address, Handlers handlers)
        : stream_(loop, address, "/gantry.v1.ReplicationService/Follow",
                  {.onMessage = std::move(handlers.onMessage),
                   .onClosed = [tell = std::move(handlers.onClosed)](const grpc::Status& status) {
                     tell(status.ok() ? "it has ended the stream"
                                      : wire::escaped(status.error_message()));
                   }}) {}

    void write(v1::FollowRequest request) override { stream_.write(std::move(request)); }

   private:
    OutgoingStream<v1::FollowRequest, v1::FollowResponse> stream_;
  };

  GrpcLoop& loop_;
};

}  // namespace

Status Replica::start(const config::ServerOptions& options, Environment environment) {
  GrpcLoop& loop = environment.loop;
  if (!options.etcd.endpoints.empty()) {
    auto connected = etcd::connect(
        options.etcd, fmt::format("/gantry/{}/{}", options.clusterName, options.broker.brokerName),
        [&loop](std::function<void()> task) { loop.post(std::move(task)); },
        [this](const std::optional<ha::Coordinator::View>& view) { node_->sawView(view); });
    if (!connected) return connected.error();
    coordinator_ = std::move(*connected);
  }
  network_ = std::make_unique<GrpcNetwork>(loop);
  environment.broker.replica().whenInterrupted([&loop] { loop.access().requests.interruptAll(); });

  std::random_device random;
  auto started = ha::Node::start(options.replication,
                                 {.broker = environment.broker,
                                  .files = store::posixFileSystem(),
                                  .background = environment.background,
                                  .network = *network_,
                                  .coordinator = coordinator_.get(),
                                  .hasNameServers = environment.hasNameServers,
                                  .address = std::move(environment.address),
                                  .seed = std::uniform_int_distribution<std::uint64_t>()(random)});
  if (!started) {
    coordinator_.reset();
    return started.error();
  }
  node_ = std::move(*started);
  return {};
}

void Replica::disconnect() {
  node_->leave();
  coordinator_.reset();
}

Status Replica::close() {
  Status closed = node_->close();
  node_.reset();
  return closed;
}

}  // namespace gantry::rpc
