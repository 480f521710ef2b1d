#include "server/broker/guarded_clock.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "server/base/logging.h"

namespace gantry::broker {
namespace {

bool isClockStep(std::chrono::microseconds difference) {
  return std::chrono::abs(difference) > std::chrono::milliseconds(kClockStepMs);
}

}  // namespace

GuardedClock::GuardedClock(const Clock& source, Meters::Calendar& meters, std::uint64_t seed)
    : source_(source),
      meters_(meters),
      checked_(source.sinceBoot().has_value()),
      bootId_(source.bootId()) {
  if (bootId_ == 0) bootId_ = seed | 1;
  if (const auto boot = source.sinceBoot()) shown_ = expected_ = used_ = source.calendar() - *boot;
}

std::chrono::microseconds GuardedClock::calendar() const {
  const std::chrono::microseconds shown = source_.calendar();
  const auto boot = source_.sinceBoot();
  return boot && isClockStep(shown - *boot - used_) ? *boot + used_ : shown;
}

std::optional<ClockReading> GuardedClock::reading() const {
  if (!checked_) return std::nullopt;
  // As in calendar(), which follows small jumps also in a doubt.
  const std::chrono::microseconds lead = isClockStep(shown_ - used_) ? used_ : shown_;
  const auto withheld = std::max(shown_ - lead, std::chrono::microseconds::zero());
  return ClockReading{bootId_, std::chrono::round<std::chrono::milliseconds>(lead).count(),
                      std::chrono::round<std::chrono::milliseconds>(withheld).count()};
}

void GuardedClock::resume(const ClockReading& earlier) {
  if (earlier.bootId != bootId_) return;
  shown_ = expected_ = used_ = std::chrono::milliseconds(earlier.leadMs);
  check();
}

void GuardedClock::check() {
  const auto boot = source_.sinceBoot();
  if (!boot) return;
  const std::chrono::microseconds before = std::exchange(shown_, source_.calendar() - *boot);
  if (isClockStep(shown_ - before) && isClockStep(shown_ - expected_)) {
    doubt(*boot, "the boot clock");
  } else if (doubtUntil_ && !isClockStep(shown_ - expected_)) {
    logInfo("the machine's clock shows the expected time again");
    doubtUntil_.reset();
    if (isClockStep(shown_ - used_)) holdUntil_ = *boot + kDoubt;
  } else if (doubtUntil_ && *boot >= *doubtUntil_) {
    logWarning("the machine's clock has kept its new time for ten minutes, and is now believed");
    doubtUntil_.reset();
  }
  if (!doubtUntil_) {
    used_ = expected_ = shown_;
  } else if (*boot >= holdUntil_) {
    used_ = std::min(used_, shown_);
  }
  meters_.doubted = doubtUntil_ ? shown_ - expected_ : std::chrono::microseconds::zero();
}

void GuardedClock::compare(std::int64_t timeMs, std::string_view witness) {
  const auto boot = source_.sinceBoot();
  if (!boot) return;
  const std::chrono::microseconds witnessed = std::chrono::milliseconds(timeMs) - *boot;
  // Neither calendar has gone back or stepped since they agreed, so the witness's word is just old,
  // as when it has waited out a pause of this machine.
  if (agreedAtMs_ && timeMs >= *agreedAtMs_ && witnessed < shown_ &&
      isClockStep(shown_ - witnessed)) {
    return;
  }
  const std::chrono::microseconds before = std::exchange(expected_, witnessed);
  if (!isClockStep(shown_ - expected_)) {
    expected_ = shown_;
    agreedAtMs_ = timeMs;
    return;
  }
  if (!doubtUntil_ || isClockStep(expected_ - before)) doubt(*boot, witness);
  doubtUntil_ = *boot + kDoubt;
  used_ = std::min(expected_, shown_);
}

void GuardedClock::doubt(std::chrono::microseconds boot, std::string_view witness) {
  doubtUntil_ = boot + kDoubt;
  agreedAtMs_.reset();
  ++meters_.steps;
  const auto lead = std::chrono::round<std::chrono::seconds>(shown_ - expected_);
  logWarning(fmt::format(
      "the machine's clock is {} s {} the time by {}. For ten minutes the broker goes by the "
      "earlier of the two. If this machine's clock is wrong, put it right",
      std::chrono::abs(lead).count(), lead.count() > 0 ? "ahead of" : "behind", witness));
}

}  // namespace gantry::broker
