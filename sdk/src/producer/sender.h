#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "sdk/src/producer/spool_handoff.h"

namespace gantry::sdk {

/// Admits one producer's sends, expires them, and reports their outcomes. In between they belong to
/// the parts that it owns.
///
/// A caller encodes its message into an open batch, and writes that batch itself if the stream is
/// idle. All else happens on the event loop.
class Sender final : public SenderContext {
 public:
  /// A sender with a `spool` must be given no transactional sends.
  static std::shared_ptr<Sender> create(ProducerOptions options, std::shared_ptr<Router> router,
                                        std::string name, std::shared_ptr<Spool> spool = nullptr);
  void startSpool() { handoff_.start(); }

  MessageId newId() { return {idPrefix_, nextId_.fetch_add(1, std::memory_order_relaxed)}; }
  /// On success, takes each message's completion and will complete it. Pass an error through
  /// sendError() before the application sees it.
  Status submit(const Submission& submission);
  Status flush();
  /// Waits until no earlier send is in memory, and the spool is empty.
  Status awaitSpool(Deadline deadline);
  /// Waits until another sender's message would overtake none of this one's, and fails if it would
  /// pass a failure that the application has not heard of.
  Status awaitTurn(const Message& message, const QueueSelector& selector, const Outgoing& outgoing,
                   Deadline deadline);
  void shutdown();
  /// Counts messages that failed before or in submit().
  void countRefused(std::size_t messages) { refused_ += messages; }
  /// Completes the promise of a refused message. Its ordering key refuses sends until the future is
  /// read.
  void failFuture(const Message& message, const QueueSelector& selector, SendPromise& promise,
                  const Error& error);
  void addTo(ProducerCounters& counters);

 private:
  using Lock = Runtime::Lock;

  Sender(ProducerOptions given, std::shared_ptr<Router> routes, std::string clientName,
         std::shared_ptr<Spool> spool);

  Status awaitRoom(BatchAccumulator::BlockedSend blocked, bool queuesForPool, Deadline deadline,
                   Lock& lock);
  /// Fails if the call would pass a failure that the application has not heard of.
  Status checkOrder(const Submission& submission, const Selection& selection);
  Status checkOrder(const std::string& topic, const Selection& selection, const Outgoing& message);
  void pump(BrokerConnection& connection, Lock& lock);
  void expireBy(Deadline deadline);
  void expire();
  [[nodiscard]] Error timeout(const Batch& batch, Stage stage) const;
  /// Reports the outcomes so far, and writes what can be written.
  void endEvent(Lock& lock) override;
  [[nodiscard]] Error stillSpooled() const;

  const std::uint64_t idPrefix_ = runtime.randomNumber();
  std::atomic<std::uint64_t> nextId_ = runtime.randomNumber() >> 32 << 32;
  std::atomic<std::uint64_t> refused_ = 0;
  Router::Watch watch_;

  BatchAccumulator batches_{*this};
  BrokerSelector brokers_{*this, batches_, [this](TopicState& topic) { topics_.lookUp(topic); }};
  TopicResolver topics_{*this, batches_, brokers_, [this] { handoff_.reconcileSoon(); }};
  SpoolHandoff handoff_;
  Timer expiry_;
  /// Set while endEvent() reports outcomes. Callers then leave the writing to it, so that the
  /// callers that it wakes share one batch.
  bool reporting_ = false;
};

}  // namespace gantry::sdk
