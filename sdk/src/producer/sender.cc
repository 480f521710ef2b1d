#include "sdk/src/producer/sender.h"

#include <fmt/format.h>

#include "sdk/src/runtime/logging.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

using namespace std::chrono_literals;

/// Sends expire in steps of this, since each step visits them all.
constexpr auto kExpiryStep = 10ms;

void logOnewayFailures(const std::vector<Outcome>& outcomes) {
  const Error* first = nullptr;
  std::size_t count = 0;
  for (const Outcome& outcome : outcomes) {
    if (!outcome.error || !std::holds_alternative<std::monostate>(outcome.sends[0].completion)) {
      continue;
    }
    if (count++ == 0) first = &*outcome.error;
  }
  if (first != nullptr) {
    log(LogLevel::kWarning, fmt::format("{} oneway send(s) failed: {}", count, first->message()));
  }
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

Sender::Sender(ProducerOptions given, std::shared_ptr<Router> routes, std::string clientName,
               std::shared_ptr<Spool> spool)
    : SenderContext(std::move(given), std::move(routes), std::move(clientName)),
      handoff_(*this, batches_, brokers_, topics_, std::move(spool)) {}

std::shared_ptr<Sender> Sender::create(ProducerOptions options, std::shared_ptr<Router> router,
                                       std::string name, std::shared_ptr<Spool> spool) {
  std::shared_ptr<Sender> sender(
      new Sender(std::move(options), std::move(router), std::move(name), std::move(spool)));
  sender->watch_ = sender->router->watch(
      sender->weakEvent([&topics = sender->topics_](const std::string& topic, const Routes&) {
        topics.onRoutesChanged(topic);
      }));
  return sender;
}

Status Sender::submit(const Submission& submission) {
  const Deadline now = runtime.now();
  const Deadline deadline = deadlineAfter(options.sendTimeout, now);
  Selection selection = makeSelection(submission.selector, submission.first);
  if (selection.custom) topics_.selectOnThisThread(submission.first, *selection.custom);
  const Outgoing& first = submission.messages[0];
  const bool queuesForPool =
      selection.custom || std::holds_alternative<SendCallback>(first.completion) ||
      (first.hooked && first.hooked->outlivesCall() && first.hooked->holdsApplicationCode());

  Lock lock(mutex);
  if (!batches_.breaches.empty()) {
    if (Status next = checkOrder(submission, selection); !next) return next;
  }
  if (!batches_.hasRoomFor(submission.first.topic()) || (queuesForPool && !callbacks->hasRoom())) {
    // What fills the buffer is spooled only at its own deadline, which may be just before this one.
    const Deadline limit = handoff_.spool ? deadlineAfter(options.sendTimeout, deadline) : deadline;
    Status entered = awaitRoom({submission, selection}, queuesForPool, limit, lock);
    if (!entered) return entered;
  }
  if (batches_.ledger.closed()) return shutDown();
  const Result<TopicState*> found = batches_.findTopic(submission.first);
  if (!found) return found.error();
  TopicState& topic = **found;

  const bool routed = topic.routed() && (!selection.custom || selection.custom->queuesSeen ==
                                                                  topic.layout->queueCount());
  Series* const share = routed && topic.held.empty() && !holds.blocksTopic(topic.name())
                            ? topics_.place(topic, submission, selection, now)
                            : nullptr;
  if (share != nullptr && share->paused()) {
    if (Status fits = batches_.checkWait(*share, deadline); !fits) {
      batches_.ledger.countThrottled(submission.messages.size());
      return fits;
    }
  }
  Batch& batch =
      BatchAccumulator::openBatch(share != nullptr ? *share : topic.unrouted, submission.kind,
                                  submission.messages[0].view.body.size());
  if (selection && share != nullptr) batch.selectorQueues = share->queueCount;
  batches_.append(batch, submission, selection, deadline);
  expireBy(deadline);
  if (share != nullptr) {
    if (!reporting_) pump(*share->connection, lock);
    return {};
  }
  if (!holds.empty) handoff_.reconcileSoon();
  // Only a fresh route may refuse a message: the topic or the limit may have grown.
  if (!topic.selecting && !(holds.blocksTopic(topic.name()) && routed)) topics_.lookUp(topic);
  return {};
}

Status Sender::awaitRoom(BatchAccumulator::BlockedSend blocked, bool queuesForPool,
                         Deadline deadline, Lock& lock) {
  const auto place = batches_.blockedSends.insert(batches_.blockedSends.end(), &blocked);
  bool callbacksKeepUp = true;
  if (queuesForPool && !callbacks->hasRoom()) {
    lock.unlock();
    callbacksKeepUp = callbacks->waitForRoom(deadline);
    lock.lock();
  }
  const bool room = callbacksKeepUp && batches_.ledger.waitUntil(lock, deadline, [&] {
    return batches_.hasRoomFor(blocked.submission.first.topic());
  });
  batches_.blockedSends.erase(place);

  if (blocked.behindFailure) {
    const Status next = checkOrder(blocked.submission, blocked.selection);
    return next ? behindFailure(Error::Effect::kNone) : next;
  }
  if (room) return {};
  const std::string limit = describe(options.sendTimeout);
  return Error(
      ErrorCode::kResourceExhausted,
      callbacksKeepUp
          ? fmt::format("unfinished sends have filled maxBufferedBytes ({}) for {}. Check the "
                        "broker's health or send more slowly.",
                        options.maxBufferedBytes, limit)
          : fmt::format("the callbacks of earlier sends have been too far behind for {}.", limit));
}

Status Sender::checkOrder(const Submission& submission, const Selection& selection) {
  if (batches_.ledger.closed()) return shutDown();
  for (const Outgoing& message : submission.messages) {
    Status next = checkOrder(submission.first.topic(), selection, message);
    if (!next) return next;
  }
  return {};
}

Status Sender::checkOrder(const std::string& topic, const Selection& selection,
                          const Outgoing& message) {
  const auto breach =
      batches_.breaches.ahead(topic, batches_.placeholder(topic, selection, message.affinity));
  if (!breach || (breach->callbacksKnow && callbacks->gate().heldByThisThread())) return {};
  // Any other caller has this error in its hands before it can send again.
  if (!std::holds_alternative<SendPromise>(message.completion)) breach->told = true;
  return Error(ErrorCode::kOutOfSequence,
               "an earlier send with the same message group or queue failed, and this one would "
               "pass it. Take that failure from its callback, its future or flush(), and send "
               "both again. Its cause: " +
                   breach->cause.message());
}

void Sender::failFuture(const Message& message, const QueueSelector& selector, SendPromise& promise,
                        const Error& error) {
  const Selection selection = makeSelection(selector, message);
  wire::MessageView view;
  view.messageGroup = message.messageGroup();
  const Lock lock(mutex);
  const std::string& topic = message.topic();
  promise.fail(error,
               batches_.breaches.add(
                   topic, batches_.placeholder(topic, selection, Affinity::of(view)), error));
}

void Sender::pump(BrokerConnection& connection, Lock& lock) {
  if (connection.window.idle()) return connection.stopWaiting();
  if (!holds.empty && handoff_.spoolsAtOnce(connection)) handoff_.reconcileSoon();
  holds.blocksGroup(connection.broker) ? connection.stopWaiting() : connection.pump(lock);
}

void Sender::expireBy(Deadline deadline) {
  if (expiry_.id != 0 && expiry_.due <= deadline + kExpiryStep) return;
  runtime.cancel(expiry_);
  expiry_ = runtime.runAt(deadline, event([this] { expire(); }));
}

void Sender::expire() {
  runtime.cancel(std::exchange(expiry_, {}));
  const Deadline now = runtime.now();
  Deadline next = Deadline::max();
  handoff_.spoolOrFail([&](const Batch& batch, const PendingSend& send, Stage stage) -> Status {
    // With a spool, an expired send may stay queued behind a selector, so the timer stays armed.
    if (send.deadline > now || handoff_.spool) next = std::min(next, send.deadline);
    return send.deadline > now ? Status() : timeout(batch, stage);
  });
  if (next != Deadline::max()) expireBy(std::max(next, now + kExpiryStep));

  for (auto& [broker, connection] : brokers_.connections) connection.abandonFinished();
}

Error Sender::timeout(const Batch& batch, Stage stage) const {
  const Series& series = seriesOf(batch);
  const TopicState& topic = *series.owner;
  if (stage != Stage::kNumbered && !topic.absentFrom.empty() &&
      runtime.now() - topic.absentAt < options.sendTimeout) {
    return {ErrorCode::kTopicNotFound,
            fmt::format("broker group {} lacks the topic. Run `gantry topic create` again.",
                        wire::quoted(topic.absentFrom))};
  }
  if (stage == Stage::kHeld) return topics_.explainTimeout(topic);
  return series.connection->explainTimeout(series, /*sent=*/stage == Stage::kNumbered);
}

void Sender::endEvent(Lock& lock) {
  if (!batches_.outcomes.empty()) {
    std::vector<Outcome> outcomes = std::exchange(batches_.outcomes, {});
    for (Outcome& outcome : outcomes) batches_.ledger.count(outcome);
    reporting_ = true;
    lock.unlock();
    logOnewayFailures(outcomes);
    for (Outcome& outcome : outcomes) wakeWaiters(outcome);
    lock.lock();
    reporting_ = false;
    for (Outcome& outcome : outcomes) {
      batches_.ledger.leave(outcome);
      if (outcome.breach) failOrderedFuture(outcome);
      if (std::ranges::any_of(outcome.sends, &PendingSend::holdsApplicationCode)) {
        callbacks->push(std::move(outcome));
      }
    }
    lock.unlock();
    batches_.ledger.notify();
    outcomes.clear();
    lock.lock();
  }
  for (auto& [broker, connection] : brokers_.connections) pump(connection, lock);
}

void Sender::addTo(ProducerCounters& counters) {
  const Lock lock(mutex);
  batches_.ledger.addTo(counters);
  counters.failed += refused_;
}

Status Sender::flush() {
  Lock lock(mutex);
  batches_.ledger.waitForEarlierSends(lock,
                                      runtime.deadlineAfter(std::chrono::milliseconds::max()));
  Status status = batches_.ledger.takeFailure();
  if (!status) batches_.breaches.tellAll();
  lock.unlock();
  if (status && handoff_.spool) status = handoff_.takeRejections();
  if (callbacks->drain(runtime.deadlineAfter(options.drainTimeout)) || !status) return status;
  return Error(ErrorCode::kDeadlineExceeded,
               fmt::format("all sends are stored, but their callbacks did not finish within "
                           "drainTimeout ({}).",
                           describe(options.drainTimeout)));
}

Status Sender::awaitSpool(Deadline deadline) {
  Lock lock(mutex);
  const bool handed = batches_.ledger.waitForEarlierSends(lock, deadline);
  batches_.ledger.waitUntil(lock, deadline, [&] { return holds.empty; });
  Status waited = handed && holds.empty ? Status() : stillSpooled();
  lock.unlock();
  Status rejected = handoff_.spool ? handoff_.spool->checkRejected() : Status();
  if (rejected) return waited;
  lock.lock();
  batches_.breaches.tellAll();
  if (waited) return rejected;
  return Error(waited.error().code(),
               waited.error().message() + " Besides, " + rejected.error().message());
}

Status Sender::awaitTurn(const Message& message, const QueueSelector& selector,
                         const Outgoing& outgoing, Deadline deadline) {
  const std::string& topic = message.topic();
  const Selection selection = makeSelection(selector, message);
  Lock lock(mutex);
  if (!batches_.ledger.waitForEarlierSends(lock, deadline)) return stillSpooled();
  if (holds.empty) return checkOrder(topic, selection, outgoing);
  lock.unlock();
  const Result<Routes> routes = router->lookup({topic}, deadline);
  const bool missing = !routes && routes.error().code() == ErrorCode::kTopicNotFound;
  const std::vector<std::string> brokers =
      routes ? groupsThatMayStore(**routes, selection, outgoing.affinity)
             : std::vector<std::string>();
  const auto free = [&] {
    if (!routes && !missing) return holds.empty;
    return holds.onTopic(topic) == SpoolHolds::Hold::kNone &&
           std::ranges::all_of(brokers, [&](const std::string& broker) {
             return holds.onGroup(broker) == SpoolHolds::Hold::kNone;
           });
  };
  lock.lock();
  batches_.ledger.waitUntil(lock, deadline, free);
  return free() ? checkOrder(topic, selection, outgoing) : stillSpooled();
}

Error Sender::stillSpooled() const {
  if (batches_.ledger.closed()) return shutDown();
  return {ErrorCode::kUnavailable,
          fmt::format("earlier messages still wait for a broker, {} bytes of them in the spool. "
                      "Check the brokers' health.",
                      handoff_.spool ? handoff_.spool->bytes() : 0)};
}

void Sender::shutdown() {
  Lock lock(mutex);
  batches_.ledger.close();
  batches_.ledger.waitForEarlierSends(lock, runtime.deadlineAfter(options.drainTimeout));
  runtime.post(event([this] {
    handoff_.spoolOrFail([](const Batch&, const PendingSend&, Stage stage) -> Status {
      if (stage != Stage::kNumbered) return shutDown();
      return Error(ErrorCode::kCancelled, "the producer was shut down before the broker answered.",
                   Error::Effect::kUnknown);
    });
    for (auto& [broker, connection] : brokers_.connections) {
      connection.window.startEpoch();
      connection.dropStream();
    }
    runtime.cancel(std::exchange(expiry_, {}));
  }));
  batches_.ledger.waitForEarlierSends(lock,
                                      runtime.deadlineAfter(std::chrono::milliseconds::max()));
  lock.unlock();

  const Deadline deadline = runtime.deadlineAfter(options.drainTimeout);
  callbacks->drain(deadline);
  callbacks->close(deadline);
}

}  // namespace gantry::sdk
