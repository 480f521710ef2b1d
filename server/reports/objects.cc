#include "server/reports/objects.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "server/text/values.h"
#include "wire/rules.h"

namespace gantry::inline reports {
namespace {

void addLabels(const ReceivedMessage& message, JsonObject& object) {
  const std::vector<std::string_view> keys = message.keys();
  JsonObject properties;
  for (const auto& [name, value] : message.properties()) properties.add(name, value);
  object.add("tag", message.tag());
  object.add("keys", std::vector<std::string>(keys.begin(), keys.end()));
  object.add("properties", properties);
  if (!message.messageGroup().empty()) object.add("message_group", message.messageGroup());
  if (!message.dedupKey().empty()) object.add("dedup_key", message.dedupKey());
  if (const auto priority = message.priority()) object.add("priority", *priority);
}

void addCounts(const SubscriptionInfo& counts, JsonObject& object) {
  object.add("lag", counts.lag).add("in_flight", counts.inFlight).add("retrying", counts.retrying);
  object.add("expired", counts.expired).add("member_count", counts.memberCount);
  object.add("passed_over", counts.passedOver).add("holds_log", counts.holdsLog);
}

JsonObject filterJson(const AbsentFilter& filter) {
  JsonObject object;
  if (filter.sql.empty()) {
    object.add("tags", filter.tags.empty() ? "*" : filter.tags);
  } else {
    object.add("sql", filter.sql);
  }
  if (filter.droppedTime) object.add("dropped_time_ms", epochMs(*filter.droppedTime));
  return object;
}

void addDetail(const SubscriptionInfo& subscription, JsonObject& object) {
  if (subscription.oldestTime) object.add("oldest_time_ms", epochMs(*subscription.oldestTime));
  std::vector<JsonObject> queues;
  for (const auto& [offset, end, lag, id, broker] : subscription.queues) {
    JsonObject& entry = queues.emplace_back().add("queue", id).add("offset", offset);
    entry.add("end", end).add("lag", lag).add("broker", broker);
  }
  std::vector<JsonObject> members;
  for (const SubscriptionInfo::Member& member : subscription.members) {
    JsonObject& entry = members.emplace_back().add("name", member.name);
    if (!member.tags.empty()) entry.add("tags", member.tags);
    if (!member.sql.empty()) entry.add("sql", member.sql);
    entry.add("in_flight", member.inFlight);
  }
  std::vector<JsonObject> blocked;
  for (const SubscriptionInfo::BlockedKey& key : subscription.blockedKeys) {
    JsonObject& entry = blocked.emplace_back().add("message_group", key.messageGroup);
    entry.add("queue", key.queue).add("offset", key.offset).add("id", key.messageId);
    entry.add("attempts", key.attempts).add("waiting", key.waiting);
    entry.add("last_error", key.lastError).add("broker", key.broker);
  }
  object.add("queues", queues).add("members", members).add("blocked_keys", blocked);
}

}  // namespace

JsonObject& addContent(const ReceivedMessage& message, JsonObject& object,
                       std::size_t maxBodyBytes) {
  object.add("id", message.id()).add("topic", message.topic());
  object.add("broker", message.broker());
  addLabels(message, object);
  object.add("born_time_ms", epochMs(message.bornTime()));
  if (!message.bornHost().empty()) object.add("born_host", message.bornHost());
  object.add("store_time_ms", epochMs(message.storeTime()));
  if (const auto due = message.dueTime()) object.add("due_time_ms", epochMs(*due));
  if (!message.transactionId().empty()) object.add("transaction_id", message.transactionId());
  if (const auto origin = message.origin()) {
    object.add("origin", JsonObject()
                             .add("topic", origin->topic)
                             .add("queue", origin->queue)
                             .add("offset", origin->offset)
                             .add("attempts", origin->attempts)
                             .add("last_error", origin->lastError));
  }
  if (!message.traceContext().empty()) object.add("traceparent", message.traceContext());
  std::string_view body = message.body();
  const bool isText = wire::isUtf8(body);
  if (body.size() > maxBodyBytes) {
    object.add("body_bytes", body.size()).add("body_cut", true);
    body = body.substr(0, maxBodyBytes);
    while (isText && !wire::isUtf8(body)) body.remove_suffix(1);
  }
  if (isText) return object.add("body", body);
  return object.add("body_base64", absl::Base64Escape({body.data(), body.size()}));
}

JsonObject messageJson(const ReceivedMessage& message, std::size_t maxBodyBytes) {
  JsonObject object;
  addContent(message, object, maxBodyBytes).add("queue", message.queue());
  return object.add("offset", message.offset()).add("attempt", message.attempt());
}

JsonObject deadLetterJson(const FoundMessage& found, std::size_t maxBodyBytes) {
  JsonObject object = messageJson(found.message, maxBodyBytes);
  if (!found.bodyError.empty()) object.add("body_error", found.bodyError);
  return object.add("resent", found.resent)
      .add("dismissed", found.dismissed)
      .add("consumed", found.consumed)
      .add("dead_time_ms", epochMs(found.deadTime.value_or(found.message.storeTime())));
}

JsonObject heldJson(const HeldMessage& held) {
  JsonObject object;
  object.add("id", held.message.id()).add("topic", held.message.topic());
  object.add("broker", held.message.broker());
  addLabels(held.message, object);
  object.add("born_time_ms", epochMs(held.message.bornTime()));
  object.add("store_time_ms", epochMs(held.message.storeTime()));
  if (held.dueTime) object.add("due_time_ms", epochMs(*held.dueTime));
  if (!held.recallHandle.empty()) object.add("recall_handle", held.recallHandle);
  if (!held.transactionId.empty()) object.add("transaction_id", held.transactionId);
  return object;
}

std::string transactionState(const HeldMessage& held) {
  if (held.rolledBack) return "rolled_back";
  return held.abandoned ? "abandoned" : "open";
}

JsonObject transactionJson(const HeldMessage& held) {
  JsonObject object = heldJson(held).add("state", transactionState(held));
  return object.add("producer_group", held.producerGroup).add("checks", held.checks);
}

JsonObject recallJson(std::string_view handle, RecallOutcome outcome) {
  const bool recalled = outcome == RecallOutcome::kRecalled;
  return JsonObject()
      .add("recall_handle", handle)
      .add("outcome", recalled ? "recalled" : "already_delivered");
}

JsonObject decisionJson(std::string_view transactionId, bool committed) {
  return JsonObject()
      .add("transaction_id", transactionId)
      .add("state", committed ? "committed" : "rolled_back");
}

QueueOffset placeOf(const ReceivedMessage& message) {
  return {message.queue(), message.offset(), std::string(message.broker())};
}

JsonObject topicJson(const TopicInfo& topic) {
  JsonObject object;
  object.add("name", topic.name).add("queues", topic.settings.queues.value_or(0));
  object.add("ordered", topic.settings.ordered.value_or(false));
  object.add("priority_levels", topic.settings.priorityLevels.value_or(0));
  object.add("dedup_window_ms",
             topic.settings.dedupWindow.value_or(std::chrono::milliseconds(0)).count());
  object.add("messages_per_second", topic.settings.messagesPerSecond.value_or(0));
  object.add("bytes_per_second", topic.settings.bytesPerSecond.value_or(0));
  if (const auto expires = topic.settings.expireUnfinished)
    object.add("expire_unfinished", *expires);
  object.add("messages", topic.messages).add("timers", topic.timers);
  object.add("open_transactions", topic.openTransactions);
  object.add("brokers", topic.settings.brokers).add("absent_from", topic.absentFrom);
  object.add("settings_differ", topic.settingsDiffer);
  return object.add("sent", topic.sent);
}

JsonObject queueJson(const TopicInfo::Queue& queue) {
  return JsonObject()
      .add("queue", queue.id)
      .add("first", queue.first)
      .add("end", queue.end)
      .add("broker", queue.broker);
}

SubscriptionInfo totalOf(const GroupInfo& group) {
  SubscriptionInfo total;
  for (const SubscriptionInfo& subscription : group.subscriptions) {
    total.lag += subscription.lag;
    total.inFlight += subscription.inFlight;
    total.retrying += subscription.retrying;
    total.expired += subscription.expired;
    total.passedOver += subscription.passedOver;
    total.holdsLog = total.holdsLog || subscription.holdsLog;
  }
  total.memberCount = group.memberCount;
  return total;
}

JsonObject subscriptionJson(const SubscriptionInfo& subscription, bool detailed) {
  JsonObject object;
  addCounts(subscription, object.add("topic", subscription.topic));
  object.add("filters_differ", subscription.filtersDiffer);
  object.add("absent_filters", jsonArray(subscription.absentFilters, filterJson));
  if (detailed) addDetail(subscription, object);
  return object;
}

JsonObject groupJson(const GroupInfo& group, const std::vector<JsonObject>& subscriptions) {
  const GroupSettings& settings = group.settings;
  std::vector<std::int64_t> delays(settings.retryDelays.size());
  std::ranges::transform(settings.retryDelays, delays.begin(), &std::chrono::milliseconds::count);
  JsonObject object;
  object.add("name", group.name).add("orderly", settings.orderly.value_or(false));
  object.add("queue_order", settings.queueOrder.value_or(false));
  object.add("max_retries", settings.maxRetries.value_or(0));
  object.addEncoded("retry_delays_ms", fmt::format("[{}]", fmt::join(delays, ",")));
  object.add("dead_letter_ordered", settings.deadLetterOrdered.value_or(false));
  addCounts(totalOf(group), object);
  object.add("dead_letters", group.deadLetters);
  object.add("subscriptions", subscriptions).add("settings_differ", group.settingsDiffer);
  return object;
}

JsonObject groupJson(const GroupInfo& group, bool detailed) {
  const auto describe = [&](const auto& each) { return subscriptionJson(each, detailed); };
  return groupJson(group, jsonArray(group.subscriptions, describe));
}

JsonObject moveJson(const ResetPlan::Move& move, bool dryRun) {
  return JsonObject()
      .add("queue", move.queue)
      .add("from", move.from)
      .add("to", move.to)
      .add("redelivered", move.redelivered)
      .add("skipped", move.skipped)
      .add("dry_run", dryRun)
      .add("broker", move.broker);
}

JsonObject resetJson(const ResetPlan& plan) {
  return JsonObject()
      .add("redelivered", plan.redelivered)
      .add("skipped", plan.skipped)
      .add("upper_bound", plan.upperBound)
      .add("retries", plan.retries)
      .add("drops_retries", plan.dropsRetries)
      .add("dropped_filters", jsonArray(plan.droppedFilters, filterJson))
      .add("subscribes", plan.subscribes);
}

JsonObject skipJson(std::string_view group, std::string_view topic, std::string_view id,
                    const QueueOffset& place) {
  JsonObject object;
  object.add("group", group).add("topic", topic).add("id", id).add("queue", place.queue);
  return object.add("offset", place.offset).add("broker", place.broker).add("skipped", true);
}

std::string roleOf(const ReplicaInfo& replica) { return replica.master ? "master" : "slave"; }
std::string idOf(const ReplicaInfo& replica) { return fmt::format("{:016x}", replica.id); }

JsonObject replicaJson(const ReplicaInfo& replica) {
  JsonObject object;
  object.add("broker", replica.broker).add("address", replica.address);
  object.add("role", roleOf(replica)).add("in_sync", replica.inSync);
  object.add("reachable", replica.reachable).add("trouble", replica.trouble);
  if (replica.lagBytes) object.add("lag_bytes", *replica.lagBytes);
  if (!replica.reachable) return object;
  object.add("id", idOf(replica)).add("broker_id", replica.brokerId).add("epoch", replica.epoch);
  object.add("log_end", replica.logEnd).add("elects", replica.elects);
  object.add("diverged", replica.diverged);
  if (replica.master) object.add("min_in_sync", replica.minInSync);
  return object;
}

}  // namespace gantry::inline reports
