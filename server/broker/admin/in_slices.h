#pragma once

#include <functional>
#include <utility>

#include "server/base/slice.h"
#include "server/broker/context.h"

namespace gantry::broker {

/// What a Slice is charged for a read of a queue's index, which may wait for the disk.
inline constexpr std::size_t kStepsPerIndexRead = 64;

/// Calls `step` now, and again between requests with a new slice, until it returns true. Anything
/// may be deleted between two calls, and an interruption of the broker ends them.
inline void inSlices(const BrokerContext& context, std::function<bool(Slice&)> step) {
  if (Slice slice(context.clock); step(slice)) return;
  context.background.yield(
      [&context, step = std::move(step)]() mutable { inSlices(context, std::move(step)); });
}

}  // namespace gantry::broker
