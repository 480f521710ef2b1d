#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "server/net/tls_options.h"

namespace gantry::access {

struct AclOptions {
  bool enabled = false;
  std::filesystem::path file = "conf/plain_acl.yml";
  /// The admin account with which this server calls others. Empty means the file's first admin.
  std::string clusterAccessKey;
};

/// Who gets in at a server's port, and how much of it they can take up.
struct AccessOptions {
  net::TlsOptions tls;
  AclOptions acl;
  /// Address patterns of the load balancers, whose connections begin with a PROXY header.
  std::string proxyProtocolFrom;

  std::uint32_t maxConnections = 50'000;
  /// TLS handshakes from one address. It may use three seconds' worth at once.
  std::uint32_t maxHandshakesPerSecond = 100;
  /// Streams, and calls that have not been answered.
  std::uint32_t maxStreams = 100'000;
  /// Requests that wait to be served, and responses that wait to be read.
  std::uint64_t maxBytesInFlight = 512 << 20;
};

}  // namespace gantry::access
