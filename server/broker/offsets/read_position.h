#pragma once

#include <cstdint>

#include "gantry/v1/message.pb.h"
#include "server/broker/state/state.h"

namespace gantry::broker {

/// Whether the log has this epoch. An epoch that it lacks is ahead of a slave, or was lost whole.
[[nodiscard]] bool knowsEpoch(const State& state, std::uint64_t epoch);

/// What a reader's position means in this log. It is earlier than `position.offset()` if the reader
/// has seen messages that the log does not have.
[[nodiscard]] std::uint64_t presentOffset(const State& state, const QueueIndex& queue,
                                          const v1::QueueOffset& position);

/// What an offset means in this log, for a reader of a master that cannot give its epoch. All that
/// shows then is an offset past the queue's end, which goes back to where the queue ended when this
/// master took over.
[[nodiscard]] std::uint64_t presentOffset(const State& state, const QueueIndex& queue,
                                          std::uint64_t offset);

}  // namespace gantry::broker
