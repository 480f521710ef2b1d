#pragma once

#include <cstdint>
#include <string>

#include "server/broker/record.pb.h"
#include "server/broker/state/view_key.h"

/// The expiring facts that keep a consumer which reads by offset from committing over an operator's
/// reset. Their keys are in the log, so they can never change.
namespace gantry::broker {

inline constexpr std::int64_t kResetMarkKeptMs = 30 * 86'400'000L;

/// The queue has been reset, and no commit has gone on from there.
inline std::string movedQueueKey(const record::Subscription& def, std::uint32_t queue) {
  return keyOf("m", def.group(), def.topic(), queue);
}

/// Nobody has asked for the group's offsets since its last reset.
inline std::string unseenResetKey(const record::Subscription& def) {
  return keyOf("u", def.group(), def.topic());
}

}  // namespace gantry::broker
