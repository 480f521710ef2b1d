#include "server/app/name_server.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server_builder.h>
#include <pthread.h>

#include <thread>

#include "server/access/door.h"
#include "server/app/ask_loop.h"
#include "server/app/monitor.h"
#include "server/grpc/port.h"
#include "server/namesrv/directory.h"

namespace gantry::rpc {
namespace {

/// Tells the caller of any other method where to turn.
class Signpost final : public Protocol {
 public:
  std::vector<std::string> registerWith(grpc::ServerBuilder& builder) override {
    builder.RegisterAsyncGenericService(&service_);
    return {};
  }
  void serve(EventLoop& loop) override {
    const auto call = std::make_shared<StrayCall>(*this, loop);
    call->self = call;
    ++loop.openCalls;
    service_.RequestCall(&call->context, &call->stream, loop.queue(), loop.queue(),
                         static_cast<Completion*>(call.get()));
  }

 private:
  struct StrayCall final : Completion {
    StrayCall(Signpost& owner, EventLoop& on) : signpost(owner), loop(on) {}

    void complete(bool ok) override {
      if (ok && !std::exchange(answered, true)) {
        if (!loop.stopping) signpost.serve(loop);
        return stream.Finish({grpc::StatusCode::UNIMPLEMENTED,
                              "this is a name server. Make the call to a broker, whose address "
                              "RouteService.GetRoute gives"},
                             static_cast<Completion*>(this));
      }
      --loop.openCalls;
      self.reset();
    }

    Signpost& signpost;
    EventLoop& loop;
    std::shared_ptr<StrayCall> self;
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    bool answered = false;
  };

  grpc::AsyncGenericService service_;
};

class NameServer final : public Server {
 public:
  ~NameServer() override {
    if (!thread_.joinable()) return;
    stop();
    thread_.join();
  }

  Status launch(const NameServerOptions& options) {
    constexpr std::size_t kMaxRequestBytes = 8 << 20;
    auto door = Door::open(options.access, /*callsOthers=*/false);
    if (!door) return door.error();
    door_ = std::move(*door);
    directory_.emplace(clock_, options.access.acl.enabled);
    std::vector<std::unique_ptr<Protocol>> protocols;
    protocols.push_back(makeNameProtocol({.directory = &*directory_}));
    protocols.push_back(makeRocketMqProtocol({.directory = &*directory_}));
    protocols.push_back(std::make_unique<Signpost>());
    auto opened = Port::open({.listen = options.listen,
                              .access = options.access,
                              .maxRequestBytes = kMaxRequestBytes,
                              .door = door_.get()},
                             std::move(protocols));
    if (!opened) return opened.error();
    port_ = std::move(*opened);
    door_->attach(port_->loop(), address(), port_->isLoopback());
    directory_->open();
    monitor_ = Monitor::create({.loop = port_->loop(),
                                .directory = &*directory_,
                                .certificateFile = options.access.tls.certificateFile});
    thread_ = std::thread([this] {
      while (!port_->loop().stopping) {
        port_->loop().runOnce(std::min(directory_->poll(), door_->budget().poll()));
      }
      door_->close();
      // The directory may hold calls, which the shutdown waits for.
      port_->shutDown([] { return false; }, [this] { directory_.reset(); });
    });
    pthread_setname_np(thread_.native_handle(), "gantry-namesrv");
    return {};
  }

  [[nodiscard]] const std::string& address() const override { return port_->address(); }
  void stop() override {
    port_->loop().post([this] { port_->loop().stopping = true; });
  }
  Result<bool> logIn(const Credentials& credentials, const std::string& address,
                     bool ofSession) override {
    return askLoop(port_->loop(), [this, credentials, address, ofSession] {
      return door_->logIn(credentials, address, ofSession);
    });
  }

  Result<std::string> metrics(bool named) override { return monitor_->scrape(named); }

  Status checkAlive() override {
    return askLoop(port_->loop(), [] { return Status(); });
  }

  /// It needs no other server, and holds the requests that come during its warm-up.
  Status checkReady() override { return checkAlive(); }

  Status wait() override {
    if (thread_.joinable()) thread_.join();
    return {};
  }

 private:
  broker::SystemClock clock_;
  std::unique_ptr<Door> door_;
  std::optional<namesrv::Directory> directory_;
  std::unique_ptr<Port> port_;
  std::unique_ptr<Monitor> monitor_;
  std::thread thread_;
};

}  // namespace

Result<std::unique_ptr<Server>> startNameServer(const NameServerOptions& options) {
  auto server = std::make_unique<NameServer>();
  if (Status started = server->launch(options); !started) return started.error();
  return std::unique_ptr<Server>(std::move(server));
}

}  // namespace gantry::rpc
