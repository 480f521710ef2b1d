#pragma once

#include <cstdint>
#include <filesystem>

namespace gantry::testing {

/// Leads the stopped broker's log in this process, on a calendar that goes back from `nowMs` and
/// returns. A broker's own process cannot, since `manualClock` never steps.
void writeClockSteps(const std::filesystem::path& dataDirectory, std::int64_t nowMs);

}  // namespace gantry::testing
