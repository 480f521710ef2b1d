#include <fmt/core.h>

#include <map>

#include "gantry/v1/consumer.pb.h"
#include "sdk/src/admin/admin_types.h"
#include "sdk/src/admin/broker_set.h"
#include "sdk/src/admin/operations.h"
#include "sdk/src/runtime/conversions.h"
#include "wire/rules.h"

namespace gantry::sdk::admin {
namespace {

constexpr Rpc kDescribeGroup{"/gantry.v1.AdminService/DescribeGroup", CallKind::kReadOnly};
constexpr Rpc kDeleteGroup{"/gantry.v1.AdminService/DeleteGroup", CallKind::kOnce};
constexpr Rpc kDeleteSubscription{"/gantry.v1.AdminService/DeleteSubscription", CallKind::kOnce};
constexpr Rpc kSkipMessage{"/gantry.v1.AdminService/SkipMessage", CallKind::kOnce};
constexpr Rpc kPreviewReset{kResetGroupOnce.method, CallKind::kReadOnly};
constexpr Rpc kSubscribeIfNew{kResetGroupOnce.method, CallKind::kIdempotent};
constexpr Rpc kFindStart{"/gantry.v1.ConsumerService/GetOffsets", CallKind::kReadOnly};

using Parts = Answers<v1::GroupResponse>;

GroupInfo mergeGroup(const Parts& parts) {
  GroupInfo group;
  for (const auto& [broker, part] : parts) addPart(broker, part.group(), group);
  return group;
}

/// Creates the group on `lacking`, with the settings that `model` has.
Parts copyGroup(BrokerSet& brokers, const v1::Group& model, const Names& lacking) {
  v1::PutGroupRequest request;
  request.set_name(model.name());
  *request.mutable_settings() = model.settings();
  return brokers.ask<v1::GroupResponse>(lacking, kPutGroup, request);
}

/// Fails if the consumer group has a live member on any broker group. Each broker checks too, but
/// one that the member has yet to join would delete its part. An empty `topic` means all.
Status checkNoMembers(BrokerSet& brokers, const std::string& group, const std::string& topic) {
  if (brokers.names().size() == 1) return {};
  const GroupInfo found = mergeGroup(brokers.ask<v1::GroupResponse>(kDescribeGroup, named(group)));
  for (const SubscriptionInfo& subscription : found.subscriptions) {
    if (subscription.members.empty() || (!topic.empty() && subscription.topic != topic)) continue;
    return Error(ErrorCode::kConflict,
                 fmt::format("group {} has the live member {}. Stop its consumers first.",
                             wire::quoted(group), wire::quoted(subscription.members.front().name)));
  }
  return {};
}

/// Subscribes the group on those of `brokers` where it lacks the topic.
void subscribeWhereNew(BrokerSet& brokers, const std::string& group, const std::string& topic,
                       StartPosition from) {
  Names subscribed;
  Names lacking;
  for (const auto& [broker, part] : brokers.ask<v1::GroupResponse>(kDescribeGroup, named(group))) {
    const bool has =
        std::ranges::count(part.group().subscriptions(), topic, &v1::Subscription::topic) > 0;
    (has ? subscribed : lacking).push_back(broker);
  }
  if (lacking.empty()) return;
  v1::ResetGroupRequest request;
  request.set_group(group);
  request.set_topic(topic);
  request.set_only_if_new(true);
  toProto(from, *request.mutable_position());
  if (from.kind() == StartPosition::Kind::kLast) {
    // A call that completes an earlier one starts where that one did.
    v1::GetOffsetsRequest start;
    start.set_topic(topic);
    start.set_group(group);
    const auto began = brokers.ask<v1::GetOffsetsResponse>(subscribed, kFindStart, start);
    if (!began.empty()) {
      request.mutable_position()->set_time_ms(began.front().response.start_time_ms());
    }
  }
  brokers.ask<v1::ResetGroupResponse>(lacking, kSubscribeIfNew, request);
}

using Resets = Answers<v1::ResetGroupResponse>;

/// A reset to a time may rewind one broker group and not another, and then all must keep their
/// retries. So each previews the reset first, and is then given explicit offsets.
Resets resetToTime(BrokerSet& brokers, v1::ResetGroupRequest request) {
  request.set_dry_run(true);
  const Resets previews = brokers.ask<v1::ResetGroupResponse>(kPreviewReset, request);
  request.set_dry_run(false);
  const auto drops = [](const auto& preview) { return preview.response.drops_retries(); };
  request.set_drop_retries(brokers.status().ok() && std::ranges::all_of(previews, drops));
  return brokers.askEach<v1::ResetGroupResponse>(
      brokersOf(previews), kResetGroupOnce, [&](const std::string& broker) {
        v1::ResetGroupRequest own = request;
        const auto preview = std::ranges::find(previews, broker, &Resets::value_type::broker);
        for (const auto& move : preview->response.moves()) {
          v1::QueueOffset& place = *own.add_offsets();
          place.set_queue(move.queue());
          place.set_offset(move.to());
        }
        return own;
      });
}

/// Copies the consumer group to all of `brokers` before a reset, since elsewhere it would start
/// wherever its members say. A preview only assumes the copy.
void spreadGroup(BrokerSet& brokers, v1::ResetGroupRequest& request) {
  const bool isBroadcast = request.group().find('@') != std::string::npos;
  if (brokers.names().size() == 1 || isBroadcast) return;
  const Parts parts = brokers.ask<v1::GroupResponse>(kDescribeGroup, named(request.group()));
  if (parts.empty()) return;
  if (request.dry_run()) {
    request.set_create(true);
  } else {
    copyGroup(brokers, parts.front().response.group(), brokers.without(brokers.names(), parts));
  }
}

}  // namespace

Result<GroupInfo> putGroup(Router& router, v1::PutMode mode, const std::string& name,
                           const GroupSettings& settings) {
  Result<BrokerSet> brokers = BrokerSet::all(router);
  if (!brokers) return brokers.error();
  Names holders;
  if (brokers->names().size() > 1) {
    holders = brokersOf(brokers->ask<v1::GroupResponse>(kDescribeGroup, named(name)));
  }
  v1::PutGroupRequest request;
  request.set_name(name);
  request.set_mode(mode);
  toProto(settings, *request.mutable_settings());
  Parts parts = brokers->ask<v1::GroupResponse>(holders.empty() ? brokers->names() : holders,
                                                kPutGroup, request);
  if (parts.empty()) return brokers->unanswered();
  const Parts copies = copyGroup(*brokers, parts.front().response.group(),
                                 brokers->without(brokers->names(), parts));
  if (Status changed = brokers->changed(); !changed) return changed.error();
  parts.insert(parts.end(), copies.begin(), copies.end());
  return mergeGroup(parts);
}

Result<GroupInfo> describeGroup(Router& router, const std::string& name, Coverage* coverage) {
  Result<BrokerSet> brokers = BrokerSet::all(router);
  if (!brokers) return brokers.error();
  const Parts parts = brokers->ask<v1::GroupResponse>(kDescribeGroup, named(name));
  if (parts.empty()) return brokers->unanswered();
  if (Status reported = brokers->reported(coverage); !reported) return reported.error();
  return mergeGroup(parts);
}

Result<std::vector<GroupInfo>> listGroups(Router& router, Coverage* coverage) {
  Result<BrokerSet> brokers = BrokerSet::all(router);
  if (!brokers) return brokers.error();
  const auto lists = brokers->list<v1::ListGroupsResponse>(kListGroups);
  if (lists.empty()) return brokers->unanswered();
  if (Status reported = brokers->reported(coverage); !reported) return reported.error();
  std::map<std::string, GroupInfo> byName;
  for (const auto& [broker, list] : lists) {
    for (const v1::Group& part : list.groups()) addPart(broker, part, byName[part.name()]);
  }
  std::vector<GroupInfo> groups;
  groups.reserve(byName.size());
  for (auto& [name, group] : byName) {
    // A list names members only so that they can be counted.
    for (SubscriptionInfo& subscription : group.subscriptions) subscription.members.clear();
    groups.push_back(std::move(group));
  }
  return groups;
}

Status deleteGroup(Router& router, const std::string& name) {
  Result<BrokerSet> brokers = BrokerSet::all(router);
  if (!brokers) return brokers.error();
  if (Status idle = checkNoMembers(*brokers, name, ""); !idle) return idle;
  if (brokers->ask<v1::Done>(kDeleteGroup, named(name)).empty()) return brokers->unanswered();
  return brokers->changed();
}

Result<GroupInfo> subscribeGroup(Router& router, const std::string& name, const std::string& topic,
                                 StartPosition from, GroupSettings settings) {
  Coverage partly;  // The changes below name the broker groups that are down.
  const Result<TopicInfo> source = describeTopic(router, topic, &partly);
  if (!source) return source.error();
  if (!settings.orderly && source->settings.ordered == true &&
      !describeGroup(router, name, &partly)) {
    settings.orderly = true;
  }
  const Result<GroupInfo> created = putGroup(router, v1::PUT_MODE_CREATE, name, settings);
  if (!created && !created.error().outcomeUnknown()) return created.error();
  Result<BrokerSet> brokers = BrokerSet::ofTopic(router, topic);
  if (!brokers) return brokers.error();
  subscribeWhereNew(*brokers, name, topic, from);
  if (!created) return created.error();
  if (Status changed = brokers->changed(); !changed) return changed.error();
  return describeGroup(router, name, nullptr);
}

Status unsubscribeGroup(Router& router, const std::string& name, const std::string& topic) {
  Result<BrokerSet> brokers = BrokerSet::ofTopic(router, topic);
  if (!brokers) return brokers.error();
  if (Status idle = checkNoMembers(*brokers, name, topic); !idle) return idle;
  v1::DeleteSubscriptionRequest request;
  request.set_group(name);
  request.set_topic(topic);
  if (brokers->ask<v1::Done>(kDeleteSubscription, request).empty()) return brokers->unanswered();
  return brokers->changed();
}

Result<ResetPlan> resetGroup(Router& router, const std::string& group, const std::string& topic,
                             const GroupReset& reset, bool dropRetries) {
  const bool everywhere = reset.offsets.empty() && reset.broker.empty();
  Result<BrokerSet> brokers = everywhere ? BrokerSet::ofTopic(router, topic) : BrokerSet(router);
  if (!brokers) return brokers.error();
  auto places = brokers->addPlaces(topic, reset.offsets, reset.broker);
  if (!places) return places.error();
  if (!everywhere && reset.offsets.empty()) {
    if (Status known = brokers->addRegistered({reset.broker}); !known) return known.error();
  }

  v1::ResetGroupRequest request;
  request.set_group(group);
  request.set_topic(topic);
  toProto(reset.position, *request.mutable_position());
  request.set_dry_run(reset.dryRun);
  request.set_create(reset.createGroup);
  request.set_drop_retries(dropRetries);
  request.set_by_operator(true);
  spreadGroup(*brokers, request);

  const auto requestFor = [&](const std::string& broker) {
    v1::ResetGroupRequest own = request;
    const std::vector<v1::QueueOffset>& offsets = (*places)[broker];
    own.mutable_offsets()->Add(offsets.begin(), offsets.end());
    return own;
  };
  const bool mustAgree = everywhere && !reset.dryRun && brokers->names().size() > 1 &&
                         reset.position.kind() == StartPosition::Kind::kTime;
  const Resets answers =
      mustAgree ? resetToTime(*brokers, request)
                : brokers->askEach<v1::ResetGroupResponse>(
                      brokers->names(), reset.dryRun ? kPreviewReset : kResetGroupOnce, requestFor);
  if (answers.empty()) return brokers->unanswered();
  if (Status done = reset.dryRun ? brokers->status() : brokers->changed(); !done) {
    return done.error();
  }
  if (!everywhere && answers.size() < brokers->names().size()) return brokers->unanswered();
  ResetPlan plan;
  for (const auto& [broker, answer] : answers) addPart(broker, answer, plan);
  return plan;
}

Result<QueueOffset> skipMessage(Router& router, const std::string& group, const std::string& topic,
                                const std::string& id, const std::optional<QueueOffset>& place) {
  Result<BrokerSet> brokers = place ? BrokerSet(router) : BrokerSet::ofTopic(router, topic);
  if (!brokers) return brokers.error();
  v1::SkipMessageRequest request;
  request.set_group(group);
  request.set_topic(topic);
  request.set_message_id(id);
  if (place) {
    const auto places = brokers->addPlaces(topic, {*place});
    if (!places) return places.error();
    *request.mutable_place() = places->begin()->second.front();
  }
  // Ask one broker group at a time, so that a message with the same id on another is left alone.
  std::optional<Error> notThere;
  for (const std::string& broker : brokers->names()) {
    const auto done = brokers->start<v1::SkipMessageResponse>(broker, kSkipMessage, request).get();
    if (done) return QueueOffset{done->place().queue(), done->place().offset(), broker};
    if (done.error().code() == ErrorCode::kNotFound) {
      notThere = done.error();
    } else {
      brokers->note(broker, done.error());
    }
  }
  return notThere && brokers->status() ? *notThere : brokers->unanswered();
}

}  // namespace gantry::sdk::admin
