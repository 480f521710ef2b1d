#pragma once

#include <gantry/admin.h>

#include <string>
#include <vector>

#include "server/cli/arguments.h"
#include "server/cli/client.h"

namespace gantry::cli {

std::string textOf(const AbsentFilter& filter);

/// Settings and totals, then for each topic the queues, members and blocked keys.
Status printGroup(const Arguments& arguments, const GroupInfo& group, const BrokerColumn& column,
                  const Coverage& coverage);
/// A line of totals for each group.
Status printGroups(const Arguments& arguments, const std::vector<GroupInfo>& groups,
                   const Coverage& coverage);

}  // namespace gantry::cli
