#include <fmt/format.h>

#include "sdk/src/producer/sender.h"
#include "sdk/src/producer/spool/spool.h"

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

/// The broker groups in which a message may have to keep its place.
std::vector<std::string> groupsThatMayStore(const std::vector<Route>& routes,
                                            const Selection& selection, Affinity affinity) {
  std::vector<std::string> all;
  all.reserve(routes.size());
  for (const Route& route : routes) all.push_back(route.broker);
  const Result<TopicLayout> layout = TopicLayout::make(routes);
  if (routes.size() == 1 || selection.custom || !layout) return all;
  const SpooledBatch::Item item{
      .selector = selection.kind, .selectorValue = selection.value, .affinity = affinity};
  const Result<Tie> tie = tieOf({&item, 1}, *layout);
  if (tie && tie->group) return {all[*tie->group]};
  return {};
}

}  // namespace

void Sender::startSpool() {
  const auto whileAlive = [weak = weak_from_this()](auto handle) {
    return [weak, handle](const auto&... arguments) {
      if (const auto self = weak.lock()) self->event([&] { ((*self).*handle)(arguments...); })();
    };
  };
  spool_->start({.onWritten = whileAlive(&Sender::onSpooled),
                 .onChange = whileAlive(&Sender::steerBySpool),
                 .onRejected = whileAlive(&Sender::onRejected)});
}

void Sender::spoolOrFail(FailPredicate judge) {
  if (!spool_) return failWhere(judge);
  Spill due;
  failWhere([&](Batch& batch, PendingSend& send, Stage stage) -> Status {
    Status verdict = judge(batch, send, stage);
    if (verdict || send.awaitsSelector() || verdict.error().retryAfter().count() > 0) {
      return verdict;
    }
    if (stage == Stage::kHeld) {
      due.topics.insert(seriesOf(batch).owner);
    } else {
      due.links.insert(seriesOf(batch).link);
    }
    return {};
  });
  spill(std::move(due));
}

void Sender::steerBySpoolSoon() {
  if (std::exchange(steering_, true)) return;
  loop::post(event([this] {
    steering_ = false;
    steerBySpool();
  }));
}

void Sender::readHolds() {
  holds_ = spool_->holds();
  spooling_ = !holds_.empty;
}

bool Sender::spoolsAtOnce(const Topic& topic) const {
  const auto down = [](const ChannelPtr& endpoint) { return isUnreachable(*endpoint); };
  return holds_.onTopic(topic.topic) == SpoolHolds::Hold::kSpool ||
         (!topic.routed() && std::ranges::all_of(router_->endpoints(), down));
}

bool Sender::spoolsAtOnce(const Link& link) const {
  return holds_.onGroup(link.broker) == SpoolHolds::Hold::kSpool ||
         (holds_.nowhereToGo && (link.masterless || link.isolation.failed()));
}

void Sender::steerBySpool() {
  if (!spooling_) return;
  readHolds();
  ledger_.notify();
  for (auto& [name, topic] : topics_) {
    if (!topic.held.empty() && !behindSpool(topic)) release(topic);
  }
  if (!spooling_) return;
  Spill due;
  for (auto& [broker, link] : links_) {
    if (!link.window.empty() && spoolsAtOnce(link)) due.links.insert(&link);
  }
  for (auto& [name, topic] : topics_) {
    if (!topic.held.empty() && spoolsAtOnce(topic)) due.topics.insert(&topic);
  }
  spill(std::move(due));
}

void Sender::spill(Spill spilled) {
  if (spilled.links.empty() && spilled.topics.empty()) return;
  for (Topic* topic : spilled.topics) {
    if (topic->layout) refuseMisfits(*topic);
    // What the topic has at a link is older than what it holds.
    const auto own = [&](const auto& batch) { return seriesOf(*batch).owner == topic; };
    for (auto& [key, share] : topic->series) {
      if (share.numbered > 0 || std::ranges::any_of(share.link->window.queued(), own)) {
        spilled.links.insert(share.link);
      }
    }
  }
  if (const Status room = handOverAll(spilled); !room) {
    failWhere([&](const Batch& batch, const PendingSend&, Stage stage) -> Status {
      const Series& series = seriesOf(batch);
      if (stage == Stage::kHeld ? !spilled.topics.contains(series.owner)
                                : !spilled.links.contains(series.link)) {
        return {};
      }
      return Error(room.error().code(), room.error().message(),
                   stage == Stage::kNumbered ? Error::Effect::kUnknown : Error::Effect::kNone);
    });
  }
  for (Link* link : spilled.links) {
    link->window.restart(randomNumber() | 1);
    dropStream(*link);
  }
  readHolds();
  // The holds may have ended for other sends meanwhile.
  for (auto& [name, topic] : topics_) {
    if (!topic.held.empty() && !behindSpool(topic)) release(topic);
  }
  ledger_.notify();
}

Status Sender::handOverAll(const Spill& spilled) {
  Status room;
  for (Link* link : spilled.links) {
    const Batches& numbered = link->window.numbered();
    for (std::size_t i = 0; i < numbered.size() && room; ++i) {
      room = handOver(*numbered[i], numbered[i]->sends.size(), link->window.sequenceOf(i));
    }
    for (const auto& batch : link->window.queued()) {
      if (room) room = handOver(*batch, batch->sends.size());
    }
  }
  for (Topic* topic : spilled.topics) {
    for (const auto& batch : topic->held) {
      const auto end = std::ranges::find_if(batch->sends, &PendingSend::awaitsSelector);
      if (room) room = handOver(*batch, end - batch->sends.begin());
      if (end != batch->sends.end()) break;
    }
    dropFinished(topic->held);
  }
  return room;
}

Status Sender::handOver(Batch& batch, std::size_t count,
                        const std::optional<v1::Sequence>& sequence) {
  if (count == 0) return {};
  const Link* const link = seriesOf(batch).link;
  const std::string broker = link != nullptr ? link->broker : "";
  const std::span sends = std::span(batch.sends).first(count);
  SpooledBatch parcel{batch.series().topic, batch.kind().atomic};
  if (sequence) parcel.ticket = {broker, *sequence, batch.selectorQueues};
  std::string_view bytes = *batch.bytes();
  for (const PendingSend& send : sends) {
    parcel.items.push_back(itemOf(send, bytes.substr(0, send.encodedBytes)));
    bytes.remove_prefix(send.encodedBytes);
  }
  if (Status taken = spool_->append(parcel, broker); !taken) return taken;

  BeingSpooled& waiting = beingSpooled_.emplace_back(BeingSpooled{parcel.topic});
  for (PendingSend& send : sends) {
    if (send.finished) continue;
    if (send.selection.custom) send.selection.custom->abandoned = true;
    waiting.sends.push_back(send.take());
    waiting.sends.back().inDoubt |= sequence.has_value();
  }
  return {};
}

void Sender::onSpooled(std::size_t count, const Status& status) {
  BrokenOrders broken;
  std::set<std::string> failedTopics;
  for (; count > 0; --count, beingSpooled_.pop_front()) {
    BeingSpooled& parcel = beingSpooled_.front();
    if (status) {
      outcomes_.push_back({.sends = std::move(parcel.sends), .spooled = true});
      continue;
    }
    const std::string& topic = *failedTopics.insert(parcel.topic).first;
    for (PendingSend& send : parcel.sends) {
      broken.add(topic, send);
      failSend(topic, std::move(send), status.error());
    }
  }
  if (status) return;
  failWhere([](const Batch&, const PendingSend&, Stage) { return Status(); }, std::move(broken));
  steerBySpool();
}

void Sender::onRejected(RejectionNotice* notice) {
  untoldRejections_ = true;
  const auto standInFor = [&](const Rejection& rejection) {
    const SpooledBatch::Item& item = *rejection.item;
    return standIn(*rejection.topic, {.kind = item.selector, .value = item.selectorValue},
                   item.affinity);
  };

  BrokenOrders broken;
  for (const Rejection& rejection : notice->rejections) {
    if (rejection.follows()) continue;
    const PendingSend send = standInFor(rejection);
    broken.add(*rejection.topic, send);
    if (!notice->reported) breaches_.add(*rejection.topic, send, rejection.cause);
  }
  failWhere([](const Batch&, const PendingSend&, Stage) { return Status(); }, std::move(broken));
  if (!notice->reported) return;
  // The callback does not tell of the sends that have just failed, so it opens no breach of theirs.
  for (const Rejection& rejection : notice->rejections) {
    const PendingSend send = standInFor(rejection);
    if (rejection.follows() || breaches_.ahead(*rejection.topic, send)) continue;
    if (auto breach = breaches_.add(*rejection.topic, send, rejection.cause)) {
      notice->breaches.emplace(&rejection, std::move(breach));
    }
  }
}

Status Sender::takeRejections() {
  Lock lock(mutex_);
  if (!std::exchange(untoldRejections_, false)) return {};
  lock.unlock();
  Status status = spool_->checkRejected();
  lock.lock();
  if (!status) breaches_.tellAll();
  return status;
}

Status Sender::awaitSpool(Deadline deadline) {
  Lock lock(mutex_);
  const bool handed = ledger_.waitForEarlierSends(lock, deadline);
  ledger_.waitUntil(lock, deadline, [&] { return !spooling_; });
  Status waited = handed && !spooling_ ? Status() : stillSpooled();
  lock.unlock();
  Status rejected = spool_ ? spool_->checkRejected() : Status();
  if (rejected) return waited;
  lock.lock();
  breaches_.tellAll();
  if (waited) return rejected;
  return Error(waited.error().code(),
               waited.error().message() + " Besides, " + rejected.error().message());
}

Status Sender::awaitTurn(const Message& message, const QueueSelector& selector,
                         const Outgoing& outgoing, Deadline deadline) {
  const std::string& topic = message.topic();
  const Selection selection = makeSelection(selector, message);
  Lock lock(mutex_);
  if (!ledger_.waitForEarlierSends(lock, deadline)) return stillSpooled();
  if (!spooling_) return checkOrder(topic, selection, outgoing);
  lock.unlock();
  const Result<Routes> routes = router_->lookup({topic}, deadline);
  const bool missing = !routes && routes.error().code() == ErrorCode::kTopicNotFound;
  const std::vector<std::string> brokers =
      routes ? groupsThatMayStore(**routes, selection, outgoing.affinity)
             : std::vector<std::string>();
  const auto free = [&] {
    if (!routes && !missing) return !spooling_;
    return holds_.onTopic(topic) == SpoolHolds::Hold::kNone &&
           std::ranges::all_of(brokers, [&](const std::string& broker) {
             return holds_.onGroup(broker) == SpoolHolds::Hold::kNone;
           });
  };
  lock.lock();
  ledger_.waitUntil(lock, deadline, free);
  return free() ? checkOrder(topic, selection, outgoing) : stillSpooled();
}

Error Sender::stillSpooled() const {
  if (ledger_.closed()) return shutDown();
  return {ErrorCode::kUnavailable,
          fmt::format("earlier messages still wait for a broker, {} bytes of them in the spool. "
                      "Check the brokers' health.",
                      spool_ ? spool_->bytes() : 0)};
}

}  // namespace gantry::sdk
