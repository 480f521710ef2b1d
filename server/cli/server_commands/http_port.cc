#include "server/cli/server_commands/http_port.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "server/base/logging.h"
#include "server/console/api/api.h"
#include "server/text/values.h"
#include "wire/address.h"

namespace gantry::cli {
namespace {

/// The console is a client of the cluster, as the commands are.
ClientOptions connectionTo(const app::Server& server, config::ServerKind kind,
                           const config::ServerOptions& options) {
  const bool isBroker = kind == config::ServerKind::kBroker;
  wire::Address own = wire::Address::parse(server.address()).value_or(wire::Address());
  if (own.isWildcard()) own.host = "127.0.0.1";
  ClientOptions connection{.endpoint = own.text()};
  const bool direct = !isBroker || options.nameServers.empty();
  if (!direct) connection.endpoint = fmt::to_string(fmt::join(options.nameServers, ";"));

  const net::TlsOptions& tls = options.access.tls;
  if (!tls.dialsWithTls() && !(direct && tls.mode == net::TlsMode::kRequired)) return connection;
  connection.tls = {.enabled = true,
                    .caFile = tls.caFile,
                    .certificateFile = tls.certificateFile,
                    .keyFile = tls.keyFile};
  // A lone broker calls only itself, and need not have a certificate for the address that it binds.
  connection.tls.verifyServer = !isBroker || options.clustered();
  if (isBroker && direct && options.clustered()) {
    if (!options.advertiseHost.empty()) own.host = options.advertiseHost;
    connection.endpoint = options.advertiseAddress.empty() ? own.text() : options.advertiseAddress;
  }
  return connection;
}

}  // namespace

Option httpOption(config::ServerKind kind) {
  return {"--http", "HOST:PORT|off",
          fmt::format("Where to serve the console, /metrics, /healthz and /readyz (default {})",
                      kind == config::ServerKind::kBroker ? console::Options().listen : "off")};
}

Result<std::unique_ptr<console::Console>> bindHttp(const Arguments& arguments,
                                                   config::ServerKind kind,
                                                   const config::ServerOptions& options) {
  const bool given = arguments.has("--http");
  if (given ? arguments.text("--http") == "off" : kind != config::ServerKind::kBroker)
    return nullptr;
  console::Options http{.hosts = options.http.hosts,
                        .needsLogin = options.access.acl.enabled,
                        .maxHandshakesPerSecond = options.access.maxHandshakesPerSecond};
  if (given) http.listen = about("--http", [&] { return parseListen(arguments.text("--http")); });
  if (!options.advertiseHost.empty()) http.hosts.push_back(options.advertiseHost);
  if (const auto advertised = wire::Address::parse(options.advertiseAddress)) {
    http.hosts.push_back(advertised->host);
  }
  if (options.http.tls) {
    http.certificateFile = options.access.tls.certificateFile;
    http.keyFile = options.access.tls.keyFile;
  }
  auto bound = console::Console::bind(http);
  if (!bound && !given) {
    logWarning(bound.error().message() + ". There is no console: give --http another port");
    return nullptr;
  }
  const bool local = http.listen.starts_with("127.") || http.listen.starts_with("[::1]:") ||
                     http.listen.starts_with("localhost:");
  if (bound && !local && !http.needsLogin) {
    logWarning(
        fmt::format("the console on {} has no login, as aclEnable is off: whoever "
                    "reaches it can read and send messages",
                    http.listen));
  } else if (bound && !local && !options.http.tls) {
    logWarning(
        fmt::format("logins to the console on {} travel in plaintext. Set httpTls", http.listen));
  }
  return bound;
}

void serveHttp(console::Console& console, app::Server& server, config::ServerKind kind,
               const config::ServerOptions& options) {
  console.serve(
      {.api = std::bind_front(console::answerApiCall, connectionTo(server, kind, options)),
       .logIn = std::bind_front(&app::Server::logIn, &server),
       .metrics = [&](bool named) { return server.metrics(named); },
       .checkAlive = [&] { return server.checkAlive(); },
       .checkReady = [&] { return server.checkReady(); }});
  logInfo("the console is at " + console.url());
}

}  // namespace gantry::cli
