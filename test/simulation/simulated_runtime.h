#pragma once

#include <list>
#include <map>
#include <semaphore>
#include <thread>

#include "sdk/src/runtime/rpc.h"
#include "test/simulation/world.h"

namespace gantry::simulation {

/// Runs the real SDK on the simulation's clock and network. Its tasks and timers are events of the
/// group. Its threads are real, but take turns: one runs only while the simulation waits for it to
/// block or end, so a seed still decides everything.
class SimulatedRuntime final : public sdk::Runtime {
 public:
  explicit SimulatedRuntime(World& world) : world_(world) {}
  /// No thread may be left.
  ~SimulatedRuntime() override;

  [[nodiscard]] bool hasThreads() const { return !threads_.empty(); }

  [[nodiscard]] sdk::Deadline now() const override;
  [[nodiscard]] std::int64_t calendarMs() const override { return world_.group.trueTimeMs(); }
  std::uint64_t randomNumber() override { return world_.group.below(UINT64_MAX); }
  [[nodiscard]] const std::string& hostName() const override { return host_; }
  std::string newClientName() override { return "client-" + std::to_string(++clients_); }
  Result<sdk::ChannelPtr> channelTo(const std::string& address,
                                    const ClientOptions& options) override;

  void post(sdk::Task task) override { runAt(now(), std::move(task)); }
  sdk::Timer runAt(sdk::Deadline due, sdk::Task task) override;
  void cancel(const sdk::Timer& timer) override { const auto cancelled = tasks_.extract(timer.id); }
  void postToPool(sdk::Task task) override { startThread(std::move(task)); }
  void startThread(sdk::Task task) override;
  bool block(sdk::Deadline deadline, Lock* held, absl::FunctionRef<bool()> ready,
             absl::FunctionRef<bool()> sleep) override;

 private:
  struct Thread {
    std::thread handle;
    std::binary_semaphore turn{0};
    /// While the thread is blocked and no turn is planned: whether it can go on.
    std::function<bool()> canGoOn;
    bool ended = false;
  };

  void planTurn(Thread& thread);
  void planTurnsOfUnblocked();

  World& world_;
  const std::string host_ = "simulated";
  int clients_ = 0;
  std::map<std::string, sdk::ChannelPtr> channels_;
  std::map<std::uint64_t, sdk::Task> tasks_;
  std::uint64_t lastTask_ = 0;
  std::list<Thread> threads_;
  Thread* running_ = nullptr;  ///< Null on the simulation's own thread, which is the event loop.
  std::binary_semaphore turnEnded_{0};
};

}  // namespace gantry::simulation
