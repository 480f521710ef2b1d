#pragma once

#include <gantry/result.h>

#include <functional>
#include <optional>

#include "server/broker/idle_state.h"

namespace gantry::broker {

class Lifecycle;

/// What the embedded broker lets a user's test do to a broker.
class TestControl {
 public:
  explicit TestControl(Lifecycle& lifecycle) : lifecycle_(lifecycle) {}

  /// Runs `then` once all that is due by the calendar has happened and is committed.
  void whenIdle(std::function<void()> then);
  [[nodiscard]] IdleState idleState() const;

  std::optional<Error> sendRefusal;  ///< While set, the answer to every send.

 private:
  Lifecycle& lifecycle_;
};

}  // namespace gantry::broker
