#pragma once

#include <cstdint>

#include "server/base/alarm.h"
#include "server/broker/broker.h"
#include "server/store/commit_log.h"

namespace gantry::ha {

/// Reads the log slowly, over and over, so that damage is found while another replica can still
/// heal it. A slave reads next to nothing otherwise.
class Scrubber {
 public:
  /// No task of `background` may finish after the scrubber is destroyed.
  Scrubber(broker::Broker& broker, Background& background, std::uint64_t bytesPerSecond);

  /// Starts a new pass. Call it when the log may have been cut, which moves its records.
  void restart() { next_ = {}; }

 private:
  void step();
  void beginPass(std::int64_t timeMs);

  broker::Broker& broker_;
  Background& background_;
  const std::uint64_t bytesPerSecond_;
  store::LogOffset next_{};
  std::int64_t passStartMs_ = 0;
  Alarm alarm_;
};

}  // namespace gantry::ha
