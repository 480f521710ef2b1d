#pragma once

#include <algorithm>
#include <array>
#include <chrono>

#include "sdk/src/runtime/clock.h"

namespace gantry::sdk {

/// Decides whether sends that may go anywhere keep away from one broker. Time arrives as an
/// argument.
class Isolation {
 public:
  /// The broker took `latency` over one request, or has been silent for that long so far.
  void observe(Clock::duration latency, Deadline now) {
    for (const Step& step : kSteps) {
      if (latency >= step.latency) until_ = std::max(until_, now + step.isolation);
    }
  }
  /// Isolates the broker until readmit().
  void fail(Deadline now) {
    failed_ = true;
    probeAt_ = now + kProbeInterval;
  }
  /// Call when the broker has answered a probe or stored a send. That does not show it to be fast,
  /// so an isolation for slowness runs on.
  void readmit() { failed_ = false; }

  [[nodiscard]] bool failed() const { return failed_; }
  [[nodiscard]] bool isolated(Deadline now) const { return failed_ || now < until_; }
  [[nodiscard]] bool wantsProbe(Deadline now) const { return failed_ && now >= probeAt_; }

 private:
  struct Step {
    std::chrono::milliseconds latency;
    std::chrono::seconds isolation;
  };
  static constexpr std::array<Step, 5> kSteps = {{
      {std::chrono::milliseconds(550), std::chrono::seconds(2)},
      {std::chrono::milliseconds(1800), std::chrono::seconds(5)},
      {std::chrono::milliseconds(3000), std::chrono::seconds(6)},
      {std::chrono::milliseconds(5000), std::chrono::seconds(10)},
      {std::chrono::milliseconds(15000), std::chrono::seconds(30)},
  }};
  static constexpr std::chrono::seconds kProbeInterval{1};

  Deadline until_;
  Deadline probeAt_;
  bool failed_ = false;
};

}  // namespace gantry::sdk
