#include "server/grpc/port.h"

#include <fmt/core.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/resource.h>

#include <algorithm>
#include <thread>

#include "server/grpc/transport_memory.h"
#include "server/net/listener.h"
#include "wire/address.h"

namespace gantry::rpc {
namespace {

class GrpcPort final : public Port {
 public:
  explicit GrpcPort(const Options& options)
      : transportMemory_(std::max<std::size_t>(options.access.maxBytesInFlight / 2,
                                               4 * options.maxRequestBytes)) {}

  Status launch(const Options& options, access::AccessControl& control, PeerCredentials& peers,
                std::vector<std::unique_ptr<Protocol>> protocols) {
    auto bound = net::Listener::bind(
        options.listen, {options.access.tls.mode, options.access.maxHandshakesPerSecond},
        control.proxiedClients, control.connections);
    if (!bound) return bound.error();
    loopback_ = (*bound)->isLoopback();

    grpc::ServerBuilder builder;
    constexpr auto kFromSocket =
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD;
    if (options.access.tls.mode != net::TlsMode::kOff) {
      const auto credentials =
          portCredentials(options.access.tls, options.certificateDirectory, (*bound)->host());
      if (!credentials) return credentials.error();
      tls_ = builder.experimental().AddExternalConnectionAcceptor(kFromSocket, *credentials);
    }
    plaintext_ = builder.experimental().AddExternalConnectionAcceptor(
        kFromSocket, grpc::InsecureServerCredentials());
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    // This timeout covers TLS and the client's first HTTP/2 frame.
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
    builder.SetMaxReceiveMessageSize(static_cast<int>(options.maxRequestBytes));
    builder.SetResourceQuota(transportMemory_.quota());
    // gRPC would expand a compressed request on the event loop, and without a limit.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);

    protocols_ = std::move(protocols);
    std::vector<std::string> services;
    for (const auto& protocol : protocols_) {
      std::ranges::move(protocol->registerWith(builder), std::back_inserter(services));
    }
    protocols_.emplace_back(makeIntrospection(std::move(services)))->registerWith(builder);
    loop_ = std::make_unique<GrpcLoop>(builder.AddCompletionQueue(),
                                       GrpcLoop::Services{control, peers, transportMemory_});
    loop_->offload = options.offload;
    server_ = builder.BuildAndStart();
    if (!server_) {
      loop_->close();
      return Error(ErrorCode::kInvalidArgument,
                   "gRPC cannot use the TLS certificate, and has logged why");
    }
    loop_->startPollers(options.pollers);
    for (const auto& protocol : protocols_) protocol->serve(*loop_);

    listener_ = std::move(*bound);
    address_ =
        fmt::format("{}:{}", wire::Authority(options.listen).hostAsWritten, listener_->port());
    listener_->start([this, listening = listener_->descriptor()](Descriptor socket, bool isTls) {
      Acceptor::NewConnectionParameters connection{.listener_fd = listening,
                                                   .fd = socket.release()};
      (isTls ? tls_ : plaintext_)->HandleNewConnection(&connection);
    });
    return {};
  }

  [[nodiscard]] GrpcLoop& loop() override { return *loop_; }
  [[nodiscard]] const std::string& address() const override { return address_; }
  [[nodiscard]] bool isLoopback() const override { return loopback_; }

  void stopListening() override {
    loop_->stopping = true;
    listener_.reset();
  }

  void shutDown(const std::function<bool()>& busy, const std::function<void()>& last) override {
    static constexpr std::chrono::milliseconds kGrace{50};
    constexpr std::int64_t kPollMs = 10;
    stopListening();
    // Shutdown() returns only once the loop has let go of every call.
    std::thread shutdown([this] { server_->Shutdown(std::chrono::system_clock::now() + kGrace); });
    while (loop_->openCalls > 0 || busy()) loop_->runOnce(kPollMs);
    for (const auto& protocol : protocols_) protocol->leaveBroker();
    last();
    shutdown.join();
    loop_->close();
  }

 private:
  using Acceptor = grpc::experimental::ExternalConnectionAcceptor;

  TransportMemory transportMemory_;
  std::unique_ptr<GrpcLoop> loop_;
  std::vector<std::unique_ptr<Protocol>> protocols_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Acceptor> tls_;
  std::unique_ptr<Acceptor> plaintext_;
  std::unique_ptr<net::Listener> listener_;
  std::string address_;
  bool loopback_ = false;
};

}  // namespace

void raiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

Result<std::unique_ptr<Port>> Port::open(const Options& options, access::AccessControl& control,
                                         PeerCredentials& peers,
                                         std::vector<std::unique_ptr<Protocol>> protocols) {
  auto port = std::make_unique<GrpcPort>(options);
  if (Status started = port->launch(options, control, peers, std::move(protocols)); !started) {
    return started.error();
  }
  return std::unique_ptr<Port>(std::move(port));
}

}  // namespace gantry::rpc
