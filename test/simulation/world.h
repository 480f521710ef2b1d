#pragma once

#include <climits>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "test/simulation/auditor.h"
#include "test/simulation/calendars.h"
#include "test/simulation/history.h"
#include "test/simulation/network.h"
#include "test/simulation/setup.h"

namespace gantry::simulation {

/// What the clients, the operator and the faults of one run share.
struct World {
  World(std::uint64_t seed, const Selection& selection)
      : setup(seed, selection), group(seed, setup.layout.roles, setup.layout.size) {
    group.onPoll = [this](Replica& replica) { audit(replica); };
    group.dropCalls = [this](Replica& replica) {
      // Within one poll, a replica may commit, answer, and then open its journal again.
      if (replica.up()) audit(replica);
      network.drop(replica);
    };
    for (std::size_t i = 0; i < group.size(); ++i) replicas.push_back(&group[i]);
  }
  ~World() {
    for (Replica* replica : replicas) replica->kill();
    group.dropCalls = [](Replica&) {};
  }

  void audit(Replica& replica) {
    calendars.observe(replica);
    auditor.inspect(replica);
  }

  std::int64_t below(std::int64_t bound) { return static_cast<std::int64_t>(group.below(bound)); }
  bool chance(int percent) { return below(100) < percent; }
  Replica& anyReplica() { return group[group.below(group.size())]; }
  void runUpTo(std::int64_t limitMs) { group.run(Milliseconds(below(limitMs))); }

  /// It starts no replica.
  void endFaults() {
    group.heal();
    network.faulty = listenersFail = false;
    absentTags.clear();
    checkerDelayMs = 0;
    for (Replica* replica : replicas) {
      replica->files().failFrom(INT_MAX);
      if (!disksStayFull) replica->files().leaveRoom(std::nullopt);
    }
  }

  const Setup setup;
  /// Clients start nothing new, and consumers fail nothing.
  bool calm = false;
  /// Unordered consumers fail most messages.
  bool listenersFail = false;
  bool disksStayFull = false;
  bool diskWasFull = false;
  /// The members of split groups that have this tag stay away.
  std::set<std::string> absentTags;
  /// Producers take this long over each check, one check at a time.
  std::int64_t checkerDelayMs = 0;
  testing::SimulatedGroup group;
  std::vector<Replica*> replicas;
  History history{setup.retentionMs};
  Auditor auditor{history};
  Calendars calendars{group, history};
  Network network{group, history};
};

}  // namespace gantry::simulation
