#include "server/broker/state/log_time.h"

#include <algorithm>
#include <utility>

#include "server/broker/clock.h"

namespace gantry::broker {
namespace {

/// By this much a step may exceed the one that it undoes, since a wrong clock also drifts.
constexpr std::int64_t kStepSlackMs = 60'000;
/// A calendar that has gone back and stays there for this long was probably put right.
constexpr std::int64_t kCorrectionSettlesMs = 24 * 3'600'000L;
constexpr int kMaxLeaps = 32;
constexpr int kMaxCorrections = 256;

bool isUnfinished(const LogTime::Correction& correction) {
  return correction.next_hold() < correction.end_hold();
}

}  // namespace

std::int64_t LogTime::shiftMs(store::LogOffset offset) const {
  std::int64_t sum = 0;
  for (int i = kept_.corrections_size() - 1; i >= 0; --i) {
    const Correction& correction = kept_.corrections(i);
    if (correction.log_offset() <= raw(offset)) break;
    if (correction.from().log_offset() <= raw(offset)) sum += correction.by_ms();
  }
  return sum;
}

bool LogTime::wentBackLately() const {
  if (kept_.corrections().empty()) return false;
  const Correction& last = *kept_.corrections().rbegin();
  return last.by_ms() < 0 &&
         nowMs() - last.time_ms() <= std::max(kCorrectionSettlesMs, -last.by_ms());
}

const LogTime::Correction* LogTime::unfinished() const {
  const auto found =
      std::find_if(kept_.corrections().begin(), kept_.corrections().end(), isUnfinished);
  return found == kept_.corrections().end() ? nullptr : &*found;
}

const LogTime::Correction* LogTime::pass(const record::Change& change,
                                         const store::RecordView& record, std::uint64_t nextHold) {
  if (change.redated_holds() != 0) {
    auto& all = *kept_.mutable_corrections();
    const auto found = std::find_if(all.begin(), all.end(), isUnfinished);
    if (found != all.end()) found->set_next_hold(change.redated_holds());
  }
  const std::int64_t gapMs = nowMs() == 0 ? 0 : record.timeMs - nowMs();
  std::int64_t stepMs = change.clock_step_ms();
  // A new master cannot measure its calendar against the last one's, and a repair may lose a step.
  if (stepMs == 0 && (change.has_epoch() ? gapMs > 0 : gapMs < -kClockStepMs)) stepMs = gapMs;
  if (stepMs == 0 && gapMs <= kClockStepMs) {
    kept_.set_time_ms(std::max(nowMs(), record.timeMs));
    return nullptr;
  }

  Leap here;
  here.set_log_offset(raw(record.offset));
  here.set_first_hold(nextHold);
  const Correction* made = nullptr;
  if (change.idle() && change.clock_step_ms() > 0) {
    beginDoubt(record.timeMs, here);
  } else if (stepMs < 0) {
    advance(record.timeMs - stepMs, here);
    made = &goBack(-stepMs, here);
  } else if (stepMs > 0 && undoesLast(stepMs, change.clock_step_ms() != 0)) {
    const Correction& last = *kept_.corrections().rbegin();
    // Downtime may have hidden a part of the step back, and later delays must not end early.
    const std::int64_t backMs = -last.by_ms();
    made = &correct(last.from(), std::clamp(stepMs, backMs, backMs + kClockStepMs), here);
  } else if (change.clock_step_ms() > 0 && doubt() != nullptr) {
    Leap from = *doubt();
    from.set_length_ms(1);  // From its `before_time_ms` to its own record.
    made = &correct(std::move(from), stepMs, here);
  }
  advance(record.timeMs, here);
  return made;
}

void LogTime::advance(std::int64_t timeMs, Leap here) {
  if (timeMs - nowMs() > kClockStepMs) {
    here.set_before_time_ms(nowMs());
    here.set_length_ms(timeMs - nowMs());
    // An earlier leap that is no longer than this one could never be the latest to explain a step.
    auto& leaps = *kept_.mutable_leaps();
    while (!leaps.empty() &&
           (leaps.rbegin()->length_ms() <= here.length_ms() || leaps.size() >= kMaxLeaps)) {
      leaps.RemoveLast();
    }
    leaps.Add(std::move(here));
  }
  kept_.set_time_ms(std::max(nowMs(), timeMs));
}

void LogTime::beginDoubt(std::int64_t timeMs, Leap here) {
  kept_.set_time_ms(std::max(nowMs(), timeMs));
  if (doubt() != nullptr) kept_.mutable_leaps()->RemoveLast();
  here.set_before_time_ms(nowMs() - 1);  // The records after it may share its millisecond.
  *kept_.add_leaps() = std::move(here);
}

const LogTime::Leap* LogTime::doubt() const {
  const auto& leaps = kept_.leaps();
  return leaps.empty() || leaps.rbegin()->length_ms() != 0 ? nullptr : &*leaps.rbegin();
}

// A gap before a new master's first record may be mere downtime, so more must speak for it.
bool LogTime::undoesLast(std::int64_t stepMs, bool measured) const {
  if (kept_.corrections().empty()) return false;
  const Correction& last = *kept_.corrections().rbegin();
  const std::int64_t backMs = -last.by_ms();
  if (backMs <= 0 || stepMs < backMs - kStepSlackMs) return false;
  const bool alike = stepMs <= backMs + std::max(kClockStepMs, backMs / 10);
  return measured ? alike || wentBackLately() : alike && wentBackLately();
}

const LogTime::Correction& LogTime::goBack(std::int64_t lengthMs, const Leap& here) {
  for (int i = kept_.leaps_size() - 1; i >= 0; --i) {
    const Leap& leap = kept_.leaps(i);
    if (leap.length_ms() < lengthMs - kStepSlackMs) continue;
    // What follows the leap stays later than what precedes it.
    return correct(leap, -std::min(lengthMs, leap.length_ms() - 1), here);
  }
  return correct({}, -lengthMs, here);
}

const LogTime::Correction& LogTime::correct(Leap from, std::int64_t byMs, const Leap& here) {
  auto& corrections = *kept_.mutable_corrections();
  if (corrections.size() >= kMaxCorrections && !isUnfinished(corrections[0])) {
    corrections.erase(corrections.begin());
  }
  kept_.set_time_ms(nowMs() + byMs);
  kept_.set_total_ms(totalMs() + byMs);
  Correction& correction = *corrections.Add();
  correction.set_by_ms(byMs);
  correction.set_log_offset(here.log_offset());
  correction.set_time_ms(nowMs());
  correction.set_next_hold(1);
  correction.set_end_hold(here.first_hold());

  auto& leaps = *kept_.mutable_leaps();
  auto later = std::find_if(leaps.begin(), leaps.end(), [&](const Leap& leap) {
    return leap.log_offset() >= from.log_offset();
  });
  if (from.log_offset() != 0) {
    from.set_length_ms(from.length_ms() + byMs);
    *correction.mutable_from() = from;
    if (later != leaps.end() && later->log_offset() == from.log_offset()) {
      *later++ = std::move(from);
    } else {
      const auto index = later - leaps.begin();
      leaps.Add(std::move(from));
      std::rotate(leaps.begin() + index, leaps.end() - 1, leaps.end());
      later = leaps.begin() + index + 1;
    }
  }
  for (; later != leaps.end(); ++later) later->set_before_time_ms(later->before_time_ms() + byMs);
  return correction;
}

void LogTime::trim(store::LogOffset begin) {
  // The last one is kept, since it may yet be undone.
  auto& corrections = *kept_.mutable_corrections();
  while (corrections.size() > 1 && corrections[0].log_offset() <= raw(begin) &&
         !isUnfinished(corrections[0])) {
    corrections.erase(corrections.begin());
  }
}

}  // namespace gantry::broker
