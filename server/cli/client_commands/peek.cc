#include "server/cli/client_commands/peek.h"

#include <fmt/core.h>
#include <gantry/pull_consumer.h>

#include <algorithm>
#include <set>
#include <utility>

#include "server/cli/client.h"
#include "server/cli/client_commands/stop_deadline.h"
#include "server/cli/events.h"
#include "server/cli/output.h"

namespace gantry::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kPollMessages = 1024;
/// How soon queues that a topic gains are read too.
constexpr std::chrono::seconds kSurveyInterval(5);

PullConsumerOptions pullOptions(const Reading& reading) {
  PullConsumerOptions options{reading.options};
  options.requestTimeout = reading.timeout;
  options.autoCommit = false;
  options.maxPollMessages =
      std::min<std::uint64_t>(kPollMessages, reading.max.value_or(UINT64_MAX));
  return options;
}

/// A mistyped group would otherwise look like one without a backlog.
void noteIfUnsubscribed(const Reading& reading) {
  const std::string& group = reading.options.group;
  if (group.empty()) return;
  AdminClient admin(AdminOptions{static_cast<const ClientOptions&>(reading.options)});
  const Result<bool> subscribed = isSubscribed(admin, group, reading.topic);
  // Any other failure here fails the reading too, which reports it.
  if (subscribed ? *subscribed : subscribed.error().code() != ErrorCode::kGroupNotFound) return;
  printNotice(fmt::format("group {} has no position in topic {}, so this starts at {}", group,
                          reading.topic, reading.from.empty() ? "last" : reading.from));
}

class Peek {
 public:
  explicit Peek(const Reading& reading)
      : reading_(reading),
        max_(reading.max.value_or(UINT64_MAX)),
        consumer_(pullOptions(reading)) {}

  Status run(const StopSignal& stop) {
    if (Status started = consumer_.start(); !started) return started;
    if (Status assigned = assignAll(); !assigned) return assigned;
    Progress progress(!outputIsTerminal());
    Clock::time_point quietSince = Clock::now();
    while (count_ < max_ && !waitReadable({stop.descriptor()}, std::chrono::milliseconds(0))[0]) {
      const bool quiet = reading_.idle && Clock::now() - quietSince >= *reading_.idle;
      // Silence means the end only from a broker that answers.
      if (quiet || Clock::now() - surveyed_ >= kSurveyInterval) {
        const Status live = assignAll();
        if (!live && (quiet || !live.error().retryable())) return live;
      }
      const auto messages = consumer_.poll(Reading::kGlance);
      if (!messages) return messages.error();
      if (messages->empty() && quiet) break;
      if (messages->empty()) continue;
      if (Status printed = print(*messages); !printed) return printed;
      quietSince = Clock::now();
      if (progress.due()) progress.show(countOf(count_, "message") + " read");
    }
    return {};
  }

 private:
  /// Queues that were assigned before keep their position, and later ones start at their beginning.
  Status assignAll() {
    surveyed_ = Clock::now();
    const auto queues = consumer_.fetchMessageQueues(reading_.topic);
    if (!queues) return queues.error();
    std::set<MessageQueue> all = assigned_;
    all.insert(queues->begin(), queues->end());
    if (Status assigned = consumer_.assign({all.begin(), all.end()}, reading_.selector);
        !assigned) {
      return assigned;
    }
    for (const MessageQueue& queue : all) {
      if (assigned_.empty() || assigned_.contains(queue)) continue;
      if (Status moved = consumer_.seek(queue, StartPosition::first()); !moved) return moved;
    }
    assigned_ = std::move(all);
    return {};
  }

  Status print(const std::vector<ReceivedMessage>& messages) {
    for (const ReceivedMessage& message : messages) {
      if (count_ == max_) break;
      printLine(reading_.lineOf(message));
      ++count_;
    }
    return flushOutput();
  }

  const Reading& reading_;
  std::uint64_t max_;
  std::uint64_t count_ = 0;
  std::set<MessageQueue> assigned_;
  Clock::time_point surveyed_;
  DefaultLitePullConsumer consumer_;
};

}  // namespace

Status peek(const Reading& reading) {
  const StopSignal stop;
  const StopDeadline deadline(
      stop, std::chrono::seconds(1),
      "interrupted while waiting for the broker or for the reader of standard output");
  reading.warnIfResuming();
  noteIfUnsubscribed(reading);
  return Peek(reading).run(stop);
}

}  // namespace gantry::cli
