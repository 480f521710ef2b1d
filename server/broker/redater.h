#pragma once

#include "server/broker/core.h"

namespace gantry::broker {

/// Applies the corrections of the log's time to the holds that wait for a length of time: delays,
/// retries and checks. A timer that was given a date keeps it.
class Redater {
 public:
  explicit Redater(const Core& core);

  /// Call it after anything has happened. Returns true while some holds may have wrong due times.
  bool poll();

 private:
  void redateSome();

  const Core& core_;
  Alarm alarm_;
};

}  // namespace gantry::broker
