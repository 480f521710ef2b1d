#include "sdk/src/producer/selection.h"
#include "sdk/src/producer/sender.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

/// A broker may contradict a route for a while before the name server learns of the change.
constexpr std::chrono::milliseconds kPauseBetweenLookups(20);

/// The broker group that messages which stay together must go to, if any. Resolves `selection`.
template <typename Messages>
Result<std::optional<std::uint32_t>> tiedGroup(const TopicLayout& layout, Selection& selection,
                                               const Messages& messages) {
  if (!selection) return layout.groupOf(messages);
  const Result<std::uint32_t> group = resolve(selection, layout);
  if (!group) return group.error();
  return *group;
}

/// Sends that may go anywhere are held to the first group's limits.
Status checkFit(const TopicLayout& layout, std::span<PendingSend> unit, std::size_t batchBytes) {
  const auto tied = tiedGroup(layout, unit[0].selection, unit);
  if (!tied) return tied.error();
  const auto largest = std::ranges::max_element(unit, {}, &PendingSend::bodyBytes);
  return layout.checkLimits(tied->value_or(0), largest->bodyBytes, batchBytes);
}

}  // namespace

Result<Sender::Topic*> Sender::findTopic(const Message& message) {
  if (const auto known = topics_.find(message.topic()); known != topics_.end()) {
    return &known->second;
  }
  if (Status valid = wire::checkTopicName(message.topic()); !valid) return valid.error();
  Topic& topic = topics_[message.topic()];
  topic.topic = message.topic();
  topic.owner = &topic;
  topic.withPriorities = message.priority().has_value();
  return &topic;
}

std::shared_ptr<const std::vector<MessageQueue>> Sender::queuesOf(Topic& topic) {
  if (topic.layout && !topic.queues) {
    topic.queues = std::make_shared<std::vector<MessageQueue>>(topic.layout->queues(topic.topic));
  }
  return topic.queues;
}

void Sender::selectOnThisThread(const Message& message, CustomSelection& custom) {
  Lock lock(mutex_);
  const auto topic = topics_.find(message.topic());
  if (topic == topics_.end() || ledger_.closed()) return;
  const auto queues = queuesOf(topic->second);
  lock.unlock();
  if (!queues) return;
  custom.choice = runSelector(custom, *queues);
  custom.queuesSeen = queues->size();
}

Sender::Series* Sender::place(Topic& topic, const Submission& submission, Selection& selection,
                              Deadline now) {
  const Result<std::optional<std::uint32_t>> tied =
      tiedGroup(*topic.layout, selection, submission.messages);
  if (!tied) return nullptr;
  const std::uint32_t group =
      *tied ? **tied : spread(topic, submission.kind, submission.messages[0].view.body.size(), now);
  std::size_t largest = 0;
  std::size_t total = 0;
  for (const Outgoing& message : submission.messages) {
    largest = std::max<std::size_t>(largest, message.bodyBytes);
    if (submission.kind.atomic) total += message.maxEncodedBytes();
  }
  return topic.layout->checkLimits(group, largest, total) ? topic.shares[group] : nullptr;
}

void Sender::lookUp(Topic& topic) {
  topic.stale = true;
  if (std::exchange(topic.lookingUp, true)) return;
  loop::runAt(
      topic.nextLookup, event([this, &topic] {
        router_->forget(topic.topic);
        router_->lookupAsync(
            {.topic = topic.topic, .create = true, .createWithPriorities = topic.withPriorities},
            deadlineAfter(std::min(options_.requestTimeout, options_.sendTimeout)),
            event([this, &topic](const Result<Routes>& routes) {
              onLookedUp(topic, routes.status());
            }));
      }));
}

void Sender::onLookedUp(Topic& topic, const Status& status) {
  topic.lookingUp = false;
  topic.lastLookup = status;
  topic.nextLookup = deadlineAfter(kPauseBetweenLookups);
  const Status adopted = status ? adoptRoutes(topic) : status;
  if (adopted) {
    topic.stale = false;
    return release(topic);
  }

  const Error& error = adopted.error();
  if (error.code() == ErrorCode::kUnavailable || error.code() == ErrorCode::kDeadlineExceeded) {
    // The sends have deadlines of their own.
    if (!topic.held.empty()) return lookUp(topic);
  } else {
    failWhere([&](const Batch& batch, const PendingSend&, Stage) {
      return &batch.series() == &topic ? Status(error) : Status();
    });
  }
  if (!topic.layout) topics_.erase(std::string(topic.topic));
}

void Sender::onRoutesChanged(const std::string& name) {
  const auto found = topics_.find(name);
  if (found == topics_.end() || !found->second.layout) return;
  if (!adoptRoutes(found->second)) found->second.stale = true;
}

// A report or an answer may have been overtaken, so this asks the router what holds now.
Status Sender::adoptRoutes(Topic& topic) {
  Routes routes = router_->cached(topic.topic);
  if (!routes) return Error(ErrorCode::kUnavailable, "the topic has just been deleted.");
  if (routes == topic.routes) return {};
  Result<TopicLayout> layout = TopicLayout::make(*routes);
  if (!layout) return layout.error();
  if (!topic.layout) topic.turn = randomNumber();
  topic.turn %= routes->size();
  topic.routes = std::move(routes);
  topic.layout = std::move(*layout);
  topic.queues.reset();
  topic.shares.clear();
  for (const Route& route : topic.layout->routes()) {
    Link& link = follow(route);
    Series& share = topic.series[&link];
    share.topic = topic.topic;
    share.owner = &topic;
    share.link = &link;
    share.queueCount = route.queues;
    share.open = nullptr;  // One batch must not mix choices from two routes.
    topic.shares.push_back(&share);
  }
  return {};
}

/// Has the pool run the custom selectors that have not seen this route. False if there are none.
bool Sender::startSelecting(Topic& topic) {
  std::vector<std::shared_ptr<CustomSelection>> waiting;
  for (const auto& batch : topic.held) {
    for (const PendingSend& send : batch->sends) {
      const auto& custom = send.selection.custom;
      if (custom && custom->queuesSeen != topic.layout->queueCount() &&
          (waiting.empty() || waiting.back() != custom)) {
        waiting.push_back(custom);
      }
    }
  }
  if (waiting.empty()) return false;
  topic.selecting = true;
  pool::post([this, self = shared_from_this(), &topic, waiting = std::move(waiting),
              queues = queuesOf(topic)] {
    for (const auto& custom : waiting) {
      const Gate::Pass pass(callbacks_->gate());
      if (!pass) return;
      Lock lock(mutex_);
      if (custom->abandoned) continue;
      lock.unlock();
      Result<std::uint32_t> choice = runSelector(*custom, *queues);
      lock.lock();
      custom->choice = std::move(choice);
      custom->queuesSeen = queues->size();
    }
    loop::post(event([this, &topic] {
      topic.selecting = false;
      release(topic);
    }));
  });
  return true;
}

void Sender::refuseMisfits(Topic& topic) {
  std::unordered_map<std::uint64_t, Error> refusals;  // By serial.
  for (const auto& batch : topic.held) {
    batch->forEachUnit([&](std::span<PendingSend> unit, std::string_view bytes) {
      if (unit[0].awaitsSelector()) return;
      const Status fits = checkFit(*topic.layout, unit, batch->kind().atomic ? bytes.size() : 0);
      if (!fits) refusals.emplace(unit[0].serial, fits.error());
    });
  }
  // failWhere() visits every topic, which a producer with thousands cannot afford for each.
  if (!refusals.empty()) {
    failWhere([&](const Batch&, const PendingSend& send, Stage) {
      const auto refusal = refusals.find(send.serial);
      return refusal == refusals.end() ? Status() : Status(refusal->second);
    });
  }
}

void Sender::release(Topic& topic) {
  if (topic.held.empty() || topic.selecting) return;
  if (!topic.routed()) return lookUp(topic);
  if (startSelecting(topic)) return;
  refuseMisfits(topic);
  if (behindSpool(topic)) return steerBySpoolSoon();

  const TopicLayout& layout = *topic.layout;
  const Deadline now = Clock::now();
  for (const auto& batch : std::exchange(topic.held, {})) {
    moveSends(*batch, [&](std::span<PendingSend> unit) {
      const std::optional<std::uint32_t> tied = *tiedGroup(layout, unit[0].selection, unit);
      for (PendingSend& send : unit.subspan(1)) send.selection = unit[0].selection;
      return topic.shares[tied ? *tied : spread(topic, batch->kind(), unit[0].encodedBytes, now)];
    });
  }
}

void Sender::moveSends(Batch& batch, Mover mover) {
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

}  // namespace gantry::sdk
