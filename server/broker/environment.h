#pragma once

#include <cstdint>

#include "server/base/background.h"
#include "server/base/clock.h"
#include "server/store/file_system.h"
#include "server/store/view_disk.h"

namespace gantry::broker {

/// What the broker takes from its host. All of it must outlive the broker.
struct Environment {
  store::FileSystem& files;
  store::ViewDisk& viewDisk;
  const Clock& clock;
  Background& background;
  std::uint64_t seed = 0;  ///< Must differ from one start to the next.
};

}  // namespace gantry::broker
