#pragma once

#include <cstdint>
#include <map>

#include "test/simulation/auditor.h"
#include "test/simulation/history.h"

namespace gantry::simulation {

/// Makes the replicas' calendars wrong, and tells the history which of their times a broker may
/// believe. In a run without such faults that is only the true time.
class Calendars {
 public:
  Calendars(testing::SimulatedGroup& group, History& history) : group_(group), history_(history) {}

  /// No broker may take it to be earlier than this.
  [[nodiscard]] std::int64_t earliestMs() const { return group_.trueTimeMs() + leastLeadMs_; }
  /// How far apart the jumps have taken the calendars, at most.
  [[nodiscard]] std::int64_t spreadMs() const { return mostLeadMs_ - leastLeadMs_; }
  /// Whether a broker may have taken the log's time back, for a slow calendar or after a fast one.
  [[nodiscard]] bool steppedBack() const { return steppedBack_; }

  /// Tells the history how late the replica may take it to be. Call it after each event there.
  void observe(Replica& replica);

  // Each of these returns false if a broker could not tell it from what has happened before.
  /// A lasting step, small enough that a broker believes it.
  bool jump(Replica& replica, std::int64_t byMs);
  /// A step of over ten minutes, which is undone within ten and so must harm nothing.
  bool stray(Replica& replica, std::int64_t byMs, std::int64_t forMs);
  /// Restarts the replica under a calendar that is far ahead, which it cannot know. Returns once
  /// that has been put right.
  bool startAhead(Replica& replica, std::int64_t byMs, std::int64_t forMs);
  /// Lets true time pass at a stroke.
  void skip(std::int64_t byMs);
  /// Skips to the latest time that a broker has believed, and makes all calendars show that.
  void agree();

 private:
  /// A step back that is up to a minute longer than a gap in the log is corrected by that gap. The
  /// rest leaves the log's time ahead, as a small jump back does.
  void noteUncorrectedRest(Replica& replica);

  testing::SimulatedGroup& group_;
  History& history_;
  std::int64_t leastLeadMs_ = 0;
  std::int64_t mostLeadMs_ = 0;
  bool steppedBack_ = false;
  std::map<Replica*, std::int64_t> strayedAtMs_;
  /// Its calendar was this far ahead and has been put right, and its broker has yet to look.
  Replica* unaware_ = nullptr;
  std::int64_t unawareLeadMs_ = 0;
};

}  // namespace gantry::simulation
