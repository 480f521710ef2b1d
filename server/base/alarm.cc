#include "server/base/alarm.h"

#include <algorithm>

namespace gantry::inline base {

void AlarmQueue::fireDue() {
  if (held_) return;
  constexpr std::size_t kStepsPerAlarm = Slice::kSteps / 256;
  const std::uint64_t setBefore = settings_;
  for (const Timeline timeline : {Timeline::kCalendar, Timeline::kSteady}) {
    auto& pending = armed(timeline);
    if (pending.empty()) continue;
    const std::int64_t nowMs = now(timeline);
    slice_ = Slice(clock_);
    while (!slice_.spent() && !pending.empty()) {
      const auto [key, alarm] = *pending.begin();
      if (key.first > nowMs || key.second >= setBefore) break;
      alarm->cancel();
      const std::function<void()> fire = alarm->fire_;
      fire();
      slice_.spend(kStepsPerAlarm);
    }
  }
}

std::int64_t AlarmQueue::msUntilNext() const {
  std::int64_t wait = 1000;
  for (const Timeline timeline : {Timeline::kCalendar, Timeline::kSteady}) {
    const auto& pending = alarms_[static_cast<std::size_t>(timeline)];
    if (!pending.empty()) wait = std::min(wait, pending.begin()->first.first - now(timeline));
  }
  return std::max<std::int64_t>(wait, 0);
}

std::int64_t AlarmQueue::nextCalendarMs() const {
  const auto& pending = alarms_[static_cast<std::size_t>(Timeline::kCalendar)];
  return pending.empty() ? kNever : pending.begin()->first.first;
}

void Alarm::armNoLaterThan(std::int64_t timeMs) {
  if (timeMs >= wantedMs_) return;
  cancel();
  wantedMs_ = timeMs;
  // Not in the past, so that an alarm which keeps setting itself queues behind the others.
  key_ = {std::max(timeMs, alarmQueue_.now(timeline_)), alarmQueue_.settings_++};
  alarmQueue_.armed(timeline_).emplace(key_, this);
}

void Alarm::cancel() {
  if (wantedMs_ != kNever) alarmQueue_.armed(timeline_).erase(key_);
  wantedMs_ = kNever;
}

}  // namespace gantry::inline base
