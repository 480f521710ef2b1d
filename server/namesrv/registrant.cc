#include "server/namesrv/registrant.h"

#include <fmt/core.h>

#include "wire/errors.h"

namespace gantry::namesrv {

Registrant::Registrant(AlarmQueue& alarms, const Clock& clock,
                       std::shared_ptr<StreamWriter<v1::RegisterResponse>> peer)
    : clock_(clock),
      peer_(std::move(peer)),
      expiry_(alarms, Timeline::kSteady, [this] { expire(); }) {}

void Registrant::ask(Order order, std::function<void(const Outcome&)> then) {
  constexpr std::size_t kMaxOrders = 4096;
  if (asked_.size() >= kMaxOrders || peer_->backlogged()) return then(noAnswer());
  const std::int64_t nowMs = clock_.steadyMs();
  order.set_id(++lastOrder_);
  asked_.emplace(order.id(), Asked{nowMs, std::move(then)});
  owingSinceMs_ = std::min(owingSinceMs_, nowMs);
  expiry_.armNoLaterThan(nowMs + kOrderTimeoutMs);
  v1::RegisterResponse response;
  *response.mutable_order() = std::move(order);
  tell(std::move(response));
}

void Registrant::answered(const Outcome& outcome) {
  const auto asked = asked_.extract(outcome.order());
  owingSinceMs_ = asked_.empty() ? kNever : clock_.steadyMs();
  if (asked) asked.mapped().then(outcome);
}

void Registrant::abandonOrders() {
  owingSinceMs_ = kNever;
  for (const auto& [id, asked] : std::exchange(asked_, {})) asked.then(noAnswer());
}

bool Registrant::stalled() const { return owingSinceMs_ <= clock_.steadyMs() - kPatienceMs; }

Outcome Registrant::noAnswer() const {
  return wire::refusal<Outcome>(
      {ErrorCode::kUnavailable, fmt::format("the master of broker group {}, at {}, does not answer",
                                            replica.broker(), replica.address())});
}

void Registrant::expire() {
  while (!asked_.empty()) {
    const std::int64_t dueMs = asked_.begin()->second.atMs + kOrderTimeoutMs;
    if (dueMs > clock_.steadyMs()) return expiry_.armNoLaterThan(dueMs);
    asked_.extract(asked_.begin()).mapped().then(noAnswer());
  }
}

}  // namespace gantry::namesrv
