#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <optional>
#include <string>

#include "server/broker/record.pb.h"
#include "server/store/extent.h"
#include "server/store/salvage/log_inspector.h"

/// What a data directory shows its log to have held, and which of that is gone. A broker's start
/// and `gantry store` judge by the same rules. Nothing here changes a file.
namespace gantry::broker {

/// What the extent file and the checkpoint, of any version, know of the log with this id. With an
/// id of 0, it is of whichever log they know.
Result<store::Extent> knownExtent(store::FileSystem& files, const store::Path& dataDirectory,
                                  const record::Checkpoint& checkpoint, std::uint64_t logId);

/// For a log without a segment: says what it has lost, unless it never had a record.
std::optional<std::string> findLostLog(const store::Extent& known);

/// Says what is lost if the log begins past its last trim.
Result<std::optional<std::string>> findLostStart(const store::LogInspector& log,
                                                 const store::Extent& known);

/// Says what is damaged in the last segment, or lost after it. Recovery finds that too, but later.
Result<std::optional<std::string>> findLostEnd(const store::LogInspector& log,
                                               const store::Extent& known);

}  // namespace gantry::broker
