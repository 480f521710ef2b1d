#pragma once

#include <gantry/result.h>

#include <string>
#include <vector>

#include "server/etcd/etcd.h"

namespace gantry::etcd {

/// What the TLS files hold, in PEM. The parts of files that are not named are empty.
struct Pems {
  std::string authorities;
  std::string certificate;
  std::string key;

  bool operator==(const Pems&) const = default;
};

/// All that it takes to call one member.
struct Endpoint {
  std::string address;  ///< HOST:PORT.
  bool tls = false;
  Pems pems;
  Options options;
};

Result<Pems> readTlsFiles(const Options& options);

/// Checks `options` and reads its files. There is at least one endpoint, and none is repeated.
Result<std::vector<Endpoint>> endpointsOf(const Options& options);

}  // namespace gantry::etcd
