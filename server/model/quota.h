#pragma once

#include <cstdint>

namespace gantry::inline model {

/// How much may be sent in a second. 0 is no limit.
struct Quota {
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;

  bool operator==(const Quota&) const = default;
};

}  // namespace gantry::inline model
