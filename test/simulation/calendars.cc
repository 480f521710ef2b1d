#include "test/simulation/calendars.h"

#include <algorithm>

#include "server/broker/journal/journal.h"
#include "test/simulation/verdict.h"

namespace gantry::simulation {
namespace {

/// Keeps any two calendars, and so any step between them, well within the ten minutes.
constexpr std::int64_t kMaxLeadMs = 4 * 60'000;
constexpr std::int64_t kLongestExcursionMs = 8 * 60'000;
/// Across a restart, the return from a step back is recognised only if a gap in the log matches it.
constexpr std::int64_t kMaxSpreadForStepBackMs = 50'000;
constexpr std::int64_t kMaxUncorrectedMs = 60'001;

}  // namespace

void Calendars::observe(Replica& replica) {
  noteUncorrectedRest(replica);
  // A broker that doubts its calendar goes on from an earlier one, its own or its master's.
  const std::int64_t leadMs = replica.calendarLead.count();
  history_.clockShows(group_.trueTimeMs() +
                      (strayedAtMs_.empty() ? leadMs : std::max(leadMs, mostLeadMs_)));
  if (&replica != unaware_) return;
  history_.clockShows(group_.trueTimeMs() + leadMs + unawareLeadMs_);
  if (!replica.up() || replica.broker().nowMs() <= replica.nowMs()) unaware_ = nullptr;
}

void Calendars::noteUncorrectedRest(Replica& replica) {
  if (replica.excursion >= Milliseconds() || !replica.up()) return;
  const std::int64_t restMs =
      replica.broker().journal().state().logTime().totalMs() - replica.excursion.count();
  if (restMs <= 0 || restMs > kMaxUncorrectedMs) return;
  mostLeadMs_ = std::max(mostLeadMs_, replica.calendarLead.count() + restMs);
}

bool Calendars::jump(Replica& replica, std::int64_t byMs) {
  const std::int64_t leadMs =
      std::clamp(replica.calendarLead.count() + byMs, -kMaxLeadMs, kMaxLeadMs);
  const std::int64_t spread = std::max(mostLeadMs_, leadMs) - std::min(leastLeadMs_, leadMs);
  if (steppedBack_ && spread > kMaxSpreadForStepBackMs) return false;
  observe(replica);
  replica.calendarLead = Milliseconds(leadMs);
  leastLeadMs_ = std::min(leastLeadMs_, leadMs);
  mostLeadMs_ = std::max(mostLeadMs_, leadMs);
  history_.clockFellBack(earliestMs());
  return true;
}

bool Calendars::stray(Replica& replica, std::int64_t byMs, std::int64_t forMs) {
  if (byMs < 0 && (steppedBack_ || spreadMs() > kMaxSpreadForStepBackMs)) return false;
  if (!replica.running() || replica.excursion != Milliseconds()) return false;
  replica.poll();  // So that it has seen the end of the last one.
  if (!replica.up()) return false;
  narrate(group_.steadyMs(), fmt::format("by {} ms, for {} ms", byMs, forMs));
  replica.excursion = Milliseconds(byMs);
  steppedBack_ |= byMs < 0;
  strayedAtMs_[&replica] = group_.trueTimeMs();
  group_.after(forMs, [&replica] { replica.excursion = {}; });
  return true;
}

bool Calendars::startAhead(Replica& replica, std::int64_t byMs, std::int64_t forMs) {
  if (steppedBack_) return false;
  narrate(group_.steadyMs(), fmt::format("by {} ms, for {} ms", byMs, forMs));
  replica.kill();
  history_.distrustStoreTimes();
  steppedBack_ = true;
  replica.calendarLead += Milliseconds(byMs);
  replica.start();
  group_.run(Milliseconds(forMs));
  observe(replica);
  if (group_.below(2) == 0) replica.kill();
  replica.calendarLead -= Milliseconds(byMs);
  unaware_ = replica.up() ? &replica : nullptr;
  unawareLeadMs_ = byMs;
  return true;
}

void Calendars::skip(std::int64_t byMs) {
  narrate(group_.steadyMs(), fmt::format("{} ms are skipped", byMs));
  group_.skipCalendar(Milliseconds(byMs));
  for (const auto& [replica, sinceMs] : strayedAtMs_) {
    if (group_.trueTimeMs() - sinceMs > kLongestExcursionMs) replica->excursion = {};
  }
}

void Calendars::agree() {
  for (std::size_t i = 0; i < group_.size(); ++i) {
    observe(group_[i]);
    group_[i].calendarLead = group_[i].excursion = {};
  }
  skip(std::max<std::int64_t>(history_.latestTimeMs() - group_.trueTimeMs(), 0));
}

}  // namespace gantry::simulation
