#pragma once

#include <gantry/producer.h>
#include <semaphore.h>

#include <span>

#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {

/// Where a caller sleeps until its sends have their outcomes. One wake-up serves them all, where
/// promises would cost two system calls for each.
class BlockedSender {
 public:
  /// `results` has a place for each send, and must outlive wait().
  explicit BlockedSender(std::span<SendResult> results) : results_(results) {
    sem_init(&finished_, 0, 0);
  }
  BlockedSender(const BlockedSender&) = delete;
  BlockedSender& operator=(const BlockedSender&) = delete;
  ~BlockedSender() { sem_destroy(&finished_); }

  /// Takes the outcomes in order. This object may be gone once it has had the last.
  void complete(const Result<SendResult>& result) {
    if (result) {
      results_[completed_] = *result;
    } else if (status_) {
      status_ = result.error();
    }
    if (++completed_ == results_.size()) sem_post(&finished_);
  }

  /// Returns the first failure.
  Status wait(Runtime& runtime) {
    const auto sleep = [this] {
      while (sem_wait(&finished_) != 0) {  // A signal interrupted the wait.
      }
      return true;
    };
    runtime.block(
        Deadline::max(), nullptr, [this] { return completed_ == results_.size(); }, sleep);
    return status_;
  }

 private:
  std::span<SendResult> results_;
  std::size_t completed_ = 0;
  Status status_;
  sem_t finished_{};
};

}  // namespace gantry::sdk
