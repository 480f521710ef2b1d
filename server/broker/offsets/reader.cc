#include "server/broker/offsets/reader.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "server/broker/matcher.h"
#include "server/broker/offsets/read_position.h"
#include "server/broker/offsets/reset_marks.h"
#include "server/broker/response_limits.h"
#include "server/filter/filter.h"

namespace gantry::broker {
namespace {

constexpr std::int64_t kSweepIntervalMs = 1000;

/// About how much memory a call takes while it waits.
std::size_t weightOf(const v1::ReadRequest& request, const filter::Filter& filter) {
  return 1024 + std::size_t{72} * request.from_size() + filter.bytes();
}

}  // namespace

struct Reader::Call {
  /// The messages that one attempt looks at.
  struct Plan {
    std::vector<store::Location> locations;
    std::vector<std::pair<int, std::uint64_t>> places;  ///< Index into `next`, and offset.
    std::vector<std::uint64_t> ends;                    ///< Where each queue's look ended.
    bool cutShort = false;
  };

  Call(AlarmQueue& alarms, std::function<void()> ring)
      : alarm(alarms, Timeline::kSteady, std::move(ring)) {}

  Plan plan(const State& state, const Topic& topic, Slice& slice) {
    constexpr std::size_t kMaxLooks = 16'384;
    constexpr std::size_t kMaxLookUps = 256;  // Of positions from earlier epochs.
    const std::size_t maxReads = filter->takesAll() ? maxMessages : kMaxResponseMessages;
    Plan plan;
    std::size_t looks = 0;
    std::size_t lookUps = 0;
    std::size_t bytes = 0;
    bool full = false;
    for (int i = 0; i < response.next_size(); ++i) {
      v1::QueueOffset& next = *response.mutable_next(i);
      const QueueIndex& queue = topic.queues[next.queue()];
      const bool stale = next.epoch() != 0 && next.epoch() != state.epoch().id();
      full = full || (stale && ++lookUps > kMaxLookUps);
      if (!stale || !full) {
        next.set_offset(presentOffset(state, queue, next));
        if (next.offset() <= queue.end()) next.set_epoch(state.epoch().id());
      }
      if (next.offset() < queue.first()) {
        response.set_expired(response.expired() + queue.first() - next.offset());
        next.set_offset(queue.first());
      }
      std::uint64_t offset = next.offset();
      while (!full && offset < queue.committed()) {
        const auto entries = queue.read(offset, std::min(maxReads, queue.committed() - offset));
        full = entries.empty();
        for (auto entry = entries.begin(); entry != entries.end() && !full; ++entry) {
          if (!entry->lost() && filter->mayMatch(entry->tagHash)) {
            full = bytes > 0 && bytes + entry->size > kResponseBytes;
            if (full) break;
            bytes += entry->size;
            plan.locations.push_back(entry->location());
            plan.places.emplace_back(i, offset);
          }
          ++offset;
          full = ++looks == kMaxLooks || plan.locations.size() == maxReads;
        }
      }
      plan.ends.push_back(offset);
    }
    plan.cutShort = full;
    slice.spend(response.next_size() + looks / 4, bytes);
    return plan;
  }

  /// Nothing if the slice ends first, which leaves the message `pending`.
  std::optional<bool> matches(std::string_view entry, store::LogOffset at, Slice& slice) {
    if (filter->takesAll()) return true;
    if (at == judged && verdict) return verdict;
    const wire::MessageView message = viewChecked(store::decodeEntry(entry).message);
    const std::optional<bool> result = matcher.matches(*filter, message, slice);
    if (!result) {
      pending.emplace(message);
      judged = at;
      verdict.reset();
    }
    return result;
  }

  /// Goes on with the pending message, if there is one. Returns whether none is left.
  bool resume(Slice& slice) {
    if (!pending) return true;
    verdict = matcher.matches(*filter, pending->view(), slice);
    if (verdict) pending.reset();
    return !pending;
  }

  /// Adds what matches to the response, and moves `next` past all that was looked at. The look at a
  /// queue ends at a message that `read` lacks. Returns whether any message could be looked at.
  bool take(Plan& plan, const EntryBatch& read, Slice& slice) {
    const std::vector<Result<std::string_view>> entries = read.entries();
    std::size_t taken = 0;
    bool looked = false;
    for (std::size_t i = 0; i < plan.locations.size(); ++i) {
      const auto [queue, offset] = plan.places[i];
      const bool readable = i < entries.size() && entries[i] && offset < plan.ends[queue];
      plan.cutShort |= !readable && !pending;
      looked |= readable;
      const std::string_view entry = readable ? *entries[i] : "";
      const bool open = readable && taken < maxMessages && !pending;
      const auto matched = open ? matches(entry, plan.locations[i].offset, slice) : std::nullopt;
      if (!matched) {
        plan.ends[queue] = std::min(plan.ends[queue], offset);
      } else if (*matched) {
        response.mutable_batch()->append(entry);
        ++taken;
      }
      // The caller is told of any progress, so that a slow filter cannot outlast its deadline.
      if (open && pending) plan.cutShort = i > 0;
    }
    for (int i = 0; i < response.next_size(); ++i) {
      response.mutable_next(i)->set_offset(plan.ends[i]);
    }
    return looked;
  }

  std::string topicName;
  std::shared_ptr<const filter::Filter> filter;
  Matcher matcher;
  /// The last message on which the filter outlasted a slice: what it reads of it, until it has its
  /// verdict.
  store::LogOffset judged{};
  std::optional<Labels> pending;
  std::optional<bool> verdict;
  std::size_t maxMessages = 0;
  std::int64_t deadlineMs = 0;
  CallerGone gone;
  Reply<v1::ReadResponse> reply;
  v1::ReadResponse response;
  std::size_t weight = 0;
  bool fetching = false;
  bool watching = false;
  Alarm alarm;
};

Reader::Reader(const BrokerContext& context, Catalog& catalog)
    : context_(context), catalog_(catalog), seeks_(context) {}
Reader::~Reader() = default;

void Reader::read(const v1::ReadRequest& request, CallerGone gone, Reply<v1::ReadResponse> reply) {
  if (Status started = start(request, std::move(gone), reply); !started) {
    context_.answer(std::move(reply), started.error());
  }
}

Status Reader::start(const v1::ReadRequest& request, CallerGone gone,
                     Reply<v1::ReadResponse>& reply) {
  if (Status valid = checkPoll(request.max_messages(), request.wait_ms()); !valid) return valid;
  const Result<const Topic*> topic = catalog_.findTopic(request.topic());
  if (!topic) return topic.error();
  std::uint64_t checkedEpoch = 0;
  std::vector<bool> named((*topic)->queues.size());
  for (const v1::QueueOffset& from : request.from()) {
    if (Status valid = checkQueue(**topic, from.queue()); !valid) return valid;
    if (named[from.queue()]) {
      return invalidArgument(fmt::format("a read names queue {} twice", from.queue()));
    }
    named[from.queue()] = true;
    if (context_.journal.writing() != Journal::Writing::kToLog && from.epoch() != 0 &&
        std::exchange(checkedEpoch, from.epoch()) != from.epoch() &&
        !knowsEpoch(context_.state, from.epoch())) {
      return Error(ErrorCode::kUnavailable,
                   "this slave has not reached the epoch of the read. Ask the master");
    }
  }
  auto filter = filter::Filter::compile(request.filter());
  if (!filter) return filter.error();
  const std::size_t weight = weightOf(request, **filter);
  const bool sql = request.filter().has_sql();  // An SQL read waits for its slices.
  if ((request.wait_ms() > 0 || sql) && !hasRoom(weight)) {
    return Error(ErrorCode::kResourceExhausted,
                 fmt::format("the reads that wait have taken the {} bytes that the broker has for "
                             "them. Read without waiting or SQL, or try again later",
                             context_.options.maxWaitingReadBytes));
  }

  const Key key{(*topic)->def.id(), arrivals_++};
  auto call = std::make_unique<Call>(context_.alarms,
                                     [this, key] { attempt(key, context_.alarms.slice()); });
  call->topicName = request.topic();
  call->filter = std::move(*filter);
  call->maxMessages =
      request.max_messages() == 0 ? kDefaultResponseMessages : request.max_messages();
  call->deadlineMs = context_.clock.steadyMs() + request.wait_ms();
  call->gone = std::move(gone);
  call->reply = std::move(reply);
  *call->response.mutable_next() = request.from();
  call->response.DiscardUnknownFields();  // No limit covers them.
  call->weight = weight;
  callBytes_ += weight;
  if (sql) call->alarm.armNow();
  calls_.emplace(key, std::move(call));
  if (Slice slice(context_.clock); !sql) attempt(key, slice);
  return {};
}

bool Reader::hasRoom(std::size_t bytes) {
  const auto fits = [&] { return callBytes_ + bytes <= context_.options.maxWaitingReadBytes; };
  if (fits() || context_.clock.steadyMs() < nextSweepMs_) return fits();
  nextSweepMs_ = context_.clock.steadyMs() + kSweepIntervalMs;
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto& [key, call] = *next++;
    if (!call->fetching && call->gone()) finish(key);
  }
  return fits();
}

void Reader::attempt(Key key, Slice& slice) {
  Call& call = *calls_.at(key);
  const Topic* topic = context_.state.topic(key.first);
  if (topic == nullptr) {
    return finish(key, Error(ErrorCode::kTopicNotFound, fmt::format("topic {} has been deleted",
                                                                    wire::quoted(call.topicName))));
  }
  if (!call.resume(slice)) return call.gone() ? finish(key) : call.alarm.armNow();
  Call::Plan plan = call.plan(context_.state, *topic, slice);
  if (!plan.locations.empty() && context_.shouldRedirect(plan.locations.back())) {
    call.response.set_read_from(context_.readReplica.address);
  }
  const std::optional<EntryBatch> read = context_.logReader.tryRead(plan.locations);
  call.fetching = !read;
  if (!read) {
    call.alarm.cancel();
    return context_.logReader.fetch(std::move(plan.locations), [this, key] {
      Slice own(context_.clock);
      attempt(key, own);
    });
  }
  // The caller gets what comes before any damage, and then the error.
  if (!call.take(plan, *read, slice) && !read->status()) return finish(key, read->status());
  if (call.pending && !plan.cutShort) return call.alarm.armNow();
  if (!call.response.batch().empty() || plan.cutShort || call.gone() ||
      call.deadlineMs <= context_.clock.steadyMs()) {
    return finish(key);
  }
  call.alarm.armNoLaterThan(call.deadlineMs);
  if (std::exchange(call.watching, true)) return;
  for (const v1::QueueOffset& next : call.response.next()) {
    watches_.emplace(key.first, next.queue(), key.second);
  }
}

void Reader::finish(Key key, const Status& outcome) {
  const std::unique_ptr<Call> call = std::move(calls_.extract(key).mapped());
  callBytes_ -= call->weight;
  for (int i = 0; call->watching && i < call->response.next_size(); ++i) {
    watches_.erase({key.first, call->response.next(i).queue(), key.second});
  }
  if (!outcome) return context_.answer(std::move(call->reply), outcome.error());
  context_.meters.totals.readBytes += call->response.batch().size();
  context_.answer(std::move(call->reply), std::move(call->response));
}

void Reader::wake(std::uint32_t topic, std::uint32_t queue) {
  if (watches_.empty()) return;
  const auto end = watches_.lower_bound({topic, queue + 1, 0});
  for (auto watch = watches_.lower_bound({topic, queue, 0}); watch != end; ++watch) {
    Call& call = *calls_.at({topic, std::get<2>(*watch)});
    if (!call.fetching) call.alarm.armNow();
  }
}

void Reader::wake(std::uint32_t topic) {
  for (auto call = calls_.lower_bound({topic, 0});
       call != calls_.end() && call->first.first == topic; ++call) {
    if (!call->second->fetching) call->second->alarm.armNow();
  }
}

void Reader::getOffsets(const v1::GetOffsetsRequest& request, Reply<v1::GetOffsetsResponse> reply) {
  const auto needed = [&state = context_.state, group = request.group(), topic = request.topic()] {
    return findSubscription(state.group(group), state.topic(topic)) == nullptr;
  };
  const StartSeek seek(request.position(), context_.clock.nowMs());
  if (!seek.isLong(context_.state.topic(request.topic())) || !needed()) {
    return context_.answer(std::move(reply), offsets(request, seek));
  }
  const Status added =
      seeks_.add({request.topic(), seek, 2 * request.SpaceUsedLong(), needed,
                  [this, request, reply](const Result<const StartSeek*>& found) {
                    context_.answer(reply, found ? offsets(request, **found) : found.error());
                  }});
  if (!added) context_.answer(std::move(reply), added.error());
}

Result<v1::GetOffsetsResponse> Reader::offsets(const v1::GetOffsetsRequest& request,
                                               const StartSeek& seek) {
  const Result<const Topic*> found = context_.journal.writing() == Journal::Writing::kToLog
                                         ? catalog_.useTopic(request.topic())
                                         : catalog_.findTopic(request.topic());
  if (!found) return found.error();
  const Topic& topic = **found;
  v1::GetOffsetsResponse response;
  response.set_epoch(context_.state.epoch().id());
  if (const auto* subscription = findSubscription(context_.state.group(request.group()), &topic)) {
    response.set_from_group(true);
    response.set_start_time_ms(subscription->def.start_time_ms());
    for (const Cursor& cursor : subscription->cursors) {
      response.add_offsets(cursor.oldestUnfinished());
    }
    const std::string unseen = unseenResetKey(subscription->def);
    if (context_.journal.writing() == Journal::Writing::kToLog &&
        context_.state.facts().find(unseen)) {
      RecordBuilder builder(context_.state);
      builder.change.add_forgotten_facts(unseen);
      context_.journal.write(builder);
    }
  } else {
    for (std::uint32_t queue = 0; queue < topic.queues.size(); ++queue) {
      response.add_offsets(seek.offsetIn(topic, queue));
    }
  }
  return response;
}

}  // namespace gantry::broker
