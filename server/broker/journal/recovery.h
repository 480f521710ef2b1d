#pragma once

#include "server/broker/journal/replicated_log.h"

namespace gantry::broker {

class StorageEngine;

/// Makes `cut`, loads the last checkpoint into a new engine and replays the log after it. With
/// `distrustViews`, clears the views and replays the whole log.
Status recover(StorageEngine& engine, const std::optional<LogCut>& cut, bool distrustViews);

}  // namespace gantry::broker
