#pragma once

#include <gantry/result.h>

#include <filesystem>
#include <string>

#include "wire/pem.h"

namespace gantry::net {

/// Makes a self-signed certificate for the loopback addresses, this machine's name and `host`.
Result<wire::Certificate> selfSignedCertificate(const std::string& host);

/// The self-signed certificate that is kept in `directory`. A missing, damaged or expired one is
/// replaced.
Result<wire::Certificate> keptCertificate(const std::filesystem::path& directory,
                                          const std::string& host);

}  // namespace gantry::net
