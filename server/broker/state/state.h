#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/broker/record.pb.h"
#include "server/broker/state/cursor.h"
#include "server/broker/state/expiring_facts.h"
#include "server/broker/state/handled_letters.h"
#include "server/broker/state/holds.h"
#include "server/broker/state/key_index.h"
#include "server/broker/state/log_time.h"
#include "server/broker/state/queue_index.h"
#include "server/broker/state/sequences.h"
#include "server/broker/state/shelves.h"
#include "server/broker/state/trace_index.h"
#include "server/store/commit_log.h"
#include "server/store/view_store.h"
#include "wire/message_view.h"

namespace gantry::broker {

struct Topic {
  record::Topic def;
  std::vector<QueueIndex> queues;
  HandledLetters handled;               ///< For a topic of dead letters.
  std::set<std::uint32_t> subscribers;  ///< Groups.

  /// How many messages retention has not removed.
  [[nodiscard]] std::uint64_t messages() const {
    std::uint64_t count = 0;
    for (const QueueIndex& queue : queues) count += queue.end() - queue.first();
    return count;
  }
  /// For a topic of dead letters: how many of them await handling.
  [[nodiscard]] std::uint64_t awaitingHandling() const { return messages() - handled.count(); }
};

struct Subscription {
  record::Subscription def;
  std::vector<Cursor> cursors;  ///< One for each queue of the topic.
  Cursor retries;

  [[nodiscard]] const Cursor& cursor(std::int32_t lane) const {
    return lane < 0 ? retries : cursors[lane];
  }
};

struct Group {
  record::Group def;
  std::map<std::uint32_t, Subscription> subscriptions;  ///< By topic.
  std::set<std::uint32_t> children;                     ///< The groups of its broadcast members.
};

/// Null if the group has no progress in the topic, or if either is null.
inline const Subscription* findSubscription(const Group* group, const Topic* topic) {
  if (group == nullptr || topic == nullptr) return nullptr;
  const auto found = group->subscriptions.find(topic->def.id());
  return found == group->subscriptions.end() ? nullptr : &found->second;
}

/// What the limits count.
struct ResourceCounts {
  /// `topics` and `queues` leave out the retry and dead-letter topics.
  std::uint64_t topics = 0;
  std::uint64_t queues = 0;

  std::uint64_t subscriptions = 0;
  std::uint64_t subscribedQueues = 0;
  std::uint64_t handledRanges = 0;  ///< Of all HandledLetters.
};

/// What the log says, up to its last record, committed or not. Only apply() changes it, in the
/// same way when a record is written and when it is replayed. A pointer to a topic, group or
/// subscription stays valid until a record deletes it.
class State {
 public:
  using Segment = record::Checkpoint::Segment;
  /// The limit on `handledRanges`. It is not an option, because apply() must do the same on every
  /// replica.
  static constexpr std::uint64_t kMaxHandledRanges = 1 << 18;

  explicit State(store::ViewStore& views);

  [[nodiscard]] const Topic* topic(std::uint32_t id) const;
  [[nodiscard]] const Topic* topic(std::string_view name) const;
  [[nodiscard]] const Group* group(std::uint32_t id) const;
  [[nodiscard]] const Group* group(std::string_view name) const;
  [[nodiscard]] const std::map<std::uint32_t, Topic>& topics() const { return topics_; }
  [[nodiscard]] const std::map<std::uint32_t, Group>& groups() const { return groups_; }
  /// The group whose settings and dead letters `group` uses: its parent, or itself.
  [[nodiscard]] const Group& owner(const Group& group) const;
  /// The group and its children.
  [[nodiscard]] std::vector<const Group*> family(const Group& group) const;
  /// The group's retry topic. Null until its first retry.
  [[nodiscard]] const Topic* retriesOf(const Group& group) const;
  /// The group's dead-letter topic, or null. The dead letters of a broadcast member are its
  /// owner's.
  [[nodiscard]] const Topic* deadLettersOf(const Group& group) const;
  /// Whether there is memory to note that this dead letter is handled. There always is for a
  /// topic's oldest, and beside one that is handled.
  [[nodiscard]] bool hasRoomToHandle(const Topic& letters, std::uint64_t offset) const;
  /// How many of the subscription's retries wait for their time, or are due and unfinished.
  [[nodiscard]] std::uint64_t retrying(const Subscription& subscription) const;
  /// The queue behind one of a subscription's lanes, if there is one.
  [[nodiscard]] const QueueIndex* queue(const Subscription& subscription, std::int32_t lane) const;
  [[nodiscard]] const ResourceCounts& counts() const { return counts_; }
  /// How many messages have joined queues since the last checkpoint().
  [[nodiscard]] std::uint64_t unsavedMessages() const { return unsavedMessages_; }
  /// The id for the next topic or group.
  [[nodiscard]] std::uint32_t nextId() const { return nextId_; }
  /// The other broker groups of the cluster, up or down.
  [[nodiscard]] const std::set<std::string>& knownBrokers() const { return knownBrokers_; }
  /// Counts the changes to topics' definitions and to knownBrokers().
  [[nodiscard]] std::uint64_t topicsVersion() const { return topicsVersion_; }
  /// The log's segments, oldest first. Trimmed ones are left out, though their files may still
  /// exist.
  [[nodiscard]] const std::deque<Segment>& segments() const { return segments_; }
  /// The sum of the segments' `carry_bytes`.
  [[nodiscard]] std::uint64_t carryBytes() const { return carryBytes_; }
  /// The time of the last record. It decreases only with a step of the clock.
  [[nodiscard]] std::int64_t timeMs() const { return logTime_.nowMs(); }
  [[nodiscard]] const LogTime& logTime() const { return logTime_; }
  /// The epochs, oldest first: all that the kept log belongs to, and some before.
  [[nodiscard]] const std::deque<v1::Epoch>& epochs() const { return epochs_; }
  /// The latest epoch, which has number 0 in an empty log.
  [[nodiscard]] const v1::Epoch& epoch() const {
    return epochs_.empty() ? v1::Epoch::default_instance() : epochs_.back();
  }
  /// As in format_level.h.
  [[nodiscard]] std::uint32_t formatLevel() const { return formatLevel_; }
  /// The end of the last record that clients would miss. Only bookkeeping follows it.
  [[nodiscard]] store::LogOffset changedEnd() const { return changedEnd_; }

  [[nodiscard]] const Holds& holds() const { return holds_; }
  [[nodiscard]] std::vector<record::Hold> dueHalves(Holds::Position from, std::int64_t nowMs,
                                                    std::size_t max) {
    return holds_.dueHalves(from, nowMs, max);
  }
  [[nodiscard]] const ExpiringFacts& facts() const { return facts_; }
  [[nodiscard]] const RecentIds& recentIds() const { return recentIds_; }
  [[nodiscard]] const Sequences& sequences() const { return sequences_; }
  [[nodiscard]] const KeyIndex& keyIndex() const { return keyIndex_; }
  [[nodiscard]] const TraceIndex& traceIndex() const { return traceIndex_; }
  [[nodiscard]] const Shelves& shelves() const { return shelves_; }

  void apply(const record::Change& change, const store::RecordView& record);
  /// Shows readers the messages of the records up to `end`, and reports each queue that grew.
  void commit(store::LogOffset end,
              const std::function<void(std::uint32_t topic, std::uint32_t queue)>& grew);

  [[nodiscard]] record::Snapshot snapshot() const;
  /// The change of a segment's first record.
  [[nodiscard]] record::Change segmentStart() const;
  /// The bytes of segmentStart(), with the fields of `change`, at a fraction of the time and
  /// memory. `change` gets what apply() needs of it.
  [[nodiscard]] std::string encodeSegmentStart(record::Change& change) const;
  /// Moves the indexes' memory to the views, and returns the rest of the state. Its snapshot is
  /// already encoded, so it can be read only once the result has been serialized and parsed.
  [[nodiscard]] record::Checkpoint checkpoint();
  /// Loads a checkpoint into a new State.
  void restore(const record::Checkpoint& checkpoint);

 private:
  struct Uncommitted {
    store::LogOffset recordEnd;
    std::uint32_t topic;
    std::uint32_t queue;
    std::uint64_t queueEnd;
  };

  /// The snapshot's fields before its lists.
  [[nodiscard]] record::Snapshot snapshotCounters() const;
  [[nodiscard]] std::string encodeSnapshot() const;
  void restore(const record::Snapshot& snapshot);
  /// Corrects the times that are in memory. Those in the views are corrected as they are read.
  void correct(const LogTime::Correction& correction);
  void define(const record::Topic& def);
  void define(const record::Group& def);
  void define(const record::Subscription& def);
  void giveCursors(Subscription& subscription, const Topic& topic);
  void unlist(const Subscription& subscription);
  void advance(const record::Progress& progress);
  void noteConsumedLetters(const record::Progress& progress);
  /// Counts a dead letter or an expiring fact of this size that the newest segment has taken.
  void countForCarrying(std::size_t bytes);
  void addHandled(Topic& letters, std::uint64_t begin, std::uint64_t end);
  void noteHandledLetter(const record::ExpiringFact& fact);
  void noteMilestone(const record::Subscription& def, const record::Change& change,
                     const store::RecordView& record);
  void index(const wire::MessageView& message, const KeyIndex::Hit& entry);
  void indexHeld(const record::Hold& hold, const store::RecordView& record);
  void publish(Topic& topic, std::span<const store::Entry> entries, const record::Change& change,
               const store::RecordView& record);
  void trim(const record::Trim& trim);
  void deleteSubscription(Group& group, std::uint32_t topic);
  void deleteTopic(std::uint32_t id);
  void deleteGroup(std::uint32_t id);

  store::ViewStore& views_;
  std::uint32_t nextId_ = 1;
  std::uint32_t formatLevel_ = 1;
  std::uint64_t topicsVersion_ = 0;
  LogTime logTime_;
  std::map<std::uint32_t, Topic> topics_;
  std::map<std::uint32_t, Group> groups_;
  absl::flat_hash_map<std::string, Topic*> topicsByName_;
  absl::flat_hash_map<std::string, Group*> groupsByName_;
  ResourceCounts counts_;
  std::set<std::string> knownBrokers_;
  std::uint64_t unsavedMessages_ = 0;
  std::deque<Segment> segments_;
  std::uint64_t carryBytes_ = 0;
  std::deque<v1::Epoch> epochs_;
  store::LogOffset changedEnd_{};
  std::deque<Uncommitted> uncommitted_;
  Holds holds_;
  ExpiringFacts facts_;
  RecentIds recentIds_;
  Sequences sequences_;
  KeyIndex keyIndex_;
  TraceIndex traceIndex_;
  Shelves shelves_;
};

}  // namespace gantry::broker
