#pragma once

#include "test/simulation/log_damage.h"
#include "test/simulation/operator.h"

namespace gantry::simulation {

/// The faults that a group is promised to outlive only on conditions, or only with an operator.
/// Each sets those conditions up, strikes, and sees the group through. It returns false if it
/// cannot happen now.
class Incidents {
 public:
  /// The group must have a master.
  Incidents(World& world, Operator& admin);

  /// The replica stops or crashes, suffers `harm` and is started. A lone broker must then refuse,
  /// and is restored from a copy.
  bool loseData(Harm harm);
  /// All replicas crash, and the one that loses its newest records is the first to be back.
  bool loseTailInCrash();
  bool flipBit();
  /// A slave is promoted, and the former master comes back, at times with no name server.
  bool replaceFixedMaster();
  bool transferFixedMaster();
  bool restoreEtcd();
  /// Every disk fills, and stays full while listeners fail and timers fall due. Sends must resume
  /// once all has expired, or else once there is room.
  bool fillDisks(bool untilExpiry);

  // These lose committed records, as far as the docs allow. They end the history and the run.
  void cutPowerUnderAsyncFlush();
  void promoteLaggingSlave();

 private:
  bool prepareForLoss();
  void recoverFromLoss();
  bool loseDataAlone(Harm harm);
  /// Returns the successor.
  Replica& promoteSlave();
  void sendBallast(std::uint64_t bytes);
  void recoverAllBefore(store::LogOffset promised);

  World& world_;
  testing::SimulatedGroup& group_;
  Operator& admin_;
  /// Only one replica loses data: a group outlives that, and not the loss of two.
  Replica& unlucky_;
};

}  // namespace gantry::simulation
