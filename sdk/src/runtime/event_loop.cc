#include "sdk/src/runtime/event_loop.h"

#include <pthread.h>

#include <thread>

namespace gantry::sdk {
namespace {

thread_local bool isLoopThread = false;

}  // namespace

bool onEventLoop() { return isLoopThread; }

EventLoop& EventLoop::instance() {
  static auto* const loop = new EventLoop;
  return *loop;
}

void EventLoop::post(Task task) {
  std::unique_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  wakeBy(Deadline::min(), lock);
}

Timer EventLoop::runAt(Deadline due, Task task) {
  std::unique_lock lock(mutex_);
  const Timer timer{due, ++lastTimerId_};
  timers_.emplace(timer, std::move(task));
  wakeBy(due, lock);
  return timer;
}

void EventLoop::cancel(const Timer& timer) {
  std::unique_lock lock(mutex_);
  const auto cancelled = timers_.extract(timer);
  lock.unlock();  // The task's destructor may use the loop.
}

EventLoop::EventLoop() {
  watchForFork();
  std::thread([this] { run(); }).detach();
}

void EventLoop::run() {
  isLoopThread = true;
  pthread_setname_np(pthread_self(), "gantry-io");
  for (;;) {
    void* tag = nullptr;
    bool ok = false;
    const auto event = queue_.AsyncNext(&tag, &ok, beginSleep());
    endSleep();
    if (event == grpc::CompletionQueue::GOT_EVENT) static_cast<Completion*>(tag)->complete(ok);
    runTasks();
    runDueTimers();
  }
}

gpr_timespec EventLoop::beginSleep() {
  const std::lock_guard lock(mutex_);
  if (!tasks_.empty()) return gpr_time_0(GPR_CLOCK_MONOTONIC);
  sleepingUntil_ = timers_.empty() ? Deadline::max() : timers_.begin()->first.due;
  return timers_.empty() ? gpr_inf_future(GPR_CLOCK_MONOTONIC) : toGrpcTime(sleepingUntil_);
}

void EventLoop::endSleep() {
  const std::lock_guard lock(mutex_);
  sleepingUntil_ = Deadline::min();
}

void EventLoop::wakeBy(Deadline time, std::unique_lock<std::mutex>& lock) {
  if (sleepingUntil_ <= time || std::exchange(alarmSet_, true)) return;
  lock.unlock();
  alarm_.Set(&queue_, gpr_time_0(GPR_CLOCK_MONOTONIC), woken_.tag());
}

void EventLoop::onWoken(bool /*ok*/) {
  const std::lock_guard lock(mutex_);
  alarmSet_ = false;
}

void EventLoop::runTasks() {
  {
    const std::lock_guard lock(mutex_);
    running_.swap(tasks_);
  }
  for (Task& task : running_) std::exchange(task, nullptr)();
  running_.clear();
}

void EventLoop::runDueTimers() {
  const Deadline now = Clock::now();
  for (;;) {
    std::unique_lock lock(mutex_);
    if (timers_.empty() || timers_.begin()->first.due > now) return;
    const auto timer = timers_.extract(timers_.begin());
    lock.unlock();
    timer.mapped()();
  }
}

}  // namespace gantry::sdk
