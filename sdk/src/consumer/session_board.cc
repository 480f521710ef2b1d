#include "sdk/src/consumer/session_board.h"

#include <algorithm>
#include <utility>

#include "sdk/src/consumer/membership.h"
#include "sdk/src/consumer/start_rule.h"

namespace gantry::sdk {

SessionBoard::Seat SessionBoard::addSeat() {
  const std::lock_guard lock(mutex_);
  seats_.emplace_back();
  return seats_.size() - 1;
}

void SessionBoard::noteJoined(Seat seat) { note(seat, {State::kLive}); }
void SessionBoard::noteLost(Seat seat) { note(seat, {State::kJoining}); }
void SessionBoard::noteEnded(Seat seat) { note(seat, {State::kEnded}); }

void SessionBoard::noteUnreachable(Seat seat, const Error& error) {
  note(seat, {State::kUnreachable, error});
}

void SessionBoard::note(Seat seat, Standing standing) {
  const std::lock_guard lock(mutex_);
  seats_[seat] = std::move(standing);
  changed_.notify_all();
}

bool SessionBoard::allReached(State least) const {
  return std::ranges::all_of(seats_, [&](const Standing& seat) { return seat.state >= least; });
}

void SessionBoard::noteRefused(const std::string& topic, const Error& error) {
  std::unique_lock lock(mutex_);
  if (!refusedTopics_.insert(topic).second) return;
  if (refusal_.ok()) refusal_ = error;
  changed_.notify_all();
  const auto onRefusal = onRefusal_;
  lock.unlock();
  if (onRefusal) onRefusal(error);
}

void SessionBoard::noteShutDown() {
  const std::lock_guard lock(mutex_);
  shutDown_ = true;
  onRefusal_ = nullptr;
  changed_.notify_all();
}

Status SessionBoard::awaitStart(Deadline deadline, std::function<void(const Error&)> onRefusal) {
  std::unique_lock lock(mutex_);
  runtime_.waitUntil(changed_, lock,
                     std::min(deadline, runtime_.deadlineAfter(kShortestUnjoinedStart)),
                     [&] { return over() || allReached(State::kLive); });
  runtime_.waitUntil(changed_, lock, deadline,
                     [&] { return over() || allReached(State::kUnreachable); });
  running_ = refusal_.ok();
  if (refusal_.ok() && !shutDown_) onRefusal_ = std::move(onRefusal);
  return refusal_;
}

Status SessionBoard::awaitLive(Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (runtime_.waitUntil(changed_, lock, deadline,
                         [&] { return over() || allReached(State::kLive); })) {
    return refusal_.ok() && shutDown_ ? shutDownError() : refusal_;
  }
  const auto behind = std::ranges::find(seats_, State::kUnreachable, &Standing::state);
  return Error(ErrorCode::kDeadlineExceeded,
               "the subscription is not live yet, and the consumer keeps trying: " +
                   (behind == seats_.end() ? "the broker has not answered."
                                           : behind->setback.error().message()));
}

void SessionBoard::awaitEnded(Deadline deadline) {
  std::unique_lock lock(mutex_);
  runtime_.waitUntil(changed_, lock, deadline, [&] { return allReached(State::kEnded); });
}

bool SessionBoard::running() const {
  const std::lock_guard lock(mutex_);
  return running_;
}

Status SessionBoard::refusal() const {
  const std::lock_guard lock(mutex_);
  return refusal_;
}

}  // namespace gantry::sdk
