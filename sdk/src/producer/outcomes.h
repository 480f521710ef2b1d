#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "gantry/v1/producer.pb.h"
#include "sdk/src/producer/pending_send.h"
#include "sdk/src/runtime/gate.h"

namespace gantry::sdk {

/// What became of some sends: all failed with `error`, or all were `spooled`, or `response` holds
/// their receipts from `broker`. Sends that are marked finished only hold a place among the
/// receipts.
struct Outcome {
  std::vector<PendingSend> sends;
  std::optional<Error> error;
  std::shared_ptr<Breach> breach;  ///< Set if the one failed send is ordered.
  v1::SendResponse response;
  std::string broker;
  bool spooled = false;
  bool hooked = false;  ///< Some of the sends have hooks.
};

/// Completes the sends that have a blocked caller or a future, and the hooks that are the SDK's
/// own. The future of an outcome with a breach is left to failOrderedFuture().
void wakeWaiters(Outcome& outcome);
/// Completes the future of an outcome with a breach. The sender's mutex must be held, so that a
/// resend cannot come between the reading of the future and the end of its promise.
void failOrderedFuture(Outcome& outcome);

/// Runs one producer's callbacks and hooks on the pool, one at a time and in order.
class CallbackQueue : public std::enable_shared_from_this<CallbackQueue> {
 public:
  CallbackQueue(Runtime& runtime, std::size_t maxBytes)
      : runtime_(runtime), maxSends_(maxBytes / sizeof(PendingSend) + 1) {}

  void push(Outcome outcome);
  [[nodiscard]] bool hasRoom() const { return pushed_ - done_ < maxSends_; }
  /// Holds a sender back while slow callbacks have let too many outcomes pile up. False on timeout.
  bool waitForRoom(Deadline deadline);
  /// Waits for all callbacks that were pushed so far, unless called from one of them. False on
  /// timeout.
  bool drain(Deadline deadline);
  /// Drops the callbacks that have not started, and waits for a running one.
  void close(Deadline deadline);

  Gate& gate() { return gate_; }

 private:
  void runNext();

  Runtime& runtime_;
  const std::size_t maxSends_;
  Gate gate_;
  std::mutex mutex_;
  std::condition_variable progressed_;
  std::deque<Outcome> outcomes_;
  /// Counts of sends. They change under the mutex.
  std::atomic<std::uint64_t> pushed_ = 0;
  std::atomic<std::uint64_t> done_ = 0;
  bool closed_ = false;
};

}  // namespace gantry::sdk
