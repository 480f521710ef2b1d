#include "server/broker/retention/log_holders.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <span>
#include <vector>

namespace gantry::broker {
namespace {

constexpr std::size_t kMaxNamedHolders = 10;

/// By queue, the topic's first offsets after the oldest segment.
std::span<const std::uint64_t> endsInOldestSegment(const BrokerContext& context,
                                                   std::uint32_t topic) {
  const auto ends = context.oldest.ends.find(topic);
  return ends == context.oldest.ends.end() ? std::span<const std::uint64_t>() : ends->second;
}

std::optional<std::int32_t> firstHeldLane(const BrokerContext& context,
                                          const Subscription& subscription, std::int32_t from) {
  const Topic* topic = context.state.topic(subscription.def.topic());
  if (context.state.group(subscription.def.group())->def.temporary() ||
      topic->def.name() == wire::kTraceTopic || expiresUnfinished(context.options, topic)) {
    return std::nullopt;
  }
  const auto ends = endsInOldestSegment(context, subscription.def.topic());
  const auto retryEnds = endsInOldestSegment(context, subscription.def.retry_topic());
  // While the segment's ends are not known, each lane's own end is used.
  const auto endOf = [&](std::int32_t lane) -> std::uint64_t {
    if (!context.oldest.known) {
      const QueueIndex* queue = context.state.queue(subscription, lane);
      return queue == nullptr ? 0 : queue->end();
    }
    const bool retries = lane == wire::kRetryLane;
    const std::size_t queue = retries ? subscription.def.retry_queue() : lane;
    const auto known = retries ? retryEnds : ends;
    return queue < known.size() ? known[queue] : 0;
  };
  for (std::int32_t lane = from; lane < std::ssize(subscription.cursors); ++lane) {
    if (subscription.cursor(lane).oldestUnfinished() < endOf(lane)) return lane;
  }
  return std::nullopt;
}

}  // namespace

bool expiresUnfinished(const Options& options, const Topic* topic) {
  return topic != nullptr && topic->def.settings().has_expire_unfinished()
             ? topic->def.settings().expire_unfinished()
             : options.expireUnfinished;
}

std::optional<HeldLane> findHeldLane(const BrokerContext& context, const HeldLane& from) {
  const auto& groups = context.state.groups();
  for (auto group = groups.lower_bound(from.group); group != groups.end(); ++group) {
    const auto& subscriptions = group->second.subscriptions;
    const bool resumes = group->first == from.group;
    for (auto each = subscriptions.lower_bound(resumes ? from.topic : 0);
         each != subscriptions.end(); ++each) {
      const std::int32_t start =
          resumes && each->first == from.topic ? from.lane : wire::kRetryLane;
      if (const auto lane = firstHeldLane(context, each->second, start)) {
        return HeldLane{group->first, each->first, *lane};
      }
    }
  }
  return std::nullopt;
}

bool holdsLogPastAge(const BrokerContext& context, const Subscription& subscription) {
  return context.oldest.heldPastAge &&
         firstHeldLane(context, subscription, wire::kRetryLane).has_value();
}

bool takeRoomToMoveOut(const BrokerContext& context, store::Location message,
                       std::size_t pendingBytes) {
  // Each message is written now, and again when it falls due or is carried forward.
  const std::uint64_t bytes = pendingBytes + message.size;
  if (context.journal.checkRoom(Claim::kCopy, 2 * bytes)) return true;
  if (!context.oldest.heldPastAge ||
      raw(message.offset) >= context.state.segments()[1].log_offset() ||
      context.oldest.movedOutBytes > context.journal.space().reserveBytes() / 8 ||
      !context.journal.hasRoom(Claim::kLease, bytes)) {
    return false;
  }
  context.oldest.movedOutBytes += message.size;
  return true;
}

std::string describeHolders(const BrokerContext& context) {
  std::vector<std::string> names;
  std::optional<HeldLane> held = findHeldLane(context);
  for (; held && names.size() < kMaxNamedHolders;
       held = findHeldLane(context, {held->group, held->topic + 1})) {
    names.push_back(fmt::format("group {} in topic {}",
                                wire::quoted(context.state.group(held->group)->def.name()),
                                wire::quoted(context.state.topic(held->topic)->def.name())));
  }
  if (names.empty()) return "";
  return fmt::format(
      "The oldest messages are unfinished by {}{}. Consume them, or give them up with `gantry "
      "group reset`, `gantry group delete` or `gantry topic update --expire-unfinished`",
      fmt::join(names, ", "), held ? " and others" : "");
}

}  // namespace gantry::broker
