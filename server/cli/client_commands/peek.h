#pragma once

#include <gantry/result.h>

#include "server/cli/client_commands/reading.h"

namespace gantry::cli {

/// Prints messages by offset, from where the group stands if there is one. It joins no group and
/// stores nothing at the broker.
Status peek(const Reading& reading);

}  // namespace gantry::cli
