#include "sdk/src/producer/topic_resolver.h"

#include <fmt/format.h>

#include <algorithm>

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

std::shared_ptr<const std::vector<MessageQueue>> TopicResolver::queuesOf(TopicState& topic) {
  if (topic.layout && !topic.queues) {
    topic.queues = std::make_shared<std::vector<MessageQueue>>(topic.layout->queues(topic.name()));
  }
  return topic.queues;
}

void TopicResolver::selectOnThisThread(const Message& message, CustomSelection& custom) {
  Runtime::Lock lock(context_.mutex);
  const auto topic = batches_.topics.find(message.topic());
  if (topic == batches_.topics.end() || batches_.ledger.closed()) return;
  const auto queues = queuesOf(topic->second);
  lock.unlock();
  if (!queues) return;
  custom.choice = runSelector(custom, *queues);
  custom.queuesSeen = queues->size();
}

Series* TopicResolver::place(TopicState& topic, const Submission& submission, Selection& selection,
                             Deadline now) {
  const Result<std::optional<std::uint32_t>> tied =
      tiedGroup(*topic.layout, selection, submission.messages);
  if (!tied) return nullptr;
  const std::uint32_t group =
      *tied ? **tied
            : brokers_.spread(topic, submission.kind, submission.messages[0].view.body.size(), now);
  std::size_t largest = 0;
  std::size_t total = 0;
  for (const Outgoing& message : submission.messages) {
    largest = std::max<std::size_t>(largest, message.bodyBytes);
    if (submission.kind.atomic) total += message.maxEncodedBytes();
  }
  return topic.layout->checkLimits(group, largest, total) ? topic.shares[group] : nullptr;
}

void TopicResolver::lookUp(TopicState& topic) {
  topic.stale = true;
  if (std::exchange(topic.lookingUp, true)) return;
  context_.runtime.runAt(topic.nextLookup, context_.event([this, &topic] {
    context_.router->forget(topic.name());
    context_.router->lookupAsync(
        {.topic = topic.name(), .create = true, .createWithPriorities = topic.withPriorities},
        context_.runtime.deadlineAfter(
            std::min(context_.options.requestTimeout, context_.options.sendTimeout)),
        context_.event(
            [this, &topic](const Result<Routes>& routes) { onLookedUp(topic, routes.status()); }));
  }));
}

void TopicResolver::onLookedUp(TopicState& topic, const Status& status) {
  topic.lookingUp = false;
  topic.lastLookup = status;
  topic.nextLookup = context_.runtime.deadlineAfter(kPauseBetweenLookups);
  const Status adopted = status ? adoptRoutes(topic) : status;
  if (adopted) {
    topic.stale = false;
    return release(topic);
  }

  const Error& error = adopted.error();
  if (isUnanswered(error)) {
    // The sends have deadlines of their own.
    if (!topic.held.empty()) return lookUp(topic);
  } else {
    batches_.failWhere([&](const Batch& batch, const PendingSend&, Stage) {
      return &batch.series() == &topic.unrouted ? Status(error) : Status();
    });
  }
  if (!topic.layout) batches_.topics.erase(std::string(topic.name()));
}

void TopicResolver::onRoutesChanged(const std::string& name) {
  const auto found = batches_.topics.find(name);
  if (found == batches_.topics.end() || !found->second.layout) return;
  if (!adoptRoutes(found->second)) found->second.stale = true;
}

// A report or an answer may have been overtaken, so this asks the router what holds now.
Status TopicResolver::adoptRoutes(TopicState& topic) {
  Routes routes = context_.router->cached(topic.name());
  if (!routes) return Error(ErrorCode::kUnavailable, "the topic has just been deleted.");
  if (routes == topic.routes) return {};
  Result<TopicLayout> layout = TopicLayout::make(*routes);
  if (!layout) return layout.error();
  if (!topic.layout) topic.turn = context_.runtime.randomNumber();
  topic.turn %= routes->size();
  topic.routes = std::move(routes);
  topic.layout = std::move(*layout);
  topic.queues.reset();
  topic.shares.clear();
  for (const Route& route : topic.layout->routes()) {
    BrokerConnection& connection = brokers_.follow(route);
    Series& share = topic.series[route.broker];
    share.topic = topic.name();
    share.owner = &topic;
    share.connection = &connection;
    share.window = &connection.window;
    share.queueCount = route.queues;
    share.open = nullptr;  // One batch must not mix choices from two routes.
    topic.shares.push_back(&share);
  }
  return {};
}

/// Has the pool run the custom selectors that have not seen this route. False if there are none.
bool TopicResolver::startSelecting(TopicState& topic) {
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
  context_.runtime.postToPool([this, self = context_.shared_from_this(), &topic,
                               waiting = std::move(waiting), queues = queuesOf(topic)] {
    for (const auto& custom : waiting) {
      const Gate::Pass pass(context_.callbacks->gate());
      if (!pass) return;
      Runtime::Lock lock(context_.mutex);
      if (custom->abandoned) continue;
      lock.unlock();
      Result<std::uint32_t> choice = runSelector(*custom, *queues);
      lock.lock();
      custom->choice = std::move(choice);
      custom->queuesSeen = queues->size();
    }
    context_.runtime.post(context_.event([this, &topic] {
      topic.selecting = false;
      release(topic);
    }));
  });
  return true;
}

void TopicResolver::failInvalidSends(TopicState& topic) {
  std::unordered_map<std::uint64_t, Error> refusals;  // By serial.
  for (const auto& batch : topic.held) {
    batch->forEachUnit([&](std::span<PendingSend> unit, std::string_view bytes) {
      if (unit[0].awaitsSelector()) return;
      const Status fits = checkFit(*topic.layout, unit, batch->kind().atomic ? bytes.size() : 0);
      if (!fits) refusals.emplace(unit[0].serial, fits.error());
    });
  }
  // failWhere() visits every topic, which a producer with thousands cannot afford for
  // each.
  if (!refusals.empty()) {
    batches_.failWhere([&](const Batch&, const PendingSend& send, Stage) {
      const auto refusal = refusals.find(send.serial);
      return refusal == refusals.end() ? Status() : Status(refusal->second);
    });
  }
}

void TopicResolver::release(TopicState& topic) {
  if (topic.held.empty() || topic.selecting) return;
  if (!topic.routed()) return lookUp(topic);
  if (startSelecting(topic)) return;
  failInvalidSends(topic);
  if (context_.holds.blocksTopic(topic.name())) return onBehindSpool_();

  const TopicLayout& layout = *topic.layout;
  const Deadline now = context_.runtime.now();
  for (const auto& batch : std::exchange(topic.held, {})) {
    BatchAccumulator::moveSends(*batch, [&](std::span<PendingSend> unit) {
      const std::optional<std::uint32_t> tied = *tiedGroup(layout, unit[0].selection, unit);
      for (PendingSend& send : unit.subspan(1)) send.selection = unit[0].selection;
      return topic
          .shares[tied ? *tied : brokers_.spread(topic, batch->kind(), unit[0].encodedBytes, now)];
    });
  }
}

void TopicResolver::releaseUnblocked() {
  for (auto& [name, topic] : batches_.topics) {
    if (!topic.held.empty() && !context_.holds.blocksTopic(name)) release(topic);
  }
}

Error TopicResolver::explainTimeout(const TopicState& topic) const {
  const std::chrono::milliseconds limit = context_.options.sendTimeout;
  if (topic.selecting) {
    return {ErrorCode::kDeadlineExceeded,
            fmt::format("the selector took over {}.", describe(limit))};
  }
  const Channel& server = *context_.router->endpoints().front();
  const Status& lookup = topic.lastLookup;
  // The server can be reached, and has said why it has no route.
  if (!lookup && lookup.error().code() == ErrorCode::kUnavailable && server.trouble().empty()) {
    return lookup.error();
  }
  return noAnswerFrom(context_.router->endpoint(), server, limit);
}

}  // namespace gantry::sdk
