#include "test/simulation/nemesis.h"

#include <algorithm>

#include "test/simulation/verdict.h"

namespace gantry::simulation {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kMinuteMs = 60'000;

int stepSoon(World& world, Replica& replica, int within) {
  return replica.files().steps() + static_cast<int>(world.below(within));
}

bool mentions(std::string_view name, const std::vector<std::string>& parts) {
  return std::ranges::any_of(
      parts, [name](const std::string& part) { return name.find(part) != std::string_view::npos; });
}

}  // namespace

Nemesis::Nemesis(World& world, Operator& admin, const Selection& selection)
    : world_(world), admin_(admin), incidents_(world, admin) {
  const int share = 20 + static_cast<int>(world.below(70));
  for (const std::vector<Fault>& faults : {processFaults(), diskFaults(), dataFaults(),
                                           clockFaults(), clientFaults(), groupFaults()}) {
    for (const Fault& fault : faults) {
      const bool drawn = world.chance(share);
      const bool wanted = selection.only.empty() ? drawn : mentions(fault.name, selection.only);
      if (fault.fits && wanted && !mentions(fault.name, selection.without)) {
        chosen_.push_back(fault);
      }
    }
  }
}

std::vector<Nemesis::Fault> Nemesis::processFaults() {
  return {
      {"fault: kill", true, [](Replica& victim) { return victim.kill(), true; }},
      {"fault: kill of all replicas", world_.setup.replicated(),
       [this](Replica&) {
         for (Replica* replica : world_.replicas) replica->kill();
         if (world_.chance(60)) world_.group.startAll();
         return true;
       }},
      {"fault: power cut", true,
       [](Replica& victim) { return victim.mayLosePower && (victim.cutPower(), true); }},
      {"fault: power cut of all replicas", !world_.setup.asyncFlush,
       [this](Replica&) { return blackout(); }},
      {"fault: power cuts during recovery", true,
       [this](Replica& victim) {
         if (!victim.mayLosePower) return false;
         for (auto cuts = 1 + world_.below(3); cuts > 0; --cuts) {
           victim.cutPower();
           victim.files().failFrom(stepSoon(world_, victim, 8));
           victim.start();
         }
         return true;
       }},
      {"fault: clean stop", true, [](Replica& victim) { return victim.stop(), true; }},
      {"fault: freeze", true, [](Replica& victim) { return victim.frozen = true; }},
  };
}

std::vector<Nemesis::Fault> Nemesis::diskFaults() {
  return {
      {"fault: disk fails for good", true,
       [this](Replica& victim) {
         return victim.files().failFrom(stepSoon(world_, victim, 30)), true;
       }},
      {"fault: one write or sync fails", true,
       [this](Replica& victim) {
         return victim.files().failAt(stepSoon(world_, victim, 30)), true;
       }},
      {"fault: slow disk", true,
       [this](Replica& victim) {
         return victim.diskDelay = world_.chance(70) ? 100ms : 2500ms, true;
       }},
      {"fault: full disk", true,
       [this](Replica& victim) {
         const std::uint64_t most = victim.brokerOptions.diskReservedBytes * 5 / 4;
         victim.files().leaveRoom(world_.group.below(world_.chance(50) ? most : 99));
         return world_.diskWasFull = true;
       }},
      {"fault: full disks until there is room", true,
       [this](Replica&) { return incidents_.fillDisks(/*untilExpiry=*/false); }},
      {"fault: full disks until all has expired", world_.setup.expires(),
       [this](Replica&) { return incidents_.fillDisks(/*untilExpiry=*/true); }},
      {"fault: cold page cache", true,
       [](Replica& victim) { return victim.files().setCold(true), true; }},
  };
}

std::vector<Nemesis::Fault> Nemesis::dataFaults() {
  const bool replicated = world_.setup.replicated();
  const auto losing = [this](Harm harm) {
    return [this, harm](Replica&) { return incidents_.loseData(harm); };
  };
  return {
      {"fault: views deleted", true,
       [](Replica& victim) { return victim.kill(), victim.deleteViews(), true; }},
      {"fault: views damaged", true,
       [this](Replica& victim) { return victim.damageViews(world_.chance(70)), true; }},
      {"fault: oldest segment lost", true, losing(loseOldestSegment)},
      {"fault: middle segment lost", true, losing(loseMiddleSegment)},
      {"fault: newest segment lost", true, losing(loseNewestSegment)},
      {"fault: all segments lost", true, losing(loseAllSegments)},
      {"fault: tail lost", true, losing(loseTail)},
      {"fault: all crash, and one loses its tail", replicated,
       [this](Replica&) { return incidents_.loseTailInCrash(); }},
      {"fault: disk lost", replicated, losing(loseDisk)},
      {"fault: bit flipped", replicated, [this](Replica&) { return incidents_.flipBit(); }},
  };
}

std::vector<Nemesis::Fault> Nemesis::clockFaults() {
  const auto jumping = [this](int direction) {
    return [this, direction](Replica& victim) {
      const std::int64_t byMs = world_.below(world_.chance(50) ? 3000 : 200'000);
      return world_.calendars.jump(victim, direction * byMs);
    };
  };
  const auto straying = [this](int direction) {
    // A step ahead by as much as a fast start was would pass for the return of the right time.
    return [this, direction, least = direction > 0 ? 120 : 20](Replica& victim) {
      const std::int64_t minutes = least + world_.below(world_.chance(50) ? 100 : 30 * 24 * 60);
      return world_.calendars.stray(victim, direction * minutes * kMinuteMs, world_.below(8000));
    };
  };
  return {
      {"fault: clock jumps ahead", true, jumping(1)},
      {"fault: clock jumps back", true, jumping(-1)},
      {"fault: clock strays ahead", true, straying(1)},
      {"fault: clock strays back", true, straying(-1)},
      // By less than the day for which dedup keys and decisions are kept.
      {"fault: start under a fast clock", true,
       [this](Replica& victim) {
         const std::int64_t minutes = 40 + world_.below(60);
         return world_.calendars.startAhead(victim, minutes * kMinuteMs, world_.below(4000));
       }},
  };
}

std::vector<Nemesis::Fault> Nemesis::clientFaults() {
  return {
      {"fault: members with one filter are away", true,
       [this](Replica&) { return sendMembersAway(); }},
      {"fault: slow checker", true,
       [this](Replica&) { return world_.checkerDelayMs = 100 + world_.below(4000), true; }},
      {"fault: clients' packets delayed, lost and repeated", true,
       [this](Replica&) { return world_.network.faulty = true; }},
  };
}

std::vector<Nemesis::Fault> Nemesis::groupFaults() {
  const Setup& setup = world_.setup;
  return {
      {"fault: replicas' packets delayed and repeated", setup.replicated(),
       [this](Replica& victim) {
         return victim.packetDelay = world_.chance(60) ? 100ms : 2500ms, true;
       }},
      {"fault: link cut", setup.replicated(),
       [this](Replica& victim) { return world_.group.cut(victim, world_.anyReplica()), true; }},
      {"fault: replica cut off", setup.replicated(),
       [this](Replica& victim) {
         for (Replica* other : world_.replicas) world_.group.cut(victim, *other);
         return victim.reachesEtcd = world_.chance(50), true;
       }},
      {"fault: name server out of reach", setup.replicated(),
       [](Replica& victim) { return victim.reachesNameServer = false, true; }},
      {"fault: etcd out of reach", setup.elects(),
       [](Replica& victim) { return victim.reachesEtcd = false, true; }},
      {"fault: etcd slow", setup.elects(),
       [](Replica& victim) { return victim.swapDelay = 6s, true; }},
      {"fault: etcd put back", setup.elects(),
       [this](Replica&) { return incidents_.restoreEtcd(); }},
      {"fault: elected master transfers", setup.elects(),
       [](Replica& victim) {
         return victim.running() && victim.leads() && victim.begin(&ha::Node::transfer, {});
       }},
      {"fault: fixed master transfers", setup.fixedRoles(),
       [this](Replica&) { return incidents_.transferFixedMaster(); }},
      {"fault: fixed master replaced", setup.fixedRoles(),
       [this](Replica&) { return incidents_.replaceFixedMaster(); }},
  };
}

void Nemesis::strike() {
  testing::SimulatedGroup& group = world_.group;
  // Retention runs at any moment, beside whatever else is going on.
  if (world_.setup.expires() && world_.chance(25)) {
    world_.calendars.skip(world_.below(world_.setup.retentionMs * 3 / 2));
    for (auto steps = world_.below(200); steps > 0; --steps) group.step();
  }
  if (world_.chance(15)) group.backUpEtcd();
  if (chosen_.empty() || world_.chance(25)) return admin_.relent();
  Replica* master = group.master();
  Replica& victim = master != nullptr && world_.chance(55) ? *master : world_.anyReplica();
  if (!victim.up()) {
    narrate(group.steadyMs(), "start " + victim.address);
    return victim.start();
  }
  const Fault& fault = chosen_[group.below(chosen_.size())];
  narrate(group.steadyMs(), fmt::format("{}, at {}", fault.name, victim.address));
  if (fault.strike(victim)) count(fault.name);
  if (!victim.up() && world_.chance(50)) victim.start();
}

void Nemesis::strikeLast() {
  if (world_.setup.asyncFlush) return incidents_.cutPowerUnderAsyncFlush();
  if (world_.setup.asyncSlaves()) incidents_.promoteLaggingSlave();
}

// At times for long enough that their filter is dropped.
bool Nemesis::sendMembersAway() {
  world_.absentTags.insert(world_.chance(70) ? "unpaid" : "paid");
  if (world_.chance(50)) return true;
  world_.group.run(4s);
  world_.calendars.skip(11 * kMinuteMs);
  return true;
}

// Disks stop within their next few operations, so each has writes in flight.
bool Nemesis::blackout() {
  for (Replica* replica : world_.replicas) replica->files().failFrom(stepSoon(world_, *replica, 4));
  for (auto steps = world_.below(300); steps > 0; --steps) world_.group.step();
  for (Replica* replica : world_.replicas) replica->cutPower();
  if (world_.chance(60)) world_.group.startAll();
  return true;
}

}  // namespace gantry::simulation
