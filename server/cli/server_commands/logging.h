#pragma once

#include "server/base/logging.h"

namespace gantry::cli {

/// Sends a server's log to standard error, with the lines of the SDK, gRPC and Protobuf in it. Call
/// it before any thread is started.
void startLogging(const LogOptions& options);

}  // namespace gantry::cli
