#pragma once

#include <cstdint>

#include "test/simulation/setup.h"

namespace gantry::simulation {

/// Runs clients and faults against a broker group, stops the faults, and checks what is left.
/// It returns only if every promise held.
void runSeed(std::uint64_t seed, const Selection& selection);

}  // namespace gantry::simulation
