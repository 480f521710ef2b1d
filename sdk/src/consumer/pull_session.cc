#include "sdk/src/consumer/pull_session.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "sdk/src/consumer/membership.h"
#include "sdk/src/runtime/logging.h"

namespace gantry::sdk {
namespace {

constexpr std::size_t kPrefetchMessages = 16384;
constexpr std::size_t kPrefetchBytes = std::size_t{32} << 20;
constexpr std::size_t kMaxUncommittedMessages = 16384;
constexpr std::size_t kMaxUncommittedBytes = std::size_t{128} << 20;

}  // namespace

PullSession::PullSession(Setup setup, std::shared_ptr<PullInbox> inbox, std::size_t maxPollMessages)
    : Session(std::move(setup)),
      inbox_(std::move(inbox)),
      window_(maxPollMessages, kPrefetchMessages) {}

std::shared_ptr<PullSession> PullSession::self() {
  return std::static_pointer_cast<PullSession>(shared_from_this());
}

void PullSession::take(Handout& handout) {
  if (waiting_.empty() || !checkRoom()) return;
  while (!waiting_.empty() && !handout.full()) {
    Span& span = waiting_.front();
    LeasedBatch& batch = *span.batch;
    if (!batch.held(runtime_)) {
      release(span);
      waiting_.pop_front();
      continue;
    }
    const Worklist::Index first = span.begin;
    for (; span.begin < span.end && !handout.full(); ++span.begin) {
      if (!batch.work().isOpen(span.begin)) continue;
      Result<ReceivedMessage> message = batch.message(span.begin);
      if (message) {
        handout.add(std::move(*message));
        continue;
      }
      log(LogLevel::kWarning, message.error().message());
      batch.work().fail(span.begin, std::make_shared<Failure>(Failure{message.error().message()}));
      uncollected_.push_back(span.batch);
    }
    const std::size_t count = span.begin - first;
    taken_.push_back({{span.batch, first, span.begin}, CallerThread::current()});
    takenMessages_ += count;
    takenSinceFlush_ += count;
    takenBytes_ += bytesOf(taken_.back().span);
    if (span.begin == span.end) waiting_.pop_front();
  }
  update();
}

Status PullSession::checkRoom() const {
  if (takenMessages_ < kMaxUncommittedMessages && takenBytes_ < kMaxUncommittedBytes) return {};
  return Error(ErrorCode::kResourceExhausted,
               fmt::format("{} messages ({} bytes) of {} are polled and not committed, and the "
                           "limit is {} messages or {} bytes. Call commit().",
                           takenMessages_, takenBytes_, describe(membership()),
                           kMaxUncommittedMessages, kMaxUncommittedBytes));
}

void PullSession::commitQuietly() {
  if (taken_.empty()) return;
  std::erase_if(taken_, [this](const Taken& taken) {
    if (taken.poller.busyElsewhere()) return false;
    consume(taken.span);
    takenMessages_ -= taken.span.end - taken.span.begin;
    takenBytes_ -= bytesOf(taken.span);
    return true;
  });
  update();
}

std::future<Status> PullSession::commit() {
  std::promise<Status> promise;
  std::future<Status> future = promise.get_future();
  ++commitsPosted_;
  runtime_.post([self = self(), taken = forgetTaken(), promise = std::move(promise)]() mutable {
    const std::lock_guard lock(self->inbox_->mutex);
    --self->commitsPosted_;
    self->flush();  // Flush first, so that the broker's answer covers only these spans.
    for (const Taken& each : taken) self->consume(each.span);
    self->flush(/*exactCredit=*/false,
                [promise = std::move(promise)](const Status& status) mutable {
                  promise.set_value(status);
                });
  });
  return future;
}

void PullSession::releaseTaken() {
  for (const Taken& taken : forgetTaken()) release(taken.span);
}

void PullSession::update() {
  if (!inbox_->open()) releaseWaiting();
  if (std::exchange(updatePosted_, true)) return;
  runtime_.post([self = self()] {
    const std::lock_guard lock(self->inbox_->mutex);
    self->updatePosted_ = false;
    self->flush();
  });
}

void PullSession::close() {
  waiting_.clear();
  taken_.clear();
  runtime_.post([self = self()] {
    std::unique_lock lock(self->inbox_->mutex);
    self->flush();
    lock.unlock();
    self->leave(Parting::kRelease);
  });
}

void PullSession::onDelivery(std::shared_ptr<LeasedBatch> batch) {
  const std::lock_guard lock(inbox_->mutex);
  const auto size = static_cast<Worklist::Index>(batch->work().size());
  if (size > 0) waiting_.push_back({std::move(batch), 0, size});
  if (!inbox_->open()) return flush();
  inbox_->changed.notify_all();
}

void PullSession::onLost() {
  const std::lock_guard lock(inbox_->mutex);
  releaseWaiting();
  flush();
}

void PullSession::onTick() {
  const std::lock_guard lock(inbox_->mutex);
  window_.setRoundTrip(roundTrip());
  flush(/*exactCredit=*/true);
  std::size_t waiting = 0;
  for (const Span& span : waiting_) waiting += span.end - span.begin;
  if (!window_.checkHoarding(waiting)) return;
  releaseWaiting();
  flush();
}

bool PullSession::finishing() const {
  const std::lock_guard lock(inbox_->mutex);
  return !taken_.empty() || !uncollected_.empty() || commitsPosted_ > 0;
}

std::size_t PullSession::bytesOf(const Span& span) {
  return span.batch->bytes() * (span.end - span.begin) / span.batch->work().size();
}

std::vector<PullSession::Taken> PullSession::forgetTaken() {
  takenMessages_ = 0;
  takenBytes_ = 0;
  return std::exchange(taken_, {});
}

void PullSession::consume(const Span& span) {
  Worklist& work = span.batch->work();
  for (Worklist::Index i = span.begin; i < span.end; ++i) {
    if (work.isOpen(i)) work.consume(i);
  }
  if (uncollected_.empty() || uncollected_.back() != span.batch) uncollected_.push_back(span.batch);
}

void PullSession::release(const Span& span) {
  Worklist& work = span.batch->work();
  for (Worklist::Index i = span.begin; i < span.end; ++i) {
    if (work.isOpen(i)) work.release(i);
  }
  uncollected_.push_back(span.batch);
}

void PullSession::releaseWaiting() {
  for (const Span& span : std::exchange(waiting_, {})) release(span);
}

void PullSession::flush(bool exactCredit, Confirmation done) {
  if (!inbox_->open()) releaseWaiting();
  window_.advance(runtime_.now(), std::exchange(takenSinceFlush_, 0));
  // What is taken still counts against the credit, so only the rest of it fetches ahead.
  const std::size_t ahead = credit() - std::min(credit(), takenMessages_);
  if (!inbox_->open()) {
    setCredit(0, kPrefetchBytes);
  } else if (exactCredit || CreditWindow::worthSending(ahead, window_.credit())) {
    setCredit(takenMessages_ + window_.credit(), takenBytes_ + kPrefetchBytes);
  }
  std::vector<v1::Settlement> settlements;
  for (const auto& batch : std::exchange(uncollected_, {})) batch->collect(settlements);
  settle(std::move(settlements), std::move(done));
}

}  // namespace gantry::sdk
