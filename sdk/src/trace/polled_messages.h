#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <tuple>

#include "sdk/src/runtime/caller_thread.h"
#include "sdk/src/trace/consumer_hooks.h"

namespace gantry::sdk {

/// Follows a pull consumer's messages from poll() to their commit, for its hooks and counters.
/// Any thread but the event loop may use it. Hooks run with no lock held.
class PolledMessages {
 public:
  struct Entry {
    ReceivedMessage message;
    HookState state;
    CallerThread poller;
  };
  /// How many messages one thread has polled from each queue.
  struct Counts {
    CallerThread poller;
    /// By topic, queue and broker group.
    std::map<std::tuple<std::string, std::uint32_t, std::string>, std::size_t, std::less<>> queues;
  };
  struct Run {
    std::list<Counts> counts;
    /// Empty without hooks. So that it stays bounded, the oldest may have ended as kUnsettled.
    std::list<Entry> entries;
  };

  explicit PolledMessages(std::shared_ptr<ConsumerHooks> hooks) : hooks_(std::move(hooks)) {}

  void add(std::span<const ReceivedMessage> messages);
  /// Takes all messages polled since the last call. Pass the result to finish().
  Run take();
  /// Like take(), but leaves the messages that another thread may be working on.
  Run takeOwn();
  /// Like take(), for the messages of one queue.
  Run take(const MessageQueue& queue);
  void finish(Run run, ConsumeOutcome outcome);

 private:
  /// Moves the entries that `wanted` chooses to `run`. It needs `mutex_`.
  template <typename Wanted>
  void moveEntries(Run& run, const Wanted& wanted);

  const std::shared_ptr<ConsumerHooks> hooks_;
  std::mutex mutex_;
  Run open_;
  std::size_t openBytes_ = 0;
};

}  // namespace gantry::sdk
