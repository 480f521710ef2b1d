#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "server/broker/record.pb.h"
#include "server/repair/damage_scan.h"
#include "server/repair/repair.h"
#include "server/store/extent.h"

/// The repair of a log whose oldest segments, or all of them, are gone.
namespace gantry::repair {

/// The messages that the checkpoint's queues had before the first that the scanned log has.
std::vector<Casualty> listLostStart(const record::Checkpoint& checkpoint, const DamageScan& scan);

/// Plans the repair of a log with no segment left. It makes a log without messages that has the
/// checkpoint's topics, groups and offsets. That log has a new id, so that no replica gives up its
/// own copy for it.
std::unique_ptr<Repair> planEmptyLog(const DataDirectory& data, const Damage& damage,
                                     const store::Extent& known, record::Checkpoint checkpoint,
                                     std::uint64_t seed);

}  // namespace gantry::repair
