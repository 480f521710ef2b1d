#include "test/support/group/simulated_group.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "test/support/group/wire.h"

namespace gantry::testing {
namespace {
constexpr std::int64_t kLeaseMs = 2000;
}  // namespace

SimulatedGroup::SimulatedGroup(std::uint64_t seed, const std::vector<ha::Role>& roles,
                               std::size_t electors)
    : random_(seed), elects_(roles.empty()) {
  if (std::getenv("GANTRY_LOG") == nullptr) spdlog::set_level(spdlog::level::off);
  for (std::size_t i = 0; i < (elects_ ? electors : roles.size()); ++i) {
    replicas_.push_back(std::make_unique<Replica>(*this, "replica" + std::to_string(i) + ":1",
                                                  elects_ ? ha::Role::kAsyncMaster : roles[i]));
  }
}

SimulatedGroup::~SimulatedGroup() {
  for (const auto& replica : replicas_) replica->kill();
}

void SimulatedGroup::startAll() {
  for (const auto& replica : replicas_) {
    if (!replica->up()) replica->start();
  }
}

void SimulatedGroup::step() {
  std::vector<Event> events;
  for (const auto& replica : replicas_) {
    if (replica->running()) replica->listEvents(events);
  }
  wires_.remove_if([](const auto& wire) { return wire->slave == nullptr && !wire->handler; });
  for (const auto& wire : wires_) listEvents(*wire, events);
  if (!swaps_.empty() && swaps_.begin()->first <= steadyMs_) {
    events.emplace_back([this] {
      const auto [revision, roster] = swaps_.extract(swaps_.begin()).mapped();
      if (revision != rosterRevision_) return;
      roster_ = roster;
      rosterRevision_ = ++etcdRevision_;
    });
  }
  if (!planned_.empty() && planned_.begin()->first <= steadyMs_) {
    events.emplace_back([this] { planned_.extract(planned_.begin()).mapped()(); });
  }
  if (events.empty() || random_() % 64 == 0) return passTime();
  events[random_() % events.size()]();
}

void SimulatedGroup::after(std::int64_t delayMs, Event event) {
  planned_.emplace(steadyMs_ + delayMs, std::move(event));
}

template <typename Frame>
Frame SimulatedGroup::transmit(Wire& wire, std::deque<Frame>& frames) {
  const Milliseconds delay = std::max(
      wire.master->packetDelay, wire.slave == nullptr ? Milliseconds() : wire.slave->packetDelay);
  if (delay > Milliseconds()) {
    if (below(8) == 0) wire.pausedUntilMs = steadyMs_ + wire.master->upTo(delay);
    if (below(32) == 0) return frames.front();
  }
  Frame first = std::move(frames.front());
  frames.pop_front();
  return first;
}

void SimulatedGroup::listEvents(Wire& wire, std::vector<Event>& events) {
  if (wire.master == nullptr) return;  // No replica has the address.
  if (wire.pausedUntilMs > steadyMs_ || cuts_.contains({wire.slave, wire.master})) return;
  if (wire.slave != nullptr && wire.slave->running() && (wire.closed || !wire.responses.empty())) {
    events.emplace_back([&wire, this] {
      Replica* slave = wire.slave;
      if (wire.responses.empty()) {
        wire.handlers.onClosed("the stream has ended");
      } else {
        wire.handlers.onMessage(transmit(wire, wire.responses));
      }
      slave->poll();
    });
  }
  if (!wire.master->running() || (!wire.handler && wire.closed)) return;
  if (wire.slave != nullptr && wire.requests.empty()) return;
  events.emplace_back([&wire, this] {
    if (!wire.handler) {
      const auto shared = std::ranges::find(wires_, &wire, &std::shared_ptr<Wire>::get);
      wire.handler = wire.master->node().follow(*shared);
    } else if (wire.requests.empty()) {
      wire.handler.reset();
    } else {
      wire.handler->read(transmit(wire, wire.requests));
    }
    wire.master->poll();
  });
}

void SimulatedGroup::passTime() {
  steadyMs_ += kStrideMs;
  if (elects_) keepLeases();
  tellOfReplicas();
}

void SimulatedGroup::keepLeases() {
  for (const auto& replica : replicas_) {
    if (replica->frozen || !replica->reachesEtcd || !replica->presence_) continue;
    const std::uint64_t id = replica->presence_->id();
    Lease& lease = leases_[id];
    lease.expiryMs = steadyMs_ + kLeaseMs;
    if (lease.presence.SerializeAsString() == replica->presence_->SerializeAsString()) continue;
    lease.presence = *replica->presence_;
    ++etcdRevision_;
  }
  if (std::erase_if(leases_, [&](auto& lease) { return lease.second.expiryMs <= steadyMs_; }) > 0) {
    ++etcdRevision_;
  }
}

void SimulatedGroup::tellOfReplicas() {
  std::vector<v1::Replica> registered;
  std::string encoded;
  for (const auto& replica : replicas_) {
    if (!replica->up() || !replica->reachesNameServer) continue;
    registered.emplace_back(replica->node().replica()).AppendToString(&encoded);
  }
  for (const auto& replica : replicas_) {
    if (!replica->running() || !replica->reachesNameServer) continue;
    const bool news = std::exchange(replica->seenReplicas_, encoded) != encoded;
    const bool asked = replica->node().needsNameServer();
    if (news) replica->node().sawReplicas(registered);
    if (asked) replica->node().heardNameServer(steadyMs_);
    if (news || asked) replica->poll();
  }
}

ha::Coordinator::View SimulatedGroup::view() const {
  ha::Coordinator::View view{roster_, rosterRevision_};
  for (const auto& [id, lease] : leases_) view.present.push_back(lease.presence);
  return view;
}

void SimulatedGroup::run(Milliseconds length) {
  for (const std::int64_t end = steadyMs_ + length.count(); steadyMs_ < end;) step();
}

bool SimulatedGroup::runUntil(const std::function<bool()>& condition) {
  for (const std::int64_t end = steadyMs_ + 60'000; !condition(); step()) {
    if (steadyMs_ >= end) return false;
  }
  return true;
}

SimulatedGroup::Replica* SimulatedGroup::master() {
  Replica* best = nullptr;
  for (const auto& replica : replicas_) {
    if (!replica->running() || !replica->leads()) continue;
    if (best == nullptr || replica->node().replica().epoch() > best->node().replica().epoch()) {
      best = replica.get();
    }
  }
  return best;
}

SimulatedGroup::Replica& SimulatedGroup::awaitMaster(std::size_t slavesInSync) {
  const bool found = runUntil([&] {
    if (master() == nullptr) return false;
    const auto slaves = master()->describe().slaves();
    return std::cmp_equal(std::ranges::count_if(slaves, [](auto& one) { return one.in_sync(); }),
                          slavesInSync);
  });
  if (found) return *master();
  std::string report = "no master has " + std::to_string(slavesInSync) + " slaves in sync\n";
  for (const auto& replica : replicas_) {
    if (replica->up()) report += replica->describe().ShortDebugString() + "\n";
  }
  throw std::runtime_error(report + (roster_ ? roster_->ShortDebugString() : ""));
}

void SimulatedGroup::cut(const Replica& one, const Replica& other) {
  cuts_.insert({{&one, &other}, {&other, &one}});
}

void SimulatedGroup::heal() {
  cuts_.clear();
  for (const auto& replica : replicas_) {
    replica->frozen = false;
    replica->reachesEtcd = replica->reachesNameServer = true;
    replica->swapDelay = replica->diskDelay = replica->packetDelay = {};
  }
}

void SimulatedGroup::wipeEtcd() {
  roster_.reset();
  leases_.clear();
  rosterRevision_ = 0;
  ++etcdRevision_;
}

bool SimulatedGroup::etcdHasAllInSync() const {
  const auto hasAll = [this](const v1::Roster& roster) {
    return std::ranges::all_of(replicas_, [&](const auto& replica) {
      return std::ranges::any_of(roster.members(), [&](const v1::Roster::Member& member) {
        return member.in_sync() && member.id() == replica->node().replica().id();
      });
    });
  };
  return roster_ && hasAll(*roster_) && std::ranges::all_of(swaps_, [&](const auto& swap) {
           return swap.second.first != rosterRevision_ || hasAll(swap.second.second);
         });
}

void SimulatedGroup::backUpEtcd() { backup_ = {roster_, rosterRevision_, leases_}; }

void SimulatedGroup::restoreEtcd() {
  roster_ = backup_.roster;
  rosterRevision_ = backup_.rosterRevision;
  leases_ = backup_.leases;
  for (auto& [id, lease] : leases_) lease.expiryMs = steadyMs_ + kLeaseMs;
  swaps_.clear();
  ++etcdRevision_;
}

}  // namespace gantry::testing
