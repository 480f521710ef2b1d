#pragma once

#include <functional>

namespace gantry::inline base {

/// Runs `work` on another thread, and later `then` on the event loop. Tasks keep their order.
using Offload = std::function<void(std::function<void()> work, std::function<void()> then)>;

}  // namespace gantry::inline base
