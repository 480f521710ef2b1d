#include "server/broker/admin/resend.h"

#include <memory>
#include <set>

#include "server/broker/dead_letters.h"
#include "server/broker/response_limits.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

Status checkPlaces(const Topic& topic,
                   const google::protobuf::RepeatedPtrField<v1::QueueOffset>& places) {
  if (std::cmp_greater(places.size(), kMaxResponseMessages)) {
    return invalidArgument(fmt::format("a call names at most {} messages, not {}",
                                       kMaxResponseMessages, places.size()));
  }
  for (const v1::QueueOffset& place : places) {
    if (Status valid = checkQueue(topic, place.queue()); !valid) return valid;
    const QueueIndex& queue = topic.queues[place.queue()];
    if (place.offset() >= queue.first() && place.offset() < queue.end()) continue;
    return Error(ErrorCode::kNotFound,
                 fmt::format("topic {} has no message at offset {} of queue {}",
                             wire::quoted(topic.def.name()), place.offset(), place.queue()));
  }
  return {};
}

/// Fails if retention has stored the letter again since the caller listed it.
Status checkInPlace(const State& state, const Topic* letters, std::uint64_t offset) {
  if (letters != nullptr && offset >= letters->queues.front().first() &&
      handlingOf(state, *letters, offset) != Handling::kCarried) {
    return {};
  }
  return Error(ErrorCode::kConflict,
               fmt::format("the dead letter at offset {} has moved. List them again", offset));
}

/// `marked` has the letters that the same record marks, and gets this one.
Status takeRoomToHandle(const State& state, const Topic& letters, std::uint64_t offset,
                        std::set<std::uint64_t>& marked) {
  if (state.hasRoomToHandle(letters, offset) || marked.contains(offset - 1) ||
      marked.contains(offset + 1)) {
    marked.insert(offset);
    return {};
  }
  return Error(ErrorCode::kResourceExhausted,
               fmt::format("the broker has reached its limit of {} separate runs of handled dead "
                           "letters, and the one at offset {} would start another. Resend or "
                           "dismiss a group's letters from its oldest on",
                           State::kMaxHandledRanges, offset));
}

/// One Resend call. Between its steps topics and groups may go, so it knows them by id.
class Resending : public std::enable_shared_from_this<Resending> {
 public:
  Resending(const BrokerContext& context, Catalog& catalog, Reply<v1::HandledResponse> reply)
      : context_(context), catalog_(catalog), reply_(std::move(reply)) {}

  void start(const v1::ResendRequest& request) {
    if (Status found = find(request); !found) return finish(found);
    const auto self = shared_from_this();
    context_.background.compute(
        [self] { return self->readOrigins(); },
        [self](const Status& read) { self->proceed(read ? self->check() : read); });
  }

 private:
  struct Resent {
    std::uint32_t queue;
    std::uint64_t offset;
    store::Location location;
    v1::Origin origin;
  };

  Status find(const v1::ResendRequest& request) {
    const Result<const Topic*> topic = catalog_.findTopic(request.topic());
    if (!topic) return topic.error();
    const Result<const Group*> group = catalog_.findGroup(request.group());
    if (!group) return group.error();
    if (Status valid = checkPlaces(**topic, request.messages()); !valid) return valid;
    topic_ = (*topic)->def.id();
    topicName_ = request.topic();
    group_ = (*group)->def.id();
    ownDeadLetters_ = *topic == context_.state.deadLettersOf(context_.state.owner(**group));
    once_ = ownDeadLetters_ && !request.again();
    std::size_t bytes = 0;
    std::set<std::uint64_t> named;
    for (const v1::QueueOffset& place : request.messages()) {
      if (once_ && !named.insert(place.offset()).second) {
        response_.set_passed_over(response_.passed_over() + 1);
        continue;
      }
      for (const IndexEntry& entry : (*topic)->queues[place.queue()].read(place.offset(), 1)) {
        messages_.push_back({place.queue(), place.offset(), entry.location(), {}});
        bytes += entry.size;
      }
    }
    return context_.journal.checkRoom(Claim::kSend, bytes);
  }

  /// Runs in the background.
  Status readOrigins() {
    for (Resent& message : messages_) {
      const Result<std::string> entry = context_.logReader.readBlocking(message.location);
      if (!entry) return entry.error();
      message.origin = parseChecked<v1::Origin>(store::decodeEntry(*entry).origin);
      message.origin.clear_attempts();
      message.origin.clear_last_error();
      message.origin.clear_dead_time_ms();
      if (!message.origin.topic().empty()) continue;
      message.origin.set_topic(topicName_);
      message.origin.set_queue(message.queue);
      message.origin.set_offset(message.offset);
    }
    return {};
  }

  /// Null for one of the group's own dead letters whose topic it no longer consumes, so that such a
  /// letter does not keep the others from being resent.
  [[nodiscard]] Result<const Subscription*> subscriptionFor(const Resent& message) const {
    const Group* group = context_.state.group(group_);
    if (group == nullptr) return Error(ErrorCode::kGroupNotFound, "the group has been deleted");
    const Topic* source = context_.state.topic(message.origin.topic());
    const Subscription* subscription = findSubscription(group, source);
    if (subscription != nullptr || once_) return subscription;
    return invalidArgument(fmt::format("group {} does not consume topic {}",
                                       wire::quoted(group->def.name()),
                                       wire::quoted(message.origin.topic())));
  }

  [[nodiscard]] Status check() const {
    for (const Resent& message : messages_) {
      if (const auto subscription = subscriptionFor(message); !subscription) {
        return subscription.error();
      }
    }
    return {};
  }

  void proceed(const Status& soFar) {
    if (!soFar || next_ == messages_.size()) return finish(soFar);
    std::vector<store::Location> locations;
    std::size_t bytes = 0;
    for (std::size_t i = next_; i < messages_.size() && bytes < RecordBuilder::kFullBytes; ++i) {
      locations.push_back(messages_[i].location);
      bytes += messages_[i].location.size;
    }
    context_.logReader.read(
        std::move(locations), [self = shared_from_this()](const EntryBatch& read) {
          const Status written = read.status() ? self->write(read.bytes) : read.status();
          self->context_.journal.afterCommit([self, written] { self->proceed(written); });
        });
  }

  /// Resends the next messages, whose entries these are, and marks the dead letters among them, in
  /// one record.
  Status write(std::string_view entries) {
    if (Status room = context_.journal.checkRoom(Claim::kSend, entries.size()); !room) return room;
    RecordBuilder builder(context_.state);
    v1::HandledResponse counts = response_;
    std::set<std::uint64_t> marked;
    std::size_t next = next_;
    for (; !entries.empty(); ++next) {
      const Resent& message = messages_[next];
      const std::string_view entry = entries.substr(0, message.location.size);
      entries.remove_prefix(entry.size());
      const Result<const Subscription*> subscription = subscriptionFor(message);
      if (!subscription) return subscription.error();
      const Topic* letters = context_.state.topic(topic_);
      Status placed = once_ ? checkInPlace(context_.state, letters, message.offset) : Status();
      if (!placed) return placed;
      if (once_ && handlingOf(context_.state, *letters, message.offset) == Handling::kResent) {
        counts.set_passed_over(counts.passed_over() + 1);
      } else if (*subscription == nullptr) {
        counts.set_stranded(counts.stranded() + 1);
      } else {
        if (ownDeadLetters_ && letters != nullptr) {
          Status room = takeRoomToHandle(context_.state, *letters, message.offset, marked);
          if (!room) return room;
        }
        const Topic& retries = catalog_.retryTopic(**subscription);
        builder.publish(retries, (*subscription)->def.retry_queue(),
                        store::decodeEntry(entry).message,
                        builder.keep(message.origin.SerializeAsString()));
        if (ownDeadLetters_) markLetter(builder, topic_, message.offset).set_resent(true);
        counts.set_handled(counts.handled() + 1);
      }
    }
    context_.journal.write(builder);
    response_ = std::move(counts);
    next_ = next;
    return {};
  }

  void finish(const Status& status) {
    if (status) return context_.answer(std::move(reply_), response_);
    const std::string effect = response_.handled() == 0
                                   ? "Nothing was resent"
                                   : fmt::format("Only the first {} were resent", next_);
    context_.answer(
        std::move(reply_),
        Error(status.error().code(), fmt::format("{}. {}", status.error().message(), effect)));
  }

  const BrokerContext& context_;
  Catalog& catalog_;
  Reply<v1::HandledResponse> reply_;
  std::uint32_t topic_ = 0;
  std::string topicName_;
  std::uint32_t group_ = 0;
  bool ownDeadLetters_ = false;
  bool once_ = false;
  std::vector<Resent> messages_;
  std::size_t next_ = 0;
  v1::HandledResponse response_;
};

}  // namespace

void resend(const BrokerContext& context, Catalog& catalog, const v1::ResendRequest& request,
            Reply<v1::HandledResponse> reply) {
  std::make_shared<Resending>(context, catalog, std::move(reply))->start(request);
}

Result<v1::HandledResponse> dismiss(const BrokerContext& context, const Catalog& catalog,
                                    const v1::DismissRequest& request) {
  // The letters of a group that has been deleted can be dismissed too.
  const Result<const Topic*> letters =
      catalog.findTopic(std::string(wire::kDeadLetterPrefix) + request.group());
  if (!letters) return letters.error();
  Status allowed = checkPlaces(**letters, request.messages());
  if (allowed) allowed = context.journal.requireFormat(kFormatLevel2);
  if (!allowed) return allowed.error();

  RecordBuilder builder(context.state);
  std::set<std::uint64_t> dismissed;
  for (const v1::QueueOffset& place : request.messages()) {
    if (Status placed = checkInPlace(context.state, *letters, place.offset()); !placed) {
      return placed.error();
    }
    if ((*letters)->handled.contains(place.offset()) || dismissed.contains(place.offset()))
      continue;
    const Status room = takeRoomToHandle(context.state, **letters, place.offset(), dismissed);
    if (!room) return room.error();
    markLetter(builder, (*letters)->def.id(), place.offset()).set_dismissed(true);
  }
  context.journal.write(builder);
  v1::HandledResponse response;
  response.set_handled(dismissed.size());
  response.set_passed_over(request.messages_size() - dismissed.size());
  return response;
}

}  // namespace gantry::broker
