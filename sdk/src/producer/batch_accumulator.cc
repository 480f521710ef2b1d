#include "sdk/src/producer/batch_accumulator.h"

#include "wire/rules.h"

namespace gantry::sdk {
namespace {

/// A send that expired on its way would have an unknown outcome, so its turn must come this early.
constexpr std::chrono::milliseconds kLongestMargin{250};

}  // namespace

Error behindFailure(Error::Effect effect) {
  return {ErrorCode::kOutOfSequence, "an earlier send with the same message group or queue failed.",
          effect};
}

Error Throttle::errorAt(Deadline now) const {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(clearAt - now);
  return Error(cause).setRetryAfter(std::max(left, std::chrono::milliseconds(1)));
}

Result<TopicState*> BatchAccumulator::findTopic(const Message& message) {
  if (const auto known = topics.find(message.topic()); known != topics.end()) {
    return &known->second;
  }
  if (Status valid = wire::checkTopicName(message.topic()); !valid) return valid.error();
  TopicState& topic = topics[message.topic()];
  topic.unrouted.topic = message.topic();
  topic.unrouted.owner = &topic;
  topic.withPriorities = message.priority().has_value();
  return &topic;
}

bool BatchAccumulator::hasRoomFor(const std::string& topic) const {
  if (ledger.hasRoom()) return true;
  // A throttled topic's backlog may have filled the buffer, and the others must get past it.
  const Deadline now = context_.runtime.now();
  if (now >= throttledUntil || !ledger.hasSpareRoom()) return false;
  const auto known = topics.find(topic);
  return known == topics.end() || now >= known->second.throttledUntil;
}

Status BatchAccumulator::checkWait(const Series& share, Deadline deadline) const {
  const auto margin = std::min(context_.options.sendTimeout / 4, kLongestMargin);
  if (share.throttle->clearAt <= deadline - margin) return {};
  return share.throttle->errorAt(context_.runtime.now());
}

Batch& BatchAccumulator::openBatch(Series& series, const BatchKind& kind, std::size_t bodyBytes) {
  if (series.open != nullptr && series.open->accepts(kind, bodyBytes)) return *series.open;
  auto batch = std::make_unique<Batch>(series, kind);
  if (series.window != nullptr) return series.window->enqueue(std::move(batch));
  return *series.owner->held.emplace_back(std::move(batch));
}

void BatchAccumulator::append(Batch& batch, const Submission& submission,
                              const Selection& selection, Deadline deadline) {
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
    ledger.enter(send);
  }
  if (submission.kind.atomic) batch.seal();
}

void BatchAccumulator::moveSends(Batch& batch, Mover mover) {
  batch.forEachUnit([&](std::span<PendingSend> unit, std::string_view bytes) {
    Series* const share = mover(unit);
    if (share == nullptr) return;
    Batch& target = openBatch(*share, batch.kind(), bytes.size());
    if (unit[0].selection) target.selectorQueues = share->queueCount;
    for (PendingSend& send : unit) {
      target.adopt(send.take(), bytes.substr(0, send.encodedBytes));
      bytes.remove_prefix(send.encodedBytes);
    }
    if (batch.kind().atomic) target.seal();
  });
}

void BatchAccumulator::failWhere(FailPredicate fails, BrokenOrders broken) {
  const auto verdict = [&](Batch& batch, PendingSend& send, Stage stage) -> Status {
    if (Status own = fails(batch, send, stage); !own) return own;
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

  for (auto& [broker, window] : windows) {
    for (const auto& batch : window.numbered()) sift(*batch, Stage::kNumbered);
    siftUnsent(window.queued(), Stage::kQueued);
  }
  for (auto& [name, topic] : topics) siftUnsent(topic.held, Stage::kHeld);
  failBlockedSends(broken);
}

void BatchAccumulator::failSend(std::string_view topic, PendingSend send, const Error& cause) {
  if (send.selection.custom) send.selection.custom->abandoned = true;
  Outcome& outcome = outcomes.emplace_back();
  outcome.error = sendError(
      topic, send.inDoubt ? Error(cause.code(), cause.message(), Error::Effect::kUnknown) : cause);
  outcome.breach = breaches.add(topic, send, cause);
  outcome.sends.push_back(std::move(send));
}

void BatchAccumulator::failBlockedSends(const BrokenOrders& broken) {
  for (BlockedSend* blocked : blockedSends) {
    const std::string& topic = blocked->submission.first.topic();
    for (const Outgoing& message : blocked->submission.messages) {
      blocked->behindFailure |=
          broken.contain(topic, placeholder(topic, blocked->selection, message.affinity));
    }
  }
}

PendingSend BatchAccumulator::placeholder(const std::string& topic, const Selection& selection,
                                          Affinity affinity) const {
  PendingSend send{.affinity = affinity, .selection = selection};
  if (selection.kind != Selection::Kind::kHash) return send;
  if (const auto known = topics.find(topic); known != topics.end() && known->second.layout) {
    static_cast<void>(resolve(send.selection, *known->second.layout));
  }
  return send;
}

}  // namespace gantry::sdk
