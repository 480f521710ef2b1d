#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "gantry/result.h"
#include "server/base/clock.h"

namespace gantry::access {

/// Shares out maxStreams and maxBytesInFlight.
///
/// Once half of the bytes are taken, an account that holds much of them gets no deliveries, has its
/// sends and polls refused, and loses the calls that it has stopped reading. At the limit, the
/// account that holds most loses at once the calls whose responses have waited longest to be read.
class RequestBudget {
 public:
  class Share;

 private:
  struct Usage {
    std::uint32_t streams = 0;
    std::uint64_t bytes = 0;
    std::list<Share*> unread;  ///< Least recently read first.
  };
  using Accounts = std::map<std::string, Usage>;

 public:
  static constexpr std::int64_t kStallMs = 3000;
  /// The pseudo-account of calls that need no credentials. No access key has a space.
  static constexpr const char* kStrangers = " ";

  struct Limits {
    std::uint32_t streams = 0;
    std::uint32_t streamsOfAccount = 0;
    std::uint32_t streamsOfStrangers = 0;
    std::uint64_t bytes = 0;
  };

  /// One call's share, which it holds until it is destroyed. Unless admitted, it does nothing.
  class Share {
   public:
    Share() = default;
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    virtual ~Share();

   protected:
    /// Charges `requestBytes` for the call's request, in place of any earlier charge. A call that
    /// `fetches` asks for messages. Fails with kResourceExhausted.
    Status hold(std::uint64_t requestBytes, bool fetches = false);
    /// Sets how many response bytes wait for the client. `read` says that the client has just taken
    /// some.
    void setUnread(std::uint64_t bytes, bool read = false);
    /// Whether to hold deliveries back. If so, resume() follows.
    [[nodiscard]] bool mustWait() const;

   private:
    friend RequestBudget;

    /// Drops the responses and ends the call, without calling its handler.
    virtual void evict() = 0;
    virtual void resume() {}

    void add(std::int64_t bytes);

    RequestBudget* budget_ = nullptr;
    Accounts::iterator account_;
    std::uint64_t requestBytes_ = 0;
    std::uint64_t unreadBytes_ = 0;
    std::int64_t readMs_ = 0;
    std::list<Share*>::iterator unread_;  ///< While `unreadBytes_` is not 0.
    mutable std::optional<std::list<Share*>::iterator> waiting_;
  };

  /// `clock` must outlive the budget, and the budget its shares.
  RequestBudget(Limits limits, const Clock& clock) : limits_(limits), clock_(clock) {}

  /// Fails with kResourceExhausted.
  Status admit(Share& share, const std::string& account);
  /// Returns how many milliseconds may pass before the next call.
  std::int64_t poll();

  [[nodiscard]] std::uint32_t streams() const { return total_.streams; }
  [[nodiscard]] std::uint64_t bytes() const { return total_.bytes; }
  [[nodiscard]] std::uint64_t evictions() const { return evictions_; }

 private:
  [[nodiscard]] bool scarce() const { return total_.bytes > limits_.bytes / 2; }
  [[nodiscard]] bool overdrawn(const Usage& account) const {
    return scarce() && account.bytes > limits_.bytes / 64;
  }
  void evictOldest(Usage& account);
  void evictOverLimit();

  Limits limits_;
  const Clock& clock_;
  Usage total_;
  Accounts accounts_;
  std::list<Share*> waiting_;
  std::uint64_t evictions_ = 0;
};

}  // namespace gantry::access
