#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <utility>

#include "server/app/name_server.h"
#include "server/cli/events.h"
#include "server/cli/output.h"
#include "server/cli/server_commands/configuration_options.h"
#include "server/cli/server_commands/http_port.h"
#include "server/cli/server_commands/logging.h"
#include "server/grpc/port.h"
#include "server/store/data_directory.h"
#include "server/store/shortage.h"
#include "wire/address.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

constexpr std::chrono::seconds kLongestRestartPause(8);

std::string listenAddress(const Arguments& arguments, const std::string& byDefault) {
  if (!arguments.has("--listen")) return byDefault;
  return about("--listen", [&] { return parseListen(arguments.text("--listen")); });
}

void checkAdvertisement(const config::ServerOptions& options) {
  const auto address = wire::Address::parse(options.listen);
  if (!options.clustered() || !options.advertiseAddress.empty() || !options.advertiseHost.empty() ||
      (address && !address->isWildcard())) {
    return;
  }
  throw UsageError(
      fmt::format("clients cannot dial {}, where the broker listens. Set advertiseAddress or "
                  "brokerIP1 to where they reach this machine",
                  wire::quoted(options.listen)));
}

void prepareProcess() {
  rpc::raiseDescriptorLimit();
  // A log reader that goes away, or a file size limit, must give a failed write, not a dead broker.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
}

using Starter = std::function<Result<std::unique_ptr<app::Server>>()>;

/// `onReady` gets the server's address.
Status runOnce(const Arguments& arguments, config::ServerKind kind,
               const config::ServerOptions& options, const Starter& start,
               const StopSignal& stopSignal,
               const std::function<Status(const std::string&)>& onReady) {
  Wakeup stopped;
  auto bound = bindHttp(arguments, kind, options);
  if (!bound) return bound.error();
  const auto started = start();
  if (!started) return started.error();
  app::Server& server = **started;
  const std::unique_ptr<console::Console> http = std::move(*bound);  // Ends before the server.
  if (http) serveHttp(*http, server, kind, options);
  if (Status told = onReady(server.address()); !told) return told;

  const std::jthread watcher([&] {
    for (;;) {
      const std::vector<bool> stop =
          waitReadable({stopSignal.descriptor(), stopped.descriptor()}, std::chrono::minutes(1));
      if (stop[0] || stop[1]) break;
      // Cached blocks move between the threads' arenas, and each would keep its peak for good.
      malloc_trim(0);
    }
    server.stop();
  });
  Status status = server.wait();
  stopped.signal();
  return status;
}

/// A server that fails for want of disk space or file descriptors is started again, since only
/// recovery can tell what a failed sync has left. If it was told to stop, such a failure counts as
/// a clean exit.
Status runServer(const Arguments& arguments, config::ServerKind kind,
                 const config::ServerOptions& options, const std::vector<std::string>& warnings,
                 const Starter& start) {
  prepareProcess();
  startLogging(options.log);
  for (const std::string& warning : warnings) logWarning(wire::escaped(warning));
  const StopSignal stopSignal;
  bool announced = false;
  const auto onReady = [&](const std::string& address) {
    if (std::exchange(announced, true)) {
      logInfo("the server has started again, on " + address);
      return Status();
    }
    printLine("ready on " + address);
    // Standard output may be on the full disk too.
    Status flushed = flushOutput();
    return !flushed && store::tellsOfNoSpace(flushed.error().message()) ? Status() : flushed;
  };
  for (std::chrono::seconds pause(1);; pause = std::min(2 * pause, kLongestRestartPause)) {
    Status outcome = runOnce(arguments, kind, options, start, stopSignal, onReady);
    if (outcome) return outcome;
    const std::string& cause = outcome.error().message();
    const bool full = store::tellsOfNoSpace(cause);
    if (!full && !store::tellsOfNoDescriptor(cause)) return outcome;
    const auto stops = [&](std::chrono::seconds within) -> bool {
      return waitReadable({stopSignal.descriptor()}, within)[0];
    };
    if (stops(std::chrono::seconds(0))) {
      logWarning(cause + ". The next start recovers from the commit log, as after a kill");
      return {};
    }
    logError(
        fmt::format("{}. Nothing is served until a new start succeeds, which is tried in {} s. {}",
                    cause, pause.count(),
                    full ? "Free some space, but delete nothing in commitlog/"
                         : "Raise the limit on open files"));
    if (stops(pause)) return {};
  }
}

/// A command's failure is printed as text, which would be a stray line in a log of JSON objects.
Status conclude(const LogOptions& log, Status outcome) {
  if (outcome || log.format == LogOptions::Format::kText) return outcome;
  logError(outcome.error().message());
  std::exit(EXIT_FAILURE);
}

Status runWith(const Arguments& arguments, config::Configuration configuration) {
  store::closeNewFilesToOthers();
  const std::vector<std::string> warnings = configuration.finish();
  config::ServerOptions options = configuration.options();
  options.listen = listenAddress(arguments, options.listen);
  checkAdvertisement(options);
  return conclude(options.log, runServer(arguments, config::ServerKind::kBroker, options, warnings,
                                         [&] { return app::Server::start(options); }));
}

Status serve(const Arguments& arguments) {
  return runWith(arguments, configurationFrom(arguments, config::ServerKind::kBroker));
}

Status runBroker(const Arguments& arguments) {
  config::Configuration configuration = configurationFrom(arguments, config::ServerKind::kBroker);
  if (configuration.options().nameServers.empty()) {
    const char* const variable = std::getenv("NAMESRV_ADDR");
    if (variable == nullptr || *variable == '\0') {
      throw UsageError(
          "a broker needs its name servers: give -n, namesrvAddr or NAMESRV_ADDR. For a single "
          "node, run `gantry serve`");
    }
    configuration.set("NAMESRV_ADDR", "namesrvAddr", variable);
  }
  return runWith(arguments, std::move(configuration));
}

Status runNameServer(const Arguments& arguments) {
  config::Configuration configuration =
      configurationFrom(arguments, config::ServerKind::kNameServer);
  const std::vector<std::string> warnings = configuration.finish();
  app::NameServerOptions options{.access = configuration.options().access};
  options.listen = listenAddress(arguments, options.listen);
  return conclude(configuration.options().log,
                  runServer(arguments, config::ServerKind::kNameServer, configuration.options(),
                            warnings, [&] { return app::startNameServer(options); }));
}

Option listenOption(std::string_view byDefault) {
  return {"--listen", "HOST:PORT",
          fmt::format("Where to serve (default {}). Port 0 takes a free one", byDefault)};
}

}  // namespace

Command serveCommand() {
  std::vector<Option> options = configurationOptions();
  options.push_back({"--data", "DIR", "The data directory (default ./gantry-data)"});
  options.push_back(listenOption(kDefaultAddress));
  options.push_back(httpOption(config::ServerKind::kBroker));
  return {.name = "serve",
          .summary = "Run a broker that is its own name server, until SIGTERM or SIGINT",
          .options = options,
          .run = serve,
          .footer = config::describeSettings(config::ServerKind::kBroker)};
}

Command brokerCommand() {
  Command command = serveCommand();
  command.name = "broker";
  command.summary = "Run a broker of a cluster";
  command.options.insert(command.options.begin(),
                         {"-n,--namesrv", "ADDR[;ADDR]",
                          "The name servers (default namesrvAddr, else $NAMESRV_ADDR)"});
  command.run = runBroker;
  return command;
}

Command namesrvCommand() {
  std::vector<Option> options = configurationOptions();
  options.push_back(listenOption(app::NameServerOptions().listen));
  options.push_back(httpOption(config::ServerKind::kNameServer));
  return {.name = "namesrv",
          .summary = "Run a name server, which tells clients where the brokers are",
          .options = options,
          .run = runNameServer,
          .footer = config::describeSettings(config::ServerKind::kNameServer)};
}

}  // namespace gantry::cli
