#pragma once

#include <chrono>
#include <string>

namespace gantry {

namespace sdk {
class Runtime;
}

/// `$NAMESRV_ADDR` if it is set and not empty, else "127.0.0.1:8081".
std::string defaultEndpoint();

/// An account of the servers' ACL file. The secret never leaves the process.
struct Credentials {
  std::string accessKey;  ///< Empty means none.
  std::string secretKey;
  /// Be held to the account's rights even at an address that the ACL file lets do everything.
  bool strict = false;
};

/// `$GANTRY_ACCESS_KEY` and `$GANTRY_SECRET_KEY`.
Credentials defaultCredentials();

/// All files are in PEM. Any field that differs from its default turns TLS on.
struct TlsOptions {
  bool enabled = false;
  /// The authorities to trust, or a server's self-signed certificate. Empty means the system's.
  std::string caFile;
  /// For servers with `tlsClientAuth`. They are read again when they change.
  std::string certificateFile;
  std::string keyFile;
  /// The name that every server's certificate must have. Empty means the host that is dialled.
  std::string serverName;
  /// False still encrypts, but talks to whoever answers.
  bool verifyServer = true;
};

/// What the options of all clients share.
struct ClientOptions {
  /// "HOST:PORT", or several joined by `;`: name servers, a lone broker, or the replicas of one
  /// broker group. Empty means defaultEndpoint().
  std::string endpoint = defaultEndpoint();
  /// How long a request other than a send may take, the wait for a connection included.
  std::chrono::milliseconds requestTimeout = std::chrono::seconds(3);
  Credentials credentials = defaultCredentials();
  TlsOptions tls;
  /// Leave it null. GantryMQ's own simulation replaces the clock and the network through it.
  sdk::Runtime* runtime = nullptr;
};

}  // namespace gantry
