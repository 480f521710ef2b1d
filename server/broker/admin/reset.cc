#include "server/broker/admin/reset.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "server/broker/admin/in_slices.h"
#include "server/broker/admin/reset_tally.h"
#include "server/broker/admin/search.h"
#include "server/broker/offsets/read_position.h"
#include "server/broker/offsets/reset_marks.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

constexpr std::size_t kMaxRecentRetryBytes = 1 << 20;

/// The new offset of each queue.
using Targets = std::map<std::uint32_t, std::uint64_t>;
using OffsetsByQueue = std::map<std::uint32_t, std::set<std::uint64_t>>;

Result<Targets> targetsOf(const State& state, const Topic& topic,
                          const v1::ResetGroupRequest& request, const StartSeek& seek) {
  Targets targets;
  for (const v1::QueueOffset& target : request.offsets()) {
    if (Status valid = checkQueue(topic, target.queue()); !valid) return valid.error();
    const QueueIndex& queue = topic.queues[target.queue()];
    targets[target.queue()] =
        std::clamp(presentOffset(state, queue, target), queue.first(), queue.end());
  }
  for (std::uint32_t queue = 0; request.offsets().empty() && queue < topic.queues.size(); ++queue) {
    targets[queue] = seek.offsetIn(topic, queue);
  }
  return targets;
}

/// One ResetGroup call.
class Resetting {
 public:
  Resetting(const BrokerContext& context, Catalog& catalog, Consumers& consumers,
            const v1::ResetGroupRequest& request, const StartSeek& seek)
      : context_(context),
        catalog_(catalog),
        consumers_(consumers),
        request_(request),
        seek_(seek) {}

  Status run() {
    if (Status found = find(); !found) return found;
    if (commits()) return commit();
    plan();
    if (request_.dry_run()) return {};
    if (request_.only_if_new()) return subscribe().status();
    return jump();
  }

  v1::ResetGroupResponse response;
  ResetTally tally;

 private:
  [[nodiscard]] bool commits() const {
    return request_.create() && !request_.offsets().empty() && !request_.by_operator() &&
           !request_.dry_run() && !request_.only_if_new();
  }
  [[nodiscard]] bool byOperator() const {
    return request_.by_operator() || request_.offsets().empty();
  }

  /// A member's seek has no preview. A filter is dropped in every queue, so a reset of only some
  /// would lose messages that it has not counted. In a stopped group every filter is absent, and
  /// the first member to return would pass over the others' messages.
  [[nodiscard]] std::vector<v1::Filter> filtersToDrop() const {
    const Dispatcher& dispatcher = consumers_.dispatcher(*known_);
    const bool drops =
        byOperator() && targets_.size() == topic_->queues.size() && !dispatcher.members().empty();
    return drops ? dispatcher.absentFilters() : std::vector<v1::Filter>();
  }

  Status find() {
    const Result<const Topic*> topic = catalog_.findTopic(request_.topic());
    if (!topic) return topic.error();
    topic_ = *topic;
    Result<Targets> targets = targetsOf(context_.state, *topic_, request_, seek_);
    if (!targets) return targets.error();
    targets_ = std::move(*targets);
    const Result<const Group*> group = catalog_.findGroup(request_.group());
    if (!group) return request_.create() ? wire::checkGroupName(request_.group()) : group.status();
    known_ = findSubscription(*group, topic_);
    return {};
  }

  Result<const Subscription*> subscribe() {
    if (known_ != nullptr) return known_;
    if (Status room = catalog_.checkJoin(request_.group(), "", request_.topic()); !room) {
      return room.error();
    }
    const Group* existing = context_.state.group(request_.group());
    const Result<const Group*> group =
        existing != nullptr ? existing : catalog_.useGroup(request_.group(), false);
    if (!group) return group.error();
    return &catalog_.subscribe(**group, *topic_, seek_, commits());
  }

  v1::ResetGroupResponse::Move& addMove(std::uint32_t queue, std::uint64_t to) {
    v1::ResetGroupResponse::Move& move = *response.add_moves();
    move.set_queue(queue);
    move.set_from(known_ == nullptr ? to : known_->cursors[queue].oldestUnfinished());
    move.set_to(to);
    return move;
  }

  void plan() {
    response.set_subscribes(known_ == nullptr);
    if (known_ != nullptr && request_.only_if_new()) return;
    if (known_ != nullptr) {
      tally.subscription.set_group(known_->def.group());
      tally.subscription.set_topic(known_->def.topic());
    }
    for (const auto& [queue, to] : targets_) {
      if (known_ != nullptr) {
        tally.add(response.moves_size(), known_->cursors[queue], to, topic_->queues[queue].end());
      }
      addMove(queue, to);
    }
    // A retry can outlive its message, so `first` keeps them even if it sends nothing back.
    response.set_drops_retries(request_.offsets().empty()
                                   ? !request_.position().has_first() && !tally.rewinds()
                                   : request_.drop_retries());
    if (known_ == nullptr) return;
    response.set_retries(context_.state.retrying(*known_));
    const std::vector<v1::Filter> absent = filtersToDrop();
    response.mutable_dropped_filters()->Add(absent.begin(), absent.end());
    for (const v1::Filter& filter : known_->def.filters()) {
      const auto same = [&](const v1::Filter& other) { return sameFilter(filter, other); };
      if (std::ranges::none_of(absent, same)) tally.kept.push_back(filter);
    }
  }

  Status jump() {
    const Result<const Subscription*> found = subscribe();
    if (!found) return found.error();
    const Subscription& subscription = **found;
    std::optional<std::uint32_t> retryQueue;
    if (response.drops_retries() && response.retries() > 0) {
      const Result<std::uint32_t> idle = catalog_.quietRetryQueue(subscription);
      if (!idle) return idle.error();
      retryQueue = *idle;
    }
    Dispatcher& dispatcher = consumers_.dispatcher(subscription);
    if (!response.dropped_filters().empty()) dispatcher.dropAbsentFilters();
    dispatcher.restart([&] {
      RecordBuilder kept(context_.state);
      if (response.drops_retries() && tally.rewinds()) keepFinished(kept);
      writeJump(subscription, retryQueue);
      context_.journal.write(kept);
    });
    return {};
  }

  void writeJump(const Subscription& subscription, std::optional<std::uint32_t> retryQueue) {
    RecordBuilder builder(context_.state);
    // The definition marks a jump. A consumer's commit is none: it has read what it passes.
    record::Subscription& def = *builder.change.add_subscriptions() = subscription.def;
    const bool marks = def.by_offset() && byOperator();
    const std::int64_t markedUntilMs = context_.clock.afterMs(kResetMarkKeptMs);
    if (marks) builder.remember(unseenResetKey(def), markedUntilMs);
    for (const auto& [queue, to] : targets_) {
      builder.addProgress(def, static_cast<std::int32_t>(queue), to).set_reset(true);
      if (marks) builder.remember(movedQueueKey(def, queue), markedUntilMs);
    }
    if (retryQueue) {
      def.set_retry_queue(*retryQueue);
      const std::uint64_t end = context_.state.topic(def.retry_topic())->queues[*retryQueue].end();
      builder.addProgress(def, wire::kRetryLane, end).set_reset(true);
    }
    context_.journal.write(builder);
  }

  /// The preview sent nothing back, and members have since gone past its offsets. This adds to
  /// `builder` the progress that they have made there. A message that has failed since is
  /// unfinished in it, because its retry is dropped.
  void keepFinished(RecordBuilder& builder) {
    const std::optional<OffsetsByQueue> failed = failedSince();
    if (!failed) return;
    std::erase_if(tally.spans,
                  [](const auto& span) { return span.kind == ResetTally::Span::Kind::kRewound; });
    for (v1::ResetGroupResponse::Move& move : *response.mutable_moves()) {
      const Cursor& cursor = known_->cursors[move.queue()];
      if (cursor.next() <= move.to()) continue;
      record::Progress& progress =
          builder.addProgress(known_->def, static_cast<std::int32_t>(move.queue()), cursor.next());
      if (cursor.shelf().end() > move.to()) keepShelf(cursor.shelf(), move.to(), progress);
      const auto leaveOpen = [&](std::uint64_t begin, std::uint64_t end, const auto& open) {
        record::Progress::Range& range = *progress.add_ranges();
        range.set_offset(begin);
        range.set_count(end - begin);
        *range.mutable_open() = open;
      };
      for (const auto& [begin, gap] : cursor.gaps()) {
        const std::uint64_t end = begin + gap.count;
        if (end > move.to()) leaveOpen(std::max(begin, move.to()), end, gap.open);
      }
      if (!failed->contains(move.queue())) continue;
      for (const std::uint64_t offset : failed->at(move.queue())) {
        if (offset >= cursor.next() || cursor.open(offset) != nullptr) continue;
        leaveOpen(offset, offset + 1, record::Progress::Open());
        move.set_redelivered(move.redelivered() + 1);
      }
    }
  }

  /// Keeps the shelf from offset `from` on. Its pages outlast the reset.
  void keepShelf(const Shelves::Summary& shelf, std::uint64_t from,
                 record::Progress& progress) const {
    Shelves::Summary& rest = *progress.mutable_shelf() = shelf;
    rest.set_waiting(context_.state.shelves().count(known_->def, progress.lane(), shelf,
                                                    Mark::kWaiting, from, shelf.end()));
    rest.set_begin(std::max(shelf.begin(), from));
    rest.set_waiting_from(std::max(shelf.waiting_from(), from));
    if (shelf.has_review_from()) rest.set_review_from(std::max(shelf.review_from(), from));
  }

  /// By queue, the messages at or after the targets that have had a retry. Nothing if there are too
  /// many retries to tell.
  [[nodiscard]] std::optional<OffsetsByQueue> failedSince() const {
    OffsetsByQueue failed;
    if (response.retries() == 0) return failed;
    store::LogOffset from = context_.journal.log().end();
    for (const auto& [queue, to] : targets_) {
      if (known_->cursors[queue].next() <= to) continue;
      for (const IndexEntry& entry : topic_->queues[queue].read(to, 1)) {
        from = std::min(from, entry.location().offset);
      }
    }
    const auto traceEntries = context_.state.traceIndex().entriesOf(
        known_->def.retry_topic(),
        {segmentsFrom(context_.state, from), from, kMaxRecentRetryBytes})();
    if (!traceEntries || traceEntries->rest) return std::nullopt;
    for (const auto& [at, traced] : traceEntries->rows) {
      const v1::Origin& origin = traced.origin();
      const auto target = targets_.find(origin.queue());
      if (origin.topic() == topic_->def.name() && target != targets_.end() &&
          origin.offset() >= target->second) {
        failed[origin.queue()].insert(origin.offset());
      }
    }
    return failed;
  }

  Status commit() {
    if (known_ == nullptr && !request_.replaces().empty() && !request_.has_position()) {
      return Error(ErrorCode::kGroupNotFound,
                   fmt::format("the progress of group {} in topic {} has been deleted, so nothing "
                               "was committed. Start the consumer again to begin anew",
                               wire::quoted(request_.group()), wire::quoted(request_.topic())));
    }
    Targets replaced;
    for (const v1::QueueOffset& old : request_.replaces()) replaced[old.queue()] = old.offset();
    const Result<const Subscription*> found = subscribe();
    if (!found) return found.error();
    const record::Subscription& def = (*found)->def;
    RecordBuilder builder(context_.state);
    for (const auto& [queue, to] : targets_) {
      v1::ResetGroupResponse::Move& move = addMove(queue, to);
      if (known_ != nullptr && context_.state.facts().find(movedQueueKey(def, queue))) {
        if (!followsReset(move, replaced)) {
          if (replaced.empty()) return unseenReset(move);
          move.set_to(move.from());
          move.set_overruled(true);
          continue;
        }
        builder.change.add_forgotten_facts(movedQueueKey(def, queue));
      }
      // A consumer may repeat its commit for ever, which a full disk cannot take.
      const Cursor& cursor = (*found)->cursors[queue];
      const bool repeated = cursor.next() == to && cursor.oldestUnfinished() == to;
      if (repeated && !context_.journal.hasRoom(Claim::kCopy, 0)) continue;
      builder.addProgress(def, static_cast<std::int32_t>(queue), to).set_reset(true);
    }
    if (!def.by_offset() && def.member_timeout_ms() == 0) {  // No member has joined yet.
      record::Subscription byOffset = def;
      byOffset.set_by_offset(true);
      catalog_.define(byOffset);
    }
    consumers_.dispatcher(**found).restart([&] { context_.journal.write(builder); });
    return {};
  }

  /// Whether the committer knows where a reset has put the queue.
  [[nodiscard]] bool followsReset(const v1::ResetGroupResponse::Move& move,
                                  const Targets& replaced) const {
    if (move.to() == move.from()) return true;
    if (replaced.empty()) return !context_.state.facts().find(unseenResetKey(known_->def));
    const auto believed = replaced.find(move.queue());
    return believed != replaced.end() && believed->second == move.from();
  }

  [[nodiscard]] Error unseenReset(const v1::ResetGroupResponse::Move& move) const {
    return {ErrorCode::kStaleLease,
            fmt::format("group {} has been reset to offset {} of queue {}, so nothing was "
                        "committed. Get the group's offsets, and read on from there",
                        wire::quoted(request_.group()), move.from(), move.queue())};
  }

  const BrokerContext& context_;
  Catalog& catalog_;
  Consumers& consumers_;
  const v1::ResetGroupRequest& request_;
  const StartSeek& seek_;
  const Topic* topic_ = nullptr;
  Targets targets_;
  const Subscription* known_ = nullptr;  ///< Null if the group was new to the topic.
};

}  // namespace

void resetGroup(const BrokerContext& context, Catalog& catalog, Consumers& consumers,
                const v1::ResetGroupRequest& request, Reply<v1::ResetGroupResponse> reply) {
  auto step = [&context, &catalog, &consumers, request, reply = std::move(reply),
               seek = StartSeek(request.position(), context.clock.nowMs())](Slice& slice) mutable {
    const Topic* topic = context.state.topic(request.topic());
    // A new subscription starts at the position in the queues that have no offset in the
    // request.
    const bool seeks =
        request.offsets().empty() ||
        (seek.isLong(topic) && !findSubscription(context.state.group(request.group()), topic));
    if (seeks && !seek.advance(topic, slice)) return false;
    Resetting reset(context, catalog, consumers, request, seek);
    if (const Status done = reset.run(); done) {
      answerWithCounts(context, std::move(reset.tally), std::move(reset.response),
                       std::move(reply));
    } else {
      context.answer(std::move(reply), done.error());
    }
    return true;
  };
  inSlices(context, std::move(step));
}

}  // namespace gantry::broker
