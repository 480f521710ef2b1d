#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <string>

#include "gantry/v1/admin.pb.h"

/// The rules of `v1::Placement`. `holder` names the broker group that stores it.
namespace gantry::inline model {

inline constexpr int kMaxBrokerGroups = 256;

[[nodiscard]] bool lists(const v1::Placement& placement, const std::string& broker);

/// Checks a placement that a request gives. It may leave out all but the brokers.
Status checkPlacement(const v1::Placement& given, const std::string& holder);

/// Fills in what is left out. A placement that does not list its holder, which has been renamed
/// since, becomes that of the holder alone.
v1::Placement completePlacement(v1::Placement placement, const std::string& holder,
                                std::int64_t nowMs);

/// What `stored` becomes by an update. That may append broker groups, or adopt an older placement
/// that includes them, which is the one that keys follow already.
Result<v1::Placement> updatePlacement(v1::Placement stored, const v1::Placement& given);

/// Whether keys follow `one` rather than `other`.
[[nodiscard]] bool outranks(const v1::Placement& one, const v1::Placement& other);
/// Whether `one` lists every broker group that `other` does.
[[nodiscard]] bool covers(const v1::Placement& one, const v1::Placement& other);

}  // namespace gantry::inline model
