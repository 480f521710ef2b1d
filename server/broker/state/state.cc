#include "server/broker/state/state.h"

#include <algorithm>

#include "server/base/check.h"
#include "server/base/clock.h"
#include "server/broker/state/bookkeeping.h"
#include "server/broker/state/view_key.h"
#include "server/filter/filter.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

/// Expired epochs let a slave that has been away for longer than retention see that it is merely
/// behind.
constexpr std::size_t kExpiredEpochsKept = 64;

template <typename Value>
const Value* byId(const std::map<std::uint32_t, Value>& values, std::uint32_t id) {
  const auto found = values.find(id);
  return found == values.end() ? nullptr : &found->second;
}

template <typename Value>
const Value* byName(const absl::flat_hash_map<std::string, Value*>& values, std::string_view name) {
  const auto found = values.find(absl::string_view(name.data(), name.size()));
  return found == values.end() ? nullptr : found->second;
}

record::TraceIndexEntry traceEntryOf(record::TraceIndexEntry::Kind kind, const store::Entry& entry,
                                     std::string_view id) {
  record::TraceIndexEntry traced;
  traced.set_kind(kind);
  traced.set_size(entry.location.size);
  traced.set_time_ms(entry.storeTimeMs);
  traced.set_id_hash(TraceIndex::hashId(id));
  traced.set_queue(entry.queue);
  traced.set_offset(entry.queueOffset);
  if (!entry.origin.empty()) {
    const int size = static_cast<int>(entry.origin.size());
    check(traced.mutable_origin()->ParseFromArray(entry.origin.data(), size), "an origin parses");
  }
  return traced;
}

}  // namespace

State::State(store::ViewStore& views)
    : views_(views),
      holds_(views),
      facts_(views, logTime_),
      recentIds_(views, logTime_),
      keyIndex_(views),
      traceIndex_(views),
      shelves_(views) {}

const Topic* State::topic(std::uint32_t id) const { return byId(topics_, id); }
const Topic* State::topic(std::string_view name) const { return byName(topicsByName_, name); }
const Group* State::group(std::uint32_t id) const { return byId(groups_, id); }
const Group* State::group(std::string_view name) const { return byName(groupsByName_, name); }

const Group& State::owner(const Group& group) const {
  return group.def.parent() == 0 ? group : groups_.at(group.def.parent());
}

std::vector<const Group*> State::family(const Group& group) const {
  std::vector<const Group*> family{&group};
  for (const std::uint32_t id : group.children) family.push_back(&groups_.at(id));
  return family;
}

const Topic* State::retriesOf(const Group& group) const {
  return topic(std::string(wire::kRetryPrefix) + group.def.name());
}

const Topic* State::deadLettersOf(const Group& group) const {
  return topic(std::string(wire::kDeadLetterPrefix) + group.def.name());
}

bool State::hasRoomToHandle(const Topic& letters, std::uint64_t offset) const {
  return counts_.handledRanges < kMaxHandledRanges || offset <= letters.queues.front().first() ||
         letters.handled.contains(offset - 1) || letters.handled.contains(offset) ||
         letters.handled.contains(offset + 1);
}

std::uint64_t State::retrying(const Subscription& subscription) const {
  const QueueIndex* retries = queue(subscription, wire::kRetryLane);
  if (retries == nullptr) return 0;
  const record::Subscription& def = subscription.def;
  return subscription.retries.lag(retries->end()) +
         holds_.count(record::Hold::RETRY, def.retry_topic(), def.retry_queue());
}

const QueueIndex* State::queue(const Subscription& subscription, std::int32_t lane) const {
  const bool retries = lane == wire::kRetryLane;
  const Topic* source = topic(retries ? subscription.def.retry_topic() : subscription.def.topic());
  const std::size_t index = retries ? subscription.def.retry_queue() : lane;
  return source != nullptr && index < source->queues.size() ? &source->queues[index] : nullptr;
}

void State::apply(const record::Change& change, const store::RecordView& record) {
  if (record.opensSegment) {
    // Later snapshots only repeat what the replay has built.
    if (segments_.empty()) restore(change.snapshot());
    segments_.emplace_back().set_log_offset(raw(record.segment));
    segments_.back().set_first_hold(holds_.nextId());
  }
  for (const auto& correction : logTime_.pass(change, record, holds_.nextId())) correct(correction);
  if (change.has_epoch()) epochs_.push_back(change.epoch());
  formatLevel_ = std::max(formatLevel_, change.required_format());
  if (!isBookkeeping(change)) changedEnd_ = record.end;
  Segment& segment = segments_.back();
  if (!record.entries.empty() || !change.facts().empty()) {
    if (segment.first_time_ms() == 0) segment.set_first_time_ms(record.timeMs);
    segment.set_last_time_ms(record.timeMs);
  }
  if (!change.holds().empty() || !change.facts().empty()) segment.set_keeps(true);

  for (const record::Topic& def : change.topics()) define(def);
  for (const record::Group& def : change.groups()) define(def);
  for (const record::Subscription& def : change.subscriptions()) {
    // What a slave does in its master's absence has no place in the log.
    if (!record.change.empty()) noteMilestone(def, change, record);
    define(def);
  }
  std::span<const store::Entry> entries = record.entries;
  auto held = change.holds().begin();
  for (const record::Run& run : change.runs()) {
    if (run.topic() != 0) {
      publish(topics_.at(run.topic()), entries.first(run.count()), change, record);
    } else {
      for (std::uint32_t left = run.count(); left > 0 && held != change.holds().end(); ++held) {
        if (!held->has_entry()) continue;
        indexHeld(*held, record);
        --left;
      }
    }
    entries = entries.subspan(run.count());
  }
  for (const record::Hold& hold : change.holds()) {
    holds_.put(hold, hold.has_entry() ? std::optional(record.entries[hold.entry()].location)
                                      : std::nullopt);
    if (hold.has_entry() && record.entries[hold.entry()].lost()) holds_.release(hold.id());
  }
  for (const std::uint64_t id : change.released_holds()) holds_.release(id);
  for (const record::ExpiringFact& fact : change.facts()) {
    facts_.put(fact, record);
    countForCarrying(fact.key().size());
    if (fact.resent() || fact.dismissed() || fact.carried()) noteHandledLetter(fact);
  }
  for (const std::string& key : change.forgotten_facts()) facts_.forget(key);
  for (const record::Progress& progress : change.progress()) {
    if (change.subscriptions().empty()) noteConsumedLetters(progress);
    advance(progress);
  }
  if (change.sent().has_sequence()) sequences_.advance(change.sent(), record.offset);
  if (change.sent().by_id_topic() != 0) recentIds_.put(change.sent(), record.timeMs);
  if (change.has_trim()) trim(change.trim());
  for (const record::Subscription& def : change.deleted_subscriptions()) {
    deleteSubscription(groups_.at(def.group()), def.topic());
  }
  for (const std::uint32_t id : change.deleted_topics()) deleteTopic(id);
  for (const std::uint32_t id : change.deleted_groups()) deleteGroup(id);
  if (change.has_known_brokers()) {
    knownBrokers_ = {change.known_brokers().names().begin(), change.known_brokers().names().end()};
    ++topicsVersion_;
  }
}

void State::correct(const LogTime::Correction& correction) {
  for (Segment& segment : segments_) {
    segment.set_first_time_ms(corrected(correction, segment.first_time_ms()));
    segment.set_last_time_ms(corrected(correction, segment.last_time_ms()));
  }
  // A deadline long before the log's time may be merely overdue, and must then go back with it.
  // Only a deadline that is near the new time was set by the right calendar while the log stayed
  // ahead.
  const std::int64_t oldTimeMs = correction.time_ms() - correction.by_ms();
  const std::int64_t nearMs = std::min(-correction.by_ms() / 2, wire::kMaxInvisibleTime.count());
  const std::int64_t fromMs = std::min(oldTimeMs - kClockStepMs, correction.time_ms() + nearMs);
  for (auto& [id, group] : groups_) {
    for (auto& [topic, subscription] : group.subscriptions) {
      // A start that is yet to come was given as a date.
      const std::int64_t startMs = subscription.def.start_time_ms();
      if (startMs <= oldTimeMs) subscription.def.set_start_time_ms(corrected(correction, startMs));
      subscription.retries.shiftDeadlines(fromMs, correction.by_ms());
      for (Cursor& cursor : subscription.cursors) cursor.shiftDeadlines(fromMs, correction.by_ms());
    }
  }
}

void State::define(const record::Topic& def) {
  Topic& topic = topics_[def.id()];
  const bool grows = !topic.queues.empty() && def.settings().queues() > topic.queues.size();
  if (!wire::isGroupTopic(def.name())) {
    if (topic.queues.empty()) ++counts_.topics;
    counts_.queues += def.settings().queues() - topic.queues.size();
  }
  topic.def = def;
  ++topicsVersion_;
  topicsByName_[def.name()] = &topic;
  nextId_ = std::max(nextId_, def.id() + 1);
  while (topic.queues.size() < def.settings().queues()) {
    topic.queues.emplace_back(views_, def.id(), topic.queues.size(), &logTime_);
  }
  if (!grows) return;
  for (const std::uint32_t id : topic.subscribers) {
    giveCursors(groups_.at(id).subscriptions.at(def.id()), topic);
  }
}

void State::define(const record::Group& def) {
  Group& group = groups_[def.id()];
  group.def = def;
  groupsByName_[def.name()] = &group;
  if (const auto parent = groups_.find(def.parent()); parent != groups_.end()) {
    parent->second.children.insert(def.id());
  }
  nextId_ = std::max(nextId_, def.id() + 1);
}

void State::define(const record::Subscription& def) {
  Subscription& subscription = groups_.at(def.group()).subscriptions[def.topic()];
  if (subscription.cursors.empty()) ++counts_.subscriptions;
  subscription.def = def;
  Topic& topic = topics_.at(def.topic());
  topic.subscribers.insert(def.group());
  giveCursors(subscription, topic);
}

void State::giveCursors(Subscription& subscription, const Topic& topic) {
  counts_.subscribedQueues += topic.queues.size() - subscription.cursors.size();
  subscription.cursors.resize(topic.queues.size());
}

void State::unlist(const Subscription& subscription) {
  --counts_.subscriptions;
  topics_.at(subscription.def.topic()).subscribers.erase(subscription.def.group());
  counts_.subscribedQueues -= subscription.cursors.size();
}

void State::advance(const record::Progress& progress) {
  Subscription& subscription = groups_.at(progress.group()).subscriptions.at(progress.topic());
  (progress.lane() < 0 ? subscription.retries : subscription.cursors.at(progress.lane()))
      .apply(progress);
  shelves_.apply(subscription.def, progress);
}

// Only a leased letter counts: a filter, a seek or a reset finishes letters that no one has seen.
void State::noteConsumedLetters(const record::Progress& progress) {
  Topic& topic = topics_.at(progress.topic());
  if (progress.lane() != 0 || !topic.def.name().starts_with(wire::kDeadLetterPrefix)) return;
  const Group& group = groups_.at(progress.group());
  if (group.def.temporary()) return;  // An unnamed broadcast member only looks on.
  const Cursor& cursor = group.subscriptions.at(progress.topic()).cursors.front();
  const std::uint64_t first = topic.queues.front().first();
  for (const record::Progress::Range& range : progress.ranges()) {
    if (range.has_open()) continue;
    for (auto offset = std::max(first, range.offset()); offset < range.offset() + range.count();
         ++offset) {
      const record::Progress::Open* open = cursor.open(offset);
      if (open != nullptr && open->lease() != 0 && hasRoomToHandle(topic, offset)) {
        addHandled(topic, offset, offset + 1);
      }
    }
  }
}

void State::countForCarrying(std::size_t bytes) {
  constexpr std::size_t kBytesBeside = 64;  // A fact's value, or a dead letter's mark.
  segments_.back().set_carry_bytes(segments_.back().carry_bytes() + bytes + kBytesBeside);
  carryBytes_ += bytes + kBytesBeside;
}

void State::addHandled(Topic& letters, std::uint64_t begin, std::uint64_t end) {
  counts_.handledRanges -= letters.handled.ranges().size();
  letters.handled.add(begin, end);
  counts_.handledRanges += letters.handled.ranges().size();
}

void State::noteHandledLetter(const record::ExpiringFact& fact) {
  // The key ends in the topic, the queue and the offset: see resentFactKey().
  const auto topic = topics_.find(static_cast<std::uint32_t>(numberInKey(fact.key(), 8) >> 32));
  const std::uint64_t offset = numberInKey(fact.key());
  if (topic == topics_.end() || offset < topic->second.queues.front().first()) return;
  addHandled(topic->second, offset, offset + 1);
}

void State::noteMilestone(const record::Subscription& def, const record::Change& change,
                          const store::RecordView& record) {
  record::Milestone milestone;
  milestone.set_group(def.group());
  for (const record::Progress& jump : change.progress()) {
    (*milestone.mutable_moves())[jump.lane()] = jump.next();
  }
  const auto& subscriptions = groups_.at(def.group()).subscriptions;
  const auto known = subscriptions.find(def.topic());
  milestone.set_start(known == subscriptions.end());
  if (known != subscriptions.end()) {
    const Subscription& before = known->second;
    const auto text = &v1::Filter::SerializeAsString;
    if (milestone.moves().empty() &&
        std::ranges::equal(before.def.filters(), def.filters(), {}, text, text)) {
      return;
    }
    *milestone.mutable_filters() = before.def.filters();
    for (auto lane = wire::kRetryLane; lane < std::ssize(before.cursors); ++lane) {
      if (before.cursor(lane).next() == 0) continue;
      record::Progress& progress = *milestone.add_progress();
      progress.set_lane(lane);
      before.cursor(lane).describe(progress);
    }
  }
  if (milestone.moves().empty() && milestone.progress().empty()) return;
  traceIndex_.add(record.segment, def.topic(), record.offset, milestone);
}

void State::index(const wire::MessageView& message, const KeyIndex::Hit& entry) {
  keyIndex_.add(KeyIndex::hash(KeyIndex::Field::kId, message.id), entry);
  for (const std::string_view key : message.keys) {
    keyIndex_.add(KeyIndex::hash(KeyIndex::Field::kKey, key), entry);
  }
}

void State::indexHeld(const record::Hold& hold, const store::RecordView& record) {
  const store::Entry& entry = record.entries[hold.entry()];
  if (entry.lost()) return;
  wire::MessageView message;
  check(wire::parseMessage(entry.message, message), "a held message parses");
  const KeyIndex::Hit hit{record.segment, entry.location, hold.topic(), /*held=*/true};
  index(message, hit);
  record::TraceIndexEntry traced = traceEntryOf(record::TraceIndexEntry::HELD, entry, message.id);
  if (hold.store_time_ms() != 0) traced.set_time_ms(hold.store_time_ms());
  *traced.mutable_hold() = hold;
  traced.mutable_hold()->clear_producer();
  traced.mutable_hold()->clear_account();
  traceIndex_.add(hit, traced);
}

void State::publish(Topic& topic, std::span<const store::Entry> entries,
                    const record::Change& change, const store::RecordView& record) {
  const std::uint32_t id = topic.def.id();
  unsavedMessages_ += entries.size();
  const bool copies = wire::isGroupTopic(topic.def.name());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const store::Entry& entry = entries[i];
    QueueIndex& queue = topic.queues.at(entry.queue);
    wire::MessageView message;
    check(wire::parseMessage(entry.message, message), "a stored message parses");
    check(entry.queueOffset == queue.end(), "a queue has no gaps");
    queue.append({.logOffset = raw(entry.location.offset),
                  .storeTimeMs = entry.storeTimeMs,
                  .size = entry.lost() ? 0 : entry.location.size,
                  .tagHash = filter::hashTag(message.tag),
                  .groupHash = hashMessageGroup(message.messageGroup)});
    const KeyIndex::Hit hit{record.segment, entry.location, id};
    if (!entry.lost()) index(message, hit);
    if (copies && !entry.lost()) {
      const bool dead = topic.def.name().starts_with(wire::kDeadLetterPrefix);
      if (dead) countForCarrying(entry.location.size);
      record::TraceIndexEntry traced =
          traceEntryOf(dead ? record::TraceIndexEntry::DEAD : record::TraceIndexEntry::QUEUED,
                       entry, message.id);
      // Broadcast members share their dead letters, so only the progress tells whose this is.
      if (!change.progress().empty()) traced.set_group(change.progress(0).group());
      traceIndex_.add(hit, traced);
    }
    if (i + 1 == entries.size() || entries[i + 1].queue != entry.queue) {
      uncommitted_.push_back({record.end, id, entry.queue, queue.end()});
    }
  }
}

void State::trim(const record::Trim& trim) {
  for (; segments_.front().log_offset() < trim.log_offset(); segments_.pop_front()) {
    carryBytes_ -= segments_.front().carry_bytes();
  }
  logTime_.trim(store::LogOffset{trim.log_offset()});
  keyIndex_.trim(store::LogOffset{trim.log_offset()});
  traceIndex_.trim(store::LogOffset{trim.log_offset()});
  while (epochs_.size() > kExpiredEpochsKept &&
         epochs_[kExpiredEpochsKept].log_offset() < trim.log_offset()) {
    epochs_.pop_front();
  }

  // Losses are counted from the record, not from the queues: a replay may have started later.
  absl::flat_hash_map<std::uint32_t, const record::QueueOffsets*> firstsOf;
  for (const record::QueueOffsets& firsts : trim.firsts()) {
    const auto topic = topics_.find(firsts.topic());
    if (topic == topics_.end()) continue;
    firstsOf[firsts.topic()] = &firsts;
    for (int i = 0; i < firsts.offsets_size(); ++i) topic->second.queues[i].trim(firsts.offsets(i));
    HandledLetters& handled = topic->second.handled;
    counts_.handledRanges -= handled.ranges().size();
    handled.trim(topic->second.queues.front().first());
    counts_.handledRanges += handled.ranges().size();
  }
  const auto first = [&](std::uint32_t topic, std::size_t queue) -> std::uint64_t {
    const auto found = firstsOf.find(topic);
    const auto index = static_cast<int>(queue);
    if (found == firstsOf.end() || index >= found->second->offsets_size()) return 0;
    return found->second->offsets(index);
  };
  for (auto& [id, group] : groups_) {
    for (auto& [topic, subscription] : group.subscriptions) {
      record::Subscription& def = subscription.def;
      std::uint64_t lost = shelves_.expire(def, wire::kRetryLane, subscription.retries,
                                           first(def.retry_topic(), def.retry_queue()));
      for (std::size_t queue = 0; queue < subscription.cursors.size(); ++queue) {
        lost += shelves_.expire(def, static_cast<std::int32_t>(queue), subscription.cursors[queue],
                                first(topic, queue));
      }
      def.set_expired(def.expired() + lost);
    }
  }
  shelves_.trim(trim);
}

void State::deleteSubscription(Group& group, std::uint32_t topic) {
  if (const auto ended = group.subscriptions.extract(topic)) unlist(ended.mapped());
}

void State::deleteTopic(std::uint32_t id) {
  const Topic& topic = topics_.at(id);
  while (!topic.subscribers.empty()) deleteSubscription(groups_.at(*topic.subscribers.begin()), id);
  if (!wire::isGroupTopic(topic.def.name())) {
    --counts_.topics;
    counts_.queues -= topic.queues.size();
  }
  counts_.handledRanges -= topic.handled.ranges().size();
  topicsByName_.erase(topic.def.name());
  topics_.erase(id);
  ++topicsVersion_;
  views_.discard({viewKey(View::kQueue, id), viewKey(View::kQueue, id + 1)});
  shelves_.deleteTopic(id);
}

void State::deleteGroup(std::uint32_t id) {
  for (const auto& [topic, subscription] : groups_.at(id).subscriptions) unlist(subscription);
  groupsByName_.erase(groups_.at(id).def.name());
  if (const auto parent = groups_.find(groups_.at(id).def.parent()); parent != groups_.end()) {
    parent->second.children.erase(id);
  }
  groups_.erase(id);
}

void State::commit(store::LogOffset end,
                   const std::function<void(std::uint32_t, std::uint32_t)>& grew) {
  while (!uncommitted_.empty() && uncommitted_.front().recordEnd <= end) {
    const Uncommitted messages = uncommitted_.front();
    uncommitted_.pop_front();
    const auto topic = topics_.find(messages.topic);
    if (topic == topics_.end()) continue;
    topic->second.queues[messages.queue].commit(messages.queueEnd);
    grew(messages.topic, messages.queue);
  }
}

}  // namespace gantry::broker
