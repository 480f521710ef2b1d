#include "server/repair/new_log.h"

#include <utility>

namespace gantry::repair {
namespace {

constexpr std::uint64_t kIndexedBytes = 16 << 20;
/// One old segment stands for many if those after it are missing.
constexpr std::uint64_t kLargestSegmentBytes = std::uint64_t{3} << 30;

/// A ViewDisk that discards all writes: a repair needs only the state that is kept in memory.
class Nowhere final : public store::ViewDisk {
 public:
  Result<std::optional<std::string>> get(std::string_view /*key*/) override {
    return std::optional<std::string>();
  }
  Status scan(const store::KeyRange& /*range*/, const store::KeyVisitor& /*visit*/) override {
    return {};
  }
  Status commit(const std::vector<Change>& /*changes*/,
                const std::vector<store::KeyRange>& /*discards*/) override {
    return {};
  }
  Status clear() override { return {}; }
};

}  // namespace

NewLog::NewLog(Options options)
    : options_(std::move(options)),
      codec_(options_.id),
      random_(options_.seed),
      nowhere_(std::make_unique<Nowhere>()),
      views_(*nowhere_),
      segment_(options_.begin),
      end_(segment_),
      forgotten_(segment_) {}

void NewLog::startSegment() {
  segment_ = end_;
  staged_ = options_.staging != nullptr && options_.planned.segments.contains(segment_);
  if (staged_) options_.staging->startSegment({options_.id, segment_});
  if (!diverged()) return;
  record::Change change = state_.segmentStart();
  append(change, {});
}

void NewLog::touch() { replacement_.segments[segment_] = store::filePosition(segment_, end_); }

void NewLog::copy(const store::RecordHeader& header, std::string_view encoded,
                  const record::Change& change, std::span<store::Entry> entries) {
  const LogOffset offset = end_;
  const std::int64_t timeMs = header.timeMs != 0 ? header.timeMs : timeMs_;
  bytes_.resize(store::RecordCodec::encodedSize(encoded, entries));
  codec_.encode(offset, header.synced, timeMs, encoded, entries, bytes_.data());
  if (staged_) options_.staging->append(bytes_);
  end_ = offset + bytes_.size();
  if (diverged() || replacement_.segments.contains(segment_)) touch();
  if (encoded.empty()) return;

  state_.apply(change, {offset, end_, segment_, offset == segment_, timeMs, encoded, entries});
  state_.commit(end_, [](std::uint32_t, std::uint32_t) {});
  if (end_ - forgotten_ < kIndexedBytes) return;
  forgotten_ = end_;
  static_cast<void>(state_.checkpoint());
  static_cast<void>(views_.freeze());
  views_.thaw();
}

void NewLog::diverge() {
  if (diverged()) return;
  replacement_.movedFrom = segment_;
  noteLoss();
  record::Change change;
  if (end_ == segment_) {
    change = state_.segmentStart();
    if (state_.segments().empty()) *change.mutable_snapshot() = options_.opening;
  }
  *change.mutable_epoch() = state_.epoch();
  append(change, {});
}

void NewLog::add(record::Change change, std::span<store::Entry> entries) {
  diverge();
  change.clear_committed();
  if (change.ByteSizeLong() == 0) return;
  if (end_ - segment_ >= kLargestSegmentBytes) startSegment();
  append(change, entries);
}

void NewLog::append(record::Change& change, std::span<store::Entry> entries) {
  if (change.has_epoch()) {
    change.mutable_epoch()->set_id(random_());
    change.mutable_epoch()->set_log_offset(raw(end_));
  }
  // No replica may cut what a repair has kept, unless an operator says so.
  if (state_.epoch().synchronous()) change.set_committed(raw(end_));
  copy({.synced = end_}, change.SerializeAsString(), change, entries);
}

void NewLog::seal() {
  if (options_.begin > LogOffset{0}) {
    // A log that begins past its last trim is damaged, and the old trims are not carried over.
    record::Change change;
    record::Trim& trim = *change.mutable_trim();
    trim.set_log_offset(raw(options_.begin));
    for (const auto& [id, topic] : state_.topics()) {
      record::QueueOffsets& firsts = *trim.add_firsts();
      firsts.set_topic(id);
      for (const broker::QueueIndex& queue : topic.queues) firsts.add_offsets(queue.first());
    }
    add(std::move(change));
  }
  record::Change idle;
  idle.set_idle(true);
  add(idle);
  copy({.synced = end_}, {}, {}, {});
}

store::Entry NewLog::placeholder(std::uint32_t queue, std::uint64_t offset) const {
  return {.queue = queue,
          .queueOffset = offset,
          .storeTimeMs = timeMs_,
          .location = {.size = store::kLeastEntryBytes}};
}

}  // namespace gantry::repair
