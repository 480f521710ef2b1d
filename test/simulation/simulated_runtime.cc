#include "test/simulation/simulated_runtime.h"

#include "test/simulation/simulated_channel.h"
#include "test/simulation/verdict.h"

namespace gantry::simulation {

SimulatedRuntime::~SimulatedRuntime() {
  require(threads_.empty(), "a thread of the SDK has outlived its client");
  // A task's destructor may post another.
  while (!tasks_.empty()) cancel({.id = tasks_.begin()->first});
}

sdk::Deadline SimulatedRuntime::now() const {
  // Far from the clock's epoch, which the SDK takes for long ago.
  return sdk::Deadline(std::chrono::days(1) + Milliseconds(world_.group.steadyMs()));
}

Result<sdk::ChannelPtr> SimulatedRuntime::channelTo(const std::string& address,
                                                    const ClientOptions& /*options*/) {
  sdk::ChannelPtr& channel = channels_[address];
  if (!channel) channel = makeSimulatedChannel(world_, *this, address);
  return channel;
}

sdk::Timer SimulatedRuntime::runAt(sdk::Deadline due, sdk::Task task) {
  const std::uint64_t id = ++lastTask_;
  tasks_.emplace(id, std::move(task));
  const auto delay = std::chrono::ceil<Milliseconds>(std::max(due, now()) - now());
  world_.group.after(delay.count(), [this, id] {
    auto found = tasks_.extract(id);
    if (!found) return;
    std::exchange(found.mapped(), nullptr)();
    planTurnsOfUnblocked();
  });
  return {due, id};
}

void SimulatedRuntime::startThread(sdk::Task task) {
  Thread& thread = threads_.emplace_back();
  thread.handle = std::thread([this, &thread, task = std::move(task)]() mutable {
    thread.turn.acquire();
    std::exchange(task, nullptr)();
    thread.ended = true;
    turnEnded_.release();
  });
  planTurn(thread);
}

void SimulatedRuntime::planTurn(Thread& thread) {
  thread.canGoOn = nullptr;
  post([this, &thread] {
    running_ = &thread;
    thread.turn.release();
    turnEnded_.acquire();
    running_ = nullptr;
    if (!thread.ended) return;
    thread.handle.join();
    threads_.remove_if([&](const Thread& other) { return &other == &thread; });
  });
}

void SimulatedRuntime::planTurnsOfUnblocked() {
  for (Thread& thread : threads_) {
    if (thread.canGoOn && thread.canGoOn()) planTurn(thread);
  }
}

bool SimulatedRuntime::block(sdk::Deadline deadline, Lock* held, absl::FunctionRef<bool()> ready,
                             absl::FunctionRef<bool()> /*sleep*/) {
  require(running_ != nullptr, "the SDK has blocked its event loop");
  Thread& thread = *running_;
  while (!ready()) {
    if (now() >= deadline) return false;
    const sdk::Timer alarm = runAt(deadline, [] {});
    thread.canGoOn = [&] {
      const Lock lock = held != nullptr ? Lock(*held->mutex()) : Lock();
      return now() >= deadline || ready();
    };
    if (held != nullptr) held->unlock();
    turnEnded_.release();
    thread.turn.acquire();
    if (held != nullptr) held->lock();
    cancel(alarm);
  }
  return true;
}

}  // namespace gantry::simulation
