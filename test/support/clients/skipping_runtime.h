#pragma once

#include <atomic>
#include <list>
#include <map>
#include <thread>

#include "sdk/src/runtime/runtime.h"

namespace gantry::testing {

/// The SDK's real threads and transport, with a clock that a test can put forward.
class SkippingRuntime final : public sdk::Runtime {
 public:
  /// The result is never destroyed, since a client's last tasks may outlive its test.
  static SkippingRuntime& create() {
    static auto* const all = new std::list<SkippingRuntime>();
    return all->emplace_back();
  }

  /// Lets time pass without waiting, after the tasks that have been posted. It goes in steps and
  /// runs the timers of each, since the SDK takes one long step for a pause of its own process.
  void skip(std::chrono::milliseconds time) {
    constexpr std::chrono::milliseconds kStep{10};
    for (; time.count() > 0; time -= kStep) {
      std::promise<void> done;
      post([&] {
        skipped_ = skipped_.load() + kStep;
        while (sdk::Task task = takeDue()) task();
        done.set_value();
      });
      done.get_future().wait();
    }
    const std::scoped_lock lock(mutex_);
    for (const auto& [timer, task] : timers_) arm(timer);
  }
  /// How many of the application's threads wait in a call of the SDK.
  [[nodiscard]] int blockedThreads() const { return blocked_; }

  [[nodiscard]] sdk::Deadline now() const override { return real_.now() + skipped_.load(); }
  [[nodiscard]] std::int64_t calendarMs() const override { return real_.calendarMs(); }
  std::uint64_t randomNumber() override { return real_.randomNumber(); }
  [[nodiscard]] const std::string& hostName() const override { return real_.hostName(); }
  std::string newClientName() override { return real_.newClientName(); }
  Result<sdk::ChannelPtr> channelTo(const std::string& address,
                                    const ClientOptions& options) override {
    return real_.channelTo(address, options);
  }
  void post(sdk::Task task) override { real_.post(std::move(task)); }
  void postToPool(sdk::Task task) override { real_.postToPool(std::move(task)); }
  void startThread(sdk::Task task) override { real_.startThread(std::move(task)); }

  sdk::Timer runAt(sdk::Deadline due, sdk::Task task) override {
    const std::scoped_lock lock(mutex_);
    const sdk::Timer timer{due, ++lastTimer_};
    timers_.emplace(timer, std::move(task));
    arm(timer);
    return timer;
  }
  void cancel(const sdk::Timer& timer) override { take(timer); }

  bool block(sdk::Deadline deadline, Lock* held, absl::FunctionRef<bool()> ready,
             absl::FunctionRef<bool()> /*sleep*/) override {
    ++blocked_;
    bool isReady = false;
    while (!(isReady = ready()) && now() < deadline) {
      if (held != nullptr) held->unlock();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (held != nullptr) held->lock();
    }
    --blocked_;
    return isReady;
  }

 private:
  /// Of the several real timers that one of these may get, the first runs the task.
  void arm(const sdk::Timer& timer) {
    real_.runAt(timer.due - skipped_.load(), [this, timer] {
      if (sdk::Task task = take(timer)) task();
    });
  }
  sdk::Task take(const sdk::Timer& timer) {
    const std::scoped_lock lock(mutex_);
    auto found = timers_.extract(timer);
    return found ? std::move(found.mapped()) : nullptr;
  }
  sdk::Task takeDue() {
    const std::scoped_lock lock(mutex_);
    if (timers_.empty() || timers_.begin()->first.due > now()) return nullptr;
    return std::move(timers_.extract(timers_.begin()).mapped());
  }

  Runtime& real_ = system();
  std::atomic<std::chrono::milliseconds> skipped_{};
  std::atomic<int> blocked_ = 0;
  std::mutex mutex_;
  std::map<sdk::Timer, sdk::Task> timers_;
  std::uint64_t lastTimer_ = 0;
};

}  // namespace gantry::testing
