#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
#include <span>
#include <utility>

#include "sdk/src/producer/outcomes.h"
#include "sdk/src/producer/pending_send.h"

namespace gantry::sdk {

/// Counts a producer's unfinished sends and their memory, for back-pressure and flush(). Its
/// owner's mutex guards it.
class SendLedger {
 public:
  using Lock = std::unique_lock<std::mutex>;

  SendLedger(Runtime& runtime, std::size_t maxBytes) : runtime_(runtime), maxBytes_(maxBytes) {}

  /// Any send may enter while the limit is not reached, so a large one cannot be starved.
  [[nodiscard]] bool hasRoom() const { return bytes_ < maxBytes_; }
  /// Allows 50% over the limit, for sends that must not wait behind those that filled the buffer.
  [[nodiscard]] bool hasSpareRoom() const {
    return hasRoom() || bytes_ - maxBytes_ < maxBytes_ / 2;
  }

  /// Waits for a condition of the owner's, which notify() announces. Ends early if closed(),
  /// and returns false on timeout.
  template <typename Condition>
  bool waitUntil(Lock& lock, Deadline deadline, const Condition& condition) {
    return runtime_.waitUntil(changed_, lock, deadline, [&] { return closed_ || condition(); });
  }

  void enter(PendingSend& send) {
    send.serial = nextSerial_++;
    bytes_ += send.chargedBytes;
    ++unfinished_;
  }

  /// Call before anyone hears of the outcome, so that counters are never behind a caller. Sets
  /// `outcome.hooked` on the way.
  void count(Outcome& outcome) {
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;
    for (const PendingSend& send : outcome.sends) {
      messages += send.finished ? 0 : 1;
      bytes += send.finished ? 0 : send.bodyBytes;
      outcome.hooked |= send.hooked != nullptr;
    }
    if (outcome.error) {
      counters_.failed += messages;
    } else if (outcome.spooled) {
      counters_.spooled += messages;
    } else {
      counters_.sent += messages;
      counters_.sentBytes += bytes;
    }
  }
  void countWrite(std::span<PendingSend> sends) {
    for (PendingSend& send : sends) counters_.resent += std::exchange(send.written, true) ? 1 : 0;
  }
  void countThrottled(std::size_t messages) { counters_.throttled += messages; }
  void addTo(ProducerCounters& total) const {
    total.sent += counters_.sent;
    total.sentBytes += counters_.sentBytes;
    total.spooled += counters_.spooled;
    total.failed += counters_.failed;
    total.resent += counters_.resent;
    total.throttled += counters_.throttled;
    total.buffered += nextSerial_ - counters_.sent - counters_.spooled - counters_.failed;
    total.bufferedBytes += bytes_;
  }

  void leave(const Outcome& outcome) {
    for (const PendingSend& send : outcome.sends) {
      if (send.finished) continue;
      bytes_ -= send.chargedBytes;
      --unfinished_;
      for (Waiter& waiter : waiters_) waiter.remaining -= send.serial < waiter.end ? 1 : 0;
      const bool awaited = std::holds_alternative<BlockedSender*>(send.completion);
      if (outcome.error && !awaited && failure_.ok()) failure_ = *outcome.error;
    }
  }
  /// Call after leave(). Needs no lock.
  void notify() { changed_.notify_all(); }

  /// Waits for the sends that have entered so far. False on timeout.
  bool waitForEarlierSends(Lock& lock, Deadline deadline) {
    const auto waiter = waiters_.insert(waiters_.end(), {nextSerial_, unfinished_});
    const bool done =
        runtime_.waitUntil(changed_, lock, deadline, [&] { return waiter->remaining == 0; });
    waiters_.erase(waiter);
    return done;
  }

  /// The first failure since the last call, among the sends that no caller was waiting for.
  Status takeFailure() { return std::exchange(failure_, {}); }

  void close() {
    closed_ = true;
    notify();
  }
  [[nodiscard]] bool closed() const { return closed_; }

 private:
  struct Waiter {
    std::uint64_t end;
    std::size_t remaining;
  };

  Runtime& runtime_;
  const std::size_t maxBytes_;
  std::condition_variable changed_;
  std::size_t bytes_ = 0;
  std::size_t unfinished_ = 0;
  std::uint64_t nextSerial_ = 0;
  std::list<Waiter> waiters_;
  Status failure_;
  ProducerCounters counters_;
  bool closed_ = false;
};

}  // namespace gantry::sdk
