#include "server/broker/lease/lending_pace.h"

#include <algorithm>
#include <utility>

namespace gantry::broker {

bool LendingPace::allows(const Outcomes& outcomes) {
  constexpr std::int64_t kLongestPauseMs = 30 * 60'000L;
  const Outcomes before = std::exchange(seen_, outcomes);
  const bool roomy = context_.masterless() || context_.journal.hasRoom(Claim::kCopy, 0);
  if (roomy || outcomes.finished != before.finished) {
    pauseMs_ = 0;
    pausedUntilMs_.reset();
  } else if (!pausedUntilMs_ && outcomes.unfinished != before.unfinished) {
    pauseMs_ = std::clamp(2 * pauseMs_, kRetryMs, kLongestPauseMs);
    pausedUntilMs_ = context_.clock.steadyMs() + pauseMs_;
  }
  if (pausedUntilMs_ && context_.clock.steadyMs() >= *pausedUntilMs_) pausedUntilMs_.reset();
  return roomy || (!pausedUntilMs_ && context_.journal.hasRoom(Claim::kLease, 0));
}

}  // namespace gantry::broker
