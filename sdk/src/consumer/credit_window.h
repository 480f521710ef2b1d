#pragma once

#include <cstddef>

#include "sdk/src/runtime/clock.h"

namespace gantry::sdk {

/// Decides how many messages a consumer should hold: what it can work on at once, plus what it got
/// through in the last moments. A fast consumer's window therefore doubles with each round trip,
/// and a slow or stuck one leaves the backlog to other members. The caller supplies the time.
class CreditWindow {
 public:
  /// `atOnce` is how many messages the application can be working on.
  CreditWindow(std::size_t atOnce, std::size_t limit);

  /// Moves to `now`, by when `finished` more messages were done.
  void advance(Deadline now, std::size_t finished);
  /// A distant broker needs more messages under way.
  void setRoundTrip(Clock::duration roundTrip) { roundTrip_ = roundTrip; }

  /// `unstartable` are held messages that a free worker could not take, and so do not count.
  [[nodiscard]] std::size_t credit(std::size_t unstartable = 0) const;
  /// Call at intervals with the number of messages that wait for a worker. True means that the
  /// consumer has slowed down for good, and should give them back.
  [[nodiscard]] bool checkHoarding(std::size_t waiting);

  /// Whether a change of credit is large enough for a frame of its own.
  static bool worthSending(std::size_t sent, std::size_t wanted);

 private:
  std::size_t floor_;
  std::size_t limit_;
  Clock::duration roundTrip_{0};
  Deadline updated_;
  double recent_ = 0;  ///< Finished messages, decaying with age.
  bool overstocked_ = false;
};

}  // namespace gantry::sdk
