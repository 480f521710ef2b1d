#include "test/simulation/incidents.h"

#include <utility>

#include "server/broker/context.h"
#include "server/broker/state/checkpoint.h"
#include "server/store/log_format.h"
#include "test/simulation/prober.h"
#include "test/simulation/verdict.h"

namespace gantry::simulation {
namespace {

using Licence = Operator::Licence;

constexpr std::size_t kBallastBodyBytes = 30'000;

void crash(World& world, Replica& replica) {
  replica.mayLosePower&& world.chance(50) ? replica.cutPower() : replica.kill();
}

/// What a start that refuses its log must leave as it is.
class Evidence {
 public:
  explicit Evidence(Replica& replica)
      : log_(copyLog(replica)),
        viewKeys_(replica.views().size()),
        checkpoint_(
            broker::parseChecked<record::Checkpoint>(*broker::getCheckpoint(replica.views()))) {}

  /// A replay takes checkpoints on its way to the damage, since its memory is bounded. Like any
  /// other, they delete the segments that retention has given up.
  [[nodiscard]] bool keeps(Evidence before) const {
    if (checkpoint_.log_offset() <= before.checkpoint_.log_offset()) {
      return log_ == before.log_ && viewKeys_ == before.viewKeys_ &&
             checkpoint_.log_offset() == before.checkpoint_.log_offset();
    }
    const std::string oldest =
        store::segmentName(store::LogOffset{checkpoint_.segments(0).log_offset()});
    std::erase_if(before.log_, [&](const auto& file) {
      return file.first.filename() < oldest && !log_.contains(file.first);
    });
    return log_ == before.log_;
  }

 private:
  LogCopy log_;
  std::size_t viewKeys_;
  record::Checkpoint checkpoint_;
};

}  // namespace

Incidents::Incidents(World& world, Operator& admin)
    : world_(world),
      group_(world.group),
      admin_(admin),
      unlucky_(world.chance(40) ? *group_.master() : world.anyReplica()) {
  if (!world.setup.asyncFlush) return;
  // A power cut then loses data too.
  for (Replica* replica : world.replicas) {
    replica->mayLosePower = replica == &unlucky_ && world.setup.alwaysTwoCopies();
  }
}

// Most layouts have a second copy of every record only while they are whole.
bool Incidents::prepareForLoss() {
  if (world_.setup.alwaysTwoCopies()) return true;
  return admin_.awaitSteady() && !(world_.setup.asyncSlaves() && unlucky_.leads());
}

void Incidents::recoverFromLoss() {
  if (world_.setup.alwaysTwoCopies()) return;
  admin_.awaitWhole(world_.setup.fixedRoles() ? Licence::kPromote : Licence::kNone);
}

bool Incidents::loseData(Harm harm) {
  if (!prepareForLoss()) return false;
  if (!world_.setup.replicated()) return loseDataAlone(harm);
  unlucky_.running() && world_.chance(30) ? unlucky_.stop() : crash(world_, unlucky_);
  const bool harmed = harm(world_, unlucky_);
  if (world_.chance(70)) unlucky_.start();
  recoverFromLoss();
  return harmed;
}

bool Incidents::loseDataAlone(Harm harm) {
  // Only records that were synced are missed, and a clean stop syncs all.
  const bool synced =
      !world_.setup.asyncFlush || harm == &loseOldestSegment || harm == &loseMiddleSegment;
  const bool trimsAudited = unlucky_.broker().journal().state().segments().front().log_offset() ==
                            raw(world_.auditor.trimmedTo());
  synced&& trimsAudited&& world_.chance(50) ? unlucky_.kill() : unlucky_.stop();
  const LogCopy backup = copyLog(unlucky_);
  if (!harm(world_, unlucky_)) return false;
  const Evidence harmed(unlucky_);
  // A power cut could undo the last notes of how far the log was synced.
  const bool mayLosePower = std::exchange(unlucky_.mayLosePower, false);
  world_.auditor.pause();
  for (int starts = 0; starts < 2; ++starts) {
    unlucky_.start();
    require(!unlucky_.up(), "a lone broker has started on a log that lacks committed records");
    require(Evidence(unlucky_).keeps(harmed),
            "a lone broker has changed the log that it refused, or the views");
  }
  restoreLog(unlucky_, backup);
  unlucky_.mayLosePower = mayLosePower;
  world_.auditor.resume();
  count("logs refused by a lone broker");
  return true;
}

bool Incidents::loseTailInCrash() {
  // The loss matters most to a master.
  if (!world_.setup.asyncSlaves() && !unlucky_.leads() && world_.chance(60)) {
    if (!admin_.awaitSteady()) return false;
    admin_.transferTo(unlucky_);
  }
  if (!prepareForLoss()) return false;
  for (Replica* replica : world_.replicas) crash(world_, *replica);
  const bool harmed = (world_.chance(70) ? loseTail : loseNewestSegment)(world_, unlucky_);
  world_.runUpTo(3000);
  unlucky_.start();
  world_.runUpTo(4000);
  group_.startAll();
  recoverFromLoss();
  return harmed;
}

bool Incidents::flipBit() {
  if (!prepareForLoss() || !simulation::flipBit(world_, unlucky_)) return false;
  if (world_.chance(50)) {
    unlucky_.kill();
    unlucky_.start();
  }
  recoverFromLoss();
  return true;
}

Replica& Incidents::promoteSlave() {
  for (int attempts = 0; group_.master() == nullptr; ++attempts) {
    require(attempts < 100, "the master is gone, and no slave can be promoted");
    group_.run(Milliseconds(100));
    admin_.promoteFurthest();
  }
  return *group_.master();
}

bool Incidents::replaceFixedMaster() {
  if (!admin_.awaitSteady()) return false;
  if (world_.setup.asyncSlaves() && !group_.runUntil([this] { return admin_.slavesHaveAll(); })) {
    return false;
  }
  Replica& former = *group_.master();
  world_.chance(50) ? former.cutPower() : former.kill();
  if (world_.chance(25)) former.wipe();
  Replica& successor = promoteSlave();
  group_.run(Milliseconds(100 + world_.below(3000)));
  former.reachesNameServer = world_.chance(40);
  former.start();
  world_.runUpTo(6000);
  admin_.awaitWhole();
  require(successor.leads(), "{} was promoted, and has lost the lead", successor.address);
  return true;
}

bool Incidents::transferFixedMaster() {
  if (!admin_.awaitSteady()) return false;
  admin_.transferTo(world_.anyReplica());
  return true;
}

bool Incidents::restoreEtcd() {
  if (!admin_.awaitSteady()) return false;
  if (group_.backedUpEpoch() == 0 || world_.chance(50)) group_.backUpEtcd();
  Replica& stale = *group_.master();
  if (world_.chance(70)) stale.kill();
  require(group_.runUntil([this] { return group_.master() != nullptr; }), "no master is elected");
  group_.run(Milliseconds(4000));
  Replica* master = group_.master();
  if (master == nullptr) return false;
  // Without the master, a slave must be there that knows a later epoch than etcd does.
  const bool masterDies = world_.setup.alwaysTwoCopies() && world_.chance(30) &&
                          master->node().replica().epoch() > group_.backedUpEpoch();
  narrate(group_.steadyMs(), fmt::format("etcd is back in epoch {}{}", group_.backedUpEpoch(),
                                         masterDies ? ", and the master dies" : ""));
  if (masterDies) master->kill();
  group_.restoreEtcd();
  group_.run(Milliseconds(20 + world_.below(100)));
  if (!stale.up()) stale.start();
  for (const std::int64_t endMs = group_.steadyMs() + 4000; group_.steadyMs() < endMs;) {
    require(masterDies || master->leads(), "{} has stepped down for an old roster",
            master->address);
    group_.step();
  }
  admin_.awaitWhole(masterDies ? Licence::kPromote : Licence::kNone);
  return true;
}

void Incidents::sendBallast(std::uint64_t bytes) {
  std::uint64_t sent = 0;
  admin_.await("with no fault, sends fail", [&] {
    for (; sent < bytes; sent += kBallastBodyBytes) {
      if (std::string why = sendProbe(world_, kBallastBodyBytes); !why.empty()) return why;
    }
    return std::string();
  });
}

bool Incidents::fillDisks(bool untilExpiry) {
  admin_.awaitWhole();
  const std::uint64_t reserved = group_[0].brokerOptions.diskReservedBytes;
  // Its expiry frees more than the broker keeps free, with its reserve and what it owes.
  if (untilExpiry) sendBallast(reserved * 3 / 2);
  world_.diskWasFull = true;
  const bool ownDoing = world_.chance(50);
  narrate(group_.steadyMs(), ownDoing ? "sends fill the disks" : "another program fills the disks");
  for (Replica* replica : world_.replicas) {
    replica->files().leaveRoom((ownDoing ? reserved : 0) + group_.below(reserved / 2));
  }
  for (std::uint64_t sent = 0; sent < reserved; sent += kBallastBodyBytes) {
    if (!sendProbe(world_, kBallastBodyBytes).empty()) break;
  }
  world_.listenersFail = true;
  for (auto rounds = 2 + world_.below(5); rounds > 0; --rounds) {
    world_.runUpTo(3000);
    if (world_.chance(40)) world_.calendars.skip(world_.below(kLongWaitMs / 8));
    if (world_.chance(25)) crash(world_, world_.anyReplica());
    group_.startAll();
  }
  const Operator::Check send = [this] { return sendProbe(world_); };
  if (untilExpiry) {
    world_.disksStayFull = world_.calm = true;
    world_.calendars.skip(
        std::max<std::int64_t>(world_.history.latestTimeMs() - world_.calendars.earliestMs(), 0));
    world_.calendars.skip(kLongWaitMs);
    admin_.await("all has expired, and sends do not resume", [&] {
      world_.calendars.skip(world_.setup.retentionMs / 4);
      return send();
    });
    world_.disksStayFull = world_.calm = false;
  }
  admin_.await("there is room, and sends do not resume", send);
  return true;
}

void Incidents::cutPowerUnderAsyncFlush() {
  world_.calm = false;
  world_.runUpTo(2000);
  const store::LogOffset promised = world_.auditor.committed();
  // A sync takes a few of the clock's strides, even on a disk that is not slow.
  group_.run(group_[0].brokerOptions.flushInterval + Milliseconds(200));
  narrate(group_.steadyMs(), "the power fails under ASYNC_FLUSH");
  count("fault: power cut of all replicas under ASYNC_FLUSH");
  for (Replica* replica : world_.replicas) replica->cutPower();
  recoverAllBefore(promised);
}

void Incidents::promoteLaggingSlave() {
  world_.calm = false;
  world_.runUpTo(2000);
  if (!admin_.awaitSteady() || !group_.runUntil([this] { return admin_.slavesHaveAll(); })) return;
  const store::LogOffset promised = world_.auditor.committed();
  Replica& former = *group_.master();
  narrate(group_.steadyMs(), "the slave falls behind, and is promoted");
  count("fault: lagging slave promoted");
  for (Replica* replica : world_.replicas) group_.cut(former, *replica);
  world_.runUpTo(2000);
  former.kill();
  world_.auditor.pause();
  world_.network.closed = true;
  promoteSlave();
  recoverAllBefore(promised);
}

void Incidents::recoverAllBefore(store::LogOffset promised) {
  world_.calm = world_.network.closed = true;
  world_.auditor.pause();
  world_.auditor.forgetFrom(promised);
  admin_.awaitWhole(Licence::kRejoin);
  world_.auditor.resume();
  admin_.await("after the loss, sends do not resume", [this] { return sendProbe(world_); });
  admin_.awaitWhole();
}

}  // namespace gantry::simulation
