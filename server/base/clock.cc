#include "server/base/clock.h"

#include <fstream>
#include <sstream>

#include "wire/rules.h"

namespace gantry::inline base {

std::uint64_t SystemClock::bootId() const {
  std::ostringstream identity;
  if (!(identity << std::ifstream("/proc/sys/kernel/random/boot_id").rdbuf())) return 0;
  // A time namespace moves the boot clock. Older kernels have no such file.
  identity << std::ifstream("/proc/self/timens_offsets").rdbuf();
  return wire::stableHash(identity.str());
}

}  // namespace gantry::inline base
