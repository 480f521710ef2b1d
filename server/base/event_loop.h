#pragma once

#include <cstdint>
#include <functional>

#include "server/base/offload.h"

namespace gantry::inline base {

/// The thread that owns a server's state. Every transport hands its requests to this thread.
class EventLoop {
 public:
  virtual ~EventLoop() = default;
  /// Runs `task` on the loop. Any thread may call it. It does nothing once the loop is closed.
  virtual void post(std::function<void()> task) = 0;
  /// Handles the next event, if one comes within `timeoutMs`. Returns whether one did.
  virtual bool runOnce(std::int64_t timeoutMs) = 0;

  Offload offload;        ///< Null in a name server.
  bool stopping = false;  ///< The server takes no more requests.
};

}  // namespace gantry::inline base
