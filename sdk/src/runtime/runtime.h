#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>
#include <gantry/client_options.h>
#include <gantry/result.h>

#include <condition_variable>
#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <string>

#include "sdk/src/runtime/clock.h"

namespace gantry::sdk {

class Channel;
using ChannelPtr = std::shared_ptr<Channel>;
using Task = absl::AnyInvocable<void()>;

struct Timer {
  Deadline due;
  std::uint64_t id = 0;  ///< 0 names no timer.
  auto operator<=>(const Timer&) const = default;
};

/// The clock, threads, randomness and transport that a client is handed. It must outlive the
/// client. The simulation replaces it. Any thread may call any method.
class Runtime {
 public:
  using Lock = std::unique_lock<std::mutex>;

  /// The real runtime, with gRPC. Its threads start on first use and never end, so that a client
  /// may outlive main().
  static Runtime& system();
  static Runtime& of(const ClientOptions& options) {
    return options.runtime != nullptr ? *options.runtime : system();
  }
  virtual ~Runtime() = default;

  [[nodiscard]] virtual Deadline now() const = 0;
  [[nodiscard]] virtual std::int64_t calendarMs() const = 0;
  [[nodiscard]] Deadline deadlineAfter(std::chrono::milliseconds timeout) const {
    return sdk::deadlineAfter(timeout, now());
  }
  virtual std::uint64_t randomNumber() = 0;
  [[nodiscard]] virtual const std::string& hostName() const = 0;
  /// A client name that is unique to each call, in any process.
  virtual std::string newClientName() = 0;
  /// Fails if `options.tls` or `options.credentials` cannot be used. Clients that agree in both
  /// share the channel.
  virtual Result<ChannelPtr> channelTo(const std::string& address,
                                       const ClientOptions& options) = 0;

  /// Runs `task` on the event loop, where all network events arrive: in the order posted, and never
  /// within this call. A task must not block, and must neither run nor destroy anything of the
  /// application's, such as a listener.
  virtual void post(Task task) = 0;
  virtual Timer runAt(Deadline due, Task task) = 0;
  Timer runAfter(std::chrono::milliseconds delay, Task task) {
    return runAt(deadlineAfter(delay), std::move(task));
  }
  /// Destroys the timer's task unless it has started. Harmless for a timer that is gone.
  virtual void cancel(const Timer& timer) = 0;
  /// Runs the application's code on the callback pool. Tasks start in the order posted.
  virtual void postToPool(Task task) = 0;
  virtual void startThread(Task task) = 0;

  // Ways to block a thread other than the event loop. Each returns false on timeout.
  bool waitUntil(std::condition_variable& changed, Lock& lock, Deadline deadline,
                 absl::FunctionRef<bool()> ready) {
    return block(deadline, &lock, ready, [&] { return changed.wait_until(lock, deadline, ready); });
  }
  void wait(std::condition_variable& changed, Lock& lock, absl::FunctionRef<bool()> ready) {
    waitUntil(changed, lock, deadlineAfter(std::chrono::milliseconds::max()), ready);
  }
  /// Waits for a notification, and may end without one.
  bool waitUntil(std::condition_variable& changed, Lock& lock, Deadline deadline) {
    int looks = 0;  // A simulated runtime sees no notification, and wakes at its next look.
    return block(
        deadline, &lock, [&] { return ++looks > 1 && now() < deadline; },
        [&] { return changed.wait_until(lock, deadline) == std::cv_status::no_timeout; });
  }
  template <typename T>
  bool waitUntil(const std::future<T>& future, Deadline deadline) {
    return block(
        deadline, nullptr,
        [&] { return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready; },
        [&] { return future.wait_until(deadline) == std::future_status::ready; });
  }
  template <typename T>
  T get(std::future<T>& future) {
    waitUntil(future, deadlineAfter(std::chrono::milliseconds::max()));
    return future.get();
  }
  void sleepUntil(Deadline deadline);
  /// Blocks until `ready()`, which is called with `held` locked. The system's runtime leaves that
  /// to `sleep`, and a simulated one runs its other work instead.
  virtual bool block(Deadline deadline, Lock* held, absl::FunctionRef<bool()> ready,
                     absl::FunctionRef<bool()> sleep) = 0;
};

/// Whether this is the event loop of the system's runtime.
bool onEventLoop();

/// True in a child of fork() whose parent had used the runtime: its threads are gone and its locks
/// may be held. Check this before taking any lock; a client's destructor must then leak its state.
bool isForkedChild();
/// Fails with kFailedPrecondition if isForkedChild().
Status checkNotForked();

}  // namespace gantry::sdk
