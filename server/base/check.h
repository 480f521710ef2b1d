#pragma once

#include <cstdio>
#include <cstdlib>
#include <source_location>

namespace gantry::inline base {

/// Aborts on a broken invariant, in every build. Input from clients or disks never reaches one.
inline void check(bool holds, const char* invariant,
                  std::source_location at = std::source_location::current()) {
  if (holds) [[likely]]
    return;
  static_cast<void>(
      std::fprintf(stderr, "%s:%u: broken invariant: %s\n", at.file_name(), at.line(), invariant));
  std::abort();
}

}  // namespace gantry::inline base
