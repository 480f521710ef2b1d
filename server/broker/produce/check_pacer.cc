#include "server/broker/produce/check_pacer.h"

#include "server/base/clock.h"

namespace gantry::broker {
namespace {
constexpr std::size_t kLapsedChecksKept = 4 * CheckPacer::kWidestWindow;
/// For a producer that answers every check, so that one checker call that hangs blocks no others.
constexpr std::size_t kNarrowestAnsweredWindow = 8;
}  // namespace

void CheckPacer::Checks::add(const Check& check) {
  if (!serialsByHold.emplace(check.hold, check.serial).second) return;
  bySerial.emplace(check.serial, check);
  bytes += check.bytes;
}

std::optional<CheckPacer::Check> CheckPacer::Checks::take(std::uint64_t hold) {
  const auto serial = serialsByHold.extract(hold);
  if (!serial) return std::nullopt;
  const Check check = bySerial.extract(serial.mapped()).mapped();
  bytes -= check.bytes;
  return check;
}

CheckPacer::CheckPacer(bool silentWhenUnsure, std::int64_t intervalMs)
    : silentWhenUnsure_(silentWhenUnsure), intervalMs_(intervalMs), proven_(!silentWhenUnsure) {}

bool CheckPacer::hasRoom(bool repeated) const {
  if (probing_ && repeated) return outstanding_.empty();
  return outstanding_.size() < window_ && outstanding_.bytes < kWindowBytes;
}

void CheckPacer::ask(std::uint64_t hold, std::size_t bytes, std::int64_t nowMs) {
  outstanding_.add({.serial = ++asked_,
                    .hold = hold,
                    .bytes = bytes,
                    .askedMs = nowMs,
                    .answersBefore = answers_,
                    .alone = outstanding_.empty(),
                    .whileProbing = probing_});
}

CheckPacer::Answer CheckPacer::answer(std::uint64_t hold, std::int64_t nowMs) {
  prove();
  const bool windowInUse = 2 * outstanding_.size() >= window_;
  const std::optional<Check> lapsed = lapsed_.take(hold);
  const std::optional<Check> outstanding = outstanding_.take(hold);
  Answer answer{.outstanding = outstanding.has_value()};
  if (!lapsed && !outstanding) return answer;
  ++answers_;
  probing_ = false;
  // A wider window lengthens the producer's queue, so it needs time to spare.
  if (outstanding && windowInUse && nowMs - outstanding->askedMs <= intervalMs_ / 4) {
    window_ = std::min(window_ + 1, kWidestWindow);
  }
  if (!silentWhenUnsure_) return answer;

  // If the producer was asked twice, this may well be the answer to the first time.
  const std::uint64_t reached = lapsed ? lapsed->serial : outstanding->serial;
  while (!lapsed_.empty() && lapsed_.oldest().serial < reached) lapsed_.takeOldest();
  while (!outstanding_.empty() && outstanding_.oldest().serial < reached) {
    answer.unknown.push_back(outstanding_.takeOldest().hold);
  }
  return answer;
}

void CheckPacer::withdraw(std::uint64_t hold) {
  outstanding_.take(hold);
  lapsed_.take(hold);
}

std::optional<std::uint64_t> CheckPacer::lapse(std::int64_t nowMs) {
  std::optional<std::uint64_t> unknown;
  while (nextLapseMs() <= nowMs) {
    const Check check = outstanding_.takeOldest();
    if (lapse(check)) unknown = check.hold;
  }
  // The calendar has been set back, and would keep these places taken until it returned.
  while (!outstanding_.empty() && outstanding_.oldest().askedMs > nowMs + intervalMs_) {
    outstanding_.takeOldest();
  }
  return unknown;
}

bool CheckPacer::lapse(const Check& check) {
  if (!silentWhenUnsure_) {
    window_ = std::max(window_ - 1, kNarrowestAnsweredWindow);
    return false;
  }
  lapsed_.add(check);
  if (lapsed_.size() > kLapsedChecksKept) lapsed_.takeOldest();
  if (answers_ != check.answersBefore) {  // The producer is at work on earlier checks.
    window_ = std::max<std::size_t>(window_ - 1, 1);
    return false;
  }
  // Total silence says nothing of the producer's speed.
  if (window_ < kFirstWindow) ++window_;
  if (window_ > kFirstWindow) --window_;
  if (!proven_) return false;
  const bool unknown = check.alone && outstanding_.empty();
  probing_ = !unknown && !check.whileProbing;
  return unknown;
}

std::int64_t CheckPacer::nextLapseMs() const {
  return outstanding_.empty() ? kNever : outstanding_.oldest().askedMs + intervalMs_;
}

}  // namespace gantry::broker
