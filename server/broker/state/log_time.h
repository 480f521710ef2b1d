#pragma once

#include <cstdint>
#include <vector>

#include "server/broker/record.pb.h"
#include "server/store/commit_log.h"

namespace gantry::broker {

/// The log's time, and how to read what was dated by a calendar that has since been set back.
///
/// A *leap* is a gap of over ten minutes between two records: a pause, or a calendar that went
/// ahead. When the calendar goes back, a *correction* moves the times of all records since the
/// latest leap that is long enough to explain it, or else of all records. When it then returns,
/// another correction undoes that. Corrected times never decrease along the log.
///
/// A *doubt* begins where a master withholds a step ahead, or where the calendar comes from another
/// boot, so that the last reading cannot vouch for it. A step ahead that follows corrects the
/// records since then.
class LogTime {
 public:
  using Correction = record::LogTime::Correction;

  /// The corrected time of the last record, or 0.
  [[nodiscard]] std::int64_t nowMs() const { return kept_.time_ms(); }
  /// The sum of all corrections so far. Without it, the log's time would never have gone back.
  [[nodiscard]] std::int64_t totalMs() const { return kept_.total_ms(); }
  /// What to add to a time that was written at this place in the log.
  [[nodiscard]] std::int64_t shiftMs(store::LogOffset offset) const;
  /// Whether the log's time went back so lately that a new master's gap of that length counts as
  /// its return.
  [[nodiscard]] bool wentBackLately() const;
  /// The oldest correction that has yet to be applied to some holds, or null.
  [[nodiscard]] const Correction* unfinished() const;
  /// The last logged reading of the clock, with a boot id of 0 if there is none.
  [[nodiscard]] const record::ClockReading& reading() const { return kept_.clock(); }
  /// `timeMs`, or the end of a doubt's ten minutes if the leap at its start has passed that time.
  [[nodiscard]] std::int64_t whenSureOf(std::int64_t timeMs) const;

  /// Takes in a record, before its holds are made. Returns the corrections that it causes.
  std::vector<Correction> pass(const record::Change& change, const store::RecordView& record,
                               std::uint64_t nextHold);
  void trim(store::LogOffset begin);

  [[nodiscard]] const record::LogTime& saved() const { return kept_; }
  void restore(const record::LogTime& saved) { kept_ = saved; }

 private:
  using Leap = record::LogTime::Leap;

  /// `here` has the record's offset and the next hold's id.
  void advance(std::int64_t timeMs, Leap here);
  /// Whether a doubt lasts at this time.
  [[nodiscard]] bool doubts(std::int64_t timeMs) const;
  [[nodiscard]] bool isNewBoot(const record::Change& change) const;
  /// Begins or ends a doubt, too.
  void takeReading(const record::Change& change, std::int64_t timeMs, Leap here);
  [[nodiscard]] bool undoesLast(std::int64_t stepMs, bool measured) const;
  /// A step that is not `measured` is a gap between two boots, which includes their downtime.
  std::vector<Correction> goAhead(std::int64_t stepMs, bool measured, bool doubted,
                                  const Leap& here);
  const Correction& goBack(std::int64_t lengthMs, const Leap& here);
  const Correction& correct(Leap from, std::int64_t byMs, const Leap& here);

  record::LogTime kept_;
};

/// As LogTime::shiftMs(), for one correction and a time that is corrected up to it.
inline std::int64_t corrected(const LogTime::Correction& correction, std::int64_t timeMs) {
  const bool moves = !correction.has_from() || timeMs > correction.from().before_time_ms();
  return moves && timeMs != 0 ? timeMs + correction.by_ms() : timeMs;
}

}  // namespace gantry::broker
