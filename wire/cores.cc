#include "wire/cores.h"

#include <sched.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <string>
#include <thread>

namespace gantry::wire {
namespace {

/// Cgroup v2 has "QUOTA PERIOD" in one file, and "max" for no quota. Version 1 has two files, and
/// -1.
std::optional<unsigned> coresOfCgroup(const std::filesystem::path& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<unsigned>(std::min<std::int64_t>((quota - 1) / period + 1, UINT_MAX));
}

}  // namespace

std::optional<unsigned> cgroupCores(const std::filesystem::path& root) {
  std::optional<unsigned> least;
  std::ifstream memberships(root / "proc/self/cgroup");
  // A line is "NUMBER:CONTROLLERS:PATH", and that of version 2 names no controller.
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    const auto mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    // A container may be told its path on the host, and have its own cgroup mounted as the top.
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      if (const auto cores = coresOfCgroup(mount / group)) {
        least = std::min(least.value_or(UINT_MAX), *cores);
      }
      if (group.empty()) break;
    }
  }
  return least;
}

unsigned usableCores() {
  static const unsigned kCores = [] {
    cpu_set_t allowed{};
    const unsigned cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                               ? static_cast<unsigned>(CPU_COUNT(&allowed))
                               : std::thread::hardware_concurrency();
    return std::max(std::min(cores, cgroupCores("/").value_or(UINT_MAX)), 1U);
  }();
  return kCores;
}

}  // namespace gantry::wire
