#include "server/broker/catalog.h"

#include <fmt/core.h>

#include "server/base/same_proto.h"
#include "server/broker/limits.h"
#include "server/broker/state/view_key.h"
#include "server/model/defaults.h"
#include "server/model/placement.h"
#include "server/model/settings.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

constexpr std::int64_t kDeletionKeptMs = 86'400'000;
/// How many queues of one group may be left to the dropped retries that have yet to fall due.
constexpr std::uint32_t kMaxRetiredRetryQueues = 1024;

/// The key of an ExpiringFact. It is in the log, so it can never change.
std::string deletedTopicKey(std::string_view name) { return keyOf("x", name); }

template <typename Settings>
Status checkAgrees(const char* kind, std::string_view name, const Settings& settings,
                   const Settings& given) {
  if (sameProto(merged(settings, given), settings)) return {};
  return Error(
      ErrorCode::kAlreadyExists,
      fmt::format("{} {} exists with other settings. Update it instead", kind, wire::quoted(name)));
}

v1::TopicSettings withQueues(std::uint32_t queues) {
  v1::TopicSettings settings;
  settings.set_queues(queues);
  return settings;
}

}  // namespace

Status checkQueue(const Topic& topic, std::uint32_t queue) {
  return checkQueue(topic.def.name(), topic.queues.size(), queue);
}

Status checkQueue(std::string_view topic, std::size_t queues, std::uint32_t queue) {
  if (queue < queues) return {};
  return invalidArgument(fmt::format("topic {} has queues 0 to {}, and no queue {}",
                                     wire::quoted(topic), queues - 1, queue));
}

Result<const Topic*> Catalog::findTopic(std::string_view name) const {
  if (const Topic* topic = context_.state.topic(name)) return topic;
  if (Status valid = wire::checkTopicName(name); !valid) return valid.error();
  return Error(ErrorCode::kTopicNotFound,
               fmt::format("topic {} does not exist", wire::quoted(name)));
}

Result<const Group*> Catalog::findGroup(std::string_view name) const {
  if (const Group* group = context_.state.group(name)) return group;
  if (Status valid = wire::checkGroupName(name.substr(0, name.find('@'))); !valid) {
    return valid.error();
  }
  return Error(ErrorCode::kGroupNotFound,
               fmt::format("group {} does not exist", wire::quoted(name)));
}

Result<const Topic*> Catalog::useTopic(std::string_view name, bool withPriorities) {
  if (const Topic* topic = context_.state.topic(name)) return topic;
  const Result<v1::TopicSettings> settings = planTopic(name, withPriorities);
  if (!settings) return settings.error();
  return &createTopic(name, *settings);
}

Result<v1::TopicSettings> Catalog::planTopic(std::string_view name, bool withPriorities) const {
  const Error missing = findTopic(name).error();
  if (missing.code() != ErrorCode::kTopicNotFound || name.starts_with(wire::kRetryPrefix)) {
    return missing;
  }
  const bool deadLetters = name.starts_with(wire::kDeadLetterPrefix);
  if (deadLetters && context_.state.group(name.substr(wire::kDeadLetterPrefix.size())) != nullptr) {
    return withQueues(1);
  }
  if (!context_.options.autoCreateTopics) {
    return Error(ErrorCode::kTopicNotFound,
                 missing.message() +
                     ", and autoCreateTopicEnable is false. Create it with `gantry topic create`");
  }
  const std::optional<record::ExpiringFact> deletion =
      context_.state.facts().find(deletedTopicKey(name));
  if (deletion && deletion->expire_time_ms() > context_.clock.nowMs()) {
    return Error(ErrorCode::kTopicNotFound,
                 fmt::format("topic {} was deleted while it had consumers, so for a day its use "
                             "does not create it. Create it with `gantry topic create`",
                             wire::quoted(name)));
  }
  v1::TopicSettings given;
  if (withPriorities) given.set_priority_levels(kDefaultPriorityLevels);
  v1::TopicSettings settings = deadLetters ? withQueues(1) : completed(given);
  const Status room = deadLetters ? checkRoomForGroupTopic(context_, name)
                                  : checkRoomForTopic(context_, name, settings.queues());
  if (!room) return room.error();
  return settings;
}

Status Catalog::checkAutoCreation(std::string_view group) const {
  if (context_.options.autoCreateGroups) return checkRoomForGroups(context_, group, 1);
  return Error(ErrorCode::kGroupNotFound,
               fmt::format("group {} does not exist, and autoCreateSubscriptionGroup is false. "
                           "Create it with `gantry group create`",
                           wire::quoted(group)));
}

Status Catalog::checkJoin(const std::string& group, const std::string& broadcast,
                          std::string_view topic) const {
  const Topic* known = context_.state.topic(topic);
  const Group* owner = context_.state.group(group);
  const Group* joined =
      broadcast.empty() ? owner : context_.state.group(wire::broadcastGroup(group, broadcast));
  if (findSubscription(joined, known) != nullptr) return {};
  const Result<v1::TopicSettings> settings =
      known != nullptr ? withQueues(known->queues.size()) : planTopic(topic);
  if (!settings) return settings.error();
  if (owner == nullptr) {
    if (Status allowed = checkAutoCreation(group); !allowed) return allowed;
  }
  if (!broadcast.empty() && joined == nullptr) {
    Status room = checkRoomForGroups(context_, wire::broadcastGroup(group, broadcast),
                                     owner == nullptr ? 2 : 1);
    if (!room) return room;
  }
  return checkRoomForSubscription(context_, topic, settings->queues());
}

Result<const Group*> Catalog::useGroup(std::string_view name, bool orderly) {
  if (Status valid = wire::checkGroupName(name); !valid) return valid.error();
  if (const Group* group = context_.state.group(name)) return group;
  if (Status allowed = checkAutoCreation(name); !allowed) return allowed.error();
  record::Group def;
  def.set_name(std::string(name));
  *def.mutable_settings() = defaultGroupSettings();
  if (orderly) def.mutable_settings()->set_orderly(true);
  return &define(std::move(def));
}

const Group& Catalog::useBroadcast(const Group& parent, const v1::Broadcast& broadcast) {
  record::Group def;
  def.set_name(wire::broadcastGroup(parent.def.name(), broadcast.name()));
  if (const Group* group = context_.state.group(def.name())) return *group;
  def.set_parent(parent.def.id());
  def.set_temporary(broadcast.temporary());
  return define(std::move(def));
}

Result<const Topic*> Catalog::putTopic(const v1::PutTopicRequest& request) {
  const std::string& name = request.name();
  if (Status valid = checkSettings(request.settings()); !valid) return valid.error();
  if (wire::isGroupTopic(name)) {
    return invalidArgument(fmt::format(
        "topic {} is named like those that the broker keeps for groups", wire::quoted(name)));
  }
  const v1::Placement& placement = request.settings().placement();
  if (request.settings().has_placement()) {
    if (Status valid = checkPlacement(placement, context_.options.brokerName); !valid) {
      return valid.error();
    }
  }
  if (request.settings().has_expire_unfinished()) {
    if (Status readable = context_.journal.requireFormat(kFormatLevel2); !readable) {
      return readable.error();
    }
  }
  Result<const Topic*> found = findTopic(name);
  if (request.mode() == v1::PUT_MODE_UPDATE) {
    return found ? updateTopic(**found, request.settings()) : found;
  }
  if (!found) {
    if (found.error().code() != ErrorCode::kTopicNotFound) return found;
    const Status room = checkRoomForTopic(context_, name, completed(request.settings()).queues());
    if (!room) return room.error();
    return &createTopic(name, request.settings());
  }
  if (!covers(placementOf(**found), placement)) {
    return Error(ErrorCode::kAlreadyExists,
                 fmt::format("topic {} exists, but not on all of these broker groups. Update it "
                             "instead",
                             wire::quoted(name)));
  }
  const Status agrees = checkAgrees("topic", name, (*found)->def.settings(), request.settings());
  return agrees ? found : agrees.error();
}

v1::Placement Catalog::placementOf(const Topic& topic) const {
  return completePlacement(topic.def.settings().placement(), context_.options.brokerName, 0);
}

v1::TopicSettings Catalog::completed(const v1::TopicSettings& given) const {
  const std::uint32_t levels = given.priority_levels();
  v1::TopicSettings defaults = withQueues(levels > 0 ? levels : context_.options.defaultQueues);
  defaults.set_ordered(false);
  defaults.set_priority_levels(0);
  defaults.set_dedup_window_ms(kDefaultDedupWindowMs);
  *defaults.mutable_placement() =
      completePlacement(given.placement(), context_.options.brokerName, context_.clock.nowMs());
  return merged(defaults, given);
}

const Topic& Catalog::createTopic(std::string_view name, const v1::TopicSettings& settings) {
  record::Topic def;
  def.set_id(context_.state.nextId());
  def.set_name(std::string(name));
  *def.mutable_settings() = completed(settings);
  def.set_initial_queues(def.settings().queues());
  define(def);
  return *context_.state.topic(def.id());
}

Result<const Topic*> Catalog::updateTopic(const Topic& topic, const v1::TopicSettings& settings) {
  record::Topic def = topic.def;
  *def.mutable_settings() = merged(def.settings(), settings);
  if (def.settings().priority_levels() != topic.def.settings().priority_levels()) {
    return invalidArgument(fmt::format("the priority levels of topic {} are fixed at creation",
                                       wire::quoted(def.name())));
  }
  if (Status valid = checkSettings(def.settings()); !valid) return valid.error();
  if (def.settings().queues() < topic.queues.size()) {
    return invalidArgument(fmt::format("topic {} has {} queues, and queues can only be added",
                                       wire::quoted(def.name()), topic.queues.size()));
  }
  const Status room =
      checkRoomForQueues(context_, topic, def.settings().queues() - topic.queues.size());
  if (!room) return room.error();
  if (settings.has_placement()) {
    Result<v1::Placement> placement = updatePlacement(placementOf(topic), settings.placement());
    if (!placement) return placement.error();
    placement->DiscardUnknownFields();
    *def.mutable_settings()->mutable_placement() = std::move(*placement);
  }
  if (def.settings().queues() > topic.queues.size() && def.selected()) {
    record::Topic::Barrier& barrier = *def.add_barriers();
    for (const QueueIndex& queue : topic.queues) barrier.add_ends(queue.end());
  }
  define(def);
  return &topic;
}

Result<const Group*> Catalog::putGroup(const v1::PutGroupRequest& request) {
  if (Status valid = wire::checkGroupName(request.name()); !valid) return valid.error();
  if (Status valid = checkSettings(request.settings()); !valid) return valid.error();
  Result<const Group*> found = findGroup(request.name());
  const bool updates = request.mode() == v1::PUT_MODE_UPDATE;
  if (updates && !found) return found;
  if (!updates && found) {
    v1::GroupSettings settings = (*found)->def.settings();
    settings.set_orderly(settings.orderly());
    const Status agrees = checkAgrees("group", request.name(), settings, request.settings());
    return agrees ? found : agrees.error();
  }
  if (Status room = checkRoomForGroups(context_, request.name(), found ? 0 : 1); !room) {
    return room.error();
  }
  record::Group def = found ? (*found)->def : record::Group();
  def.set_name(request.name());
  *def.mutable_settings() =
      merged(found ? def.settings() : defaultGroupSettings(), request.settings());
  return &define(std::move(def));
}

void Catalog::deleteTopic(const Topic& topic, bool inUse) {
  RecordBuilder builder(context_.state);
  builder.change.add_deleted_topics(topic.def.id());
  const std::string key = deletedTopicKey(topic.def.name());
  if (inUse && topic.def.name() != wire::kTraceTopic) {
    builder.remember(key, context_.clock.afterMs(kDeletionKeptMs));
  } else if (context_.state.facts().find(key)) {
    builder.change.add_forgotten_facts(key);
  }
  context_.journal.write(builder);
}

void Catalog::deleteGroup(const Group& group) {
  RecordBuilder builder(context_.state);
  for (const Group* one : context_.state.family(group)) {
    builder.change.add_deleted_groups(one->def.id());
    if (const Topic* retries = context_.state.retriesOf(*one)) {
      builder.change.add_deleted_topics(retries->def.id());
    }
  }
  context_.journal.write(builder);
}

const Subscription& Catalog::subscribe(const Group& group, const Topic& topic,
                                       const StartSeek& start, bool byOffset) {
  if (const Subscription* known = findSubscription(&group, &topic)) return *known;
  RecordBuilder builder(context_.state);
  record::Subscription& def = *builder.change.add_subscriptions();
  def.set_group(group.def.id());
  def.set_topic(topic.def.id());
  def.set_order(v1::ORDER_NONE);
  def.set_by_offset(byOffset);
  def.set_start_time_ms(start.timeMs());
  for (std::int32_t lane = 0; lane < std::ssize(topic.queues); ++lane) {
    const std::uint64_t offset = start.offsetIn(topic, lane);
    if (offset != 0) builder.addProgress(def, lane, offset);
  }
  context_.journal.write(builder);
  return group.subscriptions.at(topic.def.id());
}

const Topic& Catalog::retryTopic(const Subscription& subscription) {
  if (const Topic* topic = context_.state.topic(subscription.def.retry_topic())) return *topic;
  const Group& group = *context_.state.group(subscription.def.group());
  const Topic& topic = groupTopic(wire::kRetryPrefix, group);
  const std::uint32_t queue = idleRetryQueue(group, topic);
  RecordBuilder builder(context_.state);
  record::Subscription& def = *builder.change.add_subscriptions() = subscription.def;
  def.set_retry_topic(topic.def.id());
  def.set_retry_queue(queue);
  if (const std::uint64_t end = topic.queues[queue].end(); end > 0) {
    builder.addProgress(def, wire::kRetryLane, end);
  }
  context_.journal.write(builder);
  return topic;
}

Result<std::uint32_t> Catalog::quietRetryQueue(const Subscription& subscription) {
  const Topic& retries = retryTopic(subscription);
  const auto awaited = [&](std::uint32_t queue) {
    return context_.state.holds().count(record::Hold::RETRY, retries.def.id(), queue) > 0;
  };
  if (!awaited(subscription.def.retry_queue())) return subscription.def.retry_queue();
  const Group& group = *context_.state.group(subscription.def.group());
  std::size_t busy = 0;
  for (std::uint32_t queue = 0; queue < retries.queues.size(); ++queue)
    busy += awaited(queue) ? 1 : 0;
  if (busy >= group.subscriptions.size() + kMaxRetiredRetryQueues) {
    return Error(
        ErrorCode::kResourceExhausted,
        fmt::format("{} resets of group {} have dropped retries that have yet to fall due, "
                    "so nothing was moved. Reset single queues, which keeps the retries",
                    kMaxRetiredRetryQueues, wire::quoted(group.def.name())));
  }
  return idleRetryQueue(group, retries);
}

std::uint32_t Catalog::idleRetryQueue(const Group& group, const Topic& retries) {
  const std::uint32_t queues = retries.queues.size();
  std::vector<bool> taken(queues);
  for (const auto& [topic, subscription] : group.subscriptions) {
    if (subscription.def.retry_topic() == retries.def.id())
      taken[subscription.def.retry_queue()] = true;
  }
  for (std::uint32_t queue = 0; queue < queues; ++queue) {
    if (!taken[queue] &&
        context_.state.holds().count(record::Hold::RETRY, retries.def.id(), queue) == 0) {
      return queue;
    }
  }
  record::Topic grown = retries.def;
  grown.mutable_settings()->set_queues(queues + 1);
  define(grown);
  return queues;
}

const Topic& Catalog::deadLetterTopic(const Group& group) {
  return groupTopic(wire::kDeadLetterPrefix, context_.state.owner(group));
}

const Topic& Catalog::groupTopic(std::string_view prefix, const Group& group) {
  const std::string name = std::string(prefix) + group.def.name();
  const Topic* topic = context_.state.topic(name);
  return topic != nullptr ? *topic : createTopic(name, withQueues(1));
}

void Catalog::define(const record::Topic& def) {
  RecordBuilder builder(context_.state);
  *builder.change.add_topics() = def;
  context_.journal.write(builder);
}

void Catalog::define(const record::Subscription& def) {
  RecordBuilder builder(context_.state);
  *builder.change.add_subscriptions() = def;
  context_.journal.write(builder);
}

const Group& Catalog::define(record::Group def) {
  if (def.id() == 0) def.set_id(context_.state.nextId());
  const std::uint32_t id = def.id();
  RecordBuilder builder(context_.state);
  *builder.change.add_groups() = std::move(def);
  context_.journal.write(builder);
  return *context_.state.group(id);
}

}  // namespace gantry::broker
