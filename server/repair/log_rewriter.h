#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <optional>

#include "server/repair/held_messages.h"
#include "server/repair/loss_report.h"
#include "server/repair/missing_definitions.h"

namespace gantry::repair {

/// Makes a sound log out of the pieces of a damaged one. The same input gives the same log.
class LogRewriter {
 public:
  /// `checkpointView` may be null. The log of a `replica` diverges as soon as it loses anything, or
  /// it would pass for a copy of logs that still have that. The arguments must outlive the
  /// rewriter.
  LogRewriter(NewLog& log, const DamageScan& scan, const CheckpointView* checkpointView,
              bool replica, Report& report);

  /// Notes that the log has lost its oldest segments. Call it first.
  void loseStart() { lostStart_ = true; }
  void startSegment(bool headerDamaged);
  void take(const store::Piece& piece, std::optional<Reading> reading);
  /// `nowMs` is the calendar time of the repair.
  Status finish(std::int64_t nowMs, const HeldMessages::Fetch& fetch);

 private:
  void keep(const store::Piece& piece, Reading& reading);
  /// Gives each hole the place of a missing message. Fails unless later records prove them all.
  bool fillHoles(Reading& reading);
  void rewrite(Reading& reading);

  /// Whether the piece was a snapshot that the state gives again, byte for byte.
  bool regenerate(const store::Piece& piece);
  void salvage(const store::Piece& piece);
  /// Finds a place for a whole entry whose record is lost.
  void adopt(store::Entry entry);
  /// The only topic that the entry can belong to, or 0.
  [[nodiscard]] std::uint32_t deduceTopic(const store::Entry& entry) const;
  void passCheckpoint(LogOffset reached);

  NewLog& log_;
  const DamageScan& scan_;
  const CheckpointView* checkpointView_;
  const bool replica_;
  Report& report_;
  LossReport casualties_;
  MissingDefinitions missing_;
  HeldMessages held_;
  bool pastCheckpoint_ = false;
  bool lostStart_ = false;
  LogOffset lostUntil_{};        ///< The end of the last record whose change is lost.
  LogOffset restatedAt_{};       ///< Where the last adopted snapshot or checkpoint lay.
  std::uint64_t holeBytes_ = 0;  ///< The size of all holes so far.
  std::uint64_t strays_ = 0;     ///< The entries of lost records so far, other than holes.
};

}  // namespace gantry::repair
