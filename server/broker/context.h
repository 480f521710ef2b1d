#pragma once

#include <fmt/core.h>
#include <gantry/result.h>

#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "server/base/alarm.h"
#include "server/base/calls.h"
#include "server/base/errors.h"
#include "server/broker/journal/journal.h"
#include "server/broker/retention/oldest_segment.h"
#include "wire/errors.h"
#include "wire/message_view.h"

namespace gantry::broker {

/// A response stays under this size unless it holds one message, which suits a gRPC client with
/// the default limit of 4 MiB.
inline constexpr std::size_t kResponseBytes = (3 << 20) - (128 << 10);
inline constexpr std::uint32_t kMaxResponseMessages = 1024;
inline constexpr std::uint32_t kDefaultResponseMessages = 32;

/// A slave that serves readers who are far behind.
struct ReadReplica {
  std::string address;     ///< Empty if there is none.
  store::LogOffset end{};  ///< How much of the log it has.
};

/// What every part of the broker works with.
struct BrokerContext {
  const Options& options;
  const Clock& clock;
  Background& background;
  AlarmQueue& alarms;
  Journal& journal;
  const State& state;
  const ReadReplica& readReplica;
  Meters& meters;
  OldestSegment& oldest;  ///< Only retention changes it.

  /// Whether a reader should take this entry from `relief`.
  [[nodiscard]] bool shouldRedirect(store::Location entry) const {
    return !readReplica.address.empty() && entry.end() <= readReplica.end &&
           journal.log().end() - entry.offset >= options.slaveReadBehindBytes;
  }
  /// Whether this is a slave that lends messages while its master is away, and stores nothing.
  [[nodiscard]] bool masterless() const { return journal.writing() == Journal::Writing::kToMemory; }

  /// Replies once all that the answer could depend on is committed. That goes for refusals too.
  template <typename Response>
  void answer(Reply<Response> reply, Result<Response> result) const {
    journal.afterCommit([reply = std::move(reply), result = std::move(result)]() mutable {
      reply(result ? std::move(*result) : wire::refusal<Response>(result.error()));
    });
  }
  void answer(Reply<v1::Done> reply, const Status& status) const {
    answer(std::move(reply), status ? Result<v1::Done>(v1::Done()) : status.error());
  }

  /// One entry's bytes. It waits for the disk, so it is for messages that were used lately.
  [[nodiscard]] Result<std::string> read(store::Location location) const {
    std::string bytes;
    if (Status read = journal.log().read({&location, 1}, bytes); !read) return read.error();
    return bytes;
  }

  /// Reads the entries in the background, so that the kernel has them when `then` runs.
  void warm(std::vector<store::Location> entries, std::function<void()> then) const {
    background.run(
        Background::Urgency::kNormal,
        [&log = journal.log(), entries = std::move(entries)] {
          std::string bytes;
          static_cast<void>(log.read(entries, bytes));  // The real read reports a failure.
        },
        std::move(then));
  }

  /// Reads the entries in the background, and runs `then` with their bytes, end to end.
  void readInBackground(std::vector<store::Location> entries,
                        std::function<void(Result<std::string>)> then) const {
    inBackground(
        [&log = journal.log(), entries = std::move(entries)]() -> Result<std::string> {
          std::string bytes;
          if (Status read = log.read(entries, bytes); !read) return read.error();
          return bytes;
        },
        std::move(then));
  }

  /// Runs `job` in the background, and `then` with its result.
  template <typename Job, typename Then>
  void inBackground(Job job, Then then) const {
    auto result = std::make_shared<std::optional<std::invoke_result_t<Job>>>();
    background.run(
        Background::Urgency::kNormal, [result, job = std::move(job)] { result->emplace(job()); },
        [result, then = std::move(then)]() mutable { then(std::move(**result)); });
  }
};

/// The limits of a call that waits for messages.
inline Status checkPoll(std::uint32_t maxMessages, std::int64_t waitMs) {
  if (maxMessages > kMaxResponseMessages) {
    return invalidArgument(fmt::format("a call returns at most {} messages, not {}",
                                       kMaxResponseMessages, maxMessages));
  }
  if (waitMs < 0 || waitMs > 5 * 60'000L) {
    return invalidArgument(fmt::format("a call waits 0 to 5 minutes, not {} ms", waitMs));
  }
  return {};
}

/// Parses bytes that the broker checked before it stored them.
template <typename Proto>
Proto parseChecked(std::string_view bytes) {
  Proto proto;
  static_cast<void>(proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())));
  return proto;
}

/// The same for a message, without copying it.
inline wire::MessageView viewChecked(std::string_view bytes) {
  wire::MessageView message;
  static_cast<void>(wire::parseMessage(bytes, message));
  return message;
}

}  // namespace gantry::broker
