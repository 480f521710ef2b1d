#include <fmt/format.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <random>
#include <thread>

#include "sdk/src/runtime/dialer.h"
#include "sdk/src/runtime/event_loop.h"

namespace gantry::sdk {
namespace {

std::atomic<bool> forked = false;

class SystemRuntime final : public Runtime {
 public:
  SystemRuntime() {
    std::array<char, HOST_NAME_MAX + 1> buffer{};
    gethostname(buffer.data(), buffer.size() - 1);
    host_ = buffer.data();
  }

  [[nodiscard]] Deadline now() const override { return Clock::now(); }
  [[nodiscard]] std::int64_t calendarMs() const override {
    return toEpochMs(std::chrono::system_clock::now());
  }
  std::uint64_t randomNumber() override {
    std::random_device device;
    return std::uniform_int_distribution<std::uint64_t>()(device);
  }
  [[nodiscard]] const std::string& hostName() const override { return host_; }
  std::string newClientName() override {
    return fmt::format("{}@{}@{:012x}", host_, getpid(), randomNumber() >> 16);
  }
  Result<ChannelPtr> channelTo(const std::string& address, const ClientOptions& options) override {
    return dial(address, options);
  }

  void post(Task task) override { EventLoop::instance().post(std::move(task)); }
  Timer runAt(Deadline due, Task task) override {
    return EventLoop::instance().runAt(due, std::move(task));
  }
  void cancel(const Timer& timer) override {
    if (timer.id != 0) EventLoop::instance().cancel(timer);
  }
  void postToPool(Task task) override { runInPool(std::move(task)); }
  void startThread(Task task) override { std::thread(std::move(task)).detach(); }
  bool block(Deadline /*deadline*/, Lock* /*held*/, absl::FunctionRef<bool()> /*ready*/,
             absl::FunctionRef<bool()> sleep) override {
    return sleep();
  }

 private:
  std::string host_;
};

}  // namespace

Runtime& Runtime::system() {
  static auto* const runtime = new SystemRuntime;
  return *runtime;
}

void Runtime::sleepUntil(Deadline deadline) {
  const auto sleep = [&] {
    std::this_thread::sleep_until(deadline);
    return false;
  };
  block(
      deadline, nullptr, [] { return false; }, sleep);
}

void watchForFork() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

bool isForkedChild() { return forked.load(std::memory_order_relaxed); }

Status checkNotForked() {
  if (!isForkedChild()) return {};
  return Error(ErrorCode::kFailedPrecondition,
               "this process is a fork() of one that had started a GantryMQ client, and the SDK's "
               "threads and connections do not survive that. Nothing was sent. Fork before "
               "starting any client, or call exec() in the child.");
}

}  // namespace gantry::sdk
