#pragma once

#include <functional>

namespace gantry::inline base {

/// Runs what waits for the disk away from the thread that owns the broker's state.
class Background {
 public:
  enum class Urgency {
    kCommit,  ///< Acknowledgements wait for it, so it never queues behind other work.
    kNormal,
  };

  virtual ~Background() = default;
  /// Runs and destroys `work` on another thread. Later, never within this call, runs `then` on
  /// the owner's.
  virtual void run(Urgency urgency, std::function<void()> work, std::function<void()> then) = 0;
  /// Whether any kNormal task has yet to finish its `then`.
  [[nodiscard]] virtual bool busy() const = 0;
};

}  // namespace gantry::inline base
