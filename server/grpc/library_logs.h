#pragma once

namespace gantry::rpc {

/// From now on what gRPC and Protobuf log goes to the broker's log, their errors sparsely. Those
/// include the cause of each failed handshake. Call it once, before any other thread runs.
void adoptLibraryLogs();

}  // namespace gantry::rpc
