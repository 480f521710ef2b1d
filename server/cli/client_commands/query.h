#pragma once

#include <gantry/admin.h>

#include <cstdint>
#include <vector>

#include "server/cli/command.h"

/// How `query` and `trace` say which messages they mean.
namespace gantry::cli {

/// Returns `topic`, followed by the options that queryFrom() and maxFrom() read.
std::vector<Option> searchOptions(Option topic);
MessageQuery queryFrom(const Arguments& arguments);
std::int64_t maxFrom(const Arguments& arguments);

}  // namespace gantry::cli
