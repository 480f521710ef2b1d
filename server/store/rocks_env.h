#pragma once

#include <rocksdb/env.h>

namespace gantry::store {

/// RocksDB's default environment, but it opens files through withDescriptor().
rocksdb::Env* rocksEnv();

}  // namespace gantry::store
