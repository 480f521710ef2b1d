#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "server/base/clock.h"
#include "server/store/commit_log.h"

namespace gantry::broker {

/// What a test must know to move a broker's calendar in step with its clients.
struct IdleState {
  /// Something that a client on a stream has yet to answer, in words. Empty if there is nothing.
  std::string awaited;
  /// By the calendar, when the broker next acts unprompted.
  std::int64_t nextDueMs = kNever;
  store::LogOffset committed{};
  /// Consumers on a stream, and producers that answer checks.
  std::size_t clients = 0;
  std::set<std::string, std::less<>> checkedGroups;
};

}  // namespace gantry::broker
