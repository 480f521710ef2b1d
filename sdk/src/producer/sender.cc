#include "sdk/src/producer/sender.h"

#include <fmt/format.h>

#include "sdk/src/producer/spool/spool.h"
#include "sdk/src/runtime/logging.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

using namespace std::chrono_literals;

/// Sends expire in steps of this, since each step visits them all.
constexpr auto kExpiryStep = 10ms;

Error behindFailure(Error::Effect effect) {
  return {ErrorCode::kOutOfSequence, "an earlier send with the same message group or queue failed.",
          effect};
}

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

}  // namespace

Sender::Sender(ProducerOptions options, std::shared_ptr<Router> router, std::string name,
               std::shared_ptr<Spool> spool)
    : options_(std::move(options)),
      router_(std::move(router)),
      name_(std::move(name)),
      spool_(std::move(spool)),
      callbacks_(std::make_shared<CallbackQueue>(options_.maxBufferedBytes)),
      ledger_(options_.maxBufferedBytes) {
  if (spool_) readHolds();
}

std::shared_ptr<Sender> Sender::create(ProducerOptions options, std::shared_ptr<Router> router,
                                       std::string name, std::shared_ptr<Spool> spool) {
  std::shared_ptr<Sender> sender(
      new Sender(std::move(options), std::move(router), std::move(name), std::move(spool)));
  const std::weak_ptr<Sender> weak = sender;
  sender->watch_ = sender->router_->watch([weak](const std::string& topic, const Routes&) {
    if (const auto self = weak.lock()) self->event([&] { self->onRoutesChanged(topic); })();
  });
  return sender;
}

Status Sender::submit(const Submission& submission) {
  const Deadline now = Clock::now();
  const Deadline deadline = deadlineAfter(options_.sendTimeout, now);
  Selection selection = makeSelection(submission.selector, submission.first);
  if (selection.custom) selectOnThisThread(submission.first, *selection.custom);
  const Outgoing& first = submission.messages[0];
  const bool queuesForPool =
      selection.custom || std::holds_alternative<SendCallback>(first.completion) ||
      (first.hooked && first.hooked->outlivesCall() && first.hooked->holdsApplicationCode());

  Lock lock(mutex_);
  if (!breaches_.empty()) {
    if (Status next = checkOrder(submission, selection); !next) return next;
  }
  if (!hasRoomFor(submission.first.topic()) || (queuesForPool && !callbacks_->hasRoom())) {
    // What fills the buffer is spooled only at its own deadline, which may be just before this one.
    const Deadline limit = spool_ ? deadlineAfter(options_.sendTimeout, deadline) : deadline;
    Status entered = awaitRoom({submission, selection}, queuesForPool, limit, lock);
    if (!entered) return entered;
  }
  if (ledger_.closed()) return shutDown();
  const Result<Topic*> found = findTopic(submission.first);
  if (!found) return found.error();
  Topic& topic = **found;

  const bool routed = topic.routed() && (!selection.custom || selection.custom->queuesSeen ==
                                                                  topic.layout->queueCount());
  Series* const share = routed && topic.held.empty() && !behindSpool(topic)
                            ? place(topic, submission, selection, now)
                            : nullptr;
  if (share != nullptr && share->paused()) {
    if (Status fits = checkWait(*share, deadline); !fits) {
      ledger_.countThrottled(submission.messages.size());
      return fits;
    }
  }
  Batch& batch = openBatch(share != nullptr ? *share : topic, submission.kind,
                           submission.messages[0].view.body.size());
  if (selection && share != nullptr) batch.selectorQueues = share->queueCount;
  append(batch, submission, selection, deadline);
  expireBy(deadline);
  if (share != nullptr) {
    if (!settling_) pump(*share->link, lock);
    return {};
  }
  if (spooling_) steerBySpoolSoon();
  // Only a fresh route may refuse a message: the topic or the limit may have grown.
  if (!topic.selecting && !(behindSpool(topic) && routed)) lookUp(topic);
  return {};
}

Status Sender::awaitRoom(BlockedSend blocked, bool queuesForPool, Deadline deadline, Lock& lock) {
  const auto place = blockedSends_.insert(blockedSends_.end(), &blocked);
  bool callbacksKeepUp = true;
  if (queuesForPool && !callbacks_->hasRoom()) {
    lock.unlock();
    callbacksKeepUp = callbacks_->waitForRoom(deadline);
    lock.lock();
  }
  const bool room = callbacksKeepUp && ledger_.waitUntil(lock, deadline, [&] {
    return hasRoomFor(blocked.submission.first.topic());
  });
  blockedSends_.erase(place);

  if (blocked.behindFailure) {
    const Status next = checkOrder(blocked.submission, blocked.selection);
    return next ? behindFailure(Error::Effect::kNone) : next;
  }
  if (room) return {};
  const std::string limit = describe(options_.sendTimeout);
  return Error(
      ErrorCode::kResourceExhausted,
      callbacksKeepUp
          ? fmt::format("unfinished sends have filled maxBufferedBytes ({}) for {}. Check the "
                        "broker's health or send more slowly.",
                        options_.maxBufferedBytes, limit)
          : fmt::format("the callbacks of earlier sends have been too far behind for {}.", limit));
}

PendingSend Sender::standIn(const std::string& topic, const Selection& selection,
                            Affinity affinity) const {
  PendingSend send{.affinity = affinity, .selection = selection};
  if (selection.kind != Selection::Kind::kHash) return send;
  if (const auto known = topics_.find(topic); known != topics_.end() && known->second.layout) {
    static_cast<void>(resolve(send.selection, *known->second.layout));
  }
  return send;
}

Status Sender::checkOrder(const Submission& submission, const Selection& selection) {
  if (ledger_.closed()) return shutDown();
  for (const Outgoing& message : submission.messages) {
    Status next = checkOrder(submission.first.topic(), selection, message);
    if (!next) return next;
  }
  return {};
}

Status Sender::checkOrder(const std::string& topic, const Selection& selection,
                          const Outgoing& message) {
  const auto breach = breaches_.ahead(topic, standIn(topic, selection, message.affinity));
  if (!breach || (breach->callbacksKnow && callbacks_->gate().heldByThisThread())) return {};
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
  const Lock lock(mutex_);
  const std::string& topic = message.topic();
  promise.fail(error, breaches_.add(topic, standIn(topic, selection, Affinity::of(view)), error));
}

Batch& Sender::openBatch(Series& series, const BatchKind& kind, std::size_t bodyBytes) {
  if (series.open != nullptr && series.open->accepts(kind, bodyBytes)) return *series.open;
  auto batch = std::make_unique<Batch>(series, kind);
  if (series.link != nullptr) return series.link->window.enqueue(std::move(batch));
  return *series.owner->held.emplace_back(std::move(batch));
}

void Sender::append(Batch& batch, const Submission& submission, const Selection& selection,
                    Deadline deadline) {
  for (Outgoing& message : submission.messages) {
    message.view.queue = selection.queue;
    PendingSend& send = batch.append(message.view);
    send.id = message.id;
    send.deadline = deadline;
    send.affinity = message.affinity;
    send.bodyBytes = message.bodyBytes;
    send.chargedBytes =
        sizeof(PendingSend) + send.encodedBytes + (selection.custom ? message.bodyBytes : 0);
    send.selection = selection;
    send.completion = std::move(message.completion);
    if (message.hooked && message.hooked->outlivesCall()) {
      send.chargedBytes += sizeof(HookedSend) + send.encodedBytes - message.view.body.size();
      send.hooked = std::move(message.hooked);
    }
    ledger_.enter(send);
  }
  if (submission.kind.atomic) batch.seal();
}

void Sender::failWhere(FailPredicate judge, BrokenOrders broken) {
  const auto verdict = [&](Batch& batch, PendingSend& send, Stage stage) -> Status {
    if (Status own = judge(batch, send, stage); !own) return own;
    if (!broken.contain(batch.series().topic, send)) return {};
    return behindFailure(stage == Stage::kNumbered ? Error::Effect::kUnknown
                                                   : Error::Effect::kNone);
  };
  const auto fail = [&](const Batch& batch, PendingSend& send, const Error& cause) {
    broken.add(batch.series().topic, send);
    failSend(batch.series().topic, send.take(), cause);
  };
  const auto sift = [&](Batch& batch, Stage stage) {
    for (PendingSend& send : batch.sends) {
      if (send.finished) continue;
      const Status status = verdict(batch, send, stage);
      if (status) continue;
      if (!batch.kind().atomic) {
        fail(batch, send, status.error());
        continue;
      }
      for (PendingSend& member : batch.sends) fail(batch, member, status.error());
    }
  };
  const auto siftUnsent = [&](Batches& batches, Stage stage) {
    for (const auto& batch : batches) sift(*batch, stage);
    dropFinished(batches);
  };

  for (auto& [broker, link] : links_) {
    for (const auto& batch : link.window.numbered()) sift(*batch, Stage::kNumbered);
    siftUnsent(link.window.queued(), Stage::kQueued);
  }
  for (auto& [name, topic] : topics_) siftUnsent(topic.held, Stage::kHeld);
  failBlockedSends(broken);
}

void Sender::failSend(std::string_view topic, PendingSend send, const Error& cause) {
  if (send.selection.custom) send.selection.custom->abandoned = true;
  Outcome& outcome = outcomes_.emplace_back();
  outcome.error = sendError(
      topic, send.inDoubt ? Error(cause.code(), cause.message(), Error::Effect::kUnknown) : cause);
  outcome.breach = breaches_.add(topic, send, cause);
  outcome.sends.push_back(std::move(send));
}

void Sender::failBlockedSends(const BrokenOrders& broken) {
  for (BlockedSend* blocked : blockedSends_) {
    const std::string& topic = blocked->submission.first.topic();
    for (const Outgoing& message : blocked->submission.messages) {
      blocked->behindFailure |=
          broken.contain(topic, standIn(topic, blocked->selection, message.affinity));
    }
  }
}

void Sender::expireBy(Deadline deadline) {
  if (expiry_.id != 0 && expiry_.due <= deadline + kExpiryStep) return;
  loop::cancel(expiry_);
  expiry_ = loop::runAt(deadline, [self = shared_from_this()] { self->expire(); });
}

void Sender::expire() {
  Lock lock(mutex_);
  loop::cancel(std::exchange(expiry_, {}));
  const Deadline now = Clock::now();
  Deadline next = Deadline::max();
  spoolOrFail([&](const Batch& batch, const PendingSend& send, Stage stage) -> Status {
    // One that is due may have to wait for the spool, behind a selector that has not run.
    if (send.deadline > now || spool_) next = std::min(next, send.deadline);
    return send.deadline > now ? Status() : timeout(batch, stage);
  });
  if (next != Deadline::max()) expireBy(std::max(next, now + kExpiryStep));

  for (auto& [broker, link] : links_) abandonFinished(link);
  settle(lock);
}

Error Sender::timeout(const Batch& batch, Stage stage) const {
  const std::string limit = describe(options_.sendTimeout);
  const auto unreachable = [&](const std::string& address, const Channel& channel) {
    const std::string trouble = troubleOf(channel);
    return Error(ErrorCode::kUnavailable,
                 fmt::format("no broker at {} answered within {}{}. {}.", address, limit,
                             trouble.empty() ? "" : ": " + trouble, remedyFor(channel)));
  };
  const Series& series = seriesOf(batch);
  if (const Topic& topic = *series.owner; stage != Stage::kNumbered && !topic.absentFrom.empty() &&
                                          Clock::now() - topic.absentAt < options_.sendTimeout) {
    return {ErrorCode::kTopicNotFound,
            fmt::format("broker group {} lacks the topic. Run `gantry topic create` again.",
                        wire::quoted(topic.absentFrom))};
  }
  if (stage == Stage::kHeld) {
    if (!series.owner->selecting) {
      const Status& lookup = series.owner->lastLookup;
      // The server can be reached, and has said why it has no route.
      if (!lookup && lookup.error().code() == ErrorCode::kUnavailable &&
          troubleOf(*router_->endpoints().front()).empty()) {
        return lookup.error();
      }
      return unreachable(router_->endpoint(), *router_->endpoints().front());
    }
    return {ErrorCode::kDeadlineExceeded, fmt::format("the selector took over {}.", limit)};
  }

  const Link& link = *series.link;
  const bool sent = stage == Stage::kNumbered;
  const Error::Effect effect = sent ? Error::Effect::kUnknown : Error::Effect::kNone;
  if (!sent && link.open && series.throttle && Clock::now() < series.throttle->lapsesAt) {
    return overQuota(*series.throttle);
  }
  if (link.refusal) {
    return {link.refusal->code(),
            fmt::format("it was tried for {}, and {} refused: {}", limit, addressOf(*link.channel),
                        link.refusal->message()),
            effect};
  }
  if (link.masterless && !link.open) {
    return {sent ? ErrorCode::kDeadlineExceeded : ErrorCode::kUnavailable,
            fmt::format("broker group {} has no master, and got none within {}. Check its brokers.",
                        wire::quoted(link.broker), limit),
            effect};
  }
  if (!sent && !link.open) return unreachable(addressOf(*link.channel), *link.channel);
  return {ErrorCode::kDeadlineExceeded,
          fmt::format("{} did not confirm {} within {}. Check the broker's health or raise "
                      "sendTimeout.",
                      addressOf(*link.channel), sent ? "the send" : "earlier sends", limit),
          effect};
}

void Sender::settle(Lock& lock) {
  if (!outcomes_.empty()) {
    std::vector<Outcome> outcomes = std::exchange(outcomes_, {});
    for (Outcome& outcome : outcomes) ledger_.count(outcome);
    settling_ = true;
    lock.unlock();
    logOnewayFailures(outcomes);
    for (Outcome& outcome : outcomes) wakeWaiters(outcome);
    lock.lock();
    settling_ = false;
    for (Outcome& outcome : outcomes) {
      ledger_.leave(outcome);
      if (outcome.breach) failOrderedFuture(outcome);
      if (std::ranges::any_of(outcome.sends, &PendingSend::holdsApplicationCode)) {
        callbacks_->push(std::move(outcome));
      }
    }
    lock.unlock();
    ledger_.notify();
    outcomes.clear();
    lock.lock();
  }
  for (auto& [broker, link] : links_) pump(link, lock);
}

void Sender::addTo(ProducerCounters& counters) {
  const Lock lock(mutex_);
  ledger_.addTo(counters);
  counters.failed += refused_;
}

Status Sender::flush() {
  Lock lock(mutex_);
  ledger_.waitForEarlierSends(lock, deadlineAfter(std::chrono::milliseconds::max()));
  Status status = ledger_.takeFailure();
  if (!status) breaches_.tellAll();
  lock.unlock();
  if (status && spool_) status = takeRejections();
  if (callbacks_->drain(deadlineAfter(options_.drainTimeout)) || !status) return status;
  return Error(ErrorCode::kDeadlineExceeded,
               fmt::format("all sends are stored, but their callbacks did not finish within "
                           "drainTimeout ({}).",
                           describe(options_.drainTimeout)));
}

void Sender::shutdown() {
  Lock lock(mutex_);
  ledger_.close();
  ledger_.waitForEarlierSends(lock, deadlineAfter(options_.drainTimeout));
  loop::post([this, self = shared_from_this()] {
    Lock lock(mutex_);
    spoolOrFail([](const Batch&, const PendingSend&, Stage stage) -> Status {
      if (stage != Stage::kNumbered) return shutDown();
      return Error(ErrorCode::kCancelled, "the producer was shut down before the broker answered.",
                   Error::Effect::kUnknown);
    });
    for (auto& [broker, link] : links_) {
      link.window.startEpoch();
      dropStream(link);
    }
    loop::cancel(std::exchange(expiry_, {}));
    settle(lock);
  });
  ledger_.waitForEarlierSends(lock, deadlineAfter(std::chrono::milliseconds::max()));
  lock.unlock();

  const Deadline deadline = deadlineAfter(options_.drainTimeout);
  callbacks_->drain(deadline);
  callbacks_->close(deadline);
}

}  // namespace gantry::sdk
