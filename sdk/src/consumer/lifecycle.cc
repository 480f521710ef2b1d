#include "sdk/src/consumer/lifecycle.h"

#include <fmt/core.h>

namespace gantry::sdk {

Status ConsumerLifecycle::subscribe(std::string topic, MessageSelector selector) {
  const std::lock_guard lock(mutex_);
  Status allowed = checkConfigurable("subscribe()");
  if (allowed) selectors_[std::move(topic)] = std::move(selector);
  return allowed;
}

Result<ConsumerCounters> ConsumerLifecycle::counters() const {
  const std::lock_guard lock(mutex_);
  return hooks_ ? hooks_->counters() : ConsumerCounters();
}

Status ConsumerLifecycle::checkStarted() const {
  const std::lock_guard lock(mutex_);
  return checkPhase(Phase::kStarted);
}

Status ConsumerLifecycle::checkPhase(Phase needed) const {
  if (phase_ == needed) return {};
  if (phase_ == Phase::kShutDown) return shutDownError();
  return Error(ErrorCode::kFailedPrecondition,
               phase_ == Phase::kNew ? "the consumer is not started. Call start() first."
                                     : "the consumer is already started.");
}

Status ConsumerLifecycle::checkConfigurable(std::string_view call) {
  if (phase_ == Phase::kNew) return {};
  return misuse_ = Error(
             ErrorCode::kFailedPrecondition,
             fmt::format("{} came after start() and was ignored. Call it first, or make another "
                         "consumer.",
                         call));
}

Result<std::vector<v1::Membership>> ConsumerLifecycle::open(GroupOptions& options,
                                                            v1::Order order) {
  auto memberships = planMemberships(options, selectors_, order);
  if (!memberships) return memberships;
  auto router = Router::create(options);
  if (!router) return router.error();
  phase_ = Phase::kStarted;
  router_ = std::move(*router);
  hooks_ = std::make_shared<ConsumerHooks>(
      options, router_,
      memberships->empty() ? runtime_.newClientName() : memberships->front().member());
  return memberships;
}

Status checkHandle(const void* impl) {
  if (impl != nullptr) return checkNotForked();
  return Error(ErrorCode::kFailedPrecondition, "the consumer was moved from.");
}

}  // namespace gantry::sdk
