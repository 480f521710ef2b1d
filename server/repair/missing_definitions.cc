#include "server/repair/missing_definitions.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "server/base/same_proto.h"
#include "server/model/defaults.h"
#include "server/model/settings.h"
#include "wire/rules.h"

namespace gantry::repair {
namespace {

constexpr std::uint64_t kPlacesPerRecord = 4096;
/// The retry delay of a group that has lost its settings.
constexpr std::int64_t kRetryDelayMs = 60'000;

template <typename Definition>
std::string unusedName(std::uint32_t id, const std::map<std::uint32_t, Definition>& known) {
  std::string name = fmt::format("recovered-{}", id);
  while (std::ranges::any_of(known, [&](const auto& one) { return one.second.name() == name; })) {
    name += '-';
  }
  return name;
}

record::Topic topicFrom(const DamageScan& scan, std::uint32_t id, std::uint32_t leastQueues) {
  record::Topic def;
  if (const auto known = scan.topics.find(id); known != scan.topics.end()) {
    def = known->second;
  } else {
    const auto seen = scan.queueCounts.find(id);
    def.set_id(id);
    def.set_name(unusedName(id, scan.topics));
    def.set_initial_queues(seen == scan.queueCounts.end() ? leastQueues : seen->second);
    v1::TopicSettings& settings = *def.mutable_settings();
    settings.set_queues(def.initial_queues());
    settings.set_ordered(false);
    settings.set_priority_levels(0);
    settings.set_dedup_window_ms(kDefaultDedupWindowMs);
  }
  def.mutable_settings()->set_queues(std::max(def.settings().queues(), leastQueues));
  return def;
}

template <typename Field, typename Predicate>
void eraseIf(Field& field, Predicate predicate) {
  field.erase(std::remove_if(field.begin(), field.end(), predicate), field.end());
}

record::Progress progressOf(const record::Subscription& def, std::int32_t lane) {
  record::Progress progress;
  progress.set_group(def.group());
  progress.set_topic(def.topic());
  progress.set_lane(lane);
  return progress;
}

/// Restates `truth`. A lost record may have had pages of its shelf, so where messages wait on that,
/// all that is unfinished by `own` stays open.
record::Progress restated(const record::Progress& truth, const record::Progress& own) {
  record::Progress progress = truth;
  progress.set_reset(true);
  const record::Progress::Shelf& shelf = truth.shelf();
  if (shelf.waiting() == 0) return progress;
  progress.clear_ranges();
  const auto keepOpen = [&](std::uint64_t begin, std::uint64_t end) {
    begin = std::max(begin, shelf.waiting_from());
    end = std::min(end, shelf.end());
    if (begin >= end) return;
    record::Progress::Range& range = *progress.add_ranges();
    range.set_offset(begin);
    range.set_count(end - begin);
    range.mutable_open();
  };
  for (const record::Progress::Range& gap : own.ranges()) {
    keepOpen(gap.offset(), gap.offset() + gap.count());
  }
  keepOpen(own.next(), truth.next());
  progress.mutable_ranges()->MergeFrom(truth.ranges());
  return progress;
}

}  // namespace

record::Snapshot MissingDefinitions::opening(const DamageScan& scan) {
  record::Snapshot snapshot;
  snapshot.set_next_id(1);
  snapshot.set_next_hold_id(1);
  std::vector<record::QueueOffsets> firsts;
  if (scan.firsts) {
    firsts = *scan.firsts;
  } else {
    for (const auto& [topic, queues] : scan.queueCounts) {
      firsts.emplace_back().set_topic(topic);
      for (std::uint32_t queue = 0; queue < queues; ++queue) {
        firsts.back().add_offsets(scan.tailOf(topic, queue).firstSeen);
      }
    }
  }
  for (record::QueueOffsets& ends : firsts) {
    // The queues that start at 0 may have come later, and come again when they are needed.
    auto& offsets = *ends.mutable_offsets();
    while (!offsets.empty() && *offsets.rbegin() == 0) offsets.RemoveLast();
    if (offsets.empty()) continue;
    *snapshot.add_topics() = topicFrom(scan, ends.topic(), offsets.size());
    *snapshot.add_ends() = std::move(ends);
  }
  return snapshot;
}

void MissingDefinitions::doubt() {
  inDoubt_ = true;
  settled_.clear();
}

void MissingDefinitions::freeName(const record::Topic& def) {
  const broker::Topic* other = state().topic(def.name());
  if (other == nullptr || other->def.id() == def.id()) return;
  record::Change change;
  change.add_deleted_topics(other->def.id());
  log_.add(change);
}

void MissingDefinitions::freeName(const record::Group& def) {
  const broker::Group* other = state().group(def.name());
  if (other == nullptr || other->def.id() == def.id()) return;
  record::Change change;
  change.add_deleted_groups(other->def.id());
  fitDeletions(change);
  log_.add(change);
}

void MissingDefinitions::fitDeletions(record::Change& change) const {
  eraseIf(*change.mutable_deleted_topics(), [&](auto id) { return state().topic(id) == nullptr; });
  eraseIf(*change.mutable_deleted_subscriptions(),
          [&](const auto& def) { return state().group(def.group()) == nullptr; });
  if (change.deleted_groups().empty()) return;
  const std::set<std::uint32_t> named(change.deleted_groups().begin(),
                                      change.deleted_groups().end());
  change.clear_deleted_groups();
  for (const auto& [id, group] : state().groups()) {
    if (named.contains(id) || named.contains(group.def.parent())) change.add_deleted_groups(id);
  }
}

void MissingDefinitions::define(const record::Topic& def) {
  freeName(def);
  record::Change change;
  *change.add_topics() = def;
  log_.add(change);
}

void MissingDefinitions::define(const record::Group& def) {
  if (def.parent() != 0) needGroup(def.parent());
  freeName(def);
  record::Change change;
  *change.add_groups() = def;
  log_.add(change);
}

void MissingDefinitions::define(const record::Subscription& def) {
  record::Change change;
  *change.add_subscriptions() = def;
  log_.add(change);
}

const broker::QueueIndex& MissingDefinitions::needQueue(std::uint32_t topic, std::uint32_t queue) {
  if (state().topic(topic) == nullptr) define(topicFrom(scan_, topic, queue + 1));
  const broker::Topic& known = *state().topic(topic);
  if (queue >= known.queues.size()) {
    record::Topic grown = known.def;
    grown.mutable_settings()->set_queues(queue + 1);
    define(grown);
  }
  return known.queues[queue];
}

const broker::Group& MissingDefinitions::needGroup(std::uint32_t id) {
  if (const broker::Group* group = state().group(id)) return *group;
  record::Group def;
  if (const auto known = scan_.groups.find(id); known != scan_.groups.end()) {
    def = known->second;
  } else {
    def.set_id(id);
    def.set_name(unusedName(id, scan_.groups));
    v1::GroupSettings& settings = *def.mutable_settings();
    settings.set_orderly(false);
    settings.set_queue_order(false);
    settings.set_dead_letter_ordered(false);
    settings.set_max_retries(kDefaultMaxRetries);
    settings.add_retry_delays_ms(kRetryDelayMs);
  }
  define(def);
  return *state().group(id);
}

const broker::Subscription& MissingDefinitions::needSubscription(std::uint32_t group,
                                                                 std::uint32_t topic) {
  needQueue(topic, 0);
  const auto& subscriptions = needGroup(group).subscriptions;
  if (!subscriptions.contains(topic)) {
    record::Subscription def;
    def.set_group(group);
    def.set_topic(topic);
    def.set_order(v1::ORDER_NONE);
    const auto known = scan_.subscriptions.find({group, topic});
    define(known == scan_.subscriptions.end() ? def : known->second);
  }
  return subscriptions.at(topic);
}

bool MissingDefinitions::linkRetries(const broker::Subscription& subscription) {
  if (state().queue(subscription, wire::kRetryLane) != nullptr) return true;
  record::Subscription def = subscription.def;
  const auto link = scan_.retryQueues.find({def.group(), def.topic()});
  if (link == scan_.retryQueues.end()) return false;
  def.set_retry_topic(link->second.first);
  def.set_retry_queue(link->second.second);
  needQueue(def.retry_topic(), def.retry_queue());
  define(def);
  return true;
}

void MissingDefinitions::fill(std::uint32_t topic, std::uint32_t queue, std::uint64_t end) {
  std::uint64_t offset = needQueue(topic, queue).end();
  if (offset < end) casualties_.vacated(topic, queue, offset, end);
  while (offset < end) {
    std::vector<store::Entry> entries;
    for (; offset < end && entries.size() < kPlacesPerRecord; ++offset) {
      entries.push_back(log_.placeholder(queue, offset));
    }
    record::Change change;
    record::Run& run = *change.add_runs();
    run.set_topic(topic);
    run.set_count(entries.size());
    log_.add(change, entries);
  }
}

void MissingDefinitions::prepare(record::Change& change) {
  for (const record::Topic& def : change.topics()) freeName(def);
  for (const record::Group& def : change.groups()) {
    if (def.parent() != 0) needGroup(def.parent());
    freeName(def);
  }
  for (const record::Subscription& def : change.subscriptions()) {
    needGroup(def.group());
    needQueue(def.topic(), 0);
  }
  for (const record::Hold& hold : change.holds()) {
    if (hold.has_entry()) needQueue(hold.topic(), hold.queue());
  }
  const bool jumps = !change.subscriptions().empty();
  eraseIf(*change.mutable_progress(), [&](const auto& one) { return !prepare(one, jumps); });
  change.clear_trim();  // The trim's offset has moved. Retention does its work again.
  fitDeletions(change);
}

bool MissingDefinitions::prepare(const record::Progress& progress, bool jumps) {
  const broker::Subscription& subscription = needSubscription(progress.group(), progress.topic());
  const std::int32_t lane = progress.lane();
  if (lane != wire::kRetryLane) {
    fill(progress.topic(), lane, progress.next());
  } else if (linkRetries(subscription)) {
    fill(subscription.def.retry_topic(), subscription.def.retry_queue(), progress.next());
  } else {
    return false;
  }
  if (!inDoubt_ || !settled_.emplace(progress.group(), progress.topic(), lane).second ||
      progress.reset()) {
    return true;
  }
  // All below `next` would count as finished, and a lost lease had kept some of it open.
  const std::uint64_t known =
      std::max(subscription.cursor(lane).next(), state().queue(subscription, lane)->first());
  if (known == progress.next() || (jumps && known < progress.next())) return true;
  record::Change change;
  record::Progress& bridge = *change.add_progress() = progressOf(subscription.def, lane);
  bridge.set_next(progress.next());
  record::Progress::Range& range = *bridge.add_ranges();
  range.set_offset(std::min(known, progress.next()));
  range.set_count(std::max(known, progress.next()) - range.offset());
  if (known < progress.next()) range.mutable_open();
  log_.add(change);
  return true;
}

void MissingDefinitions::restateFormat(std::uint32_t level) {
  if (level <= state().formatLevel()) return;
  record::Change change;
  change.set_required_format(level);
  log_.add(change);
}

void MissingDefinitions::restate(const record::Snapshot& truth) {
  const auto lacks = [](const auto& definitions, std::uint32_t id) {
    return !std::ranges::binary_search(definitions, id, {},
                                       [](const auto& def) { return def.id(); });
  };
  record::Change change;
  for (const auto& [id, topic] : state().topics()) {
    if (lacks(truth.topics(), id)) change.add_deleted_topics(id);
  }
  for (const auto& [id, group] : state().groups()) {
    if (lacks(truth.groups(), id)) change.add_deleted_groups(id);
  }
  std::set<std::pair<std::uint32_t, std::uint32_t>> subscribed;
  for (const record::Subscription& def : truth.subscriptions()) {
    subscribed.emplace(def.group(), def.topic());
  }
  for (const auto& [id, group] : state().groups()) {
    for (const auto& [topic, subscription] : group.subscriptions) {
      if (lacks(truth.groups(), id) || lacks(truth.topics(), topic)) continue;
      if (!subscribed.contains({id, topic})) *change.add_deleted_subscriptions() = subscription.def;
    }
  }
  if (!truth.epochs().empty() && truth.epochs().rbegin()->number() > state().epoch().number()) {
    *change.mutable_epoch() = *truth.epochs().rbegin();
  }
  log_.add(change);

  for (const record::Topic& def : truth.topics()) {
    const broker::Topic* topic = state().topic(def.id());
    if (topic == nullptr || !sameProto(topic->def, def)) define(def);
  }
  for (const record::Group& def : truth.groups()) {
    const broker::Group* group = state().group(def.id());
    if (group == nullptr || !sameProto(group->def, def)) define(def);
  }
  for (const record::Subscription& def : truth.subscriptions()) {
    if (!sameProto(needSubscription(def.group(), def.topic()).def, def)) define(def);
  }
  for (const record::QueueOffsets& ends : truth.ends()) {
    for (int queue = 0; queue < ends.offsets_size(); ++queue) {
      fill(ends.topic(), queue, ends.offsets(queue));
    }
  }
  restateProgress(truth);
  inDoubt_ = false;
}

void MissingDefinitions::restateProgress(const record::Snapshot& truth) {
  const record::Snapshot own = state().snapshot();
  const auto keyOf = [](const record::Progress& progress) {
    return std::tuple(progress.group(), progress.topic(), progress.lane());
  };
  std::map<decltype(keyOf({})), const record::Progress*> unmatched;
  for (const record::Progress& progress : own.progress()) unmatched[keyOf(progress)] = &progress;
  record::Change change;
  for (const record::Progress& progress : truth.progress()) {
    const auto known = unmatched.extract(keyOf(progress));
    if (!known || !sameProto(*known.mapped(), progress)) {
      *change.add_progress() = restated(progress, known ? *known.mapped() : record::Progress());
    }
  }
  for (const auto& [key, progress] : unmatched) {
    record::Progress& undone = *change.add_progress() = *progress;
    undone.set_reset(true);
    undone.clear_next();
    undone.clear_ranges();
    undone.clear_shelf();
  }
  log_.add(change);
}

void MissingDefinitions::finish() {
  for (const auto& [id, group] : state().groups()) {
    for (const auto& [topic, subscription] : group.subscriptions) linkRetries(subscription);
    if (scan_.groups.contains(id)) continue;
    warnings_.push_back(fmt::format(
        "The name and the settings of a group are lost, and its progress is now that of group {}. "
        "Before its consumers start again, make them begin there, with `gantry group reset`",
        group.def.name()));
  }
  for (const auto& [id, topic] : state().topics()) {
    if (scan_.topics.contains(id)) continue;
    warnings_.push_back(fmt::format(
        "The name and the settings of a topic are lost, and its messages are now in topic {}",
        topic.def.name()));
  }
}

}  // namespace gantry::repair
