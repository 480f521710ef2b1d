#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/ha/options.h"

namespace gantry::simulation {

/// The longest that a timer or a retry waits. It outlasts every retention that expires anything.
inline constexpr std::int64_t kLongWaitMs = 30 * 60'000;

/// What the command line narrows the runs to. Whatever is empty is left to the seed.
struct Selection {
  std::vector<std::string> only;     ///< Parts of faults' names.
  std::vector<std::string> without;  ///< The same.
  std::string layout;
  std::string flush;  ///< "sync" or "async".
  bool sdk = false;   ///< Whether an application of the real SDK runs beside the model clients.
};

struct Layout {
  std::string_view name;
  std::size_t size = 0;
  std::vector<ha::Role> roles;  ///< Empty if it elects.
  bool masterHasRole = true;    ///< Otherwise its `brokerRole` is left unset.
};

std::vector<std::string> layoutNames();

/// The broker group of one run.
struct Setup {
  Setup(std::uint64_t seed, const Selection& selection);

  [[nodiscard]] bool replicated() const { return layout.size > 1; }
  [[nodiscard]] bool elects() const { return layout.roles.empty(); }
  [[nodiscard]] bool fixedRoles() const { return replicated() && !elects(); }
  [[nodiscard]] bool asyncSlaves() const {
    return fixedRoles() && layout.roles.front() == ha::Role::kAsyncMaster;
  }
  /// Whether each committed record is on two replicas, whatever else has gone wrong.
  [[nodiscard]] bool alwaysTwoCopies() const { return elects() && layout.size >= 3; }
  [[nodiscard]] bool expires() const { return retentionMs < kLongWaitMs; }

  Layout layout;
  bool asyncFlush = false;
  std::int64_t retentionMs = 0;
};

}  // namespace gantry::simulation
