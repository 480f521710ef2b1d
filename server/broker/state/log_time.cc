#include "server/broker/state/log_time.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "server/base/clock.h"

namespace gantry::broker {
namespace {

/// By this much a step back may exceed the leap that it undoes, since a wrong clock also drifts.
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
  const auto found = std::ranges::find_if(kept_.corrections(), isUnfinished);
  return found == kept_.corrections().end() ? nullptr : &*found;
}

std::int64_t LogTime::whenSureOf(std::int64_t timeMs) const {
  const Leap& doubt = kept_.doubt();
  if (doubt.length_ms() <= kClockStepMs || timeMs <= doubt.before_time_ms()) return timeMs;
  return std::max(timeMs, doubt.before_time_ms() + doubt.length_ms() + kClockStepMs);
}

std::vector<LogTime::Correction> LogTime::pass(const record::Change& change,
                                               const store::RecordView& record,
                                               std::uint64_t nextHold) {
  if (change.redated_holds() != 0) {
    auto& all = *kept_.mutable_corrections();
    const auto found = std::find_if(all.begin(), all.end(), isUnfinished);
    if (found != all.end()) found->set_next_hold(change.redated_holds());
  }
  const std::int64_t gapMs = nowMs() == 0 ? 0 : record.timeMs - nowMs();
  const bool readsClock = change.has_clock() || change.has_epoch();
  std::int64_t stepMs = change.clock_step_ms();
  if (stepMs == 0 && gapMs < -kClockStepMs) stepMs = gapMs;  // A repair may lose a step.
  if (stepMs == 0 && gapMs <= kClockStepMs && !readsClock) {
    kept_.set_time_ms(std::max(nowMs(), record.timeMs));
    return {};
  }

  Leap here;
  here.set_log_offset(raw(record.offset));
  here.set_first_hold(nextHold);
  std::vector<Correction> made;
  if (stepMs < 0) {
    advance(record.timeMs - stepMs, here);
    made.push_back(goBack(-stepMs, here));
  } else if (stepMs > 0) {
    made = goAhead(stepMs, /*measured=*/true, doubts(record.timeMs - stepMs), here);
  } else if (change.has_epoch() && isNewBoot(change) && gapMs > kClockStepMs) {
    // If this master goes by a step that the last one has withheld, the rest is downtime.
    const std::int64_t withheldMs = reading().withheld_ms();
    const bool believed =
        withheldMs > 0 && change.clock().withheld_ms() == 0 && gapMs >= withheldMs - kClockStepMs;
    made = goAhead(believed ? std::min(gapMs, withheldMs) : gapMs, /*measured=*/believed,
                   /*doubted=*/believed, here);
  }
  if (readsClock) takeReading(change, record.timeMs, here);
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

bool LogTime::doubts(std::int64_t timeMs) const {
  const std::int64_t beganMs = kept_.doubt().before_time_ms() + kept_.doubt().length_ms();
  return kept_.has_doubt() && (reading().withheld_ms() > 0 || timeMs - beganMs <= kClockStepMs);
}

bool LogTime::isNewBoot(const record::Change& change) const {
  return !change.has_clock() || change.clock().boot_id() != reading().boot_id();
}

void LogTime::takeReading(const record::Change& change, std::int64_t timeMs, Leap here) {
  if (!change.has_clock()) {
    kept_.clear_clock();
    kept_.clear_doubt();
    return;
  }
  const bool newBoot = isNewBoot(change);
  const bool withholds = change.clock().withheld_ms() > 0;
  const bool doubtGoesOn = doubts(timeMs) && (reading().withheld_ms() > 0 ? withholds : !newBoot);
  *kept_.mutable_clock() = change.clock();
  if (doubtGoesOn) return;
  kept_.clear_doubt();
  if (!newBoot && !withholds) return;
  const std::int64_t beganMs = std::max(nowMs(), timeMs);
  // The records after this one may share its millisecond.
  here.set_before_time_ms(std::min(nowMs(), beganMs - 1));
  here.set_length_ms(beganMs - here.before_time_ms());
  *kept_.mutable_doubt() = std::move(here);
}

// A gap between two boots may be mere downtime, so more must speak for it.
bool LogTime::undoesLast(std::int64_t stepMs, bool measured) const {
  if (kept_.corrections().empty()) return false;
  const std::int64_t backMs = -kept_.corrections().rbegin()->by_ms();
  const bool alike = backMs > 0 && std::abs(stepMs - backMs) <= std::max(kClockStepMs, backMs / 10);
  return measured ? alike || wentBackLately() : alike && wentBackLately();
}

std::vector<LogTime::Correction> LogTime::goAhead(std::int64_t stepMs, bool measured, bool doubted,
                                                  const Leap& here) {
  if (!undoesLast(stepMs, measured)) {
    if (!doubted || !kept_.has_doubt()) return {};
    return {correct(kept_.doubt(), stepMs, here)};
  }
  const Correction back = *kept_.corrections().rbegin();
  const std::int64_t undoneMs = std::min(stepMs, -back.by_ms());
  std::vector<Correction> made{correct(back.from(), undoneMs, here)};
  // Downtime may have hidden a part of the step back. What was timed since then moves by that too.
  if (stepMs > undoneMs) {
    Leap since;
    since.set_log_offset(back.log_offset());
    since.set_first_hold(back.end_hold());
    since.set_before_time_ms(back.time_ms() + undoneMs - 1);
    since.set_length_ms(1);
    made.push_back(correct(std::move(since), stepMs - undoneMs, here));
  }
  return made;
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
  kept_.clear_doubt();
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
  // The last correction is kept, since it may yet be undone.
  auto& corrections = *kept_.mutable_corrections();
  while (corrections.size() > 1 && corrections[0].log_offset() <= raw(begin) &&
         !isUnfinished(corrections[0])) {
    corrections.erase(corrections.begin());
  }
}

}  // namespace gantry::broker
