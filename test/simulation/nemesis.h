#pragma once

#include <functional>
#include <vector>

#include "test/simulation/incidents.h"

namespace gantry::simulation {

/// Strikes faults. Each run has only some of the kinds, which lets each of them go deep.
class Nemesis {
 public:
  /// The group must have a master.
  Nemesis(World& world, Operator& admin, const Selection& selection);

  void strike();
  /// Ends the run with the fault that its setup is allowed to lose records to, if there is one.
  void strikeLast();

 private:
  struct Fault {
    const char* name;
    bool fits;  ///< Whether this setup can have it, and is promised to outlive it.
    /// Returns false if it cannot happen now.
    std::function<bool(Replica& victim)> strike;
  };

  std::vector<Fault> processFaults();
  std::vector<Fault> diskFaults();
  std::vector<Fault> dataFaults();
  std::vector<Fault> clockFaults();
  std::vector<Fault> clientFaults();
  std::vector<Fault> groupFaults();
  bool sendMembersAway();
  bool blackout();

  World& world_;
  Operator& admin_;
  Incidents incidents_;
  std::vector<Fault> chosen_;
};

}  // namespace gantry::simulation
