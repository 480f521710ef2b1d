#include "server/broker/admin/search.h"

#include <algorithm>
#include <memory>

#include "server/base/slice.h"
#include "server/broker/response_limits.h"
#include "server/broker/state/view_key.h"

namespace gantry::broker {
namespace {

constexpr std::uint32_t kDefaultPageMessages = 256;
/// A seek reads a few chunks of a queue's index.
constexpr std::size_t kBytesPerSeek = Slice::kBytes / 64;

class QueueWalk : public std::enable_shared_from_this<QueueWalk> {
 public:
  QueueWalk(const BrokerContext& context, std::uint32_t topic, PageRequest page, std::size_t max,
            std::function<void(std::vector<store::Location>)> then)
      : context_(context),
        topic_(topic),
        page_(std::move(page)),
        max_(max),
        then_(std::move(then)),
        until_(raw(context.journal.log().end())) {}

  void step(std::size_t queue) {
    const Topic* topic = context_.state.topic(topic_);
    const std::size_t queues = topic == nullptr ? 0 : topic->queues.size();
    if (queue >= queues) return then_(std::move(found_));
    for (Slice slice(context_.clock); queue < queues && !slice.spent(); ++queue) {
      add(topic->queues[queue], page_.awaitingOnly() ? &topic->handled : nullptr);
      slice.spend(0, kBytesPerSeek);
    }
    context_.background.yield([self = shared_from_this(), queue] { self->step(queue); });
  }

 private:
  /// Leaves out the offsets in `handled`, if there is one.
  void add(const QueueIndex& queue, const HandledLetters* handled) {
    std::uint64_t offset = queue.seek([&, from = raw(page_.from())](const IndexEntry& entry) {
      return entry.storeTimeMs < page_.sinceMs() || entry.logOffset < from;
    });
    const auto known = std::ssize(found_);
    for (bool more = true; more;) {
      if (handled != nullptr) offset = handled->nextAwaiting(offset);
      const std::vector<IndexEntry> entries = queue.read(offset, max_ + known - found_.size());
      more = !entries.empty();
      for (const IndexEntry& entry : entries) {
        more = entry.storeTimeMs <= page_.untilMs() && entry.logOffset < until_;
        if (!more) break;
        if (handled == nullptr || !handled->contains(offset)) found_.push_back(entry.location());
        ++offset;
      }
    }
    std::ranges::inplace_merge(found_, found_.begin() + known, {}, &store::Location::offset);
    found_.resize(std::min(found_.size(), max_));
  }

  const BrokerContext& context_;
  const std::uint32_t topic_;
  const PageRequest page_;
  const std::size_t max_;
  const std::function<void(std::vector<store::Location>)> then_;
  /// Later messages are left for a later page, or one queue's could pass another's unseen.
  const std::uint64_t until_;
  std::vector<store::Location> found_;
};

}  // namespace

Result<PageRequest> PageRequest::of(const v1::QueryRequest& request, const State& state) {
  if (Status valid = checkPoll(request.max_messages(), 0); !valid) return valid.error();
  if (!request.page_token().empty() && request.page_token().size() != sizeof(std::uint64_t)) {
    return invalidArgument("the page token is not one that a query returned");
  }
  return PageRequest(request, state.logTime());
}

std::string PageRequest::tokenAt(store::LogOffset offset) { return keyOf(raw(offset)); }

store::LogOffset PageRequest::from() const {
  return store::LogOffset{request_.page_token().empty() ? 0 : numberInKey(request_.page_token())};
}

std::size_t PageRequest::max() const {
  return request_.max_messages() == 0 ? kDefaultPageMessages : request_.max_messages();
}

std::int64_t PageRequest::untilMs() const {
  return request_.until_time_ms() == 0 ? kNever : request_.until_time_ms();
}

std::uint64_t PageRequest::hash() const {
  return request_.has_id() ? KeyIndex::hash(KeyIndex::Field::kId, request_.id())
                           : KeyIndex::hash(KeyIndex::Field::kKey, request_.key());
}

bool PageRequest::covers(std::int64_t timeMs, store::Location location) const {
  timeMs += time_.shiftMs(location.offset);
  return timeMs >= sinceMs() && timeMs <= untilMs();
}

bool PageRequest::matches(v1::StoredMessage& stored, store::Location location) const {
  if (!covers(stored.store_time_ms(), location)) return false;
  stored.set_store_time_ms(stored.store_time_ms() + time_.shiftMs(location.offset));
  if (request_.has_id()) return stored.message().id() == request_.id();
  const auto& keys = stored.message().keys();
  return !request_.has_key() || std::ranges::find(keys, request_.key()) != keys.end();
}

std::vector<store::LogOffset> segmentsFrom(const State& state, store::LogOffset from,
                                           std::int64_t sinceMs, std::int64_t untilMs) {
  std::vector<store::LogOffset> segments;
  for (const State::Segment& segment : state.segments()) {
    if (segment.log_offset() <= raw(from)) segments.clear();
    if (segment.last_time_ms() < sinceMs || segment.first_time_ms() > untilMs) continue;
    segments.push_back(store::LogOffset{segment.log_offset()});
  }
  return segments;
}

void findByTime(const BrokerContext& context, std::uint32_t topic, const PageRequest& page,
                std::size_t max, std::function<void(std::vector<store::Location>)> then) {
  std::make_shared<QueueWalk>(context, topic, page, max, std::move(then))->step(0);
}

Result<std::optional<v1::StoredMessage>> readStored(const BrokerContext& context,
                                                    store::Location location) {
  using Stored = std::optional<v1::StoredMessage>;
  const Result<std::string> entry = context.logReader.readBlocking(location);
  if (!entry && entry.error().code() == ErrorCode::kNotFound) return Stored();
  if (!entry) return entry.error();
  return Stored(std::move(*parseChecked<v1::StoredBatch>(*entry).mutable_messages(0)));
}

bool TopicMembership::has(const v1::StoredMessage& stored, store::Location location) {
  constexpr std::size_t kEntriesAtOnce = 64;
  if (topic_ == nullptr || stored.queue() >= topic_->queues.size()) return false;
  const QueueIndex& queue = topic_->queues[stored.queue()];
  if (stored.offset() < queue.first()) return false;
  if (stored.queue() != queue_ || stored.offset() < from_ ||
      stored.offset() - from_ >= entries_.size()) {
    const bool follows = stored.queue() == queue_ && stored.offset() == from_ + entries_.size();
    queue_ = stored.queue();
    from_ = stored.offset();
    entries_ = queue.read(from_, follows ? kEntriesAtOnce : 1);
  }
  return !entries_.empty() && entries_[stored.offset() - from_].location() == location;
}

}  // namespace gantry::broker
