#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "test/simulation/world.h"

namespace gantry::simulation {

/// Looks after the group as the docs say, and does no more than they say is needed.
class Operator {
 public:
  /// What it may do beyond starting replicas, and letting one that has diverged rejoin. Each
  /// includes the one before.
  enum class Licence {
    kNone,
    kPromote,  ///< The replica that is furthest along, while there is no master.
    kRejoin,   ///< Also in a group that always has two copies, where none should diverge.
  };
  /// Returns what is still amiss, in words, or nothing.
  using Check = std::function<std::string()>;

  explicit Operator(World& world) : world_(world) {}

  /// Ends every fault and starts what is down.
  void relent();
  /// Keeps the faults ended until `check` passes, and requires that within two minutes.
  void await(std::string_view expectation, const Check& check, Licence licence = Licence::kNone);
  /// Until there is a master, and all replicas are sound and in sync.
  void awaitWhole(Licence licence = Licence::kNone);
  /// The same. Returns false if damaged views may yet end a replica.
  bool awaitSteady();
  /// The check of awaitWhole().
  std::string flaw();
  /// Whether the master has nothing that a slave lacks.
  bool slavesHaveAll();
  /// Asks the running replica with the most of a sound log to lead.
  void promoteFurthest();
  /// Has a whole group make `successor` its master, and waits until it is whole again.
  void transferTo(Replica& successor);

 private:
  void attend(Licence licence, bool leaderlessForLong);
  std::string flawOf(Replica& replica);

  World& world_;
};

}  // namespace gantry::simulation
