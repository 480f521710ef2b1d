#include "sdk/src/producer/spool_handoff.h"

#include <algorithm>

namespace gantry::sdk {
namespace {

SpooledBatch::Item itemOf(const PendingSend& send, std::string_view encoded) {
  const Selection& selection = send.selection;
  return {.encoded = std::string(encoded),
          .selector = selection.custom ? Selection::Kind::kIndex : selection.kind,
          .selectorValue = selection.custom ? *selection.custom->choice : selection.value,
          .affinity = send.affinity,
          .bodyBytes = send.bodyBytes,
          .withdrawn = send.finished};
}

}  // namespace

SpoolHandoff::SpoolHandoff(SenderContext& context, BatchAccumulator& batches,
                           BrokerSelector& brokers, TopicResolver& topics,
                           std::shared_ptr<Spool> given)
    : spool(std::move(given)),
      context_(context),
      batches_(batches),
      brokers_(brokers),
      topics_(topics) {
  if (spool) context_.holds = spool->holds();
}

void SpoolHandoff::start() {
  spool->start(
      {.onWritten = context_.weakEvent(std::bind_front(&SpoolHandoff::onSpooled, this)),
       .onChange = context_.weakEvent([this] { reconcile(); }),
       .onRejected = context_.weakEvent(std::bind_front(&SpoolHandoff::onRejected, this))});
}

void SpoolHandoff::spoolOrFail(BatchAccumulator::FailPredicate fails) {
  if (!spool) return batches_.failWhere(fails);
  Spill due;
  batches_.failWhere([&](Batch& batch, PendingSend& send, Stage stage) -> Status {
    Status verdict = fails(batch, send, stage);
    if (verdict || send.awaitsSelector() || verdict.error().retryAfter().count() > 0) {
      return verdict;
    }
    if (stage == Stage::kHeld) {
      due.topics.insert(seriesOf(batch).owner);
    } else {
      due.connections.insert(seriesOf(batch).connection);
    }
    return {};
  });
  spill(std::move(due));
}

void SpoolHandoff::reconcileSoon() {
  if (std::exchange(reconciling_, true)) return;
  context_.runtime.post(context_.event([this] {
    reconciling_ = false;
    reconcile();
  }));
}

bool SpoolHandoff::spoolsAtOnce(const TopicState& topic) const {
  const auto down = [](const ChannelPtr& endpoint) { return endpoint->isUnreachable(); };
  return context_.holds.onTopic(topic.name()) == SpoolHolds::Hold::kSpool ||
         (!topic.routed() && std::ranges::all_of(context_.router->endpoints(), down));
}

bool SpoolHandoff::spoolsAtOnce(const BrokerConnection& connection) const {
  return context_.holds.onGroup(connection.broker) == SpoolHolds::Hold::kSpool ||
         (context_.holds.nowhereToGo && (connection.masterless() || connection.isolation.failed()));
}

void SpoolHandoff::reconcile() {
  if (context_.holds.empty) return;
  context_.holds = spool->holds();
  batches_.ledger.notify();
  topics_.releaseUnblocked();
  if (context_.holds.empty) return;
  Spill due;
  for (auto& [broker, connection] : brokers_.connections) {
    if (!connection.window.empty() && spoolsAtOnce(connection)) due.connections.insert(&connection);
  }
  for (auto& [name, topic] : batches_.topics) {
    if (!topic.held.empty() && spoolsAtOnce(topic)) due.topics.insert(&topic);
  }
  spill(std::move(due));
}

void SpoolHandoff::spill(Spill spilled) {
  if (spilled.connections.empty() && spilled.topics.empty()) return;
  for (TopicState* topic : spilled.topics) {
    if (topic->layout) topics_.failInvalidSends(*topic);
    // What the topic has at a broker group is older than what it holds.
    const auto own = [&](const auto& batch) { return seriesOf(*batch).owner == topic; };
    for (auto& [key, share] : topic->series) {
      if (share.numbered > 0 || std::ranges::any_of(share.connection->window.queued(), own)) {
        spilled.connections.insert(share.connection);
      }
    }
  }
  if (const Status room = handOverAll(spilled); !room) {
    batches_.failWhere([&](const Batch& batch, const PendingSend&, Stage stage) -> Status {
      const Series& series = seriesOf(batch);
      if (stage == Stage::kHeld ? !spilled.topics.contains(series.owner)
                                : !spilled.connections.contains(series.connection)) {
        return {};
      }
      return Error(room.error().code(), room.error().message(),
                   stage == Stage::kNumbered ? Error::Effect::kUnknown : Error::Effect::kNone);
    });
  }
  for (BrokerConnection* connection : spilled.connections) {
    connection->window.restart(context_.runtime.randomNumber() | 1);
    connection->dropStream();
  }
  context_.holds = spool->holds();
  // The holds may have ended for other sends meanwhile.
  topics_.releaseUnblocked();
  batches_.ledger.notify();
}

Status SpoolHandoff::handOverAll(const Spill& spilled) {
  Status room;
  for (BrokerConnection* connection : spilled.connections) {
    const Batches& numbered = connection->window.numbered();
    for (std::size_t i = 0; i < numbered.size() && room; ++i) {
      room = handOver(*numbered[i], numbered[i]->sends.size(), connection->window.sequenceOf(i));
    }
    for (const auto& batch : connection->window.queued()) {
      if (room) room = handOver(*batch, batch->sends.size());
    }
  }
  for (TopicState* topic : spilled.topics) {
    for (const auto& batch : topic->held) {
      const auto end = std::ranges::find_if(batch->sends, &PendingSend::awaitsSelector);
      if (room) room = handOver(*batch, end - batch->sends.begin());
      if (end != batch->sends.end()) break;
    }
    dropFinished(topic->held);
  }
  return room;
}

Status SpoolHandoff::handOver(Batch& batch, std::size_t count,
                              const std::optional<v1::Sequence>& sequence) {
  if (count == 0) return {};
  const BrokerConnection* const connection = seriesOf(batch).connection;
  const std::string broker = connection != nullptr ? connection->broker : "";
  const std::span sends = std::span(batch.sends).first(count);
  SpooledBatch spooled{batch.series().topic, batch.kind().atomic};
  if (sequence) spooled.ticket = {broker, *sequence, batch.selectorQueues};
  std::string_view bytes = *batch.bytes();
  for (const PendingSend& send : sends) {
    spooled.items.push_back(itemOf(send, bytes.substr(0, send.encodedBytes)));
    bytes.remove_prefix(send.encodedBytes);
  }
  if (Status taken = spool->append(spooled, broker); !taken) return taken;

  BeingSpooled& waiting = beingSpooled_.emplace_back(BeingSpooled{spooled.topic});
  for (PendingSend& send : sends) {
    if (send.finished) continue;
    if (send.selection.custom) send.selection.custom->abandoned = true;
    waiting.sends.push_back(send.take());
    waiting.sends.back().inDoubt |= sequence.has_value();
  }
  return {};
}

void SpoolHandoff::onSpooled(std::size_t count, const Status& status) {
  BrokenOrders broken;
  std::set<std::string> failedTopics;
  for (; count > 0; --count, beingSpooled_.pop_front()) {
    BeingSpooled& spooled = beingSpooled_.front();
    if (status) {
      batches_.outcomes.push_back({.sends = std::move(spooled.sends), .spooled = true});
      continue;
    }
    const std::string& topic = *failedTopics.insert(spooled.topic).first;
    for (PendingSend& send : spooled.sends) {
      broken.add(topic, send);
      batches_.failSend(topic, std::move(send), status.error());
    }
  }
  if (status) return;
  batches_.failWhere([](const Batch&, const PendingSend&, Stage) { return Status(); },
                     std::move(broken));
  reconcile();
}

void SpoolHandoff::onRejected(RejectionNotice* notice) {
  untoldRejections_ = true;
  const auto placeholderFor = [&](const Rejection& rejection) {
    const SpooledBatch::Item& item = *rejection.item;
    return batches_.placeholder(
        *rejection.topic, {.kind = item.selector, .value = item.selectorValue}, item.affinity);
  };

  BrokenOrders broken;
  for (const Rejection& rejection : notice->rejections) {
    if (rejection.follows()) continue;
    const PendingSend send = placeholderFor(rejection);
    broken.add(*rejection.topic, send);
    if (!notice->reported) batches_.breaches.add(*rejection.topic, send, rejection.cause);
  }
  batches_.failWhere([](const Batch&, const PendingSend&, Stage) { return Status(); },
                     std::move(broken));
  if (!notice->reported) return;
  // The callback does not tell of the sends that have just failed, so it opens no breach of theirs.
  for (const Rejection& rejection : notice->rejections) {
    const PendingSend send = placeholderFor(rejection);
    if (rejection.follows() || batches_.breaches.ahead(*rejection.topic, send)) continue;
    if (auto breach = batches_.breaches.add(*rejection.topic, send, rejection.cause)) {
      notice->breaches.emplace(&rejection, std::move(breach));
    }
  }
}

Status SpoolHandoff::takeRejections() {
  Runtime::Lock lock(context_.mutex);
  if (!std::exchange(untoldRejections_, false)) return {};
  lock.unlock();
  Status status = spool->checkRejected();
  lock.lock();
  if (!status) batches_.breaches.tellAll();
  return status;
}

}  // namespace gantry::sdk
