#include "server/broker/admin/skip.h"

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "server/broker/admin/search.h"
#include "server/broker/trace/history.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

constexpr std::size_t kMaxNamesakes = 256;

std::string skipReason(std::string_view lastError) {
  constexpr std::string_view kSkipped = "skipped by an operator";
  return lastError.empty() ? std::string(kSkipped)
                           : fmt::format("{}, after: {}", kSkipped, lastError);
}

/// One SkipMessage call. Between its steps the topic and the group may go.
class Skipping : public std::enable_shared_from_this<Skipping> {
 public:
  Skipping(const BrokerContext& context, Catalog& catalog, Consumers& consumers,
           v1::SkipMessageRequest request, Reply<v1::SkipMessageResponse> reply)
      : context_(context),
        catalog_(catalog),
        consumers_(consumers),
        request_(std::move(request)),
        reply_(std::move(reply)) {}

  void start() {
    Result<KeyIndex::Search> search = prepareSearch();
    if (!search) return finish(search.error());
    const auto self = shared_from_this();
    context_.background.compute(
        [self, search = std::move(*search)] { return self->readStoredOnes(search); },
        [self](const Status& read) {
          if (!read) return self->finish(read.error());
          self->findRetries();
        });
  }

 private:
  /// Queue and offset.
  using Place = std::pair<std::uint32_t, std::uint64_t>;

  /// Where the group has one message unfinished. A rewind or a resend can make that several places.
  struct Unfinished {
    struct InLane {
      std::int32_t lane;
      std::uint64_t offset;
      std::string lastError;
    };
    std::vector<InLane> inLanes;
    std::set<std::uint64_t> holds;
  };

  [[nodiscard]] Error notUnfinished() const {
    return {ErrorCode::kNotFound,
            fmt::format("group {} has no unfinished message with the id {} in topic {}. `gantry "
                        "trace --id` shows what became of it",
                        wire::quoted(request_.group()), wire::quoted(request_.message_id()),
                        wire::quoted(request_.topic()))};
  }

  [[nodiscard]] Error readsByOffset(const Place& place) const {
    return {ErrorCode::kConflict,
            fmt::format("group {} reads topic {} by offset, so it would still get the message. "
                        "Nothing was skipped. `gantry group reset` with `--offset {}={}` moves it "
                        "past the message, and past all before it in that queue",
                        wire::quoted(request_.group()), wire::quoted(request_.topic()), place.first,
                        place.second + 1)};
  }

  [[nodiscard]] Result<const Subscription*> subscription() const {
    const Result<const Group*> group = catalog_.findGroup(request_.group());
    if (!group) return group.error();
    const auto found = (*group)->subscriptions.find(topic_);
    if (found == (*group)->subscriptions.end()) return notUnfinished();
    return &found->second;
  }

  Result<KeyIndex::Search> prepareSearch() {
    const Result<const Topic*> topic = catalog_.findTopic(request_.topic());
    if (!topic) return topic.error();
    topic_ = (*topic)->def.id();
    if (const auto found = subscription(); !found) return found.error();
    if (request_.has_place()) {
      const v1::QueueOffset& place = request_.place();
      if (Status valid = checkQueue(**topic, place.queue()); !valid) return valid.error();
      const QueueIndex& queue = (*topic)->queues[place.queue()];
      if (place.offset() >= queue.first() && place.offset() < queue.end()) {
        for (const IndexEntry& entry : queue.read(place.offset(), 1))
          from_ = entry.location().offset;
      }
    }
    return context_.state.keyIndex().search(
        KeyIndex::hash(KeyIndex::Field::kId, request_.message_id()),
        {.segments = segmentsFrom(context_.state, from_),
         .from = from_,
         .topicsBelow = topic_ + 1,
         .wants = [id = topic_](const auto& hit) { return hit.topic == id && !hit.held; },
         .max = kMaxNamesakes});
  }

  /// Runs in the background.
  Status readStoredOnes(const KeyIndex::Search& search) {
    const Result<std::vector<KeyIndex::Hit>> hits = search();
    if (!hits) return hits.error();
    for (const KeyIndex::Hit& hit : *hits) {
      const Result<std::optional<v1::StoredMessage>> stored = readStored(context_, hit.location);
      if (!stored) return stored.error();
      if (!*stored || (*stored)->message().id() != request_.message_id()) continue;
      auto& [found, location] = stored_.emplace_back(v1::StoredMessage(), hit.location);
      found.set_queue((*stored)->queue());
      found.set_offset((*stored)->offset());
    }
    return {};
  }

  void findRetries() {
    gatherHistories(context_, {{request_.message_id(), topic_, from_}},
                    [self = shared_from_this()](const Result<Histories>& found) {
                      if (!found) return self->finish(found.error());
                      const History& history = found->messages.front();
                      self->context_.logReader.fetch(self->entriesToCopy(history), [self, history] {
                        self->finish(self->skip(history));
                      });
                    });
  }

  [[nodiscard]] std::vector<store::Location> entriesToCopy(const History& history) const {
    const Result<const Subscription*> found = subscription();
    const auto all = found ? unfinished(**found, history) : std::map<Place, Unfinished>();
    if (all.size() != 1) return {};
    std::vector<store::Location> entries;
    for (const std::uint64_t id : all.begin()->second.holds) {
      entries.push_back(locationOf(*context_.state.holds().find(id)));
    }
    for (const auto& [lane, offset, lastError] : all.begin()->second.inLanes) {
      for (const IndexEntry& entry : context_.state.queue(**found, lane)->read(offset, 1)) {
        entries.push_back(entry.location());
      }
    }
    return entries;
  }

  /// By the place where each message with the id was first stored.
  [[nodiscard]] std::map<Place, Unfinished> unfinished(const Subscription& subscription,
                                                       const History& history) const {
    std::map<Place, Unfinished> all;
    const auto addIfOpen = [&](Place first, std::int32_t lane, std::uint64_t offset,
                               const std::string& earlierError) {
      const Cursor& cursor = subscription.cursor(lane);
      const record::Progress::Open* open = cursor.open(offset);
      if (open == nullptr && offset < cursor.next() &&
          context_.state.shelves().mark(subscription.def, lane, cursor.shelf(), offset) !=
              Mark::kWaiting) {
        return;
      }
      const bool failedHere = open != nullptr && !open->error().empty();
      all[first].inLanes.push_back({lane, offset, failedHere ? open->error() : earlierError});
    };
    for (const auto& [stored, location] : stored_) {
      if (!TopicMembership(context_.state.topic(topic_)).has(stored, location)) continue;
      addIfOpen({stored.queue(), stored.offset()}, static_cast<std::int32_t>(stored.queue()),
                stored.offset(), "");
    }
    const record::Subscription& def = subscription.def;
    for (const auto& [hit, traced] : history.copies) {
      if (hit.topic != def.retry_topic()) continue;
      const Place first{traced.origin().queue(), traced.origin().offset()};
      if (traced.kind() == record::TraceIndexEntry::QUEUED && traced.queue() == def.retry_queue()) {
        addIfOpen(first, wire::kRetryLane, traced.offset(), traced.origin().last_error());
      } else if (traced.kind() == record::TraceIndexEntry::HELD &&
                 traced.hold().queue() == def.retry_queue() &&
                 context_.state.holds().find(traced.hold().id())) {
        all[first].holds.insert(traced.hold().id());
      }
    }
    if (request_.has_place()) {
      const Place wanted{request_.place().queue(), request_.place().offset()};
      std::erase_if(all, [&](const auto& entry) { return entry.first != wanted; });
    }
    return all;
  }

  Result<v1::SkipMessageResponse> skip(const History& history) {
    const Result<const Subscription*> found = subscription();
    if (!found) return found.error();
    const std::map<Place, Unfinished> all = unfinished(**found, history);
    if (all.empty()) return notUnfinished();
    const auto& [place, message] = *all.begin();
    if (all.size() > 1) {
      return Error(ErrorCode::kConflict,
                   fmt::format("{} unfinished messages of topic {} have the id {}, so none was "
                               "skipped. Name one by its queue and offset, such as {}={}",
                               all.size(), wire::quoted(request_.topic()),
                               wire::quoted(request_.message_id()), place.first, place.second));
    }
    Dispatcher& dispatcher = consumers_.dispatcher(**found);
    // A group that began by offset may have changed to members since.
    if ((*found)->def.by_offset() && dispatcher.members().empty()) return readsByOffset(place);
    for (const std::uint64_t id : message.holds) {
      if (Status moved = skipRetry(**found, id); !moved) return moved.error();
    }
    for (const auto& [lane, offset, lastError] : message.inLanes) {
      const Status moved = dispatcher.deadLetter(lane, offset, skipReason(lastError));
      if (!moved) return moved.error();
    }
    v1::SkipMessageResponse response;
    response.mutable_place()->set_queue(place.first);
    response.mutable_place()->set_offset(place.second);
    return response;
  }

  /// Makes a dead letter of a retry that is not yet due.
  Status skipRetry(const Subscription& subscription, std::uint64_t holdId) {
    const record::Hold hold = *context_.state.holds().find(holdId);
    if (Status room = context_.journal.checkRoom(Claim::kDecision, hold.size()); !room) return room;
    const Result<std::string> bytes = context_.logReader.fetched(locationOf(hold));
    if (!bytes) return bytes.error();
    const store::Entry entry = store::decodeEntry(*bytes);
    auto origin = parseChecked<v1::Origin>(entry.origin);
    const std::string reason = skipReason(origin.last_error());
    origin.set_last_error(std::string(wire::keptReason(reason)));

    const Group& group = *context_.state.group(subscription.def.group());
    RecordBuilder builder(context_.state);
    builder.publish(catalog_.deadLetterTopic(group), 0, entry.message,
                    builder.keep(origin.SerializeAsString()));
    builder.change.add_released_holds(holdId);
    // This progress moves nothing, but tells traces whose dead letter this is.
    builder.addProgress(subscription.def, wire::kRetryLane, subscription.retries.next());
    context_.journal.write(builder);
    context_.meters.add(group.def.id(), &GroupCounts::deadLettered, 1);
    return {};
  }

  void finish(Result<v1::SkipMessageResponse> result) {
    context_.answer(std::move(reply_), std::move(result));
  }

  const BrokerContext& context_;
  Catalog& catalog_;
  Consumers& consumers_;
  const v1::SkipMessageRequest request_;
  Reply<v1::SkipMessageResponse> reply_;
  std::uint32_t topic_ = 0;
  store::LogOffset from_{};
  /// The topic's messages with the id, of which only the queue and the offset are kept.
  std::vector<std::pair<v1::StoredMessage, store::Location>> stored_;
};

}  // namespace

void skipMessage(const BrokerContext& context, Catalog& catalog, Consumers& consumers,
                 const v1::SkipMessageRequest& request, Reply<v1::SkipMessageResponse> reply) {
  std::make_shared<Skipping>(context, catalog, consumers, request, std::move(reply))->start();
}

}  // namespace gantry::broker
