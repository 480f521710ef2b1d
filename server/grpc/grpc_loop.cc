#include "server/grpc/grpc_loop.h"

#include <grpc/support/time.h>
#include <pthread.h>

#include <utility>

namespace gantry::rpc {

void GrpcLoop::startPollers(unsigned count) {
  polling_ = count;
  while (pollers_.size() < count) {
    pthread_setname_np(pollers_.emplace_back([this] { poll(); }).native_handle(), "gantry-poll");
  }
}

void GrpcLoop::poll() {
  void* tag = nullptr;
  bool ok = false;
  for (bool more = true; more; arrived_.notify_one()) {
    more = queue_->Next(&tag, &ok);
    const std::scoped_lock lock(mutex_);
    if (more) {
      inbox_.push_back({static_cast<Completion*>(tag), ok});
    } else {
      --polling_;
    }
  }
}

void GrpcLoop::post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  posted_.push_back(std::move(task));
  if (posted_.size() > 1) return;
  if (pollers_.empty()) {
    wakeUp_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), static_cast<Completion*>(this));
  } else {
    inbox_.push_back({this, true});
    arrived_.notify_one();
  }
}

void GrpcLoop::complete(bool /*ok*/) {
  std::unique_lock lock(mutex_);
  const std::vector<std::function<void()>> tasks = std::exchange(posted_, {});
  lock.unlock();
  for (const std::function<void()>& task : tasks) task();
}

bool GrpcLoop::runOnce(std::int64_t timeoutMs) {
  expecting_ = false;
  const bool handled = handleNext(timeoutMs);
  if (expecting_) handleNext(/*timeoutMs=*/0);
  return handled;
}

bool GrpcLoop::handleNext(std::int64_t timeoutMs) {
  if (!pollers_.empty()) {
    std::unique_lock lock(mutex_);
    arrived_.wait_for(lock, std::chrono::milliseconds(timeoutMs),
                      [this] { return !inbox_.empty() || polling_ == 0; });
    if (inbox_.empty()) return false;
    const Event event = inbox_.front();
    inbox_.pop_front();
    lock.unlock();
    event.completion->complete(event.ok);
    return true;
  }
  const gpr_timespec deadline = timeoutMs == 0
                                    ? gpr_inf_past(GPR_CLOCK_MONOTONIC)
                                    : gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                                   gpr_time_from_millis(timeoutMs, GPR_TIMESPAN));
  void* tag = nullptr;
  bool ok = false;
  if (queue_->AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) return false;
  static_cast<Completion*>(tag)->complete(ok);
  return true;
}

void GrpcLoop::close() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  queue_->Shutdown();
  const auto unfinished = [this] {
    const std::scoped_lock lock(mutex_);
    return polling_ > 0 || !inbox_.empty();
  };
  while (unfinished()) runOnce(/*timeoutMs=*/1000);
  for (std::thread& poller : pollers_) poller.join();
  void* tag = nullptr;
  bool ok = false;
  while (queue_->Next(&tag, &ok)) static_cast<Completion*>(tag)->complete(ok);
}

}  // namespace gantry::rpc
