#include "sdk/src/consumer/subscribed_source.h"

#include <algorithm>
#include <utility>

#include "gantry/v1/admin.pb.h"
#include "sdk/src/consumer/membership.h"
#include "wire/rules.h"

namespace gantry::sdk {

SubscribedSource::SubscribedSource(const PullConsumerOptions& options,
                                   std::shared_ptr<Router> router,
                                   std::vector<v1::Membership> memberships)
    : autoCommit_(options.autoCommit),
      maxPollMessages_(options.maxPollMessages),
      router_(std::move(router)) {
  const auto makeSession =
      [inbox = inbox_, most = maxPollMessages_](Session::Setup setup) -> std::shared_ptr<Session> {
    const std::lock_guard lock(inbox->mutex);
    if (inbox->stopped) return nullptr;
    return inbox->sessions.emplace_back(
        std::make_shared<PullSession>(std::move(setup), inbox, most));
  };
  for (v1::Membership& membership : memberships) {
    subscriptions_.push_back(
        Subscription::start(std::move(membership), router_, board_, makeSession));
  }
}

Status SubscribedSource::awaitStart() {
  return board_->awaitStart(router_->requestDeadline(), [inbox = inbox_](const Error& error) {
    const std::lock_guard lock(inbox->mutex);
    inbox->refusal = error;
    inbox->changed.notify_all();
  });
}

Result<std::vector<ReceivedMessage>> SubscribedSource::poll(Deadline deadline) {
  std::vector<ReceivedMessage> messages;
  std::unique_lock lock(inbox_->mutex);
  autoCommit();
  for (bool waited = false;;) {
    if (inbox_->stopped) return shutDownError();
    if (!inbox_->refusal) return inbox_->refusal.error();
    ++turn_;
    Handout handout(messages, maxPollMessages_);
    for (std::size_t i = 0; i < inbox_->sessions.size() && !handout.full(); ++i) {
      inbox_->sessions[(turn_ + i) % inbox_->sessions.size()]->take(handout);
    }
    if (!messages.empty() || waited) return messages;
    for (const auto& session : inbox_->sessions) {
      if (const Status room = session->checkRoom(); !room) return room.error();
    }
    waited = !runtime_.waitUntil(inbox_->changed, lock, deadline);
  }
}

Status SubscribedSource::commit() {
  std::vector<std::future<Status>> answers;
  {
    const std::lock_guard lock(inbox_->mutex);
    if (inbox_->stopped) return shutDownError();
    for (const auto& session : inbox_->sessions) answers.push_back(session->commit());
  }
  const Deadline deadline = router_->requestDeadline();
  Status first;
  for (std::future<Status>& answer : answers) {
    if (!runtime_.waitUntil(answer, deadline)) {
      return Error(ErrorCode::kDeadlineExceeded,
                   router_->endpoint() +
                       " did not confirm the commit within requestTimeout. It is repeated while "
                       "the consumer runs; if it is lost, the messages are delivered again.",
                   Error::Effect::kUnknown);
    }
    if (const Status status = answer.get(); first.ok()) first = status;
  }
  return first;
}

Status SubscribedSource::seek(const MessageQueue& queue, std::uint64_t offset) {
  const auto found = std::ranges::find_if(subscriptions_, [&](const auto& subscription) {
    return subscription->membership().topic() == queue.topic;
  });
  if (found == subscriptions_.end()) {
    return Error(ErrorCode::kInvalidArgument,
                 "cannot seek: the consumer does not subscribe to " + wire::quoted(queue.topic));
  }
  // Hold nothing while the group moves, so that no message from before is polled afterwards.
  std::unique_lock lock(inbox_->mutex);
  ++inbox_->seeks;
  std::vector<std::future<Status>> emptied;
  for (const auto& session : inbox_->sessions) {
    const bool moves =
        session->membership().topic() == queue.topic && session->broker() == queue.broker;
    if (moves) session->releaseTaken();
    session->update();
    if (moves) emptied.push_back(session->commit());
  }
  lock.unlock();

  Status moved = Error(ErrorCode::kDeadlineExceeded, "cannot seek: " + router_->endpoint() +
                                                         " did not answer within requestTimeout.");
  const Deadline deadline = router_->requestDeadline();
  if (std::ranges::all_of(emptied, [&](const std::future<Status>& answer) {
        return runtime_.waitUntil(answer, deadline);
      })) {
    moved = resetQueue((*found)->membership(), queue, offset);
  }

  lock.lock();
  --inbox_->seeks;
  updateSessions();
  return moved;
}

Status SubscribedSource::resetQueue(const v1::Membership& membership, const MessageQueue& queue,
                                    std::uint64_t offset) {
  v1::ResetGroupRequest request;
  request.set_group(progressGroup(membership));
  request.set_topic(membership.topic());
  v1::QueueOffset& place = *request.add_offsets();
  place.set_queue(queue.id);
  place.set_offset(offset);
  return router_
      ->callMaster<v1::ResetGroupResponse>(queue.broker, kResetGroup, request,
                                           {router_->requestDeadline(), CallKind::kIdempotent})
      .status();
}

void SubscribedSource::shutdown(bool commitPolled) {
  {
    const std::lock_guard lock(inbox_->mutex);
    if (!inbox_->stopped) {
      if (commitPolled) autoCommit();
      inbox_->stopped = true;
      inbox_->changed.notify_all();
      runtime_.post([subscriptions = subscriptions_] {
        for (const auto& subscription : subscriptions) subscription->stop();
      });
      for (const auto& session : std::exchange(inbox_->sessions, {})) session->close();
    }
  }
  board_->noteShutDown();
  board_->awaitEnded(router_->requestDeadline());
}

void SubscribedSource::setPaused(bool paused) {
  const std::lock_guard lock(inbox_->mutex);
  inbox_->paused = paused;
  updateSessions();
}

void SubscribedSource::autoCommit() {
  if (!autoCommit_) return;
  for (const auto& session : inbox_->sessions) session->commitQuietly();
}

void SubscribedSource::updateSessions() {
  for (const auto& session : inbox_->sessions) session->update();
}

}  // namespace gantry::sdk
