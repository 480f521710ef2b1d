#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gantry/producer.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <deque>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>

#include "server/cli/client.h"
#include "server/cli/client_commands/stop_deadline.h"
#include "server/cli/client_commands/unsent_lines.h"
#include "server/cli/events.h"
#include "server/cli/output.h"
#include "server/text/line_splitter.h"
#include "wire/rules.h"

namespace gantry::cli {
namespace {

using Clock = std::chrono::steady_clock;

/// Room for the largest body that any broker takes, in base64.
constexpr std::size_t kMaxLineBytes = 2 * wire::kLargestBodyBytes;
constexpr std::size_t kReadBytes = 64 << 10;
/// Sending pauses at either limit, which keeps a line's wait for the broker far below its timeout.
/// A body over the usual limit fills the window alone, so nothing follows it before its answer.
constexpr std::size_t kWindowLines = 8192;
constexpr std::size_t kWindowBytes = wire::kDefaultMaxBodyBytes;

/// The message that the options describe, without a body.
Message messageFrom(const Arguments& arguments) {
  Message message(arguments.text("--topic"), "");
  message.setTag(arguments.text("--tag")).setKeys(arguments.list("--key"));
  message.setMessageGroup(arguments.text("--message-group"));
  message.setDedupKey(arguments.text("--dedup-key"));
  message.setTraceContext(arguments.text("--traceparent"));
  for (const std::string& text : arguments.list("--property")) {
    auto [name, value] = about("--property", [&] { return parseAssignment(text); });
    if (message.property(name)) {
      throw UsageError(fmt::format("--property: {} is given twice", wire::quoted(name)));
    }
    message.setProperty(std::move(name), std::move(value));
  }
  arguments.allowOneOf({"--delay", "--delay-level"});
  if (const auto delay = arguments.duration("--delay")) message.setDelay(*delay);
  if (const auto level = arguments.integer("--delay-level", 0, UINT32_MAX)) {
    message.setDelayTimeLevel(*level);
  }
  if (const auto priority = arguments.integer("--priority", 0, UINT32_MAX)) {
    message.setPriority(*priority);
  }
  return message;
}

JsonObject receiptJson(std::string_view topic, const SendResult& sent) {
  JsonObject object;
  object.add("id", sent.messageId).add("topic", topic).add("queue", sent.queue);
  if (sent.offset) object.add("offset", *sent.offset);
  if (sent.dueTime) object.add("due_time_ms", epochMs(*sent.dueTime));
  if (!sent.recallHandle.empty()) object.add("recall_handle", sent.recallHandle);
  object.add("duplicate", sent.duplicate).add("broker", sent.broker);
  return object;
}

/// A lone broker's receipts leave out its name.
bool namesBrokers(const Arguments& arguments) {
  if (arguments.json()) return true;
  const Result<EndpointKind> kind = connectAdmin(arguments).endpointKind();
  return !kind || *kind == EndpointKind::kNameServer;
}

std::string receiptText(const SendResult& sent, bool withBroker) {
  std::string text = wire::escaped(sent.messageId);
  if (withBroker) text += " broker " + wire::escaped(sent.broker);
  text += fmt::format(" queue {}", sent.queue);
  if (sent.offset) text += fmt::format(" offset {}", *sent.offset);
  if (sent.dueTime) text += " due " + formatTime(*sent.dueTime);
  if (!sent.recallHandle.empty()) text += " handle " + wire::escaped(sent.recallHandle);
  if (sent.duplicate) text += " duplicate";
  return text;
}

/// Succeeds once a broker has answered, even if only that the topic is yet to be created.
Status awaitBroker(const Arguments& arguments, const std::string& topic,
                   std::chrono::milliseconds timeout) {
  constexpr std::chrono::milliseconds kPause(100);
  const Clock::time_point deadline = Clock::now() + timeout;
  AdminClient admin = connectAdmin(arguments);
  while (true) {
    Coverage partly;
    const Result<TopicInfo> found = admin.describeTopic(topic, &partly);
    if (found || found.error().code() == ErrorCode::kTopicNotFound) return {};
    if (!found.error().retryable() || Clock::now() >= deadline) {
      return Error(found.error().code(), "no input was read: " + found.error().message());
    }
    std::this_thread::sleep_for(kPause);
  }
}

/// Sends standard input. One thread waits for both input and answers, so neither holds up the
/// other. The first failure or signal ends the reading. Each line that was read then has a receipt,
/// or is written out.
class LineSender {
 public:
  LineSender(const Arguments& arguments, Message defaults, const ProducerOptions& options)
      : arguments_(arguments),
        jsonLines_(arguments.has("--jsonl")),
        defaults_(std::move(defaults)),
        timeout_(options.sendTimeout),
        progress_(!outputIsTerminal()),
        producer_(options) {}

  Status run() {
    if (Status started = producer_.start(); !started) return started;
    waitReadable({STDIN_FILENO, stop_.descriptor()});
    {
      const StopDeadline deadline(stop_, {}, "interrupted. No input was read");
      if (Status up = awaitBroker(arguments_, defaults_.topic(), timeout_); !up) return up;
    }
    {
      const StopDeadline deadline(
          stop_, 2 * timeout_ + std::chrono::seconds(1),
          "standard output is not being read. Lines without a receipt may not be stored");
      sendInput();
    }
    return conclude();
  }

 private:
  struct Pending {
    std::uint64_t line;
    std::optional<std::string> text;           ///< Absent if it never left the LineSplitter.
    std::optional<Result<SendResult>> answer;  ///< Guarded by `mutex_`.
  };

  void sendInput() {
    bool outputWorks = true;
    while (reading_ || !window_.empty()) {
      const auto ready = waitReadable({answered_.descriptor(), wantsLines() ? STDIN_FILENO : -1,
                                       reading_ ? stop_.descriptor() : -1});
      if (ready[0]) reportAnswers();
      if (ready[2]) stopFor("interrupted");
      if (ready[1] && reading_) readInput();
      sendLines();
      if (const Status flushed = flushOutput(); !flushed && std::exchange(outputWorks, false)) {
        stopFor(flushed.error().message());
      }
      if (progress_.due()) progress_.show(countOf(stored_, "message") + " sent");
    }
  }

  void stopFor(std::string cause) {
    reading_ = false;
    causes_.push_back(std::move(cause));
  }

  /// The causes come after the unsent lines, which may be many.
  Status conclude() {
    progress_.clear();
    if (duplicates_ > 0) {
      printNotice(
          fmt::format("{} not stored again, because the topic has lately seen the same dedup key. "
                      "To store such a line anyway, send it without its key",
                      countOf(duplicates_, "duplicate")));
    }
    if (causes_.empty()) return {};
    const bool whole = finishLine();
    unsent_.addRest(lines_.rest());
    std::string outcome = fmt::format("stopped after line {}: {} acknowledged, {} failed",
                                      lastLine_, countOf(stored_, "message"), failures_);
    if (unsent_.count() > 0) {
      outcome += fmt::format(". Read and not stored: {}, {}", countOf(unsent_.count(), "line"),
                             unsent_.writeOut(arguments_.text("--unsent")));
    }
    if (inDoubt_ > 0)
      outcome += fmt::format(". Of those, {} may have been stored after all", inDoubt_);
    if (!whole) outcome += ". The last is cut short: its end had not come";
    for (const std::string& cause : causes_) printNotice(cause);
    return Error(ErrorCode::kCancelled, outcome);
  }

  /// Reads to the end of a line that has begun, and no further. Returns whether that end came.
  bool finishLine() {
    const Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
    while (!lines_.closed() && !lines_.rest().empty() && !lines_.rest().ends_with('\n')) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
      if (left.count() <= 0 || !waitReadable({STDIN_FILENO}, left)[0]) return false;
      char byte = 0;
      const ssize_t size = read(STDIN_FILENO, &byte, 1);
      if (size <= 0) return size == 0;
      lines_.append({&byte, 1});
    }
    return true;
  }

  [[nodiscard]] bool wantsLines() const {
    return reading_ && window_.size() < kWindowLines && windowBytes_ < kWindowBytes;
  }

  void readInput() {
    const ssize_t size = read(STDIN_FILENO, piece_.data(), piece_.size());
    if (size < 0) {
      if (errno == EINTR || errno == EAGAIN) return;
      const std::string cause = std::generic_category().message(errno);
      return refuse(lines_.lineNumber() + 1,
                    {ErrorCode::kIoError, "cannot read standard input: " + cause});
    }
    lines_.append({piece_.data(), static_cast<std::size_t>(size)});
    if (size == 0) lines_.close();
  }

  void sendLines() {
    try {
      while (wantsLines()) {
        const std::lock_guard lock(sending_);
        if (sendFailed_) {
          reading_ = false;
          return;
        }
        const std::optional<std::string_view> line = lines_.next();
        if (!line) {
          reading_ = !lines_.closed();
          return;
        }
        send(*line);
      }
    } catch (const UsageError& error) {
      refuse(lines_.lineNumber(), {ErrorCode::kInvalidArgument, error.what()});
    }
  }

  void send(std::string_view line) {
    if (jsonLines_ && line.find_first_not_of(" \t\r") == std::string_view::npos) return;
    // A deque's elements stay where they are while its ends change.
    Pending& pending = window_.emplace_back(Pending{lines_.lineNumber(), std::string(line)});
    windowBytes_ += line.size();
    const Result<Message> message =
        jsonLines_ ? parse(line) : Message(defaults_).setBody(std::string(line));
    if (!message) {
      reading_ = false;
      return answer(pending, message.error());
    }
    const Status accepted =
        producer_.sendAsync(*message, [this, &pending](const Result<SendResult>& result) {
          if (!result) stopSending();
          answer(pending, result);
        });
    if (!accepted) {
      reading_ = false;
      answer(pending, accepted.error());
    }
  }

  /// The producer refuses a failed message's key only until its callback returns. So the callback
  /// waits here for a send that has begun, and no other begins afterwards.
  void stopSending() {
    const std::lock_guard lock(sending_);
    sendFailed_ = true;
  }

  Result<Message> parse(std::string_view line) {
    const std::size_t named = passedOver_.size();
    Result<Message> message = parseMessageJson(line, defaults_, &passedOver_);
    if (passedOver_.size() > named) {
      printNotice(fmt::format(
          "each line becomes a new message of {}, so these fields of the original are not sent: {}",
          defaults_.topic(), fmt::join(passedOver_, ", ")));
    }
    return message;
  }

  /// Queues the failure behind the lines in flight, so that reports stay in input order.
  void refuse(std::uint64_t line, const Error& error) {
    reading_ = false;
    answer(window_.emplace_back(Pending{line}), error);
  }

  void answer(Pending& pending, const Result<SendResult>& result) {
    const std::lock_guard lock(mutex_);
    pending.answer = result;
    if (!std::exchange(signalled_, true)) answered_.signal();
  }

  void reportAnswers() {
    std::vector<Pending> finished;
    {
      const std::lock_guard lock(mutex_);
      signalled_ = false;
      answered_.clear();
      for (; !window_.empty() && window_.front().answer; window_.pop_front()) {
        finished.push_back(std::move(window_.front()));
      }
    }
    for (const auto& [line, text, answer] : finished) {
      windowBytes_ -= text ? text->size() : 0;
      if (text && !answer->ok()) unsent_.addLine(*text);
      report(line, *answer);
    }
  }

  void report(std::uint64_t line, const Result<SendResult>& result) {
    lastLine_ = line;
    if (result) {
      ++stored_;
      if (result->duplicate) ++duplicates_;
      if (arguments_.json()) {
        printLine(receiptJson(defaults_.topic(), *result).add("line", line));
      } else {
        if (!withBroker_) withBroker_ = namesBrokers(arguments_);
        printLine(receiptText(*result, *withBroker_));
      }
      return;
    }
    reading_ = false;
    ++failures_;
    if (result.error().outcomeUnknown()) ++inDoubt_;
    // A lost broker fails the whole window alike. Each kind of failure is told once.
    if (told_.emplace(result.error().code(), result.error().outcomeUnknown()).second) {
      stopFor(fmt::format("line {}: {}", line, result.error().message()));
    }
  }

  const Arguments& arguments_;
  std::optional<bool> withBroker_;  ///< Asked once the endpoint is known to answer.
  bool jsonLines_;
  Message defaults_;
  std::chrono::milliseconds timeout_;
  StopSignal stop_;
  Progress progress_;

  std::vector<char> piece_ = std::vector<char>(kReadBytes);
  LineSplitter lines_{kMaxLineBytes};
  bool reading_ = true;
  std::mutex sending_;       ///< Held while a line is handed to the producer.
  bool sendFailed_ = false;  ///< Guarded by `sending_`.

  std::deque<Pending> window_;
  std::size_t windowBytes_ = 0;
  std::mutex mutex_;
  Wakeup answered_;
  bool signalled_ = false;  ///< Guarded by `mutex_`.

  std::uint64_t lastLine_ = 0;
  std::uint64_t stored_ = 0;
  std::uint64_t duplicates_ = 0;
  std::uint64_t failures_ = 0;
  std::uint64_t inDoubt_ = 0;
  std::vector<std::string> causes_;  ///< Why sending stopped before the end of its input.
  UnsentLines unsent_;
  std::set<std::string_view> passedOver_;
  std::set<std::pair<ErrorCode, bool>> told_;

  DefaultMQProducer producer_;  ///< Last, so that its callbacks end before the rest is destroyed.
};

Status send(const Arguments& arguments) {
  arguments.allowOneOf({"BODY", "--jsonl"});
  arguments.allowOneOf({"BODY", "--unsent"});
  Message message = messageFrom(arguments);
  ProducerOptions options;
  arguments.applyConnection(options);
  options.enableMsgTrace = arguments.has("--trace");
  options.sendTimeout = arguments.timeout().value_or(options.sendTimeout);
  if (!arguments.has("BODY")) {
    // Dying of a closed pipe would lose the lines that have been read.
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
    return LineSender(arguments, std::move(message), options).run();
  }

  DefaultMQProducer producer(options);
  if (Status started = producer.start(); !started) return started;
  const Result<SendResult> sent = producer.send(message.setBody(arguments.text("BODY")));
  if (!sent) return sent.error();
  printResult(arguments, receiptJson(message.topic(), *sent),
              receiptText(*sent, namesBrokers(arguments)));
  return {};
}

}  // namespace

Command sendCommand() {
  return clientCommand(
      {.name = "send",
       .summary = "Send a message, or each line of standard input",
       .options =
           {{"BODY", "", "The message. Without it, each line of standard input is one"},
            {"-t,--topic", "TOPIC", "Where to send", Option::kRequired},
            {"--tag", "TAG", "What tag filters match"},
            {"-k,--key", "KEY", "A key for queries. May be repeated", Option::kRepeated},
            {"--property", "NAME=VALUE", "What SQL filters read. May be repeated",
             Option::kRepeated},
            {"--message-group", "GROUP", "Keep in order with this group's other messages"},
            {"--dedup-key", "KEY", "Store nothing if the topic has lately seen this key"},
            {"--delay", "DURATION", "Deliver after this long, such as 10s or 30d"},
            {"--delay-level", "N", "Deliver after the broker's Nth delay level"},
            {"--priority", "N", "In a priority topic, larger is more urgent"},
            {"--traceparent", "TEXT", "A W3C traceparent that travels with the message"},
            {"--trace", "", "Report each send, for `gantry trace`"},
            {"--timeout", "DURATION", "How long each send may take (default 3s)"},
            {"--jsonl", "", "Read each line as a JSON object"},
            {"--unsent", "FILE",
             "After a failure, append the lines read and not stored (default standard error)"}},
       .run = send,
       .footer =
           "With --jsonl, a line has body or body_base64, and may have tag, keys, properties,\n"
           "message_group, dedup_key, priority, traceparent, and one of delay, delay_level and\n"
           "due_time_ms. The options are their defaults."});
}

}  // namespace gantry::cli
