
#include <algorithm>
#include <atomic>
#include <future>
#include <random>
#include <utility>

#include "server/app/host.h"
#include "server/base/ask_loop.h"
#include "server/base/logging.h"
#include "server/base/worker_threads.h"
#include "server/broker/broker.h"
#include "server/namesrv/directory.h"
#include "server/peers/registrar.h"
#include "server/peers/replica.h"
#include "server/protocol/protocols.h"
#include "server/store/data_directory.h"
#include "server/store/descriptor_wait.h"
#include "server/store/reserve.h"
#include "server/store/shortage.h"
#include "wire/address.h"
#include "wire/cores.h"

namespace gantry::app {
namespace {

constexpr std::int64_t kOtherServersMs = 3000;
constexpr std::int64_t kReadyPollMs = 50;
constexpr std::chrono::microseconds kLongPoll{200};
constexpr std::chrono::microseconds kLongestCatchUp{5000};
/// One empty poll does not prove that the loop is idle: gRPC skips the sockets on the poll after a
/// completion, and reads only one of them on each of the others.
constexpr int kMissesWhenIdle = 4;

std::string advertisedAddress(const config::ServerOptions& options, const std::string& bound) {
  if (!options.advertiseAddress.empty()) return options.advertiseAddress;
  std::optional<wire::Address> address = wire::Address::parse(bound);
  if (!address || options.advertiseHost.empty()) return bound;
  address->host = options.advertiseHost;
  return address->text();
}

std::uint32_t ioThreads(const config::ServerOptions& options) {
  // With few cores, the hops between threads cost more than they save.
  const unsigned cores = wire::usableCores();
  return options.ioThreads.value_or(cores < 8 ? 0 : std::min(cores / 4, 8U));
}

/// Runs a broker, its replica and, without name servers, a directory of its own.
class BrokerHost final : public Host {
 public:
  ~BrokerHost() override { stopAndJoin(); }

  Status launch(const config::ServerOptions& options) {
    if (Status loaded = loadAccess(options.access, options.clustered()); !loaded) return loaded;
    if (Status recovered = recover(options); !recovered) return recovered;
    if (Status listening = listen(options); !listening) {
      static_cast<void>(broker_->close());  // The port is the cause to report.
      return listening;
    }
    if (Status joined = join(options); !joined) {
      static_cast<void>(shutDown([this] { return broker_->close(); }));
      return joined;
    }
    descriptorWait_ = std::make_unique<store::DescriptorWait>(logWarning);
    const std::future<void> ready = ready_->get_future();
    startThread("gantry-broker",
                {.loop = loop(),
                 .access = loop().access(),
                 .broker = broker_.get(),
                 .replica = &replica_,
                 .directory = directory_ ? &*directory_ : nullptr,
                 .certificateFile = options.access.tls.certificateFile,
                 .dataDirectory = options.broker.dataDirectory},
                [this] { return run(); });
    ready.wait();
    return {};
  }

  void stop() override {
    // A lack of descriptors must not keep the broker from stopping.
    if (!stopped_.exchange(true)) descriptorWait_.reset();
    loop().post([this] {
      if (!loop().stopping) node().leave();
    });
  }
  void post(std::function<void(broker::Broker&, ManualWallClock*)> task) override {
    loop().post([this, task = std::move(task)] {
      if (!loop().stopping) task(*broker_, calendar_ ? &*calendar_ : nullptr);
    });
  }
  Status checkReady() override {
    return askLoop(loop(), [this] { return node().checkReady(); });
  }

 private:
  Status recover(const config::ServerOptions& options) {
    store::FileSystem& files = store::posixFileSystem();
    const store::Path& directory = options.broker.dataDirectory;
    auto lock = store::claimDataDirectory(directory);
    if (!lock) return lock.error();
    lock_ = std::move(*lock);
    if (Status closed = store::closeToOthers(directory); !closed) {
      logWarning(closed.error().message());
    }

    // Writes draw on the reserve by themselves. A sync cannot, since it is never repeated.
    while (true) {
      Status opened = openBroker(options, files);
      if (opened || (opened.error().code() != ErrorCode::kResourceExhausted &&
                     !store::tellsOfNoSpace(opened.error().message()))) {
        return opened;
      }
      viewDisk_.reset();
      store::Reserve reserve(files, directory / store::kReserveFileName, /*bytes=*/0);
      if (!reserve.releaseSlice()) return opened;
    }
  }

  Status openBroker(const config::ServerOptions& options, store::FileSystem& files) {
    auto viewDisk = store::openRocksViewDisk(options.broker.dataDirectory / "views");
    if (!viewDisk) return viewDisk.error();
    viewDisk_ = std::move(*viewDisk);

    if (options.manualClockMs) calendar_.emplace(*options.manualClockMs);
    const Clock& clock = calendar_ ? *calendar_ : systemClock_;
    std::random_device random;
    // A lone broker refuses a damaged log before it binds its port.
    const auto open = options.clustered() ? broker::Broker::openReplica : broker::Broker::open;
    broker::Options settings = options.broker;
    settings.readThreads = ioThreads(options);
    auto opened =
        open(std::move(settings), {files, *viewDisk_, clock, workers_,
                                   std::uniform_int_distribution<std::uint64_t>()(random)});
    if (!opened) return opened.error();
    broker_ = std::move(*opened);
    broker_->testing().sendRefusal = options.sendRefusal;
    if (calendar_ && broker_->lastRecordTimeMs() > calendar_->nowMs()) {
      calendar_->advance(
          std::chrono::milliseconds(broker_->lastRecordTimeMs() - calendar_->nowMs()));
    }
    return {};
  }

  Status listen(const config::ServerOptions& options) {
    if (options.nameServers.empty()) directory_.emplace(systemClock_, options.access.acl.enabled);
    const rpc::Roles roles{broker_.get(), &registrar_.emplace(*broker_),
                           directory_ ? &*directory_ : nullptr, &replica_};
    std::vector<std::unique_ptr<rpc::Protocol>> protocols;
    protocols.push_back(rpc::makeGantryProtocol(*broker_, calendar_ ? &*calendar_ : nullptr));
    protocols.push_back(rpc::makeClusterProtocol(replica_));
    protocols.push_back(rpc::makeNameProtocol(roles));
    protocols.push_back(rpc::makeRocketMqProtocol(roles));
    return Host::listen(
        {.listen = options.listen,
         .access = options.access,
         .certificateDirectory = options.broker.dataDirectory / "tls",
         // With room to spare, so that the broker, which can name the cause, refuses a large batch.
         .maxRequestBytes = 2 * (options.broker.maxBodyBytes + wire::kBatchAllowanceBytes),
         .pollers = ioThreads(options),
         .offload = std::bind_front(&WorkerThreads::expand, &workers_)},
        std::move(protocols));
  }

  Status join(const config::ServerOptions& options) {
    const std::string advertised = advertisedAddress(options, address());
    Status started =
        replica_.start(options, {*broker_, workers_, loop(), options.clustered(), advertised});
    if (!started) return started;
    registrar_->onGroup([this, advertised](const std::vector<v1::Replica>& replicas) {
      node().sawReplicas(replicas);
      const auto own = std::ranges::find(replicas, advertised, &v1::Replica::address);
      registeredAsMaster_ = own != replicas.end() && own->master();
    });
    for (const std::string& nameServer : options.nameServers) {
      registrar_->connect(loop(), nameServer);
    }
    if (directory_) prepareDirectory(options, advertised);
    if (options.clustered()) readyByMs_ = systemClock_.steadyMs() + kOtherServersMs;
    return {};
  }

  void prepareDirectory(const config::ServerOptions& options, const std::string& advertised) {
    ownAddress_ = options.access.tls.dialsWithTls() ? advertised : address();  // As certified.
    if (options.clustered()) directory_->open();
    const auto own = wire::Address::parse(advertised);
    if (own && own->isWildcard()) directory_->setOwnAddress(advertised);
    // A broker that was part of a cluster must not answer as if its share of a topic were the
    // whole.
    broker_->forEachTopic([this](const auto& /*name*/, const v1::TopicSettings& settings, auto) {
      if (settings.placement().brokers_size() > 1) directory_->open();
    });
  }

  /// Returns how many milliseconds may pass before the next call.
  std::int64_t pollNames() {
    std::int64_t idleMs = kNever;
    if (directory_ && directory_->isOpen()) {
      if (!std::exchange(inOwnDirectory_, true)) registrar_->connect(loop(), ownAddress_);
      idleMs = directory_->poll();
    }
    registrar_->announce(node().replica());
    if (node().needsNameServer()) {
      registrar_->ping([this](std::int64_t askedMs) { node().heardNameServer(askedMs); });
    }
    return std::min(idleMs, registrar_->poll());
  }

  /// Lets start() return once the broker is ready. Returns the milliseconds until the next call.
  std::int64_t pollReadiness() {
    const bool known = node().settled() && registeredAsMaster_ == node().replica().master();
    if (registrar_->settled() && (known || systemClock_.steadyMs() >= readyByMs_)) ready_.reset();
    return ready_ ? kReadyPollMs : kNever;
  }

  bool serving() { return !node().left() && node().health(); }

  /// Does what is due, and returns how many milliseconds may pass before the next call.
  std::int64_t poll() {
    std::int64_t idleMs = node().poll();
    if (!serving()) return 0;
    idleMs = std::min({idleMs, pollNames(), loop().access().budget.poll()});
    return ready_ ? std::min(idleMs, pollReadiness()) : idleMs;
  }

  /// Handles the events that are waiting, while alarms wait. Otherwise each event would be followed
  /// by another slice of a backlog, whose own completions keep gRPC from reading other sockets.
  void catchUp(std::int64_t idleMs, std::chrono::microseconds allowance) {
    const auto until = systemClock_.stopwatch() + allowance;
    broker_->alarms().hold(true);
    int misses = 0;
    do {
      misses = loop().runOnce(std::exchange(idleMs, 0)) ? 0 : misses + 1;
      if (misses == 0 && serving()) poll();
    } while (misses < kMissesWhenIdle && serving() && systemClock_.stopwatch() < until);
    broker_->alarms().hold(false);
  }

  Status run() {
    while (serving()) {
      const auto began = systemClock_.stopwatch();
      const std::int64_t idleMs = poll();
      if (!serving()) break;
      if (const auto took = systemClock_.stopwatch() - began; took >= kLongPoll) {
        catchUp(idleMs, std::min(took, kLongestCatchUp));
      } else {
        loop().runOnce(idleMs);
      }
    }
    ready_.reset();
    replica_.disconnect();
    return shutDown([this] { return replica_.close(); });
  }

  Status shutDown(const std::function<Status()>& close) {
    registrar_->withdraw();
    Status closed;
    Host::shutDown([this] { return !workers_.idle(); },
                   [&] {
                     closed = close();
                     broker_.reset();
                     directory_.reset();
                   });
    return closed;
  }

  ha::Node& node() { return replica_.node(); }

  std::unique_ptr<store::DescriptorWait> descriptorWait_;
  std::atomic<bool> stopped_ = false;
  std::unique_ptr<store::FileSystem::Lock> lock_;
  std::unique_ptr<store::ViewDisk> viewDisk_;
  SystemClock systemClock_;
  std::optional<ManualWallClock> calendar_;
  WorkerThreads workers_{[this](std::function<void()> task) { loop().post(std::move(task)); }};
  std::unique_ptr<broker::Broker> broker_;
  std::optional<namesrv::Directory> directory_;
  std::string ownAddress_;  ///< Where the broker registers with its own directory.
  bool inOwnDirectory_ = false;
  std::optional<rpc::Registrar> registrar_;
  rpc::Replica replica_;
  bool registeredAsMaster_ = false;
  std::int64_t readyByMs_ = 0;
  std::optional<std::promise<void>> ready_{std::in_place};  ///< Resetting it lets start() return.
};

}  // namespace

Result<std::unique_ptr<Server>> Server::start(const config::ServerOptions& options) {
  auto server = std::make_unique<BrokerHost>();
  if (Status started = server->launch(options); !started) return started.error();
  return std::unique_ptr<Server>(std::move(server));
}

}  // namespace gantry::app
