#pragma once

#include <gantry/message.h>

#include "server/cli/output.h"

namespace gantry::cli {

/// A table of names and values for one message, without its body. The caller adds its own rows.
Table describeMessage(const ReceivedMessage& message);

}  // namespace gantry::cli
