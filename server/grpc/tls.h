#pragma once

#include <gantry/result.h>

#include <filesystem>
#include <memory>
#include <string>

#include "server/net/tls_options.h"

namespace grpc {
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

/// The credentials made here follow their files. A change applies to new connections within three
/// seconds; one that cannot be used is logged, and what was loaded before stays in use.
namespace gantry::rpc {

/// Fails unless the settings fit together and their files can be used.
Status checkTls(const net::TlsOptions& options);

/// For the port at `host`. A self-signed certificate is kept in `directory` unless that is empty.
Result<std::shared_ptr<grpc::ServerCredentials>> portCredentials(
    const net::TlsOptions& options, const std::filesystem::path& directory,
    const std::string& host);

/// For calling other servers: plaintext unless `options.dialsWithTls()`. With TLS the other is
/// verified against `caFile`, and is shown `certificateFile`.
Result<std::shared_ptr<grpc::ChannelCredentials>> channelCredentials(
    const net::TlsOptions& options);

}  // namespace gantry::rpc
