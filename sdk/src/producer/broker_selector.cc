#include "sdk/src/producer/broker_selector.h"

#include <algorithm>
#include <tuple>

namespace gantry::sdk {
namespace {

constexpr std::chrono::milliseconds kReviewInterval{50};
/// A review this late means that this process stood still, and not the brokers.
constexpr std::chrono::milliseconds kOwnStall{300};

}  // namespace

BrokerSelector::BrokerSelector(SenderContext& context, BatchAccumulator& batches,
                               std::function<void(TopicState&)> onStaleRoute)
    : context_(context),
      batches_(batches),
      handlers_{.onWaiting = [this] { reviewSoon(); },
                .onFailure = [this](BrokerConnection& failed) { evacuate(failed); },
                .onStaleRoute = std::move(onStaleRoute)} {}

BrokerConnection& BrokerSelector::follow(const Route& route) {
  const auto number = static_cast<std::uint16_t>(connections.size() + 1);
  BrokerConnection& connection =
      connections.try_emplace(route.broker, context_, batches_, handlers_, route.broker, number)
          .first->second;
  connection.follow(route);
  return connection;
}

std::uint32_t BrokerSelector::spread(TopicState& topic, const BatchKind& kind,
                                     std::size_t bodyBytes, Deadline now) {
  if (topic.shares.size() == 1) return 0;
  const auto hasRoom = [&](const Series& share) {
    return share.open != nullptr && share.open->accepts(kind, bodyBytes);
  };
  const Series& current = *topic.shares[topic.turn];
  const bool shunned =
      current.connection->masterless() || current.paused() ||
      context_.holds.blocksGroup(current.connection->broker) ||
      (context_.options.sendLatencyFaultEnable && current.connection->isolation.isolated(now));
  if (current.opened != topic.turnBatch || !hasRoom(current) || shunned) {
    topic.turn = rankGroups(topic, now).front();
    const Series& next = *topic.shares[topic.turn];
    topic.turnBatch = next.opened + (hasRoom(next) ? 0 : 1);
  }
  return topic.turn;
}

std::vector<std::uint32_t> BrokerSelector::rankGroups(TopicState& topic, Deadline now) const {
  const std::size_t count = topic.shares.size();
  std::vector<std::uint32_t> groups(count);
  for (std::size_t i = 0; i < count; ++i) {
    groups[i] = (topic.turn + 1 + i) % count;
    if (BrokerConnection& connection = *topic.shares[i]->connection;
        connection.isolation.wantsProbe(now))
      connection.probe();
  }
  const bool avoids = context_.options.sendLatencyFaultEnable;
  std::ranges::stable_sort(groups, {}, [&](std::uint32_t group) {
    const BrokerConnection& connection = *topic.shares[group]->connection;
    // A group that falls behind must not fill the buffer that all of them share.
    const bool behind =
        connection.window.numberedBytes() > context_.options.maxBufferedBytes / (2 * count);
    return std::tuple(connection.masterless(), avoids && connection.isolation.failed(),
                      context_.holds.blocksGroup(connection.broker), topic.shares[group]->paused(),
                      avoids && connection.isolation.isolated(now), behind);
  });
  return groups;
}

void BrokerSelector::evacuate(BrokerConnection& connection) {
  if (connections.size() == 1) return;
  const Deadline now = context_.runtime.now();
  bool moved = false;
  const auto moveOn = [&](Batch& batch, bool inDoubt) {
    TopicState& topic = *seriesOf(batch).owner;
    std::vector<std::uint32_t> groups = rankGroups(topic, now);
    std::erase_if(groups, [&](std::uint32_t group) {
      const BrokerConnection& other = *topic.shares[group]->connection;
      return &other == &connection || other.masterless() || other.isolation.failed() ||
             context_.holds.blocksGroup(other.broker);
    });
    if (groups.empty() || (inDoubt && batch.kind().transaction)) return;
    const auto mayLeave = [&](const PendingSend& send) {
      return send.movable() && (!inDoubt || send.affinity.kind == Affinity::Kind::kNone);
    };
    BatchAccumulator::moveSends(batch, [&](std::span<PendingSend> unit) -> Series* {
      const auto untried = std::ranges::find_if(groups, [&](std::uint32_t group) {
        return unit[0].tries.allow(topic.shares[group]->connection->number);
      });
      if (untried == groups.end() || !std::ranges::all_of(unit, mayLeave)) return nullptr;
      for (PendingSend& send : unit) {
        send.tries.leave(connection.number);
        send.inDoubt |= inDoubt;
      }
      moved = true;
      topic.turn = *untried;
      return topic.shares[*untried];
    });
  };

  if (context_.options.moveSendsInDoubt && connection.lostForGood()) {
    for (const auto& batch : connection.window.numbered()) moveOn(*batch, /*inDoubt=*/true);
    connection.abandonFinished();
  }
  for (const auto& batch : connection.window.queued()) moveOn(*batch, /*inDoubt=*/false);
  if (moved) dropFinished(connection.window.queued());
}

void BrokerSelector::reviewSoon() {
  if (std::exchange(reviewing_, true)) return;
  const Deadline due = context_.runtime.deadlineAfter(kReviewInterval);
  context_.runtime.runAt(due, context_.event([this, due] { review(due); }));
}

void BrokerSelector::review(Deadline due) {
  reviewing_ = false;
  const Deadline now = context_.runtime.now();
  for (auto& [broker, connection] : connections) {
    if (!connection.waiting()) continue;
    reviewSoon();
    connection.checkSilence(now, /*forgive=*/now - due > kOwnStall);
  }
  // Evacuate only after all are checked, so that nothing moves from one silent group to another.
  for (auto& [broker, connection] : connections) {
    if (connection.masterless() || connection.isolation.failed()) evacuate(connection);
  }
}

}  // namespace gantry::sdk
