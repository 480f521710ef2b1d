#include "server/etcd/endpoints.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fmt/format.h>

#include <algorithm>

#include "wire/address.h"
#include "wire/pem.h"
#include "wire/rules.h"

namespace gantry::etcd {
namespace {

constexpr std::size_t kMaxEndpoints = 16;

template <typename... Arguments>
Error invalid(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  return {ErrorCode::kInvalidArgument, fmt::format(format, std::forward<Arguments>(arguments)...)};
}

}  // namespace

Result<Pems> readTlsFiles(const Options& options) {
  Pems pems;
  if (options.certificateFile.empty() != options.keyFile.empty()) {
    return invalid("etcdCertificateFile and etcdKeyFile go together: set both or neither");
  }
  if (!options.caFile.empty()) {
    Result<std::string> authorities = wire::loadAuthorities(options.caFile);
    if (!authorities) return invalid("etcdCaFile: {}", authorities.error().message());
    pems.authorities = std::move(*authorities);
  }
  if (options.keyFile.empty()) return pems;
  Result<wire::Certificate> own = wire::loadCertificate(options.certificateFile, options.keyFile);
  if (!own) return invalid("etcdCertificateFile, etcdKeyFile: {}", own.error().message());
  pems.certificate = std::move(own->chain);
  pems.key = std::move(own->key);
  return pems;
}

Result<std::vector<Endpoint>> endpointsOf(const Options& options) {
  if (options.username.empty() && !options.password.empty()) {
    return invalid("etcdPassword is set without etcdUsername");
  }
  // The error does not quote the endpoints, which may hold a password.
  if (options.endpoints.find('@') != std::string::npos) {
    return invalid("etcdEndpoints cannot hold credentials. Set etcdUsername and etcdPassword");
  }
  const Result<Pems> pems = readTlsFiles(options);
  if (!pems) return pems.error();
  Endpoint endpoint{.pems = *pems, .options = options};
  const bool hasFiles = !options.caFile.empty() || !options.keyFile.empty();

  std::vector<Endpoint> endpoints;
  for (absl::string_view text :
       absl::StrSplit(options.endpoints, absl::ByAnyChar(";,"), absl::SkipWhitespace())) {
    text = absl::StripAsciiWhitespace(text);
    const std::string given = wire::quoted(std::string(text));
    const bool plain = absl::ConsumePrefix(&text, "http://");
    endpoint.tls = !plain && (absl::ConsumePrefix(&text, "https://") || hasFiles);
    endpoint.address = std::string(absl::StripSuffix(text, "/"));
    if (!wire::isHostAndPort(endpoint.address)) {
      return invalid("etcdEndpoints: {} is not HOST:PORT, http://HOST:PORT or https://HOST:PORT",
                     given);
    }
    if (plain && hasFiles) {
      return invalid("etcdEndpoints: {} has no TLS, though files for that are set. Use https://",
                     given);
    }
    if (std::ranges::count(endpoints, endpoint.address, &Endpoint::address) != 0) continue;
    if (endpoints.size() == kMaxEndpoints) {
      return invalid("etcdEndpoints names more than {} endpoints", kMaxEndpoints);
    }
    endpoints.push_back(endpoint);
  }
  if (endpoints.empty()) return invalid("etcdEndpoints names no endpoint");
  return endpoints;
}

}  // namespace gantry::etcd
