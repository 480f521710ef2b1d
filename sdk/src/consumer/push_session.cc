#include "sdk/src/consumer/push_session.h"

#include <algorithm>
#include <utility>

namespace gantry::sdk {

PushSession::PushSession(Setup setup, std::shared_ptr<Dispatcher> dispatcher,
                         std::size_t prefetchMessages, std::size_t prefetchBytes)
    : Session(std::move(setup)),
      dispatcher_(std::move(dispatcher)),
      prefetchBytes_(prefetchBytes),
      ordered_(membership().order() != v1::ORDER_NONE),
      window_(dispatcher_->atOnce(), prefetchMessages) {}

std::shared_ptr<PushSession> PushSession::self() {
  return std::static_pointer_cast<PushSession>(shared_from_this());
}

void PushSession::drain(Deadline deadline) {
  draining_ = true;
  drainTimer_ = runtime_.runAt(deadline, [self = self()] {
    self->flush();
    self->leave(self->ordered_ ? Parting::kBreak : Parting::kRelease);
  });
  flush();
}

void PushSession::onCallFinished() {
  if (flushAtOnce_.load()) onRunFinished();
}

void PushSession::onRunFinished() {
  if (flushPosted_.load() || flushPosted_.exchange(true)) return;
  runtime_.post([self = self()] {
    self->flushPosted_ = false;
    self->flush();
  });
}

void PushSession::onDelivery(std::shared_ptr<LeasedBatch> batch) {
  batches_.push_back(batch);
  waitingInChains_ += batch->work().waitingInChains();
  if (dispatcher_->allowance() == 0) return flush();
  dispatcher_->submit(std::move(batch), self());
  adjustCredit(/*exactly=*/false);
}

void PushSession::onLost() {
  releaseUnclaimed();
  flush();
}

void PushSession::onTick() {
  window_.setRoundTrip(roundTrip());
  flush();
  adjustCredit(/*exactly=*/true);
  std::size_t waiting = 0;
  for (const auto& batch : batches_) waiting += batch->work().startable();
  if (!window_.checkHoarding(waiting)) return;
  releaseUnclaimed();
  flush();
}

void PushSession::flush() {
  // Set the flag before collecting, so that an outcome is either collected now or sees the flag.
  if (allConfirmed()) flushAtOnce_ = true;
  if (dispatcher_->allowance() == 0) releaseUnclaimed();

  std::vector<v1::Settlement> settlements;
  std::size_t tried = 0;
  waitingInChains_ = 0;
  for (const auto& batch : batches_) {
    tried += batch->collect(settlements);
    waitingInChains_ += batch->work().waitingInChains();
  }
  std::erase_if(batches_, [](const auto& batch) { return batch->work().finished(); });

  // Credit goes first, or what is released here could come straight back.
  window_.advance(runtime_.now(), tried);
  adjustCredit(/*exactly=*/false);
  settle(std::move(settlements));
  if (!allConfirmed()) flushAtOnce_ = false;

  if (draining_ && batches_.empty()) {
    runtime_.cancel(drainTimer_);
    leave(Parting::kRelease);
  }
}

void PushSession::releaseUnclaimed() {
  for (const auto& batch : batches_) batch->work().releaseUnclaimed();
  dispatcher_->prune();
}

void PushSession::adjustCredit(bool exactly) {
  std::size_t wanted = window_.credit(waitingInChains_);
  if (const std::uint64_t allowance = dispatcher_->allowance(); allowance < wanted) {
    // Running calls have had their share of the allowance, and still use credit.
    const std::size_t needed = allowance + dispatcher_->atOnce() + waitingInChains_;
    wanted = allowance == 0 ? 0 : std::min(wanted, needed);
  }
  if (exactly || CreditWindow::worthSending(credit(), wanted)) setCredit(wanted, prefetchBytes_);
}

}  // namespace gantry::sdk
