#pragma once

#include <gantry/group_options.h>
#include <gantry/message.h>
#include <gantry/message_selector.h>
#include <gantry/result.h>

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace gantry {

struct SimpleConsumerOptions : GroupOptions {
  /// How long receive() waits for a first message, at most 5 min.
  std::chrono::milliseconds awaitDuration = std::chrono::seconds(10);
};

/// A consumer that takes messages for a stated time and settles each by hand. A message that is
/// not settled in that time is delivered again, and that counts as an attempt.
///
/// Safe to use from several threads; shutdown() ends a waiting receive().
class SimpleConsumer {
 public:
  explicit SimpleConsumer(SimpleConsumerOptions options);
  SimpleConsumer(SimpleConsumer&& other) noexcept;
  /// Shuts this consumer down first.
  SimpleConsumer& operator=(SimpleConsumer&& other) noexcept;
  /// Calls shutdown().
  ~SimpleConsumer();

  /// Adds a topic, or replaces its selector. It comes before start(), which reports what is wrong
  /// with it; a later call makes receive() fail with kFailedPrecondition.
  void subscribe(std::string topic, MessageSelector selector = {});

  /// Returns the broker's refusal of a subscription, and succeeds if the broker is not up yet.
  Status start();

  /// Takes 1 to `maxMessages` (at most 1,024) messages and hides them from the group for
  /// `invisibleTime` (at most 12 hours). The result is empty if none came in `awaitDuration`. In
  /// an orderly group it has at most one message of each key.
  Result<std::vector<ReceivedMessage>> receive(std::size_t maxMessages,
                                               std::chrono::milliseconds invisibleTime);

  // These fail with kStaleLease if the message went back to its group first.

  /// The message is consumed.
  Status ack(const ReceivedMessage& message);
  /// Tries them all, and returns the first error.
  Status ack(const std::vector<ReceivedMessage>& messages);
  /// The message is delivered again after `retryDelay`, or else on the group's schedule. When its
  /// retries are used up it is dead-lettered with `reason`.
  Status fail(const ReceivedMessage& message, const std::string& reason,
              std::optional<std::chrono::milliseconds> retryDelay = std::nullopt);
  /// Hides the message until `invisibleTime` from now.
  Status changeInvisibleTime(const ReceivedMessage& message,
                             std::chrono::milliseconds invisibleTime);

  /// Leaves the group. Unsettled messages stay hidden for their time. May be called at any time
  /// and more than once.
  void shutdown();

  /// They can still be read after shutdown().
  [[nodiscard]] ConsumerCounters counters() const;

 private:
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace gantry
