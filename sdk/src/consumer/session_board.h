#pragma once

#include <gantry/result.h>

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {

/// Where one consumer's subscriptions and sessions post their state, for the application's threads
/// to wait on. Each has a seat, which counts until it has ended.
class SessionBoard {
 public:
  using Seat = std::size_t;

  explicit SessionBoard(Runtime& runtime) : runtime_(runtime) {}

  Seat addSeat();
  void noteJoined(Seat seat);
  void noteLost(Seat seat);
  /// An attempt to join came to nothing, for a reason that may pass.
  void noteUnreachable(Seat seat, const Error& error);
  /// Only a topic's first refusal is passed on.
  void noteRefused(const std::string& topic, const Error& error);
  /// Whether awaitStart() has returned. From then on a denial is only a setback, since rights may
  /// come back.
  [[nodiscard]] bool running() const;
  void noteEnded(Seat seat);
  /// Ends the waits for liveness.
  void noteShutDown();

  /// Waits until each seat is live or unreachable, one is refused, or `deadline` passes. Returns
  /// the refusal; without one, later refusals go to `onRefusal`, on the event loop.
  Status awaitStart(Deadline deadline, std::function<void(const Error&)> onRefusal);
  Status awaitLive(Deadline deadline);
  void awaitEnded(Deadline deadline);
  [[nodiscard]] Status refusal() const;

 private:
  enum class State { kJoining, kUnreachable, kLive, kEnded };
  struct Standing {
    State state = State::kJoining;
    Status setback;  ///< For kUnreachable.
  };

  void note(Seat seat, Standing standing);
  [[nodiscard]] bool allReached(State least) const;
  [[nodiscard]] bool over() const { return !refusal_ || shutDown_; }

  Runtime& runtime_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Standing> seats_;
  bool running_ = false;
  bool shutDown_ = false;
  Status refusal_;
  std::set<std::string> refusedTopics_;
  std::function<void(const Error&)> onRefusal_;
};

}  // namespace gantry::sdk
