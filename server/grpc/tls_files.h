#pragma once

#include <gantry/result.h>
#include <grpcpp/security/tls_certificate_provider.h>

#include <memory>
#include <string>

#include "server/net/tls_options.h"
#include "wire/pem.h"

namespace gantry::rpc {

/// What the files of a TlsOptions hold. The parts of files that are not named are empty.
struct TlsFiles {
  wire::Certificate certificate;
  std::string authorities;

  static Result<TlsFiles> load(const net::TlsOptions& options);
};

/// Gives gRPC what the files hold, from now until the process ends. `fallback`, which may be empty,
/// is presented if `options` names no certificate.
Result<std::shared_ptr<grpc::experimental::CertificateProviderInterface>> followTlsFiles(
    const net::TlsOptions& options, const wire::Certificate& fallback);

}  // namespace gantry::rpc
