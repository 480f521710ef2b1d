#pragma once

#include <gantry/admin.h>

#include <cstddef>
#include <cstdint>

#include "server/reports/json.h"

namespace gantry::inline reports {

std::string_view nameOf(MessageTrace::State state);
std::string_view nameOf(GroupTrace::State state);

/// What `gantry trace --json` prints for a message. A longer body is cut to `maxBodyBytes`.
JsonObject traceJson(const MessageTrace& trace, std::size_t maxBodyBytes = SIZE_MAX);

}  // namespace gantry::inline reports
