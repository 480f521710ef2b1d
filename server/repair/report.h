#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/store/commit_log.h"

namespace gantry::repair {

/// One damaged place in the log.
struct Damage {
  store::Path file;
  store::LogOffset offset{};
  std::uint64_t position = 0;  ///< In the file.
  std::uint64_t bytes = 0;
  std::string cause;
  bool correctable = false;  ///< A repair loses nothing here.
  bool missing = false;      ///< The log's oldest segments are gone, from `file` on.

  bool operator==(const Damage&) const = default;
};

/// A message that damage has touched.
struct Casualty {
  enum class Fate {
    kCorrected,   ///< Whole again, and kept.
    kRecallable,  ///< A timer that is kept, though a lost record may have recalled it.
    kDamaged,     ///< Set aside, as are the fates below.
    kUnplaced,    ///< Whole, but the record that said where it belongs is lost.
    kInDoubt,     ///< Whole and held, but a lost record may have withdrawn it.
  };

  Fate fate = Fate::kDamaged;
  std::string topic;  ///< Empty if it is not known, as is `id`.
  std::optional<std::uint32_t> queue;
  std::optional<std::uint64_t> offset;
  std::uint64_t count = 1;  ///< More for a long run of messages of which nothing is left.
  std::string id;
  std::string held;  ///< "timer", "retry" or "half", if it had yet to join its queue.
  std::optional<store::Location> location;  ///< Where it lay before the repair.

  [[nodiscard]] bool kept() const { return fate == Fate::kCorrected || fate == Fate::kRecallable; }
  bool operator==(const Casualty&) const = default;
};

struct Report {
  std::vector<Damage> damage;
  std::vector<Casualty> casualties;
  std::vector<std::string> warnings;  ///< What else is lost, and what to do about it.

  bool operator==(const Report&) const = default;
};

const char* nameOf(Casualty::Fate fate);

// One line each. They may hold any bytes that the damaged log does.
std::string describe(const Damage& damage);
std::string describe(const Casualty& casualty);
/// The whole report, with a line for each part, and with those bytes escaped.
std::string describe(const Report& report);

}  // namespace gantry::repair
