#pragma once

#include "server/broker/context.h"

namespace gantry::broker {

/// Applies the corrections of the log's time to the holds that wait for a length of time: delays,
/// retries and checks. A timer that was given a date keeps it.
class Redater {
 public:
  explicit Redater(const BrokerContext& context);

  /// Call it after anything has happened. Returns true while some holds may have wrong due times.
  bool poll();

 private:
  void redateSome();

  const BrokerContext& context_;
  Alarm alarm_;
};

}  // namespace gantry::broker
