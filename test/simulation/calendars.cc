#include "test/simulation/calendars.h"

#include <algorithm>

#include "test/simulation/verdict.h"

namespace gantry::simulation {
namespace {

/// Keeps any two calendars, and so any step between them, well within the ten minutes.
constexpr std::int64_t kMaxLeadMs = 4 * 60'000;
constexpr std::int64_t kLongestExcursionMs = 8 * 60'000;

}  // namespace

void Calendars::jump(Replica& replica, std::int64_t byMs) {
  const std::int64_t leadMs =
      std::clamp(replica.calendarLead.count() + byMs, -kMaxLeadMs, kMaxLeadMs);
  history_.clockShows(believableTimeMs(replica));
  replica.calendarLead = Milliseconds(leadMs);
  leastLeadMs_ = std::min(leastLeadMs_, leadMs);
  mostLeadMs_ = std::max(mostLeadMs_, leadMs);
  history_.clockFellBack(earliestMs());
}

bool Calendars::stray(Replica& replica, std::int64_t byMs, std::int64_t forMs) {
  if (!replica.running() || replica.excursion != Milliseconds()) return false;
  replica.poll();  // So that it has seen the end of the last one.
  if (!replica.up()) return false;
  narrate(group_.steadyMs(), fmt::format("by {} ms, for {} ms", byMs, forMs));
  replica.excursion = Milliseconds(byMs);
  strayedAtMs_[&replica] = group_.trueTimeMs();
  group_.after(forMs, [&replica] { replica.excursion = {}; });
  return true;
}

void Calendars::startAhead(Replica& replica, std::int64_t byMs, std::int64_t forMs) {
  narrate(group_.steadyMs(), fmt::format("by {} ms, for {} ms", byMs, forMs));
  replica.kill();
  replica.calendarLead += Milliseconds(byMs);
  replica.start();
  group_.run(Milliseconds(forMs));
  history_.clockShows(believableTimeMs(replica));
  if (group_.below(2) == 0) replica.kill();
  replica.calendarLead -= Milliseconds(byMs);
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
    history_.clockShows(believableTimeMs(group_[i]));
    group_[i].calendarLead = group_[i].excursion = {};
  }
  skip(std::max<std::int64_t>(history_.latestTimeMs() - group_.trueTimeMs(), 0));
}

}  // namespace gantry::simulation
