#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "sdk/src/consumer/membership.h"
#include "sdk/src/trace/consumer_hooks.h"

namespace gantry::sdk {

enum class Phase { kNew, kStarted, kShutDown };

/// What the push, pull and simple consumers share: each is configured, started once and shut down.
class ConsumerLifecycle {
 public:
  /// Fails after start().
  Status subscribe(std::string topic, MessageSelector selector);
  Result<ConsumerCounters> counters() const;

 protected:
  explicit ConsumerLifecycle(const ClientOptions& options) : runtime_(Runtime::of(options)) {}

  Status checkStarted() const;
  // The next three methods need `mutex_`.
  /// Fails with kFailedPrecondition or kCancelled, and says why, unless the phase is `needed`.
  Status checkPhase(Phase needed) const;
  /// Fails, and sets `misuse_`, if the configuring `call` has come after start().
  Status checkConfigurable(std::string_view call);
  /// Enters kStarted, and makes `router_` and `hooks_`. Returns a membership for each topic.
  Result<std::vector<v1::Membership>> open(GroupOptions& options, v1::Order order);

  Runtime& runtime_;
  mutable std::mutex mutex_;
  Phase phase_ = Phase::kNew;
  Status misuse_;  ///< The last call that came too late. Later calls report it.
  // The fields below do not change after start(), and are then read without the lock.
  Selectors selectors_;
  std::shared_ptr<Router> router_;
  std::shared_ptr<ConsumerHooks> hooks_;
};

/// Fails if the consumer was moved from or inherited through fork(). Takes no lock.
Status checkHandle(const void* impl);

/// Calls a method of a consumer's state, which stays alive even if the consumer is destroyed
/// meanwhile, as its own listener may do.
template <typename Impl, typename Method, typename... Arguments>
auto invoke(const std::shared_ptr<Impl>& handle, Method method, Arguments&&... arguments)
    -> std::invoke_result_t<Method, Impl&, Arguments...> {
  if (const Status usable = checkHandle(handle.get()); !usable) return usable.error();
  return (*std::shared_ptr<Impl>(handle).*method)(std::forward<Arguments>(arguments)...);
}

/// Shuts a consumer's state down, passing `arguments` on. A forked child can only make sure that it
/// is never destroyed.
template <typename Impl, typename... Arguments>
void retire(std::shared_ptr<Impl> impl, Arguments... arguments) {
  if (!impl) return;
  if (checkHandle(impl.get())) return impl->shutdown(arguments...);
  static_cast<void>(std::make_unique<std::shared_ptr<Impl>>(std::move(impl)).release());
}

}  // namespace gantry::sdk
