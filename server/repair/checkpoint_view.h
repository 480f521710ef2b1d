#pragma once

#include <cstdint>
#include <map>

#include "server/broker/state/state.h"
#include "server/repair/damage_scan.h"

namespace gantry::repair {

/// What the views remember of the log before their checkpoint, from when it was still sound.
class CheckpointView {
 public:
  /// The arguments must outlive the view.
  CheckpointView(store::ViewDisk& disk, const record::Checkpoint& checkpoint,
                 const DamageScan& scan);

  [[nodiscard]] LogOffset end() const { return LogOffset{checkpoint_.log_offset()}; }
  [[nodiscard]] const record::Snapshot& snapshot() const { return checkpoint_.snapshot(); }
  [[nodiscard]] std::uint32_t formatLevel() const { return checkpoint_.format_level(); }
  [[nodiscard]] const broker::State& state() const { return state_; }
  /// The views' health. Once it is an error, what was not found may merely have been unreadable.
  [[nodiscard]] const Status& health() const { return views_.health(); }

  // The topic or the hold of each entry in a lost stretch, by the entry's log offset.
  std::map<LogOffset, std::uint32_t> topics;
  std::map<LogOffset, record::Hold> holds;

 private:
  void findQueued(LogOffset from, LogOffset until);
  void findHeld(const DamageScan& scan);

  const record::Checkpoint& checkpoint_;
  store::ViewStore views_;
  broker::State state_{views_};
};

}  // namespace gantry::repair
