#include "server/broker/admin/reports.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "server/broker/admin/in_slices.h"
#include "server/broker/retention/log_holders.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

using record::Hold;

constexpr int kMaxBlockedKeys = 100;
constexpr std::size_t kStepsPerSubscription = 8;
constexpr std::size_t kQueueRowBytes = 24;

}  // namespace

v1::Topic reportTopic(const BrokerContext& context, const Topic& topic, Detail detail) {
  v1::Topic out;
  out.set_name(topic.def.name());
  *out.mutable_settings() = topic.def.settings();
  out.set_messages(topic.messages());
  for (const QueueIndex& queue : topic.queues) out.set_sent(out.sent() + queue.end());
  out.set_timers(context.state.holds().count(Hold::TIMER, topic.def.id()));
  out.set_open_transactions(context.state.holds().count(Hold::HALF, topic.def.id()));
  if (detail == Detail::kSummary) return out;
  for (const QueueIndex& queue : topic.queues) {
    v1::Topic::Queue& reported = *out.add_queues();
    reported.set_first(queue.first());
    reported.set_end(queue.end());
  }
  return out;
}

GroupReport::GroupReport(const BrokerContext& context, Consumers& consumers, const Group& group,
                         Detail detail)
    : context_(context), consumers_(consumers), group_(group.def.id()), detail_(detail) {
  report_.set_name(group.def.name());
  *report_.mutable_settings() = context.state.owner(group).def.settings();
  if (const Topic* dead = context.state.deadLettersOf(group)) {
    report_.set_dead_letters(dead->awaitingHandling());
  }
}

bool GroupReport::advance(Slice& slice) {
  const Group* group = context_.state.group(group_);
  if (group == nullptr) return true;
  const auto& all = group->subscriptions;
  for (auto each = all.lower_bound(topic_); each != all.end(); ++each) {
    if (slice.spent()) return false;
    const auto& [topic, subscription] = *each;
    if (std::exchange(topic_, topic) != topic || !nextQueue_) begin(subscription, slice);
    if (!addQueues(subscription, slice)) return false;
    nextQueue_.reset();
    ++topic_;
  }
  return true;
}

void GroupReport::begin(const Subscription& subscription, Slice& slice) {
  nextQueue_ = 0;
  const Dispatcher& dispatcher = consumers_.dispatcher(subscription);
  v1::Subscription& out = *report_.add_subscriptions();
  out.set_topic(dispatcher.topic().def.name());
  out.set_in_flight(dispatcher.leaseTable().leased());
  out.set_expired(subscription.def.expired());
  out.set_member_count(dispatcher.members().size());
  out.set_filters_differ(std::popcount(dispatcher.filters().bits()) > 1);
  dispatcher.reportFilters(out);
  out.set_retrying(context_.state.retrying(subscription));
  out.set_holds_log(holdsLogPastAge(context_, subscription));
  const std::size_t copied = out.ByteSizeLong();
  if (!hasRoom()) out.mutable_absent_filters()->DeleteSubrange(0, out.absent_filters_size());
  const std::size_t before = std::exchange(bytes_, bytes_ + out.ByteSizeLong());
  // A summary has the names so that a member of several topics can be counted once.
  if (detail_ == Detail::kFull || context_.state.group(group_)->subscriptions.size() > 1) {
    addMembers(dispatcher, out);
  }
  const std::size_t looks = detail_ == Detail::kFull ? addBlockedKeys(dispatcher, out) : 0;
  slice.spend(kStepsPerSubscription + out.members_size() + looks, copied + bytes_ - before);
}

bool GroupReport::addQueues(const Subscription& subscription, Slice& slice) {
  constexpr std::size_t kQueuesPerStep = 16;
  const Topic& topic = *context_.state.topic(topic_);
  v1::Subscription& out = *report_.mutable_subscriptions()->rbegin();
  for (std::size_t& i = *nextQueue_; i < subscription.cursors.size(); ++i) {
    if (slice.spent()) return false;
    if (i % kQueuesPerStep == 0) slice.spend(detail_ == Detail::kFull ? kQueuesPerStep : 1);
    const QueueIndex& queue = topic.queues[i];
    const Cursor& cursor = subscription.cursors[i];
    out.set_lag(out.lag() + cursor.lag(queue.end()));
    if (detail_ == Detail::kSummary) continue;
    if (hasRoom()) {
      v1::Subscription::Queue& reported = *out.add_queues();
      reported.set_offset(cursor.oldestUnfinished());
      reported.set_end(queue.end());
      reported.set_lag(cursor.lag(queue.end()));
      bytes_ += kQueueRowBytes;
    }
    for (const IndexEntry& oldest : queue.read(cursor.oldestUnfinished(), 1)) {
      slice.spend(kStepsPerIndexRead);
      if (out.oldest_time_ms() == 0 || oldest.storeTimeMs < out.oldest_time_ms()) {
        out.set_oldest_time_ms(oldest.storeTimeMs);
      }
    }
  }
  return true;
}

void GroupReport::addMembers(const Dispatcher& dispatcher, v1::Subscription& out) {
  for (const auto& [name, member] : dispatcher.members()) {
    if (!hasRoom()) return;
    v1::Subscription::Member& reported = *out.add_members();
    reported.set_name(name);
    if (detail_ == Detail::kFull) {
      *reported.mutable_filter() = dispatcher.filterOf(*member);
      reported.set_in_flight(member->holder.messages);
    }
    bytes_ += reported.ByteSizeLong();
  }
}

std::size_t GroupReport::addBlockedKeys(const Dispatcher& dispatcher, v1::Subscription& out) {
  constexpr std::size_t kIdAndKeyBytes = 512;
  const bool byKey = dispatcher.subscription().def.order() == v1::ORDER_KEY;
  std::size_t looks = 0;
  for (const auto& [id, lane] : dispatcher.leaseTable().lanes()) {
    for (const auto& [offset, error] : lane.errors()) {
      if (out.blocked_keys_size() == kMaxBlockedKeys || !hasRoom()) return looks;
      ++looks;
      const Slot& slot = *lane.find(offset);
      if (!lane.leads(offset, slot)) continue;
      v1::Subscription::BlockedKey& key = *out.add_blocked_keys();
      key.set_queue(std::max(id, 0));
      key.set_offset(offset);
      key.set_attempts(slot.attempts);
      key.set_last_error(error);
      key.set_waiting(lane.chainLength(slot) - 1);
      bytes_ += key.ByteSizeLong() + kIdAndKeyBytes;
      blocked_.push_back({&key, slot.entry.location(), id == wire::kRetryLane, byKey});
    }
  }
  return looks;
}

void GroupReport::readBlockedKeys() {
  for (const auto& [key, location, retry, byKey] : blocked_) {
    const Result<std::string> entry = context_.logReader.readBlocking(location);
    if (!entry) continue;
    const store::Entry stored = store::decodeEntry(*entry);
    if (retry) {
      const auto origin = parseChecked<v1::Origin>(stored.origin);
      key->set_queue(origin.queue());
      key->set_offset(origin.offset());
    }
    const wire::MessageView message = viewChecked(stored.message);
    key->set_message_id(std::string(message.id));
    if (byKey) key->set_message_group(std::string(message.messageGroup));
  }
}

void describeGroup(const BrokerContext& context, Consumers& consumers,
                   const Result<const Group*>& group, Reply<v1::GroupResponse> reply) {
  if (!group) return context.answer(std::move(reply), group.error());
  const auto report = std::make_shared<GroupReport>(context, consumers, **group, Detail::kFull);
  const auto answer = [&context, report, reply = std::move(reply)] {
    v1::GroupResponse response;
    *response.mutable_group() = report->take();
    context.answer(reply, std::move(response));
  };
  inSlices(context, [&context, report, answer](Slice& slice) {
    if (!report->advance(slice)) return false;
    if (report->hasBlockedKeys()) {
      context.background.run(
          Background::Urgency::kNormal, [report] { report->readBlockedKeys(); }, answer);
    } else {
      answer();
    }
    return true;
  });
}

}  // namespace gantry::broker
