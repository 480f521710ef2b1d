#include "test/simulation/consumers.h"

#include <set>

#include "test/simulation/verdict.h"

namespace gantry::simulation {
namespace {

using broker::Broker;
using Lent = History::Lent;

constexpr std::int64_t kTimeoutMs = 3000;

/// Goes through one delivery as a listener would. It gives no outcome for a message that lies
/// behind a failed one of its key.
std::vector<std::optional<v1::Outcome>> listen(World& world, const GroupRules& group,
                                               const std::vector<Lent>& messages) {
  std::vector<std::optional<v1::Outcome>> outcomes;
  std::set<std::string> blocked;
  for (const Lent& lent : messages) {
    const v1::Message& message = lent.stored.message();
    const MessageId id = world.history.identify(message);
    const std::string key =
        message.message_group().empty() ? std::to_string(lent.lane) : message.message_group();
    const bool poison =
        !group.ordered && (id % 16 == 0 || (world.listenersFail && world.chance(80)));
    if (blocked.contains(key)) {
      outcomes.emplace_back();
    } else if (world.calm || !(poison || world.chance(group.ordered ? 5 : 12))) {
      world.history.consume(group.name, id);
      outcomes.emplace_back(v1::OUTCOME_ACK);
    } else {
      outcomes.emplace_back(world.chance(80) ? v1::OUTCOME_FAIL : v1::OUTCOME_RELEASE);
      if (group.ordered) blocked.insert(key);
    }
  }
  return outcomes;
}

/// Now and then a listener is slow, or wants a retry to outlast retention.
std::int64_t workMs(World& world) {
  return world.below(!world.calm && world.chance(5) ? 4000 : 40);
}

template <typename Settlement>
void chooseRetryDelay(World& world, const GroupRules& group, Settlement& settlement) {
  if (settlement.outcome() != v1::OUTCOME_FAIL) return;
  if (group.ordered) settlement.set_delay_ms(100);
  if (!group.ordered && world.chance(20)) settlement.set_delay_ms(world.below(kLongWaitMs));
}

v1::StoredBatch parseBatch(const std::string& bytes) {
  v1::StoredBatch batch;
  require(batch.ParseFromString(bytes), "a client was sent bytes that are no batch");
  return batch;
}

}  // namespace

v1::Membership membershipOf(const GroupRules& group, const std::string& member) {
  v1::Membership membership;
  membership.set_group(group.name);
  membership.set_topic(kTopic);
  membership.set_member(member);
  membership.mutable_filter()->set_tags(group.tag);
  membership.mutable_start()->set_first(true);
  membership.set_order(group.ordered ? v1::ORDER_KEY : v1::ORDER_NONE);
  membership.set_timeout_ms(kTimeoutMs);
  return membership;
}

StreamConsumer::StreamConsumer(World& world, GroupRules group, std::string name)
    : world_(world), group_(std::move(group)), name_(std::move(name)) {
  keepAlive();
}

void StreamConsumer::keepAlive() {
  world_.group.after(700, [this] { keepAlive(); });
  if (group_.split && world_.absentTags.contains(group_.tag)) {
    if (stream_) stream_->hangUp();
    return;
  }
  v1::SubscribeRequest request;
  if (stream_ && !stream_->ended() && world_.group.steadyMs() - heardMs_ < kTimeoutMs) {
    request.set_ping(1);
    return stream_->send(std::move(request));
  }
  if (stream_) stream_->hangUp();
  heardMs_ = world_.group.steadyMs();
  stream_ = std::make_shared<Stream>(
      world_.network, world_.network.pick(),
      [](Broker& broker, auto peer) { return broker.subscribe(std::move(peer)); },
      std::bind_front(&StreamConsumer::hear, this));
  v1::SubscribeRequest::Join& join = *request.mutable_join();
  *join.mutable_membership() = membershipOf(group_, name_);
  join.mutable_credit()->set_messages(1 + world_.below(40));
  for (const auto& [id, earlier] : unconfirmed_) {
    join.mutable_settlements()->MergeFrom(earlier.settle.settlements());
  }
  stream_->send(std::move(request));
}

void StreamConsumer::hear(const v1::SubscribeResponse& response, History::Source source) {
  heardMs_ = world_.group.steadyMs();
  if (response.has_error()) return stream_->hangUp();
  if (response.has_joined()) unconfirmed_.clear();
  if (const auto settled = unconfirmed_.extract(response.settled().id());
      settled && response.settled().stale() == 0) {
    for (const Lent& lent : settled.mapped().acknowledged) {
      world_.history.confirm(group_.name, lent, source);
    }
  }
  if (!response.has_delivery()) return;
  std::vector<Lent> messages;
  for (const v1::StoredBatch batch = parseBatch(response.delivery().batch());
       const v1::StoredMessage& stored : batch.messages()) {
    messages.push_back({response.delivery().lane(), stored});
  }
  world_.history.deliver(group_, messages, source);
  world_.group.after(workMs(world_), [=, this, stream = stream_] {
    if (!stream->ended()) process(response.delivery(), messages);
  });
}

void StreamConsumer::process(const v1::Delivery& delivery, const std::vector<Lent>& messages) {
  Unconfirmed& sent = unconfirmed_[++settles_];
  sent.settle.set_id(settles_);
  const auto outcomes = listen(world_, group_, messages);
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (!outcomes[i]) continue;
    v1::Settlement& settlement = *sent.settle.add_settlements();
    settlement.set_lane(delivery.lane());
    settlement.set_lease(delivery.lease());
    settlement.set_offset(messages[i].stored.offset());
    settlement.set_count(1);
    settlement.set_outcome(*outcomes[i]);
    chooseRetryDelay(world_, group_, settlement);
    if (outcomes[i] == v1::OUTCOME_ACK) sent.acknowledged.push_back(messages[i]);
  }
  v1::SubscribeRequest request;
  *request.mutable_settle() = sent.settle;
  stream_->send(std::move(request));
}

PollingConsumer::PollingConsumer(World& world, GroupRules group, std::string name)
    : world_(world), group_(std::move(group)), name_(std::move(name)) {
  poll();
}

void PollingConsumer::poll() {
  if (group_.split && world_.absentTags.contains(group_.tag)) {
    return world_.group.after(200, [this] { poll(); });
  }
  v1::ReceiveRequest request;
  *request.mutable_membership() = membershipOf(group_, name_);
  request.set_max_messages(1 + world_.below(20));
  request.set_wait_ms(Network::kTimeoutMs * 3 / 4);
  request.set_invisible_ms(200 + world_.below(2000));
  world_.network.call<v1::ReceiveResponse>(
      world_.network.pick(),
      [request](Broker& broker, auto reply) {
        broker.receive(
            request, [] { return false; }, reply);
      },
      [this](const std::optional<v1::ReceiveResponse>& response, History::Source source) {
        const bool got = response && !response->messages().empty();
        world_.group.after(world_.below(got ? 50 : 400), [this] { poll(); });
        if (!got) return;
        std::vector<Lent> messages;
        for (const v1::LeasedMessage& leased : response->messages()) {
          const bool retry = leased.stored().origin().attempts() > 0;
          messages.push_back(
              {retry ? -1 : static_cast<std::int32_t>(leased.stored().queue()), leased.stored()});
        }
        world_.history.deliver(group_, messages, source);
        if (!world_.calm && world_.chance(3)) return;
        world_.group.after(workMs(world_), [=, this] { process(*response, messages); });
      });
}

void PollingConsumer::process(const v1::ReceiveResponse& response,
                              const std::vector<Lent>& messages) {
  v1::SettleRequest request;
  request.set_group(group_.name);
  request.set_topic(kTopic);
  std::vector<Lent> settled;
  const auto outcomes = listen(world_, group_, messages);
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (!outcomes[i]) continue;
    v1::SettleRequest::Entry& entry = *request.add_entries();
    entry.set_receipt(response.messages(static_cast<int>(i)).receipt());
    entry.set_outcome(*outcomes[i]);
    chooseRetryDelay(world_, group_, entry);
    settled.push_back(messages[i]);
  }
  world_.network.call<v1::SettleResponse>(
      world_.network.pick(),
      [request](Broker& broker, auto reply) { broker.settle(request, reply); },
      [=, this](const std::optional<v1::SettleResponse>& answer, History::Source source) {
        for (int i = 0; answer && i < answer->results_size(); ++i) {
          if (request.entries(i).outcome() == v1::OUTCOME_ACK && !answer->results(i).has_error()) {
            world_.history.confirm(group_.name, settled[i], source);
          }
        }
      });
}

void keepReading(World& world, std::uint64_t offset) {
  v1::ReadRequest request;
  request.set_topic(kTopic);
  request.set_wait_ms(Network::kTimeoutMs / 2);
  request.add_from()->set_offset(world.chance(20) ? world.group.below(offset + 1) : offset);
  world.network.call<v1::ReadResponse>(
      world.group[world.group.below(world.group.size())],
      [request](Broker& broker, auto reply) {
        broker.read(
            request, [] { return false; }, reply);
      },
      [&world, offset](const std::optional<v1::ReadResponse>& response, History::Source) mutable {
        for (const v1::StoredBatch batch = parseBatch(response ? response->batch() : "");
             const v1::StoredMessage& stored : batch.messages()) {
          world.history.see(stored);
          offset = std::max(offset, stored.offset() + 1);
          count("reads by offset");
        }
        world.group.after(world.below(400), [&world, offset] { keepReading(world, offset); });
      });
}

}  // namespace gantry::simulation
