#pragma once

#include <gantry/group_options.h>
#include <gantry/message.h>
#include <gantry/message_selector.h>
#include <gantry/result.h>
#include <gantry/start_position.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace gantry {

struct PullConsumerOptions : GroupOptions {
  /// Each poll() commits what earlier polls returned to its thread, or to one that has ended. So
  /// does a call of shutdown(), unless an exception is unwinding the stack. Nothing else does: the
  /// destructor gives the last poll back.
  bool autoCommit = true;
  /// The most that one poll() returns: 1 to 1,024.
  std::size_t maxPollMessages = 32;
};

/// A consumer that the application polls. It works in one of two modes:
///
/// - subscribe(): it shares topics with the group's other members. What it has polled and not
///   committed goes back to the group when it stops.
/// - assign(): it reads the given queues in order, whatever other members do. The group only
///   stores its offsets, and may be left empty if `autoCommit` is off and nothing is committed.
///
/// Safe to use from several threads; shutdown() ends a waiting poll().
class DefaultLitePullConsumer {
 public:
  explicit DefaultLitePullConsumer(PullConsumerOptions options);
  DefaultLitePullConsumer(DefaultLitePullConsumer&& other) noexcept;
  /// Ends this consumer first, as its destructor would.
  DefaultLitePullConsumer& operator=(DefaultLitePullConsumer&& other) noexcept;
  /// Leaves the group, and does not commit what the last poll() returned.
  ~DefaultLitePullConsumer();

  /// Adds a topic, or replaces its selector. It comes before start(), which reports what is wrong
  /// with it; a later call makes poll() fail with kFailedPrecondition.
  void subscribe(std::string topic, MessageSelector selector = {});

  /// Returns the broker's refusal of a subscription, and succeeds if the broker is not up yet.
  Status start();

  // All of the following need a started consumer.

  Result<std::vector<MessageQueue>> fetchMessageQueues(const std::string& topic);
  /// Replaces the assigned queues. Those that stay keep their position; a new one starts at the
  /// group's committed offset, or else at `startPosition`. One that goes is read again from its
  /// committed offset. Refused after subscribe().
  ///
  /// With `autoCommit`, a new group's start at last() is stored at once. Without it nothing is
  /// stored before the first commit(), which may come right after this call.
  Status assign(const std::vector<MessageQueue>& queues, const MessageSelector& selector = {});

  /// Waits up to `timeout` for messages. The result is empty if none came, which includes the
  /// broker being away. It is an error if the broker refuses for good, if too much is polled and
  /// not committed, or, once, for an assigned message whose body cannot be decompressed.
  Result<std::vector<ReceivedMessage>> poll(std::chrono::milliseconds timeout);
  /// Marks all that poll() has returned to any thread as consumed, and waits until the broker has
  /// stored that. kStaleLease means that some of it had gone back to the group and will be
  /// delivered again.
  Status commit();

  /// Makes `offset` the next message of `queue`; one outside the queue means the nearer end. After
  /// subscribe() this moves the whole group, and what is not committed is delivered again.
  Status seek(const MessageQueue& queue, std::uint64_t offset);
  Status seek(const MessageQueue& queue, StartPosition position);
  /// The group's oldest unfinished offset. kNotFound if it has no progress in the topic.
  Result<std::uint64_t> committed(const MessageQueue& queue);

  /// poll() returns nothing until resume(). Messages fetched ahead go back to the group.
  Status pause();
  /// The same for some assigned queues.
  Status pause(const std::vector<MessageQueue>& queues);
  /// Undoes every pause.
  Status resume();
  Status resume(const std::vector<MessageQueue>& queues);

  /// How many messages of assigned queues retention removed before they were polled. The broker
  /// counts those of a subscription, and shows them with the group.
  [[nodiscard]] std::uint64_t expiredCount() const;

  /// Leaves the group, and with `autoCommit` commits as poll() does. May be called at any time
  /// and more than once.
  void shutdown();

  /// They can still be read after shutdown().
  [[nodiscard]] ConsumerCounters counters() const;

 private:
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace gantry
