// How the State is saved in snapshots and checkpoints, and restored from them.

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/unknown_field_set.h>
#include <google/protobuf/wire_format_lite.h>

#include <array>
#include <iterator>

#include "server/base/check.h"
#include "server/broker/state/state.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

void describeQueues(const Topic& topic, std::uint64_t (QueueIndex::*offset)() const,
                    record::QueueOffsets& out) {
  out.set_topic(topic.def.id());
  for (const QueueIndex& queue : topic.queues) out.add_offsets((queue.*offset)());
}

/// Appends a message's fields to a string one by one, so that no list of them has to be built.
class FieldWriter {
 public:
  explicit FieldWriter(std::string& bytes) : stream_(&bytes), out_(&stream_) {}

  void write(int field, const google::protobuf::MessageLite& value) {
    begin(field, value.ByteSizeLong());
    value.SerializeWithCachedSizes(&out_);
  }
  void write(int field, const std::string& encoded) {
    begin(field, encoded.size());
    out_.WriteString(encoded);
  }
  /// As write() does it for a record::Progress with only these fields, several times faster. Only
  /// the lane may be 0.
  void writeProgress(const record::Subscription& def, std::int32_t lane, std::uint64_t next) {
    using Format = google::protobuf::internal::WireFormatLite;
    using record::Progress;
    std::array<std::uint8_t, 32> fields{};
    std::uint8_t* end = fields.data();
    end = Format::WriteUInt32ToArray(Progress::kGroupFieldNumber, def.group(), end);
    end = Format::WriteUInt32ToArray(Progress::kTopicFieldNumber, def.topic(), end);
    if (lane != 0) end = Format::WriteSInt32ToArray(Progress::kLaneFieldNumber, lane, end);
    end = Format::WriteUInt64ToArray(Progress::kNextFieldNumber, next, end);
    begin(record::Snapshot::kProgressFieldNumber, end - fields.data());
    out_.WriteRaw(fields.data(), static_cast<int>(end - fields.data()));
  }

 private:
  void begin(int field, std::size_t bytes) {
    constexpr int kLengthDelimited = 2;
    out_.WriteTag(field << 3 | kLengthDelimited);
    out_.WriteVarint64(bytes);
  }

  google::protobuf::io::StringOutputStream stream_;
  google::protobuf::io::CodedOutputStream out_;
};

void writeProgress(const Subscription& subscription, FieldWriter& out) {
  record::Progress progress;
  for (auto lane = wire::kRetryLane; lane < std::ssize(subscription.cursors); ++lane) {
    const Cursor& cursor = subscription.cursor(lane);
    if (cursor.next() == 0) continue;
    if (cursor.onlyNext()) {
      out.writeProgress(subscription.def, lane, cursor.next());
      continue;
    }
    progress.Clear();
    progress.set_group(subscription.def.group());
    progress.set_topic(subscription.def.topic());
    progress.set_lane(lane);
    cursor.describe(progress);
    out.write(record::Snapshot::kProgressFieldNumber, progress);
  }
}

}  // namespace

record::Snapshot State::snapshotCounters() const {
  record::Snapshot snapshot;
  snapshot.set_next_id(nextId_);
  snapshot.set_next_hold_id(holds_.nextId());
  return snapshot;
}

// The fields are in the order of their numbers, as Protobuf writes them, because a repair makes a
// damaged snapshot again and compares its checksum.
std::string State::encodeSnapshot() const {
  using record::Snapshot;
  std::string bytes = snapshotCounters().SerializeAsString();
  {
    FieldWriter out(bytes);
    for (const auto& [id, topic] : topics_) out.write(Snapshot::kTopicsFieldNumber, topic.def);
    record::QueueOffsets ends;
    for (const auto& [id, topic] : topics_) {
      ends.Clear();
      describeQueues(topic, &QueueIndex::end, ends);
      out.write(Snapshot::kEndsFieldNumber, ends);
    }
    for (const auto& [id, group] : groups_) out.write(Snapshot::kGroupsFieldNumber, group.def);
    for (const auto& [id, group] : groups_) {
      for (const auto& [topic, subscription] : group.subscriptions) {
        out.write(Snapshot::kSubscriptionsFieldNumber, subscription.def);
      }
    }
    for (const auto& [id, group] : groups_) {
      for (const auto& [topic, subscription] : group.subscriptions)
        writeProgress(subscription, out);
    }
    for (const auto& [id, producer] : sequences_.producers()) {
      out.write(Snapshot::kProducersFieldNumber, producer);
    }
    for (const v1::Epoch& epoch : epochs_) out.write(Snapshot::kEpochsFieldNumber, epoch);
    if (timeMs() != 0) out.write(Snapshot::kTimeFieldNumber, logTime_.saved());
  }
  Snapshot last;
  last.mutable_known_brokers()->Add(knownBrokers_.begin(), knownBrokers_.end());
  last.AppendToString(&bytes);
  return bytes;
}

record::Snapshot State::snapshot() const {
  record::Snapshot snapshot;
  check(snapshot.ParseFromString(encodeSnapshot()), "a snapshot parses");
  return snapshot;
}

std::string State::encodeSegmentStart(record::Change& change) const {
  std::string bytes;
  FieldWriter(bytes).write(record::Change::kSnapshotFieldNumber, encodeSnapshot());
  if (formatLevel_ > 1) change.set_required_format(formatLevel_);
  change.AppendToString(&bytes);
  // Only the state of an empty log takes anything from its own snapshot, and has no more than this.
  *change.mutable_snapshot() = snapshotCounters();
  return bytes;
}

record::Change State::segmentStart() const {
  record::Change change;
  *change.mutable_snapshot() = snapshot();
  if (formatLevel_ > 1) change.set_required_format(formatLevel_);
  return change;
}

void State::restore(const record::Snapshot& snapshot) {
  nextId_ = snapshot.next_id();
  logTime_.restore(snapshot.time());
  holds_.restoreNextId(snapshot.next_hold_id());
  for (const record::Topic& def : snapshot.topics()) define(def);
  for (const record::QueueOffsets& ends : snapshot.ends()) {
    Topic& topic = topics_.at(ends.topic());
    for (int i = 0; i < ends.offsets_size(); ++i) {
      topic.queues[i].restore(ends.offsets(i), ends.offsets(i));
    }
  }
  for (const record::Group& def : snapshot.groups()) define(def);
  for (const record::Subscription& def : snapshot.subscriptions()) define(def);
  for (const record::Progress& progress : snapshot.progress()) advance(progress);
  sequences_.restore(snapshot);
  epochs_.assign(snapshot.epochs().begin(), snapshot.epochs().end());
  knownBrokers_ = {snapshot.known_brokers().begin(), snapshot.known_brokers().end()};
}

record::Checkpoint State::checkpoint() {
  record::Checkpoint checkpoint;
  unsavedMessages_ = 0;
  keyIndex_.spill();
  for (auto& [id, topic] : topics_) {
    for (QueueIndex& queue : topic.queues) queue.spill();
    describeQueues(topic, &QueueIndex::first, *checkpoint.add_firsts());
    for (const auto& [begin, end] : topic.handled.ranges()) {
      record::Checkpoint::HandledLetters& handled = *checkpoint.add_handled_letters();
      handled.set_topic(id);
      handled.set_offset(begin);
      handled.set_count(end - begin);
    }
  }
  checkpoint.set_format_level(formatLevel_);
  checkpoint.set_changed_offset(raw(changedEnd_));
  *record::Checkpoint::GetReflection()
       ->MutableUnknownFields(&checkpoint)
       ->AddLengthDelimited(record::Checkpoint::kSnapshotFieldNumber) = encodeSnapshot();
  checkpoint.mutable_segments()->Add(segments_.begin(), segments_.end());
  holds_.saveCounts(checkpoint);
  return checkpoint;
}

void State::restore(const record::Checkpoint& checkpoint) {
  restore(checkpoint.snapshot());
  for (const record::QueueOffsets& firsts : checkpoint.firsts()) {
    Topic& topic = topics_.at(firsts.topic());
    for (int i = 0; i < firsts.offsets_size(); ++i) {
      topic.queues[i].restore(firsts.offsets(i), topic.queues[i].end());
    }
  }
  for (const record::Checkpoint::HandledLetters& handled : checkpoint.handled_letters()) {
    addHandled(topics_.at(handled.topic()), handled.offset(), handled.offset() + handled.count());
  }
  formatLevel_ = checkpoint.format_level();
  changedEnd_ = store::LogOffset{checkpoint.changed_offset()};
  segments_.assign(checkpoint.segments().begin(), checkpoint.segments().end());
  for (const Segment& segment : segments_) carryBytes_ += segment.carry_bytes();
  holds_.restoreCounts(checkpoint);
}

}  // namespace gantry::broker
