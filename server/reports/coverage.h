#pragma once

#include <gantry/admin.h>

#include <string>
#include <vector>

#include "server/reports/json.h"

/// Reports which broker groups did not answer a request.
namespace gantry::inline reports {

std::vector<std::string> missingBrokers(const Coverage& coverage);

/// Adds `missing_brokers` to an object whose counts are incomplete.
JsonObject addMissing(const Coverage& coverage, JsonObject object);

/// Fails if a broker group is missing, and names each one with its cause.
Status requireAllBrokers(const Coverage& coverage);

}  // namespace gantry::inline reports
