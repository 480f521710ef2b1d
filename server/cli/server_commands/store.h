#pragma once

#include "server/cli/command.h"

namespace gantry::cli {

/// `gantry store` links the broker, so it is not among the commands that unit tests link.
Command storeCommand();

}  // namespace gantry::cli
