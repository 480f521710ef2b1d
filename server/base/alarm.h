#pragma once

#include <absl/container/btree_map.h>

#include <array>
#include <cstdint>
#include <functional>
#include <utility>

#include "server/base/clock.h"
#include "server/base/slice.h"

namespace gantry::inline base {

enum class Timeline { kSteady, kCalendar };

class Alarm;

/// The timers of one thread, ordered by due time.
class AlarmQueue {
 public:
  explicit AlarmQueue(const Clock& clock) : clock_(clock), slice_(clock) {}

  /// Rings the alarms that are due. Alarms that are set meanwhile, or that find the slice spent,
  /// wait for the next call, so that requests get their turn.
  void fireDue();
  /// The work budget of the alarm that is ringing. The alarms of one timeline share it, so that
  /// many cost no more than one, and each finds it unspent.
  [[nodiscard]] Slice& slice() { return slice_; }
  /// While the queue is held, fireDue() rings no alarm.
  void hold(bool held) { held_ = held; }
  /// The time until the next alarm, or 0 if one is due. At most a second, which bounds the harm of
  /// a calendar jump.
  [[nodiscard]] std::int64_t msUntilNext() const;
  /// When the first alarm of the calendar is due, or kNever.
  [[nodiscard]] std::int64_t nextCalendarMs() const;

 private:
  friend class Alarm;
  using Key = std::pair<std::int64_t, std::uint64_t>;  ///< Time, then order of setting.

  [[nodiscard]] std::int64_t now(Timeline timeline) const {
    return timeline == Timeline::kSteady ? clock_.steadyMs() : clock_.nowMs();
  }
  absl::btree_map<Key, Alarm*>& armed(Timeline timeline) {
    return alarms_[static_cast<std::size_t>(timeline)];
  }

  const Clock& clock_;
  Slice slice_;
  std::array<absl::btree_map<Key, Alarm*>, 2> alarms_;
  std::uint64_t settings_ = 0;
  bool held_ = false;
};

/// A one-shot timer, which may be set again. Destroying it, even as it rings, cancels it.
class Alarm {
 public:
  Alarm(AlarmQueue& alarms, Timeline timeline, std::function<void()> fire)
      : alarmQueue_(alarms), timeline_(timeline), fire_(std::move(fire)) {}
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;
  ~Alarm() { cancel(); }

  /// Sets the alarm, unless it is already set for an earlier time.
  void armNoLaterThan(std::int64_t timeMs);
  void armNow() { armNoLaterThan(0); }
  void cancel();
  [[nodiscard]] bool set() const { return wantedMs_ != kNever; }

 private:
  friend class AlarmQueue;

  AlarmQueue& alarmQueue_;
  Timeline timeline_;
  std::function<void()> fire_;
  std::int64_t wantedMs_ = kNever;
  AlarmQueue::Key key_;
};

}  // namespace gantry::inline base
