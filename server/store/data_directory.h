#pragma once

#include <gantry/result.h>

#include <memory>

#include "server/store/file_system.h"

/// What a process does to a data directory on the operating system's disk before it uses it.
namespace gantry::store {

/// Fails with kConflict if `commitlog/` has segments, and nothing shows them to be GantryMQ's.
/// RocketMQ gives its own the same names.
Status checkNotForeign(const Path& directory);

/// For a broker: refuses a foreign directory untouched, and otherwise creates and locks it.
Result<std::unique_ptr<FileSystem::Lock>> claimDataDirectory(const Path& directory);

/// Takes all rights from other users, on the directory and on a broker's files in it. A directory
/// that is seen to serve other purposes too keeps its own mode. Goes on after a failure.
Status closeToOthers(const Path& directory);

/// Narrows the process's umask, so that other users get no rights on the files that RocksDB makes.
void closeNewFilesToOthers();

}  // namespace gantry::store
