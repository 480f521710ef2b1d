#pragma once

#include <filesystem>
#include <optional>

namespace gantry::net {

enum class TlsMode {
  kOff,         ///< Plaintext only.
  kPermissive,  ///< Both, on the one port.
  kRequired,    ///< TLS only.
};

/// All files are in PEM, and are read again when they change.
struct TlsOptions {
  TlsMode mode = TlsMode::kPermissive;
  /// With neither file, the certificate is self-signed. A broker keeps it in its data directory.
  std::filesystem::path certificateFile;
  std::filesystem::path keyFile;
  /// Who vouches for other servers, and for clients. Empty means the system's authorities.
  std::filesystem::path caFile;
  bool clientAuth = false;  ///< Every TLS client must show a certificate from `caFile`.
  std::optional<bool> betweenServers;

  [[nodiscard]] bool dialsWithTls() const {
    return betweenServers.value_or(mode == TlsMode::kRequired);
  }
};

}  // namespace gantry::net
