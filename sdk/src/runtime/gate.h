#pragma once

#include <condition_variable>
#include <mutex>

#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {

/// Stands between a client and the application's callbacks, so that none starts after shutdown.
///
///     if (const Gate::Pass pass(gate); pass) listener(message);
class Gate {
 public:
  /// Held on the stack while a callback runs. The gate must outlive it.
  class Pass {
   public:
    explicit Pass(Gate& gate);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();
    /// False if the gate was closed: do not call.
    explicit operator bool() const { return gate_ != nullptr; }

   private:
    friend class Gate;
    Gate* gate_ = nullptr;
    const Pass* outer_ = nullptr;
  };

  /// Refuses all later passes.
  void close();
  /// Waits for the running callbacks, except, when called from a callback, those that are
  /// themselves waiting here. Returns false if some are still running at `deadline`.
  bool waitUntilIdle(Runtime& runtime, Deadline deadline);
  /// Whether the caller is inside one of this gate's callbacks.
  [[nodiscard]] bool heldByThisThread() const { return passesOfThisThread() > 0; }

 private:
  [[nodiscard]] int passesOfThisThread() const;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool closed_ = false;
  int running_ = 0;
  int waiting_ = 0;  ///< How many of `running_` are inside waitUntilIdle().
};

}  // namespace gantry::sdk
