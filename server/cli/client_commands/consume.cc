#include <fmt/format.h>
#include <gantry/push_consumer.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "server/cli/client.h"
#include "server/cli/client_commands/paced_pipe.h"
#include "server/cli/client_commands/peek.h"
#include "server/cli/client_commands/reading.h"
#include "server/cli/events.h"
#include "server/cli/output.h"

namespace gantry::cli {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

constexpr std::size_t kBatchSize = 256;

/// Prints a group's messages on the listener's thread, while the main thread decides when to stop.
class Consumption {
 public:
  Consumption(const Reading& reading, bool orderly)
      : reading_(reading), consumer_(optionsFrom(reading)) {
    if (PacedPipe::isPipe(STDOUT_FILENO)) pipe_.emplace(STDOUT_FILENO);
    const std::size_t batchSize = pipe_ ? 1 : kBatchSize;
    consumer_.subscribe(reading.topic, reading.selector);
    if (orderly) {
      consumer_.registerMessageListener(
          orderlyInBatches(batchSize, listener(OrderlyStatus::kSuspendQueue)));
    } else {
      consumer_.registerMessageListener(
          concurrentlyInBatches(batchSize, listener(ConsumeStatus::kReconsumeLater)));
    }
  }

  Status run() {
    lastLive_ = Clock::now();
    reading_.warnIfResuming();
    if (Status started = consumer_.start(); !started) return started;
    Status status = watch();
    consumer_.shutdown();
    if (printing_) {
      // The listener holds standard output, which a normal exit would wait for.
      printNotice("standard output is not being read. Unprinted messages stay with the group");
      std::_Exit(EXIT_FAILURE);
    }
    if (!outputFailed_) return status;
    return Error(output_.error().code(),
                 fmt::format("{}. Acknowledged {}, and the rest stay with the group",
                             output_.error().message(), countOf(count_, "message")));
  }

 private:
  template <typename Verdict>
  using Listener = std::function<Verdict(const std::vector<ReceivedMessage>&, ConsumeContext&)>;

  static ConsumerOptions optionsFrom(const Reading& reading) {
    ConsumerOptions options{reading.options};
    options.concurrency = 1;
    options.maxMessages = reading.max;
    options.drainTimeout = reading.timeout;
    return options;
  }

  template <typename Verdict>
  Listener<Verdict> listener(Verdict failure) {
    return [this, failure](const std::vector<ReceivedMessage>& messages, ConsumeContext& context) {
      printing_ = true;
      const Status printed = print(messages);
      quietSince_ = Clock::now();
      printing_ = false;
      if (printed) {
        count_ += messages.size();
        if (count_ == reading_.max) finished_.signal();
        return Verdict::kSuccess;
      }
      output_ = printed;
      outputFailed_ = true;
      context.setRelease();
      consumer_.shutdown();  // Now, or these messages would come straight back.
      finished_.signal();
      return failure;
    };
  }

  Status print(const std::vector<ReceivedMessage>& messages) {
    if (pipe_) return pipe_->hand(reading_.lineOf(messages.front()) + '\n');
    for (const ReceivedMessage& message : messages) printLine(reading_.lineOf(message));
    if (Status flushed = flushOutput(); !flushed) return flushed;
    // A terminal or a socket cannot be synced.
    if (fdatasync(STDOUT_FILENO) == 0 || errno == EINVAL) return {};
    return Error(ErrorCode::kIoError,
                 "cannot sync standard output: " + std::generic_category().message(errno));
  }

  /// Returns when it is time to stop. Time without a live subscription is not idle time.
  Status watch() {
    Progress progress(!outputIsTerminal());
    bool everLive = false;
    bool wasLive = false;
    while (true) {
      Status live = consumer_.waitUntilLive(wasLive ? 0ms : Reading::kGlance);
      if (outputFailed_ || (pipe_ && !pipe_->hasReader())) return {};
      const Clock::time_point now = Clock::now();
      milliseconds wait = 0ms;
      if (live) {
        if (!wasLive) quietSince_ = now;
        everLive = true;
        lastLive_ = now;
        wait = Reading::kGlance;
        if (reading_.idle && !printing_) {
          const auto left =
              std::chrono::ceil<milliseconds>(quietSince_.load() + *reading_.idle - now);
          if (left <= 0ms) return {};
          wait = std::min(wait, left);
        }
      } else if (!live.error().retryable()) {
        return live;
      } else if ((reading_.idle || !everLive) && now - lastLive_ > reading_.timeout) {
        return Error(ErrorCode::kUnavailable,
                     fmt::format("no live subscription at {} for {}. Check that the broker is up, "
                                 "or raise --timeout",
                                 reading_.options.endpoint, formatDuration(reading_.timeout)));
      }
      wasLive = live.ok();
      const auto ready = waitReadable({stop_.descriptor(), finished_.descriptor()}, wait);
      if (ready[0] || ready[1]) return {};
      if (progress.due()) progress.show(countOf(count_, "message") + " received");
    }
  }

  const Reading& reading_;
  std::optional<PacedPipe> pipe_;

  StopSignal stop_;
  Wakeup finished_;
  Clock::time_point lastLive_;
  std::atomic<Clock::time_point> quietSince_;
  std::atomic<std::uint64_t> count_ = 0;
  std::atomic<bool> printing_ = false;
  std::atomic<bool> outputFailed_ = false;
  Status output_;  ///< Set before `outputFailed_`.

  DefaultMQPushConsumer consumer_;  ///< Last: it starts threads, and its listener uses the rest.
};

Status consume(const Arguments& arguments) {
  const Reading reading(arguments);
  if (arguments.has("--peek") || !arguments.has("--group")) {
    if (arguments.has("--trace")) {
      throw UsageError("--trace reports a group's deliveries, so it needs --group and no --peek");
    }
    return peek(reading);
  }
  // Dying of a closed pipe would count an attempt against every message held.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  return Consumption(reading, arguments.has("--orderly")).run();
}

}  // namespace

Command consumeCommand() {
  return clientCommand(
      {.name = "consume",
       .summary = "Print a topic's messages and acknowledge them for a group, or only peek",
       .options = {{"-t,--topic", "TOPIC", "What to consume", Option::kRequired},
                   {"-g,--group", "GROUP", "The consumer group. Without one, it only peeks"},
                   {"--peek", "", "Print from where the group stands, and acknowledge nothing"},
                   {"--from", "first|last|TIME",
                    "Where a group that is new to the topic starts (default last)"},
                   {"--tag", "EXPR", "Only these tags, such as 'paid || refunded'"},
                   {"--sql", "EXPR", "Only where this holds, such as 'amount > 100'"},
                   {"--orderly", "", "Take each message group in order"},
                   {"--max", "N", "Exit after this many messages"},
                   {"--idle", "DURATION", "Exit after this long without a message"},
                   {"--trace", "", "Report each message, for `gantry trace`"},
                   {"--timeout", "DURATION", "How long to wait for the broker (default 5s)"}},
       .run = consume,
       .footer = kTimeHelp});
}

}  // namespace gantry::cli
