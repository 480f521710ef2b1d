#pragma once

#include <gantry/message_listener.h>
#include <gantry/result.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "sdk/src/consumer/leased_batch.h"
#include "sdk/src/runtime/gate.h"
#include "sdk/src/trace/consumer_hooks.h"

namespace gantry::sdk {

/// The application's part of a push consumer.
struct ListenerCallbacks {
  /// Calls the listener, and returns whether that succeeded.
  std::function<bool(const std::vector<ReceivedMessage>&, ConsumeContext&)> consume;
  std::function<void(const Error&)> onRefusal;
};

/// Hears from workers that a delivery has outcomes to collect.
class OutcomeObserver {
 public:
  virtual ~OutcomeObserver() = default;
  /// Runs after each listener call, so it must cost next to nothing.
  virtual void onCallFinished() = 0;
  /// A worker has found nothing more to do in a delivery.
  virtual void onRunFinished() = 0;
};

/// Runs one push consumer's listener on the shared pool. Workers share the oldest delivery and
/// claim its chains one by one, so a slow message holds up nothing that another worker could take,
/// and the lock is taken for each delivery rather than each message. Any thread may use it.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  struct Options {
    std::size_t concurrency = 1;
    std::size_t maxBatchSize = 1;
    std::optional<std::chrono::milliseconds> suspendTime;  ///< For an orderly listener.
    std::optional<std::uint64_t> maxMessages;
  };

  Dispatcher(Runtime& runtime, const Options& options, ListenerCallbacks callbacks,
             std::shared_ptr<ConsumerHooks> hooks);

  void submit(std::shared_ptr<LeasedBatch> batch, std::shared_ptr<OutcomeObserver> observer);
  /// Lets go of deliveries whose chains someone else has claimed.
  void prune();
  void reportRefusal(const Error& error);

  /// How many messages the listener can be working on.
  [[nodiscard]] std::size_t atOnce() const { return options_.concurrency * options_.maxBatchSize; }
  /// How many more messages the listener may be given: 0 once stopped.
  [[nodiscard]] std::uint64_t allowance() const { return stopped_ ? 0 : allowance_.load(); }

  /// No callback starts after this. Claimed chains are released; the others stay unclaimed.
  void stop();
  /// After stop(): waits for running callbacks, then destroys them here unless one still runs.
  void drain(Deadline deadline);
  [[nodiscard]] bool insideCallback() const { return gate_.heldByThisThread(); }

 private:
  struct Job {
    std::shared_ptr<LeasedBatch> batch;
    std::shared_ptr<OutcomeObserver> observer;
  };

  void postWorker();
  void work();
  /// Needs `mutex_`.
  bool hasWork();
  void runJob(const Job& job, const ListenerCallbacks& callbacks);
  /// Makes one listener call from `first` on, and returns where the chain continues.
  Worklist::Index runCall(LeasedBatch& batch, Worklist::Index first,
                          const ListenerCallbacks& callbacks,
                          std::vector<ReceivedMessage>& messages);
  std::size_t takeAllowance(std::size_t wanted);

  Runtime& runtime_;
  const Options options_;
  const std::shared_ptr<ConsumerHooks> hooks_;
  Gate gate_;
  std::atomic<bool> stopped_ = false;
  std::atomic<std::uint64_t> allowance_;
  std::mutex mutex_;
  std::shared_ptr<const ListenerCallbacks> callbacks_;
  std::deque<Job> jobs_;
  std::size_t workers_ = 0;  ///< Posted or running.
};

}  // namespace gantry::sdk
