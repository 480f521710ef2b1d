#pragma once

#include <filesystem>
#include <optional>

namespace gantry::wire {

/// How many cores this process can keep busy, at least 1: those that it may run on, or its cgroup's
/// CPU quota if that is less. Every count of threads is derived from it.
unsigned usableCores();

/// The tightest CPU quota of this process's cgroup and those above it, of version 1 or 2, rounded
/// up to whole cores. `root` holds `proc/` and `sys/`.
std::optional<unsigned> cgroupCores(const std::filesystem::path& root);

}  // namespace gantry::wire
