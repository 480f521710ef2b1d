#pragma once

#include <grpc/support/time.h>
#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <map>
#include <mutex>
#include <vector>

#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {

/// The tag of every operation on the event loop's queue.
class Completion {
 public:
  virtual ~Completion() = default;
  virtual void complete(bool ok) = 0;
};

/// A tag that calls a member function of its owner.
template <typename Owner, void (Owner::*kHandler)(bool)>
class CompletionOf final : public Completion {
 public:
  explicit CompletionOf(Owner& owner) : owner_(owner) {}
  void complete(bool ok) override { (owner_.*kHandler)(ok); }
  void* tag() { return static_cast<Completion*>(this); }

 private:
  Owner& owner_;
};

/// The thread `gantry-io`, which polls gRPC and runs the tasks and timers of the system's Runtime.
class EventLoop {
 public:
  static EventLoop& instance();

  grpc::CompletionQueue& queue() { return queue_; }
  void post(Task task);
  Timer runAt(Deadline due, Task task);
  void cancel(const Timer& timer);

 private:
  EventLoop();
  [[noreturn]] void run();
  gpr_timespec beginSleep();
  void endSleep();
  void wakeBy(Deadline time, std::unique_lock<std::mutex>& lock);
  void onWoken(bool ok);
  void runTasks();
  /// Runs timers one at a time, so that a timer's task can still cancel another that is due.
  void runDueTimers();

  grpc::CompletionQueue queue_;
  grpc::Alarm alarm_;
  CompletionOf<EventLoop, &EventLoop::onWoken> woken_{*this};
  std::vector<Task> running_;

  std::mutex mutex_;
  std::vector<Task> tasks_;
  std::map<Timer, Task> timers_;
  std::uint64_t lastTimerId_ = 0;
  Deadline sleepingUntil_ = Deadline::min();  ///< The minimum while awake.
  bool alarmSet_ = false;
};

inline grpc::CompletionQueue& completionQueue() { return EventLoop::instance().queue(); }

inline gpr_timespec toGrpcTime(Deadline deadline) {
  const std::chrono::nanoseconds left = deadline - Clock::now();
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(left.count(), GPR_TIMESPAN));
}

/// Runs a task of Runtime::postToPool(). The pool keeps about one thread a core busy, adds threads
/// while tasks wait behind blocked ones, and lets idle threads go.
void runInPool(Task task);

/// Makes isForkedChild() true in every later child of this process.
void watchForFork();

}  // namespace gantry::sdk
