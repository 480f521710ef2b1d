#pragma once

#include <gantry/message.h>

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <vector>

#include "sdk/src/consumer/credit_window.h"
#include "sdk/src/consumer/handout.h"
#include "sdk/src/consumer/session.h"
#include "sdk/src/runtime/caller_thread.h"

namespace gantry::sdk {

class PullSession;

/// What a pull consumer's sessions share with the threads that poll.
struct PullInbox {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::shared_ptr<PullSession>> sessions;  ///< Emptied at shutdown.
  bool paused = false;
  int seeks = 0;  ///< Seeks under way, which pause delivery too.
  bool stopped = false;
  Status refusal;

  [[nodiscard]] bool open() const { return !paused && seeks == 0 && !stopped; }
};

/// Keeps one stream's deliveries until they are polled, and acknowledges them when they are
/// committed. The public methods are for any thread that holds the inbox's mutex.
class PullSession final : public Session {
 public:
  PullSession(Setup setup, std::shared_ptr<PullInbox> inbox, std::size_t maxPollMessages);

  /// Adds to `handout` until it is full.
  void take(Handout& handout);
  /// Fails if nothing more can come until the application commits.
  [[nodiscard]] Status checkRoom() const;
  /// Acknowledges the polled messages, except those that another thread may be working on. Does not
  /// wait for the broker's answer.
  void commitQuietly();
  std::future<Status> commit();
  /// Releases the messages that were polled and not committed.
  void releaseTaken();
  /// Acts on a change in the inbox.
  void update();
  /// Leaves the consumer group. Call it after the inbox has stopped.
  void close();

 private:
  /// Neighbouring messages of one delivery.
  struct Span {
    std::shared_ptr<LeasedBatch> batch;
    Worklist::Index begin = 0;
    Worklist::Index end = 0;
  };
  struct Taken {
    Span span;
    CallerThread poller;
  };

  void onDelivery(std::shared_ptr<LeasedBatch> batch) override;
  void onLost() override;
  void onTick() override;
  [[nodiscard]] bool finishing() const override;

  std::vector<Taken> forgetTaken();
  static std::size_t bytesOf(const Span& span);
  void consume(const Span& span);
  void release(const Span& span);
  void releaseWaiting();
  /// On the event loop, with the mutex held.
  void flush(bool exactCredit = false, Confirmation done = nullptr);
  std::shared_ptr<PullSession> self();

  const std::shared_ptr<PullInbox> inbox_;
  CreditWindow window_;
  std::deque<Span> waiting_;
  std::vector<Taken> taken_;
  std::size_t takenMessages_ = 0;
  std::size_t takenBytes_ = 0;
  std::size_t takenSinceFlush_ = 0;
  std::vector<std::shared_ptr<LeasedBatch>> uncollected_;
  int commitsPosted_ = 0;
  bool updatePosted_ = false;
};

}  // namespace gantry::sdk
