#pragma once

#include <cstdint>
#include <map>

#include "server/broker/state/state.h"
#include "server/repair/damage_scan.h"

namespace gantry::repair {

/// What the views remember of the log before their checkpoint, from when it was still sound.
class CheckpointView {
 public:
  /// All must outlive it.
  CheckpointView(store::ViewDisk& disk, const record::Checkpoint& checkpoint,
                 const DamageScan& survey);

  [[nodiscard]] LogOffset end() const { return LogOffset{checkpoint_.log_offset()}; }
  [[nodiscard]] const record::Snapshot& snapshot() const { return checkpoint_.snapshot(); }
  [[nodiscard]] std::uint32_t formatLevel() const { return checkpoint_.format_level(); }
  [[nodiscard]] const broker::State& state() const { return state_; }
  /// Once this fails, what was not found may merely have been unreadable.
  [[nodiscard]] const Status& health() const { return views_.health(); }

  // Of the entries in lost stretches, by their place in the log.
  std::map<LogOffset, std::uint32_t> topics;
  std::map<LogOffset, record::Hold> holds;

 private:
  void findQueued(LogOffset from, LogOffset until);
  void findHeld(const DamageScan& survey);

  const record::Checkpoint& checkpoint_;
  store::ViewStore views_;
  broker::State state_{views_};
};

}  // namespace gantry::repair
