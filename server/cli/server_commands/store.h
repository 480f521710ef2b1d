#pragma once

#include "server/cli/command.h"

namespace gantry::cli {

/// It links the broker, so it is not among the commands that unit tests link.
Command storeCommand();

}  // namespace gantry::cli
