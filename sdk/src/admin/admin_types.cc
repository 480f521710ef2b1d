#include "sdk/src/admin/admin_types.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "sdk/src/message/received_batch.h"

namespace gantry::sdk {
namespace {

using std::chrono::milliseconds;

template <typename Entry>
Entry& entryFor(std::vector<Entry>& entries, std::string Entry::*field, const std::string& name) {
  const auto found = std::ranges::find(entries, name, field);
  if (found != entries.end()) return *found;
  entries.emplace_back().*field = name;
  return entries.back();
}

TopicSettings settingsOf(const v1::TopicSettings& in) {
  TopicSettings settings;
  if (in.has_queues()) settings.queues = in.queues();
  if (in.has_ordered()) settings.ordered = in.ordered();
  if (in.has_priority_levels()) settings.priorityLevels = in.priority_levels();
  if (in.has_dedup_window_ms()) settings.dedupWindow = milliseconds(in.dedup_window_ms());
  settings.messagesPerSecond = in.messages_per_second();
  settings.bytesPerSecond = in.bytes_per_second();
  if (in.has_expire_unfinished()) settings.expireUnfinished = in.expire_unfinished();
  return settings;
}

GroupSettings settingsOf(const v1::GroupSettings& in) {
  GroupSettings settings;
  settings.orderly = in.orderly();
  if (in.has_queue_order()) settings.queueOrder = in.queue_order();
  if (in.has_max_retries()) settings.maxRetries = in.max_retries();
  for (const std::int64_t delay : in.retry_delays_ms()) settings.retryDelays.emplace_back(delay);
  if (in.has_dead_letter_ordered()) settings.deadLetterOrdered = in.dead_letter_ordered();
  return settings;
}

/// A filter that one broker group still waits for is not dropped.
void addFilter(const v1::Filter& filter, std::int64_t droppedMs, std::vector<AbsentFilter>& all) {
  const auto known = std::ranges::find_if(all, [&](const AbsentFilter& other) {
    return other.tags == filter.tags() && other.sql == filter.sql();
  });
  if (known == all.end()) {
    all.push_back({filter.tags(), filter.sql(), timeIfSet(droppedMs)});
  } else if (droppedMs == 0) {
    known->droppedTime.reset();
  }
}

void add(const std::string& broker, const v1::Subscription& in, SubscriptionInfo& info) {
  info.lag += in.lag();
  info.inFlight += in.in_flight();
  info.retrying += in.retrying();
  info.expired += in.expired();
  info.passedOver += in.passed_over();
  info.holdsLog = info.holdsLog || in.holds_log();
  for (const auto& absent : in.absent_filters()) {
    addFilter(absent.filter(), absent.dropped_time_ms(), info.absentFilters);
  }
  info.filtersDiffer = info.filtersDiffer || in.filters_differ();
  if (const auto oldest = timeIfSet(in.oldest_time_ms())) {
    info.oldestTime = std::min(*oldest, info.oldestTime.value_or(*oldest));
  }
  std::uint32_t id = 0;
  for (const auto& queue : in.queues()) {
    info.queues.push_back({queue.offset(), queue.end(), queue.lag(), id++, broker});
  }
  // A member joins on every broker group, under one name.
  for (const auto& member : in.members()) {
    SubscriptionInfo::Member& known =
        entryFor(info.members, &SubscriptionInfo::Member::name, member.name());
    known.tags = member.filter().tags();
    known.sql = member.filter().sql();
    known.inFlight += member.in_flight();
  }
  info.memberCount = std::max(
      {info.memberCount, in.member_count(), static_cast<std::uint32_t>(info.members.size())});
  for (const auto& key : in.blocked_keys()) {
    info.blockedKeys.push_back({key.message_group(), key.queue(), key.offset(), key.message_id(),
                                key.attempts(), key.last_error(), key.waiting(), broker});
  }
}

auto fieldsOf(const TopicSettings& of) {
  return std::tie(of.queues, of.ordered, of.priorityLevels, of.dedupWindow, of.messagesPerSecond,
                  of.bytesPerSecond, of.expireUnfinished);
}

auto fieldsOf(const GroupSettings& of) {
  return std::tie(of.orderly, of.queueOrder, of.maxRetries, of.retryDelays, of.deadLetterOrdered);
}

/// The first part gives the name and the settings, and the others are compared with it.
template <typename Part, typename Info>
void addSettings(const Part& part, Info& info) {
  const auto settings = settingsOf(part.settings());
  if (info.name.empty()) {
    info.name = part.name();
    info.settings = settings;
  }
  if (fieldsOf(settings) != fieldsOf(info.settings)) info.settingsDiffer = true;
}

}  // namespace

void toProto(const TopicSettings& settings, v1::TopicSettings& out) {
  if (settings.queues) out.set_queues(*settings.queues);
  if (settings.ordered) out.set_ordered(*settings.ordered);
  if (settings.priorityLevels) out.set_priority_levels(*settings.priorityLevels);
  if (settings.dedupWindow) out.set_dedup_window_ms(settings.dedupWindow->count());
  if (settings.messagesPerSecond) out.set_messages_per_second(*settings.messagesPerSecond);
  if (settings.bytesPerSecond) out.set_bytes_per_second(*settings.bytesPerSecond);
  if (settings.expireUnfinished) out.set_expire_unfinished(*settings.expireUnfinished);
}

void toProto(const GroupSettings& settings, v1::GroupSettings& out) {
  if (settings.orderly) out.set_orderly(*settings.orderly);
  if (settings.queueOrder) out.set_queue_order(*settings.queueOrder);
  if (settings.maxRetries) out.set_max_retries(*settings.maxRetries);
  for (const milliseconds delay : settings.retryDelays) out.add_retry_delays_ms(delay.count());
  if (settings.deadLetterOrdered) out.set_dead_letter_ordered(*settings.deadLetterOrdered);
}

void addPart(const std::string& broker, const v1::Topic& part, TopicInfo& topic) {
  addSettings(part, topic);
  topic.messages += part.messages();
  topic.sent += part.sent();
  topic.timers += part.timers();
  topic.openTransactions += part.open_transactions();
  std::uint32_t id = 0;
  for (const auto& queue : part.queues()) {
    topic.queues.push_back({queue.first(), queue.end(), id++, broker});
  }
}

void addPart(const std::string& broker, const v1::Group& part, GroupInfo& group) {
  addSettings(part, group);
  group.deadLetters += part.dead_letters();
  for (const v1::Subscription& in : part.subscriptions()) {
    add(broker, in, entryFor(group.subscriptions, &SubscriptionInfo::topic, in.topic()));
  }
  std::set<std::string_view> members;
  for (const SubscriptionInfo& subscription : group.subscriptions) {
    for (const SubscriptionInfo::Member& member : subscription.members) members.insert(member.name);
    group.memberCount = std::max(group.memberCount, subscription.memberCount);
  }
  group.memberCount = std::max(group.memberCount, static_cast<std::uint32_t>(members.size()));
}

void addPart(const std::string& broker, const v1::ResetGroupResponse& part, ResetPlan& plan) {
  const bool first = plan.moves.empty();
  plan.dropsRetries = (first || plan.dropsRetries) && part.drops_retries();
  plan.subscribes = (first || plan.subscribes) && part.subscribes();
  plan.upperBound = plan.upperBound || part.upper_bound();
  plan.retries += part.retries();
  for (const v1::Filter& filter : part.dropped_filters()) addFilter(filter, 0, plan.droppedFilters);
  for (const auto& move : part.moves()) {
    plan.moves.push_back(
        {move.queue(), move.from(), move.to(), broker, move.redelivered(), move.skipped()});
    plan.redelivered += move.redelivered();
    plan.skipped += move.skipped();
  }
}

Result<ReceivedMessage> fromProto(const std::string& broker, const std::string& topic,
                                  const v1::StoredMessage& stored, std::string* bodyError) {
  Result<ReceivedMessage> message = makeReceived(topic, stored, {}, broker);
  if (message || bodyError == nullptr) return message;
  *bodyError = message.error().message();
  v1::StoredMessage bare = stored;
  bare.mutable_message()->clear_body();
  bare.mutable_message()->clear_compression();
  return makeReceived(topic, bare, {}, broker);
}

Result<HeldMessage> fromProto(const std::string& broker, const v1::HeldMessage& held) {
  v1::StoredMessage stored;
  *stored.mutable_message() = held.message();
  stored.mutable_message()->clear_compression();  // The listing omits the body.
  stored.set_store_time_ms(held.store_time_ms());
  stored.mutable_origin()->set_transaction_id(held.transaction_id());
  stored.mutable_origin()->set_due_time_ms(held.due_time_ms());
  Result<ReceivedMessage> message = makeReceived(held.topic(), stored, {}, broker);
  if (!message) return message.error();
  return HeldMessage{.message = std::move(*message),
                     .dueTime = timeIfSet(held.due_time_ms()),
                     .recallHandle = held.recall_handle(),
                     .transactionId = held.transaction_id(),
                     .producerGroup = held.producer_group(),
                     .checks = held.checks(),
                     .abandoned = held.abandoned(),
                     .rolledBack = held.rolled_back()};
}

}  // namespace gantry::sdk
