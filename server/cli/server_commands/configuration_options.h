#pragma once

#include <vector>

#include "server/cli/command.h"
#include "server/config/configuration.h"

namespace gantry::cli {

/// The options `--config` and `--set`.
std::vector<Option> configurationOptions();
/// Reads `--config`, and then applies `--set`, `--data` and `--namesrv`. Throws UsageError.
config::Configuration configurationFrom(const Arguments& arguments, config::ServerKind kind);

}  // namespace gantry::cli
