#include "server/broker/lease/consumers.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/broker/limits.h"
#include "server/broker/response_limits.h"
#include "server/model/settings.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

constexpr std::size_t kMaxMemberNameBytes = 255;
constexpr std::int64_t kMinTimeoutMs = 1000;
constexpr std::int64_t kMaxTimeoutMs = 600'000;
constexpr std::int64_t kBroadcastIdleMs = 3'600'000;
constexpr std::int64_t kBroadcastSweepMs = 60'000;
constexpr std::size_t kStepsPerDeletion = 64;

Status checkMembership(const v1::Membership& membership) {
  if (Status valid = wire::checkGroupName(membership.group()); !valid) return valid;
  if (membership.member().empty() || membership.member().size() > kMaxMemberNameBytes) {
    return invalidArgument(fmt::format("a member's name has 1 to {} bytes, not {}",
                                       kMaxMemberNameBytes, membership.member().size()));
  }
  if (membership.has_broadcast()) {
    if (Status valid = wire::checkGroupName(membership.broadcast().name()); !valid) {
      return invalidArgument("a broadcast member is named like a group: " +
                             valid.error().message());
    }
  }
  const std::int64_t timeoutMs = membership.timeout_ms();
  if (timeoutMs != 0 && (timeoutMs < kMinTimeoutMs || timeoutMs > kMaxTimeoutMs)) {
    return invalidArgument(
        fmt::format("a member's timeout is 1 s to 10 min, not {} ms", timeoutMs));
  }
  if (!v1::Order_IsValid(membership.order())) {
    return invalidArgument("the order is not a known one");
  }
  return {};
}

Status checkReceive(const v1::ReceiveRequest& request) {
  if (request.invisible_ms() < 0 || request.invisible_ms() > wire::kMaxInvisibleTime.count()) {
    return invalidArgument(
        fmt::format("an invisible time lasts at most 12 hours, not {} ms", request.invisible_ms()));
  }
  if (request.request_id().size() > kMaxMemberNameBytes) {
    return invalidArgument(fmt::format("a request id has at most {} bytes", kMaxMemberNameBytes));
  }
  return checkPoll(request.max_messages(), request.wait_ms());
}

Result<v1::Settlement> settlementOf(const v1::SettleRequest::Entry& entry) {
  v1::Settlement settlement;
  if (!parseReceipt(entry.receipt(), settlement)) {
    return invalidArgument(fmt::format("{} is not a receipt", wire::quoted(entry.receipt())));
  }
  settlement.set_outcome(entry.outcome());
  if (entry.has_delay_ms()) settlement.set_delay_ms(entry.delay_ms());
  if (!entry.error().empty()) settlement.set_error(std::string(wire::keptReason(entry.error())));
  if (Status valid = checkSettlement(settlement); !valid) return valid.error();
  return settlement;
}

Result<v1::Order> orderIn(const Group& group, v1::Order asked) {
  const v1::GroupSettings& settings = group.def.settings();
  if (asked == v1::ORDER_NONE && settings.orderly()) {
    return Error(
        ErrorCode::kConflict,
        fmt::format("group {} is orderly, and this consumer is not. Use an orderly "
                    "consumer or another group, or end its order with `gantry group update {} "
                    "--no-orderly`",
                    wire::quoted(group.def.name()), group.def.name()));
  }
  if (asked == v1::ORDER_OF_GROUP) asked = settings.orderly() ? v1::ORDER_KEY : v1::ORDER_NONE;
  return asked == v1::ORDER_KEY && settings.queue_order() ? v1::ORDER_QUEUE : asked;
}

bool wasConcurrent(const Subscription& subscription) {
  return subscription.def.order() == v1::ORDER_NONE && subscription.def.member_timeout_ms() != 0;
}

/// Whether the topic decides the order for a member that states none. `group` may be null.
bool topicAsksForOrder(const Group* group, const Topic& topic) {
  if (!topic.def.settings().ordered()) return false;
  if (group == nullptr) return true;
  const Subscription* known = findSubscription(group, &topic);
  return !group->def.settings().has_orderly() && (known == nullptr || !wasConcurrent(*known));
}

/// Whether the group consumes this topic in order and another concurrently. Making it orderly would
/// lock out the members of the other.
bool mixesOrders(const Group& group, const Topic& topic) {
  return consumedInOrder(&group, &topic) &&
         std::ranges::any_of(group.subscriptions,
                             [](const auto& entry) { return wasConcurrent(entry.second); });
}

Error orderedTopic(const Group& group, const Topic& topic) {
  return {ErrorCode::kConflict,
          fmt::format("group {} consumes topic {} in order, and this consumer would not. Use an "
                      "orderly consumer or another group, or end its order with `gantry group "
                      "update {} --no-orderly`",
                      wire::quoted(group.def.name()), wire::quoted(topic.def.name()),
                      group.def.name())};
}

Error liveMember(const Group& group, const Dispatcher& dispatcher) {
  const auto& [name, member] = *dispatcher.members().begin();
  return {ErrorCode::kConflict,
          fmt::format("group {} has the live member {} in topic {}. Stop its consumers first. One "
                      "that has died counts for up to {} s",
                      wire::quoted(group.def.name()), wire::quoted(name),
                      wire::quoted(dispatcher.topic().def.name()), member->timeoutMs / 1000)};
}

/// Whether members that consume in this order may go on when their group's settings change.
bool survivesChange(v1::Order order, const v1::GroupSettings& from, const v1::GroupSettings& to) {
  const bool ordered = order != v1::ORDER_NONE;
  if (from.orderly() != to.orderly() && ordered != to.orderly()) return false;
  return from.queue_order() == to.queue_order() || !ordered ||
         (order == v1::ORDER_QUEUE) == to.queue_order();
}

/// The group that keeps the member's progress, if it exists.
const Group* groupOf(const State& state, const v1::Membership& membership) {
  return membership.has_broadcast()
             ? state.group(wire::broadcastGroup(membership.group(), membership.broadcast().name()))
             : state.group(membership.group());
}

/// A slave cannot keep order, and the start position that it would choose may not be its master's.
Status checkMasterless(const State& state, const v1::Membership& membership) {
  const auto refuse = [](std::string_view what) {
    return Error(ErrorCode::kUnavailable,
                 fmt::format("this slave has lost its master, and cannot {}", what));
  };
  const Topic* topic = state.topic(membership.topic());
  if (topic == nullptr) return refuse("create a topic");
  const Group* owner = state.group(membership.group());
  const Group* group = groupOf(state, membership);
  const bool subscribed = findSubscription(group, topic) != nullptr;
  const bool orderly =
      (owner != nullptr && owner->def.settings().orderly()) || topicAsksForOrder(owner, *topic);
  if (membership.order() == v1::ORDER_OF_GROUP ? orderly : membership.order() != v1::ORDER_NONE) {
    return refuse("serve an ordered consumer");
  }
  if (consumedInOrder(group, topic)) return refuse("serve a group that has consumed in order");
  if (!subscribed && !membership.start().has_first() && !membership.start().has_time_ms()) {
    return refuse("start a group at the last message");
  }
  return {};
}

}  // namespace

bool consumedInOrder(const Group* group, const Topic* topic) {
  const Subscription* subscription = findSubscription(group, topic);
  return subscription != nullptr && subscription->def.order() != v1::ORDER_NONE;
}

Consumers::Consumers(const BrokerContext& context, Catalog& catalog, std::uint64_t seed)
    : context_(context),
      catalog_(catalog),
      commons_(context, seed >> 1),
      seeks_(context),
      sweep_(context.alarms, Timeline::kCalendar, [this] { deleteIdleBroadcasts(); }) {
  // Now, because the grace of ordered leases and the invisible times run from the start.
  for (const auto& [id, group] : context.state.groups()) {
    for (const auto& [topic, subscription] : group.subscriptions) dispatcher(subscription);
  }
  sweep_.armNow();
}

Dispatcher& Consumers::dispatcher(const Subscription& subscription) {
  const Key key{subscription.def.topic(), subscription.def.group()};
  return dispatchers_.try_emplace(key, commons_, catalog_, subscription).first->second;
}

const Dispatcher* Consumers::findDispatcher(const Subscription& subscription) const {
  const auto found = dispatchers_.find({subscription.def.topic(), subscription.def.group()});
  return found == dispatchers_.end() ? nullptr : &found->second;
}

bool Consumers::mustSeek(const v1::Membership& membership) const {
  const Topic* topic = context_.state.topic(membership.topic());
  return StartSeek(membership.start(), context_.clock.nowMs()).isLong(topic) &&
         findSubscription(groupOf(context_.state, membership), topic) == nullptr;
}

Status Consumers::admitInSlices(const v1::Membership& membership, std::size_t requestBytes,
                                std::function<void(const Status&)> done) {
  if (Status valid = checkMembership(membership); !valid) return valid;
  const auto kept = std::make_shared<const v1::Membership>(membership);
  return seeks_.add({membership.topic(), StartSeek(membership.start(), context_.clock.nowMs()),
                     2 * requestBytes, [this, kept] { return mustSeek(*kept); },
                     [this, kept, done = std::move(done)](const Result<const StartSeek*>& start) {
                       done(start ? admit(*kept, **start).status() : start.status());
                     }});
}

Result<Consumers::Admission> Consumers::admit(const v1::Membership& membership) {
  return admit(membership, StartSeek(membership.start(), context_.clock.nowMs()));
}

Result<Consumers::Admission> Consumers::admit(const v1::Membership& membership,
                                              const StartSeek& start) {
  if (Status valid = checkMembership(membership); !valid) return valid.error();
  if (context_.masterless()) {
    if (Status possible = checkMasterless(context_.state, membership); !possible)
      return possible.error();
  } else {
    // Each start of an unnamed broadcast member makes a group, and frees no space.
    const bool anew = membership.has_broadcast() && groupOf(context_.state, membership) == nullptr;
    if (Status room = context_.journal.checkRoom(anew ? Claim::kMove : Claim::kLease, 0); !room) {
      return room.error();
    }
  }
  // A request that is going to be refused must not create anything or fix a start position.
  const Topic* known = context_.state.topic(membership.topic());
  if (findSubscription(groupOf(context_.state, membership), known) == nullptr) {
    if (const auto filter = FilterSet::compile(commons_, membership.filter()); !filter) {
      return filter.error();
    }
    const Status room =
        catalog_.checkJoin(membership.group(), membership.broadcast().name(), membership.topic());
    if (!room) return room.error();
  }
  const Result<const Topic*> topic = catalog_.useTopic(membership.topic());
  if (!topic) return topic.error();
  const bool topicsOrder = membership.order() == v1::ORDER_OF_GROUP &&
                           topicAsksForOrder(context_.state.group(membership.group()), **topic);
  Result<const Group*> group = catalog_.useGroup(membership.group(), topicsOrder);
  if (!group) return group.error();
  const Result<v1::Order> order =
      orderIn(**group, topicsOrder ? v1::ORDER_KEY : membership.order());
  if (!order) return order.error();
  // A broadcast member's order is its own affair: it shares no message with another.
  if (membership.has_broadcast()) {
    group = &catalog_.useBroadcast(**group, membership.broadcast());
  } else if (*order == v1::ORDER_NONE) {
    if (consumedInOrder(*group, *topic)) return orderedTopic(**group, **topic);
  } else if (!topicsOrder && !(*group)->def.settings().orderly() &&
             !mixesOrders(**group, **topic)) {
    if (Status made = makeOrderly(**group, membership); !made) return made.error();
  }
  idleSinceMs_.erase((*group)->def.id());
  if ((*group)->def.temporary()) sweepBy(context_.clock.afterMs(kBroadcastIdleMs));
  return Admission{&dispatcher(catalog_.subscribe(**group, **topic, start)), *order,
                   membership.timeout_ms() == 0 ? kDefaultTimeoutMs : membership.timeout_ms()};
}

Status Consumers::makeOrderly(const Group& group, const v1::Membership& joiner) {
  if (const auto filter = filter::Filter::compile(joiner.filter()); !filter) return filter.error();
  for (const Dispatcher* dispatcher : liveDispatchers(group)) {
    const record::Subscription& def = dispatcher->subscription().def;
    if (def.order() != v1::ORDER_NONE) continue;
    const std::string& topic = dispatcher->topic().def.name();
    // Joining puts out the member's own predecessor, and callers of Receive with nothing in hand.
    const auto yields = [&](const auto& entry) {
      Member& member = *entry.second;
      return def.group() == group.def.id() && topic == joiner.topic() &&
             (member.name == joiner.member() || member.idle());
    };
    if (std::ranges::all_of(dispatcher->members(), yields)) continue;
    return Error(
        ErrorCode::kConflict,
        fmt::format("the group's members consume topic {} concurrently, and this one would "
                    "make the group orderly. Stop them first, or use another group",
                    wire::quoted(topic)));
  }
  v1::PutGroupRequest request;
  request.set_name(group.def.name());
  request.set_mode(v1::PUT_MODE_UPDATE);
  request.mutable_settings()->set_orderly(true);
  return catalog_.putGroup(request).status();
}

std::vector<const Dispatcher*> Consumers::liveDispatchers(const Group& group) const {
  std::vector<const Dispatcher*> live;
  for (const Group* one : context_.state.family(group)) {
    for (const auto& [topic, subscription] : one->subscriptions) {
      const Dispatcher* found = findDispatcher(subscription);
      if (found != nullptr && !found->members().empty()) live.push_back(found);
    }
  }
  return live;
}

void Consumers::leave(Dispatcher& dispatcher, Member& member, LeaseTable::Loss loss) {
  dispatcher.leave(member, loss);
  const Group& group = *context_.state.group(dispatcher.subscription().def.group());
  if (!group.def.temporary() || hasMembers(group)) return;
  if (loss == LeaseTable::Loss::kLeft) {
    static_cast<void>(deleteGroup(group));  // Only a live member could fail this.
  } else {
    idleSinceMs_[group.def.id()] = context_.clock.nowMs();
    sweepBy(context_.clock.afterMs(kBroadcastIdleMs));
  }
}

bool Consumers::hasMembers(const Group& group) {
  return std::ranges::any_of(group.subscriptions, [&](const auto& entry) {
    return !dispatcher(entry.second).members().empty();
  });
}

void Consumers::deleteIdleBroadcasts() {
  const std::int64_t nowMs = context_.clock.nowMs();
  Slice& slice = context_.alarms.slice();
  const auto& groups = context_.state.groups();
  while (!slice.spent()) {
    const auto next = groups.lower_bound(nextSwept_);
    if (next == groups.end()) {
      nextSwept_ = 0;
      return sweep_.armNoLaterThan(std::exchange(nextSweepMs_, kNever));
    }
    const auto& [id, group] = *next;
    nextSwept_ = id + 1;
    slice.spend(1 + group.subscriptions.size());
    if (!group.def.temporary()) continue;
    // A group with members is looked at again too: members that the broker drops never call
    // leave().
    const std::int64_t dueMs =
        (hasMembers(group) ? nowMs : idleSinceMs_.try_emplace(id, nowMs).first->second) +
        kBroadcastIdleMs;
    if (dueMs <= nowMs) {
      static_cast<void>(deleteGroup(group));
      slice.spend(kStepsPerDeletion);
    } else {
      sweepBy(std::max(dueMs, nowMs + kBroadcastSweepMs));
    }
  }
  sweep_.armNow();
}

void Consumers::sweepBy(std::int64_t timeMs) {
  sweep_.armNoLaterThan(timeMs);
  if (nextSwept_ != 0) nextSweepMs_ = std::min(nextSweepMs_, timeMs);
}

bool Consumers::isPolling(const v1::Membership& membership) const {
  const Topic* topic = context_.state.topic(membership.topic());
  const Group* group = groupOf(context_.state, membership);
  if (topic == nullptr || group == nullptr) return false;
  const auto found = dispatchers_.find({topic->def.id(), group->def.id()});
  return found != dispatchers_.end() && polling_.contains({&found->second, membership.member()});
}

Result<PollingMember*> Consumers::pollingMember(const v1::Membership& membership) {
  if (polling_.size() >= context_.options.maxPollingMembers && !isPolling(membership)) {
    return Error(ErrorCode::kResourceExhausted,
                 fmt::format("the broker has reached its limit of {} members that call Receive. "
                             "Keep a member's name from one call to the next",
                             context_.options.maxPollingMembers));
  }
  if (Status room = commons_.checkRoomForMembers(); !room && !isPolling(membership)) {
    return room.error();
  }
  const Result<Admission> admission = admit(membership);
  if (!admission) return admission.error();
  Dispatcher& dispatcher = *admission->dispatcher;
  const std::pair<const Dispatcher*, std::string> key{&dispatcher, membership.member()};
  const auto known = polling_.find(key);
  if (known != polling_.end() && admission->order == dispatcher.subscription().def.order()) {
    const Status changed = dispatcher.changeFilter(*known->second, membership.filter());
    if (!changed) return changed.error();
    return known->second.get();
  }
  auto member = std::make_unique<PollingMember>(
      commons_, dispatcher, [this, &dispatcher, key](std::optional<LeaseTable::Loss> loss) {
        const auto dropped = polling_.extract(key);
        if (loss) leave(dispatcher, *dropped.mapped(), *loss);
      });
  member->name = membership.member();
  member->timeoutMs = admission->timeoutMs;
  const Status joined = dispatcher.join(*member, membership.filter(), admission->order);
  if (!joined) return joined.error();
  return (polling_[key] = std::move(member)).get();
}

void Consumers::receive(const v1::ReceiveRequest& request, CallerGone gone,
                        Reply<v1::ReceiveResponse> reply) {
  Status valid = checkReceive(request);
  if (valid && mustSeek(request.membership())) {
    valid = admitInSlices(request.membership(), request.SpaceUsedLong(),
                          [this, request, gone, reply](const Status& admitted) {
                            if (admitted) return receive(request, gone, reply);
                            context_.answer(reply, admitted.error());
                          });
    if (valid) return;
  }
  const auto member = valid ? pollingMember(request.membership()) : valid.error();
  if (!member) return context_.answer(std::move(reply), member.error());
  (*member)->receive(request, std::move(gone), std::move(reply));
}

Result<Dispatcher*> Consumers::dispatcherToSettle(const v1::SettleRequest& request) {
  if (request.entries_size() > kMaxSettleEntries) {
    return invalidArgument(fmt::format("a call settles at most {} messages, not {}",
                                       kMaxSettleEntries, request.entries_size()));
  }
  const Result<const Topic*> topic = catalog_.findTopic(request.topic());
  if (!topic) return topic.error();
  const Result<const Group*> group = catalog_.findGroup(request.group());
  if (!group) return group.error();
  const auto found = dispatchers_.find({(*topic)->def.id(), (*group)->def.id()});
  if (found == dispatchers_.end()) {
    return Error(ErrorCode::kStaleLease,
                 fmt::format("group {} has not consumed topic {}", wire::quoted(request.group()),
                             wire::quoted(request.topic())));
  }
  return &found->second;
}

void Consumers::settle(const v1::SettleRequest& request, Reply<v1::SettleResponse> reply) {
  const Result<Dispatcher*> dispatcher = dispatcherToSettle(request);
  if (!dispatcher) return context_.answer(std::move(reply), dispatcher.error());
  v1::SettleResponse response;
  SettlementQueue::Settlements settlements;
  for (const v1::SettleRequest::Entry& entry : request.entries()) {
    Result<v1::Settlement> settlement = settlementOf(entry);
    v1::Done& result = *response.add_results();
    if (settlement) {
      settlements.Add(std::move(*settlement));
    } else {
      wire::toProto(settlement.error(), *result.mutable_error());
    }
  }
  (*dispatcher)
      ->settle(settlements, [&context = context_, reply = std::move(reply),
                             response = std::move(response)](
                                const Result<SettlementQueue::Stale>& stale) mutable {
        if (!stale) return context.answer(std::move(reply), stale.error());
        auto next = stale->begin();
        for (v1::Done& result : *response.mutable_results()) {
          if (result.has_error() || *next++ == 0) continue;
          wire::toProto(
              {ErrorCode::kStaleLease,
               "the lease has ended, and the message has gone back to its group. Settle it "
               "sooner, or ask for a longer invisible time"},
              *result.mutable_error());
        }
        context.answer(std::move(reply), std::move(response));
      });
  (*dispatcher)->unpark();
}

void Consumers::addTo(IdleState& idleState) const {
  for (const auto& [key, dispatcher] : dispatchers_) {
    for (const auto& [name, member] : dispatcher.members()) {
      if (!member->streams()) continue;
      ++idleState.clients;
      const bool moreComing =
          dispatcher.searching() || dispatcher.awaitsCredit() || dispatcher.awaitsGathering();
      if (member->holder.messages == 0 && (member->paused() || !moreComing)) continue;
      idleState.awaited = fmt::format("group {} has yet to settle messages of topic {}",
                                      wire::quoted(context_.state.group(key.second)->def.name()),
                                      wire::quoted(dispatcher.topic().def.name()));
    }
  }
}

void Consumers::heartbeat(const v1::HeartbeatRequest& request) {
  const Group* group = context_.state.group(request.group());
  if (group == nullptr) return;
  std::vector<Dispatcher*> joined;
  for (const auto& [topic, subscription] : group->subscriptions) {
    Dispatcher& candidate = dispatcher(subscription);
    if (polling_.contains({&candidate, request.member()})) joined.push_back(&candidate);
  }
  for (Dispatcher* dispatcher : joined) {
    const auto member = polling_.find({dispatcher, request.member()});
    member->second->heard();
    if (!request.leave()) continue;
    member->second->endCalls();
    const auto dropped = polling_.extract(member);
    leave(*dispatcher, *dropped.mapped(), LeaseTable::Loss::kLeft);
  }
}

void Consumers::wake(std::uint32_t topic, std::uint32_t queue) {
  for (auto entry = commons_.attended.lower_bound({topic, 0});
       entry != commons_.attended.end() && entry->first.first == topic; ++entry) {
    entry->second->wake(static_cast<std::int32_t>(queue));
  }
  const std::string_view name = context_.state.topic(topic)->def.name();
  if (!name.starts_with(wire::kRetryPrefix)) return;
  for (const auto& [id, subscription] :
       context_.state.group(name.substr(wire::kRetryPrefix.size()))->subscriptions) {
    if (subscription.def.retry_topic() == topic && subscription.def.retry_queue() == queue) {
      dispatcher(subscription).wake(wire::kRetryLane);
    }
  }
}

void Consumers::trimmed() {
  for (auto& [key, dispatcher] : dispatchers_) {
    dispatcher.amend(&LeaseTable::dropTrimmed);
    dispatcher.offerAll();
  }
}

void Consumers::dismiss(const Error& why) {
  seeks_.fail(why);
  for (auto& [key, dispatcher] : dispatchers_) dispatcher.dismiss(why);
}

void Consumers::dropDispatchers(Key first, Key last, const Error& why) {
  for (auto entry = dispatchers_.lower_bound(first);
       entry != dispatchers_.end() && entry->first <= last; entry = dispatchers_.erase(entry)) {
    entry->second.dismiss(why);
  }
}

void Consumers::deleteTopic(const Topic& topic) {
  const Key first{topic.def.id(), 0};
  const Key last{topic.def.id(), UINT32_MAX};
  const bool inUse = std::any_of(dispatchers_.lower_bound(first), dispatchers_.upper_bound(last),
                                 [](const auto& entry) { return !entry.second.members().empty(); });
  dropDispatchers(first, last,
                  {ErrorCode::kTopicNotFound,
                   fmt::format("topic {} has been deleted", wire::quoted(topic.def.name()))});
  catalog_.deleteTopic(topic, inUse);
}

Result<const Group*> Consumers::putGroup(const v1::PutGroupRequest& request) {
  const Group* group = context_.state.group(request.name());
  if (group == nullptr) return catalog_.putGroup(request);
  if (request.mode() == v1::PUT_MODE_UPDATE) return updateGroup(*group, request);
  Result<const Group*> agreed = catalog_.putGroup(request);
  const bool statesOrder = request.settings().has_orderly() && !group->def.settings().has_orderly();
  if (!agreed || !statesOrder) return agreed;
  v1::PutGroupRequest update = request;
  update.set_mode(v1::PUT_MODE_UPDATE);
  return updateGroup(*group, update);
}

Result<const Group*> Consumers::updateGroup(const Group& group,
                                            const v1::PutGroupRequest& request) {
  const v1::GroupSettings& from = group.def.settings();
  const v1::GroupSettings to = merged(from, request.settings());
  // Even a group that is not orderly may consume some of its topics in order.
  const bool endsOrder = request.settings().has_orderly() && !to.orderly();
  const auto losesOrder = [&](const record::Subscription& def) {
    return endsOrder && def.group() == group.def.id() && def.order() != v1::ORDER_NONE;
  };
  for (const Dispatcher* live : liveDispatchers(group)) {
    const record::Subscription& def = live->subscription().def;
    if (survivesChange(def.order(), from, to) && !losesOrder(def)) continue;
    return Error(ErrorCode::kConflict,
                 "the order was not changed: " + liveMember(group, *live).message());
  }
  Result<const Group*> updated = catalog_.putGroup(request);
  if (!updated) return updated;
  for (const auto& [topic, subscription] : group.subscriptions) {
    if (!losesOrder(subscription.def)) continue;
    record::Subscription def = subscription.def;
    def.set_order(v1::ORDER_NONE);
    dispatcher(subscription).restart([&] { catalog_.define(def); });
  }
  return updated;
}

Status Consumers::deleteSubscription(const v1::DeleteSubscriptionRequest& request) {
  const Result<const Topic*> topic = catalog_.findTopic(request.topic());
  if (!topic) return topic.error();
  const Result<const Group*> group = catalog_.findGroup(request.group());
  if (!group) return group.error();
  for (const Dispatcher* dispatcher : liveDispatchers(**group)) {
    if (&dispatcher->topic() == *topic) return liveMember(**group, *dispatcher);
  }
  RecordBuilder builder(context_.state);
  for (const Group* one : context_.state.family(**group)) {
    if (!one->subscriptions.contains((*topic)->def.id())) continue;
    record::Subscription& def = *builder.change.add_deleted_subscriptions();
    def.set_group(one->def.id());
    def.set_topic((*topic)->def.id());
  }
  const Error gone(ErrorCode::kGroupNotFound,
                   fmt::format("group {} has no subscription to topic {}",
                               wire::quoted(request.group()), wire::quoted(request.topic())));
  if (builder.empty()) return gone;
  if (Status readable = context_.journal.requireFormat(kFormatLevel2); !readable) return readable;
  for (const record::Subscription& def : builder.change.deleted_subscriptions()) {
    dropDispatchers({def.topic(), def.group()}, {def.topic(), def.group()}, gone);
  }
  context_.journal.write(builder);
  return {};
}

Status Consumers::deleteGroup(const Group& group) {
  if (const auto live = liveDispatchers(group); !live.empty())
    return liveMember(group, *live.front());
  const Error why(ErrorCode::kGroupNotFound,
                  fmt::format("group {} has been deleted", wire::quoted(group.def.name())));
  for (const Group* one : context_.state.family(group)) {
    for (const auto& [topic, subscription] : one->subscriptions) {
      dropDispatchers({topic, one->def.id()}, {topic, one->def.id()}, why);
    }
    // Other groups may consume its retries.
    if (const Topic* retries = context_.state.retriesOf(*one)) {
      dropDispatchers({retries->def.id(), 0}, {retries->def.id(), UINT32_MAX}, why);
    }
  }
  idleSinceMs_.erase(group.def.id());
  catalog_.deleteGroup(group);
  return {};
}

}  // namespace gantry::broker
