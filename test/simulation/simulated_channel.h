#pragma once

#include <string>

#include "sdk/src/runtime/rpc.h"
#include "test/simulation/world.h"

namespace gantry::simulation {

/// The SDK's way to the replica at `address`, over the simulated network. It carries the calls that
/// a producer of plain messages and a push consumer make.
sdk::ChannelPtr makeSimulatedChannel(World& world, sdk::Runtime& runtime,
                                     const std::string& address);

}  // namespace gantry::simulation
