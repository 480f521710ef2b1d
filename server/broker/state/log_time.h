#pragma once

#include <cstdint>

#include "server/broker/record.pb.h"
#include "server/store/commit_log.h"

namespace gantry::broker {

/// The log's time, and how to read what was dated by a calendar that has since been set back.
///
/// A *leap* is a gap of over ten minutes between two records: a pause, or a calendar that went
/// ahead. When the calendar goes back, a *correction* moves the times of all records since the
/// latest leap that is long enough to explain it, or else of all records. When it then returns,
/// another correction undoes that. A step ahead that is doubted and then believed corrects the
/// records since the doubt began. Corrected times never decrease along the log.
class LogTime {
 public:
  using Correction = record::LogTime::Correction;

  /// The corrected time of the last record, or 0.
  [[nodiscard]] std::int64_t nowMs() const { return kept_.time_ms(); }
  /// The sum of all corrections so far. Without it, the log's time would never have gone back.
  [[nodiscard]] std::int64_t totalMs() const { return kept_.total_ms(); }
  /// What to add to a time that was written at this place in the log.
  [[nodiscard]] std::int64_t shiftMs(store::LogOffset offset) const;
  /// Whether it went back so lately that a new master's gap of that length counts as its return.
  [[nodiscard]] bool wentBackLately() const;
  /// The oldest correction that has yet to be applied to some holds, or null.
  [[nodiscard]] const Correction* unfinished() const;

  /// Takes in a record, before its holds are made. Returns the correction that it causes, or null.
  const Correction* pass(const record::Change& change, const store::RecordView& record,
                         std::uint64_t nextHold);
  void trim(store::LogOffset begin);

  [[nodiscard]] const record::LogTime& saved() const { return kept_; }
  void restore(const record::LogTime& saved) { kept_ = saved; }

 private:
  using Leap = record::LogTime::Leap;

  /// `here` has the record's offset and the next hold's id.
  void advance(std::int64_t timeMs, Leap here);
  /// For a record with both `idle` and `clock_step_ms`. It is kept as a leap of no length.
  void beginDoubt(std::int64_t timeMs, Leap here);
  /// Where the last doubt began, unless a leap has followed. Otherwise null.
  [[nodiscard]] const Leap* doubt() const;
  [[nodiscard]] bool undoesLast(std::int64_t stepMs, bool measured) const;
  const Correction& goBack(std::int64_t lengthMs, const Leap& here);
  const Correction& correct(Leap from, std::int64_t byMs, const Leap& here);

  record::LogTime kept_;
};

/// The same as LogTime::shiftMs(), for one correction and a time that is corrected up to it.
inline std::int64_t corrected(const LogTime::Correction& correction, std::int64_t timeMs) {
  const bool moves = !correction.has_from() || timeMs > correction.from().before_time_ms();
  return moves && timeMs != 0 ? timeMs + correction.by_ms() : timeMs;
}

}  // namespace gantry::broker
