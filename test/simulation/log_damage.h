#pragma once

#include <map>
#include <string>

#include "test/simulation/world.h"

/// What can befall the files of a log. Each harms records that the auditor has read, and returns
/// false if the log has none that fit. All but flipBit() are for a replica that is down.
namespace gantry::simulation {

using Harm = bool (*)(World&, Replica&);

// A segment that is lost is deleted, or else zeroed whole.
bool loseOldestSegment(World& world, Replica& replica);
bool loseMiddleSegment(World& world, Replica& replica);
bool loseNewestSegment(World& world, Replica& replica);
bool loseAllSegments(World& world, Replica& replica);
/// Zeroes or cuts off the newest segment from the start of a record on, so that it looks whole.
bool loseTail(World& world, Replica& replica);
bool loseDisk(World& world, Replica& replica);
/// A bit in a segment's header is seen only by a start, so it also kills the replica.
bool flipBit(World& world, Replica& replica);

/// The bytes of each segment, by its path.
using LogCopy = std::map<store::Path, std::string>;
LogCopy copyLog(Replica& replica);
void restoreLog(Replica& replica, const LogCopy& copy);

}  // namespace gantry::simulation
