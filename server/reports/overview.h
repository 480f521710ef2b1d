#pragma once

#include <gantry/admin.h>

#include <cstdint>
#include <span>
#include <vector>

#include "server/reports/json.h"
#include "server/text/values.h"

namespace gantry::inline reports {

/// A cluster's totals at one moment. The topics of groups and of traces are not counted.
struct Overview {
  Time time;
  std::vector<ReplicaInfo> replicas;
  std::vector<GroupInfo> groups;  ///< Most lag first.
  std::uint64_t topics = 0;
  std::uint64_t messages = 0;
  std::uint64_t lag = 0;
  std::uint64_t retrying = 0;
  std::uint64_t deadLetters = 0;
  std::uint64_t timers = 0;
  std::uint64_t openTransactions = 0;
  /// Running totals, which fall when a topic is deleted or a group is reset.
  std::uint64_t sent = 0;
  std::uint64_t consumed = 0;
  std::uint64_t subscriptions = 0;  ///< A new one adds the messages before its start to `consumed`.
};

/// Succeeds with the replicas alone if no master answers. `coverage` tells what is not counted.
Result<Overview> readOverview(AdminClient& admin, Coverage& coverage);
JsonObject overviewJson(const Overview& overview);

std::uint64_t lagOf(const GroupInfo& group);
/// The consumer groups with the most lag, ten at most.
std::span<const GroupInfo> laggingIn(const Overview& overview);

}  // namespace gantry::inline reports
