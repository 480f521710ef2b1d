#include "sdk/src/consumer/assigned_source.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "sdk/src/consumer/handout.h"
#include "sdk/src/consumer/membership.h"
#include "sdk/src/consumer/start_rule.h"
#include "sdk/src/runtime/conversions.h"
#include "sdk/src/runtime/logging.h"
#include "sdk/src/runtime/runtime.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kReadWait = 10s;
constexpr auto kPauseBeforeRefetch = 200ms;

void addOffset(google::protobuf::RepeatedPtrField<v1::QueueOffset>& offsets, std::uint32_t queue,
               const ReadPosition& position) {
  v1::QueueOffset& added = *offsets.Add();
  added.set_queue(queue);
  added.set_offset(position.offset);
  added.set_epoch(position.epoch);
}

}  // namespace

Status AssignedSource::assign(const std::vector<MessageQueue>& queues,
                              const MessageSelector& selector) {
  v1::Filter filter;
  if (Status set = toFilter(selector, filter); !set) return set;
  Shares assigned;
  for (const MessageQueue& queue : queues) {
    assigned[{queue.topic, queue.broker}].cursors[queue.id] = {};
  }
  Lock lock(mutex_);
  // What earlier polls have committed comes first, for a queue that goes or that comes back.
  if (options_.autoCommit) {
    Status stored = storeDue(lock);
    if (!stored && stored.error().code() != ErrorCode::kStaleLease) return stored;
  }
  lock.unlock();
  for (auto& [name, share] : assigned) {
    if (Status located = locate(name, share, filter); !located) return located;
  }

  lock.lock();
  for (auto& [name, before] : shares_) {
    discardFetch(before);
    const auto share = assigned.find(name);
    if (share == assigned.end()) continue;
    for (auto& [id, cursor] : share->second.cursors) {
      if (const auto kept = before.cursors.find(id); kept != before.cursors.end()) {
        cursor = kept->second;
      }
    }
  }
  shares_ = std::move(assigned);
  for (auto& [name, commit] : commits_) dropUnassigned(name, commit.due);
  std::erase_if(commits_, [](const auto& entry) {
    return !entry.second.running && entry.second.due.empty();
  });
  filter_ = std::move(filter);
  changed_.notify_all();
  return {};
}

Status AssignedSource::locate(const Name& name, Share& share, const v1::Filter& filter) {
  v1::GetOffsetsRequest request;
  request.set_topic(name.topic);
  request.set_group(options_.group);
  toProto(options_.startPosition, *request.mutable_position());
  const Result<v1::GetOffsetsResponse> found = getOffsets(*router_, name.broker, request);
  if (!found) return found.error();
  for (auto& [id, cursor] : share.cursors) {
    const Result<std::uint64_t> offset = offsetOf(*found, {name.topic, id});
    if (!offset) return offset.error();
    cursor = {.next = {*offset, found->epoch()}, .moved = !found->from_group(), .stored = *offset};
  }
  share.subscribed = found->from_group();
  reportStoredStart(options_.group, name.topic, request.position(), *found);

  v1::ReadRequest probe;  // Only the broker can tell whether the selector parses.
  probe.set_topic(name.topic);
  probe.set_max_messages(1);
  *probe.mutable_filter() = filter;
  addOffset(*probe.mutable_from(), share.cursors.begin()->first,
            share.cursors.begin()->second.next);
  const auto read = router_->callGroup<v1::ReadResponse>(
      name.broker, kRead, probe,
      {.call = {router_->requestDeadline(), CallKind::kReadOnly}, .orSlaves = true});
  if (!read && read.error().code() != ErrorCode::kCorruption) return read.status();
  if (!found->from_group() && request.position().has_last() && options_.autoCommit) {
    return storeStart(name, share);
  }
  return {};
}

// A restart before the first commit would take "last" anew, and skip what came meanwhile.
Status AssignedSource::storeStart(const Name& name, Share& share) {
  Offsets start;
  for (const auto& [id, cursor] : share.cursors) start[id] = cursor.next;
  const auto stored = router_->callMaster<v1::ResetGroupResponse>(
      name.broker, kResetGroup, commitRequest(name, start),
      {router_->requestDeadline(), CallKind::kIdempotent});
  if (!stored) return stored.error();
  for (auto& [id, cursor] : share.cursors) cursor.moved = false;
  share.subscribed = true;
  return {};
}

v1::ResetGroupRequest AssignedSource::commitRequest(const Name& name,
                                                    const Offsets& offsets) const {
  v1::ResetGroupRequest request;
  for (const auto& [id, offset] : offsets) addOffset(*request.mutable_offsets(), id, offset);
  request.set_group(options_.group);
  request.set_topic(name.topic);
  request.set_create(true);
  toProto(options_.startPosition, *request.mutable_position());
  return request;
}

Status AssignedSource::setPaused(const std::vector<MessageQueue>& queues, bool paused) {
  const std::lock_guard lock(mutex_);
  for (const MessageQueue& queue : queues) {
    if (const Result<Place> place = find(queue); !place) return place.error();
  }
  for (const MessageQueue& queue : queues) {
    const Place place = *find(queue);
    place.cursor->paused = paused;
    discardFetch(*place.share);
  }
  return {};
}

std::uint64_t AssignedSource::expiredCount() const {
  const std::lock_guard lock(mutex_);
  return expired_;
}

Result<std::vector<ReceivedMessage>> AssignedSource::poll(Deadline deadline) {
  std::vector<ReceivedMessage> messages;
  Lock lock(mutex_);
  if (options_.autoCommit && !stopped_) {
    enterPositions();
    startCommits();
  }
  for (bool waited = false;;) {
    if (stopped_) return shutDownError();
    auto share = shares_.upper_bound(lastPolled_);
    for (std::size_t i = 0; !paused_ && i < shares_.size(); ++i, ++share) {
      if (share == shares_.end()) share = shares_.begin();
      const Status taken = take(share->first, share->second, messages);
      startFetch(share->first, share->second);
      if (taken && messages.empty()) continue;
      lastPolled_ = share->first;
      if (!taken) return taken.error();
      return messages;
    }
    if (waited) return messages;
    waited = !runtime_.waitUntil(changed_, lock, deadline);
  }
}

Status AssignedSource::take(const Name& name, Share& share,
                            std::vector<ReceivedMessage>& messages) {
  const std::shared_ptr<Fetch> fetch = share.fetch;
  if (fetch && !fetch->refusal) {
    share.fetch = nullptr;
    return fetch->refusal;
  }
  if (!fetch || !fetch->batch) return {};
  const auto moveTo = [&](std::uint32_t queue, const ReadPosition& next) {
    const auto cursor = share.cursors.find(queue);
    if (cursor == share.cursors.end()) return;
    cursor->second.moved = cursor->second.moved || cursor->second.next.offset != next.offset;
    cursor->second.next = next;
  };
  const auto& ends = fetch->response.next();
  // All queues that have messages in the batch have one epoch.
  const auto first =
      fetch->batch->size() == 0
          ? ends.end()
          : std::ranges::find(ends, fetch->batch->stored(0).queue, &v1::QueueOffset::queue);
  const std::uint64_t epoch = first == ends.end() ? 0 : first->epoch();

  const CallerThread poller = CallerThread::current();
  Handout handout(messages);
  while (fetch->taken < fetch->batch->size()) {
    if (handout.full()) return {};
    Result<ReceivedMessage> message = fetch->batch->message(fetch->taken);
    if (!message && !messages.empty()) return {};  // The next poll reports the error.
    const wire::StoredView& stored = fetch->batch->stored(fetch->taken++);
    if (const auto cursor = share.cursors.find(stored.queue);
        options_.autoCommit && cursor != share.cursors.end()) {
      std::vector<Polled>& polled = cursor->second.polled;
      if (polled.empty() || polled.back().poller != poller) {
        polled.push_back({poller, cursor->second.next});
      }
    }
    moveTo(stored.queue, {stored.offset + 1, epoch});
    if (!message) return message.error();
    handout.add(std::move(*message));
  }
  for (const v1::QueueOffset& end : ends) moveTo(end.queue(), {end.offset(), end.epoch()});
  if (const std::uint64_t expired = fetch->response.expired(); expired > 0) {
    expired_ += expired;
    log(LogLevel::kWarning, fmt::format("{} messages of topic {} expired before they were polled.",
                                        expired, wire::quoted(name.topic)));
  }
  share.fetch = nullptr;
  return {};
}

void AssignedSource::startFetch(const Name& name, Share& share) {
  if (share.fetch) return;
  v1::ReadRequest request;
  auto& from = *request.mutable_from();
  for (const auto& [id, cursor] : share.cursors) {
    if (!cursor.paused) addOffset(from, id, cursor.next);
  }
  if (from.empty()) return;
  // The broker tries the queues in order, so each takes its turn at the front.
  const auto front = static_cast<int>(share.turn++ % static_cast<std::size_t>(from.size()));
  std::rotate(from.pointer_begin(), from.pointer_begin() + front, from.pointer_end());
  request.set_topic(name.topic);
  *request.mutable_filter() = filter_;
  request.set_max_messages(static_cast<std::uint32_t>(options_.maxPollMessages));
  request.set_wait_ms(kReadWait.count());

  share.fetch = std::make_shared<Fetch>(Fetch{std::make_shared<Caller>(runtime_)});
  router_->callGroupAsync<v1::ReadResponse>(
      name.broker, kRead, request,
      {.call = {router_->requestDeadline() + kReadWait, CallKind::kReadOnly},
       .orSlaves = true,
       .first = share.readFrom,
       .caller = share.fetch->caller},
      [self = shared_from_this(), name, fetch = share.fetch](Result<v1::ReadResponse> response,
                                                             const ChannelPtr& slave) {
        const std::lock_guard lock(self->mutex_);
        fetch->slave = slave;
        self->finishFetch(name, fetch, std::move(response));
      });
}

void AssignedSource::finishFetch(const Name& name, const std::shared_ptr<Fetch>& fetch,
                                 Result<v1::ReadResponse> response) {
  const auto share = shares_.find(name);
  if (share == shares_.end() || share->second.fetch != fetch) return;
  if (response) {
    share->second.heed(*router_, response->read_from(), fetch->slave);
    auto batch =
        ReceivedBatch::parse(name.topic, std::move(*response->mutable_batch()), name.broker);
    fetch->refusal = batch.status();
    if (batch) fetch->batch = std::move(*batch);
    fetch->response = std::move(*response);
  } else if (isRefusal(response.error())) {
    fetch->refusal = response.error();
  } else {
    log(LogLevel::kWarning, fmt::format("reading topic {} again: {}", wire::quoted(name.topic),
                                        response.error().message()));
    runtime_.runAfter(kPauseBeforeRefetch, [self = shared_from_this(), name, fetch] {
      const std::lock_guard lock(self->mutex_);
      self->finishFetch(name, fetch, v1::ReadResponse());  // An empty answer, so poll() asks again.
    });
    return;
  }
  changed_.notify_all();
}

void AssignedSource::Share::heed(const Router& router, const std::string& named,
                                 const ChannelPtr& answered) {
  if (readFrom && readFrom != answered)
    shunSlavesUntil = router.runtime().deadlineAfter(kSlaveShunTime);
  readFrom =
      named.empty() || router.runtime().now() < shunSlavesUntil ? nullptr : router.channelTo(named);
}

void AssignedSource::discardFetch(Share& share) {
  if (share.fetch) std::exchange(share.fetch, nullptr)->caller->cancelAll();
  changed_.notify_all();
}

Status AssignedSource::commit() {
  Lock lock(mutex_);
  for (auto& [name, share] : shares_) {
    for (auto& [id, cursor] : share.cursors) cursor.polled.clear();
  }
  enterPositions();
  return storeDue(lock);
}

Status AssignedSource::storeDue(Lock& lock) {
  commitStatus_ = {};
  for (auto& [name, commit] : commits_) commit.again = commit.running;
  startCommits();
  const auto running = [](const auto& entry) { return entry.second.running; };
  if (runtime_.waitUntil(changed_, lock, router_->requestDeadline(),
                         [&] { return std::ranges::none_of(commits_, running); })) {
    return commitStatus_;
  }
  return Error(ErrorCode::kDeadlineExceeded,
               router_->endpoint() +
                   " did not confirm the commit within requestTimeout. Committing again is safe.",
               Error::Effect::kUnknown);
}

void AssignedSource::enterPositions() {
  for (auto& [name, share] : shares_) {
    for (auto& [id, cursor] : share.cursors) {
      std::erase_if(cursor.polled, [](const Polled& each) { return !each.poller.busyElsewhere(); });
      if (!cursor.moved) continue;
      cursor.moved = !cursor.polled.empty();
      commits_[name].due[id] = cursor.moved ? cursor.polled.front().from : cursor.next;
    }
  }
}

void AssignedSource::startCommits() {
  for (auto& [name, commit] : commits_) {
    if (!commit.running) startCommit(name, commit);
  }
}

void AssignedSource::startCommit(const Name& name, Commit& commit) {
  commit.running = true;
  const Offsets sent = std::exchange(commit.due, {});
  v1::ResetGroupRequest request = commitRequest(name, sent);
  for (const auto& [id, offset] : sent) {
    const Result<Place> place = find({name.topic, id, name.broker});
    if (!place) continue;
    addOffset(*request.mutable_replaces(), id, {place->cursor->stored});
    if (place->share->subscribed) request.clear_position();  // A deleted group stays deleted.
  }
  router_->callMasterAsync<v1::ResetGroupResponse>(
      name.broker, kResetGroup, request, {router_->requestDeadline(), CallKind::kIdempotent},
      [self = shared_from_this(), name, sent](const Result<v1::ResetGroupResponse>& response) {
        const std::lock_guard lock(self->mutex_);
        self->finishCommit(name, sent, response);
      });
}

void AssignedSource::heedCommit(const Name& name, Commit& commit,
                                const v1::ResetGroupResponse& response) {
  for (const v1::ResetGroupResponse::Move& move : response.moves()) {
    const Result<Place> place = find({name.topic, move.queue(), name.broker});
    if (!place) continue;
    place->share->subscribed = true;
    place->cursor->stored = move.to();
    if (!move.overruled()) continue;
    place->cursor->next = {move.to()};
    place->cursor->polled.clear();
    place->cursor->moved = false;
    commit.due.erase(move.queue());
    discardFetch(*place->share);
    const std::string why = fmt::format(
        "group {} has been reset, so queue {} of topic {} was not committed. It is read on from "
        "offset {}.",
        wire::quoted(options_.group), move.queue(), wire::quoted(name.topic), move.to());
    log(LogLevel::kWarning, why);
    commitStatus_ = Error(ErrorCode::kStaleLease, why);
  }
}

void AssignedSource::finishCommit(const Name& name, const Offsets& sent,
                                  const Result<v1::ResetGroupResponse>& response) {
  const Status status = response.status();
  Commit& commit = commits_.at(name);
  commit.running = false;
  const bool again = std::exchange(commit.again, false);
  changed_.notify_all();
  if (status) {
    heedCommit(name, commit, *response);
  } else {
    if (!again) commitStatus_ = status;
    log(LogLevel::kWarning,
        fmt::format("the offsets of group {} in topic {} were not committed: {}",
                    wire::quoted(options_.group), wire::quoted(name.topic),
                    status.error().message()));
    commit.due.insert(sent.begin(), sent.end());
    dropUnassigned(name, commit.due);
  }
  if (commit.due.empty()) {
    commits_.erase(name);
  } else if (again) {
    startCommit(name, commit);
  }
}

void AssignedSource::dropUnassigned(const Name& name, Offsets& offsets) {
  std::erase_if(offsets, [&](const auto& entry) {
    return !find({name.topic, entry.first, name.broker});
  });
}

Status AssignedSource::seek(const MessageQueue& queue, std::uint64_t offset) {
  const std::lock_guard lock(mutex_);
  const Result<Place> place = find(queue);
  if (!place) return place.error();
  place->cursor->next = {offset};
  place->cursor->polled.clear();
  place->cursor->moved = true;
  discardFetch(*place->share);
  return {};
}

void AssignedSource::setPaused(bool paused) {
  const std::lock_guard lock(mutex_);
  paused_ = paused;
  if (paused) return;
  for (auto& [name, share] : shares_) {
    for (auto& [id, cursor] : share.cursors) cursor.paused = false;
    discardFetch(share);
  }
}

void AssignedSource::shutdown(bool commitPolled) {
  Lock lock(mutex_);
  stopped_ = true;
  for (auto& [name, share] : shares_) discardFetch(share);
  changed_.notify_all();
  if (commitPolled) enterPositions();
  if (options_.autoCommit) static_cast<void>(storeDue(lock));  // A failure is logged.
  shares_.clear();
}

Result<AssignedSource::Place> AssignedSource::find(const MessageQueue& queue) {
  std::vector<Place> places;
  for (auto share = shares_.lower_bound({queue.topic, queue.broker});
       share != shares_.end() && share->first.topic == queue.topic; ++share) {
    if (!queue.broker.empty() && share->first.broker != queue.broker) break;
    const auto cursor = share->second.cursors.find(queue.id);
    if (cursor != share->second.cursors.end()) places.push_back({&share->second, &cursor->second});
  }
  if (places.size() == 1) return places.front();
  return Error(
      ErrorCode::kInvalidArgument,
      fmt::format("queue {} of topic {} is {}.", queue.id, wire::quoted(queue.topic),
                  places.empty() ? "not assigned to this consumer"
                                 : "assigned on several broker groups, and needs its `broker`"));
}

}  // namespace gantry::sdk
