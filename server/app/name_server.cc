#include "server/app/name_server.h"

#include "server/app/host.h"
#include "server/namesrv/directory.h"
#include "server/protocol/protocols.h"

namespace gantry::app {
namespace {

class NameServer final : public Host {
 public:
  ~NameServer() override { stopAndJoin(); }

  Status launch(const NameServerOptions& options) {
    constexpr std::size_t kMaxRequestBytes = 8 << 20;
    if (Status loaded = loadAccess(options.access, /*callsOthers=*/false); !loaded) return loaded;
    directory_.emplace(clock_, options.access.acl.enabled);
    std::vector<std::unique_ptr<rpc::Protocol>> protocols;
    protocols.push_back(rpc::makeNameProtocol({.directory = &*directory_}));
    protocols.push_back(rpc::makeRocketMqProtocol({.directory = &*directory_}));
    protocols.push_back(rpc::makeUnimplementedService());
    Status listening = listen(
        {.listen = options.listen, .access = options.access, .maxRequestBytes = kMaxRequestBytes},
        std::move(protocols));
    if (!listening) return listening;
    directory_->open();
    startThread("gantry-namesrv",
                {.loop = loop(),
                 .access = loop().access(),
                 .directory = &*directory_,
                 .certificateFile = options.access.tls.certificateFile},
                [this] { return run(); });
    return {};
  }

  void stop() override {
    loop().post([this] { loop().stopping = true; });
  }
  /// A name server needs no other server, and holds the requests that come during its warm-up.
  Status checkReady() override { return checkAlive(); }

 private:
  Status run() {
    while (!loop().stopping) {
      loop().runOnce(std::min(directory_->poll(), loop().access().budget.poll()));
    }
    // The directory may hold calls, which the shutdown waits for.
    shutDown([] { return false; }, [this] { directory_.reset(); });
    return {};
  }

  SystemClock clock_;
  std::optional<namesrv::Directory> directory_;
};

}  // namespace

Result<std::unique_ptr<Server>> startNameServer(const NameServerOptions& options) {
  auto server = std::make_unique<NameServer>();
  if (Status started = server->launch(options); !started) return started.error();
  return std::unique_ptr<Server>(std::move(server));
}

}  // namespace gantry::app
