#include "server/grpc/tls.h"

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include "server/base/logging.h"
#include "server/grpc/tls_files.h"
#include "server/net/certificate.h"
#include "wire/rules.h"

namespace gantry::rpc {
namespace {

Status checkSettings(const net::TlsOptions& options) {
  const auto wrong = [](const char* text) { return Error(ErrorCode::kInvalidArgument, text); };
  if (options.certificateFile.empty() != options.keyFile.empty()) {
    return wrong("set both tlsCertificateFile and tlsKeyFile, or neither");
  }
  if (!options.clientAuth) return {};
  if (options.mode == net::TlsMode::kOff) {
    return wrong("tlsClientAuth needs TLS, and tlsMode is off. Set tlsMode=required");
  }
  if (options.caFile.empty()) {
    return wrong("tlsClientAuth needs tlsCaFile, which says whose certificates to accept");
  }
  return {};
}

}  // namespace

Status checkTls(const net::TlsOptions& options) {
  if (Status fitting = checkSettings(options); !fitting) return fitting;
  const Result<TlsFiles> files = TlsFiles::load(options);
  if (!files) return files.error();
  if (!options.certificateFile.empty() && wire::hasExpired(files->certificate)) {
    logWarning("the TLS certificate in " + wire::quoted(options.certificateFile.string()) +
               " has expired, so clients that verify it cannot connect");
  }
  return {};
}

Result<std::shared_ptr<grpc::ServerCredentials>> portCredentials(
    const net::TlsOptions& options, const std::filesystem::path& directory,
    const std::string& host) {
  if (Status fitting = checkSettings(options); !fitting) return fitting.error();
  wire::Certificate selfSigned;
  if (options.certificateFile.empty()) {
    auto made = directory.empty() ? net::selfSignedCertificate(host)
                                  : net::keptCertificate(directory, host);
    if (!made) return made.error();
    selfSigned = std::move(*made);
    if (!options.clientAuth) {  // Nothing can change.
      grpc::SslServerCredentialsOptions fixed;
      fixed.pem_key_cert_pairs.push_back({selfSigned.key, selfSigned.chain});
      return grpc::SslServerCredentials(fixed);
    }
  }
  const auto provider = followTlsFiles(options, selfSigned);
  if (!provider) return provider.error();
  grpc::experimental::TlsServerCredentialsOptions tls(*provider);
  tls.watch_identity_key_cert_pairs();
  if (options.clientAuth) {
    tls.watch_root_certs();
    tls.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(tls);
}

Result<std::shared_ptr<grpc::ChannelCredentials>> channelCredentials(
    const net::TlsOptions& options) {
  if (!options.dialsWithTls()) return grpc::InsecureChannelCredentials();
  if (Status fitting = checkSettings(options); !fitting) return fitting.error();
  grpc::experimental::TlsChannelCredentialsOptions tls;
  if (!options.certificateFile.empty() || !options.caFile.empty()) {
    const auto provider = followTlsFiles(options, {});
    if (!provider) return provider.error();
    tls.set_certificate_provider(*provider);
  }
  if (!options.certificateFile.empty()) tls.watch_identity_key_cert_pairs();
  if (!options.caFile.empty()) tls.watch_root_certs();
  tls.set_check_call_host(false);  // The handshake has checked the name.
  return grpc::experimental::TlsCredentials(tls);
}

}  // namespace gantry::rpc
