#pragma once

#include <gantry/result.h>

#include <string>
#include <type_traits>
#include <utility>

#include "server/base/alarm.h"
#include "server/base/calls.h"
#include "server/base/errors.h"
#include "server/broker/journal/log_reader.h"
#include "server/broker/retention/oldest_segment.h"
#include "wire/errors.h"

namespace gantry::broker {

/// A slave that serves readers who are far behind.
struct ReadReplica {
  std::string address;     ///< Empty if there is none.
  store::LogOffset end{};  ///< How much of the log it has.
};

/// The references that every part of the broker works with.
struct BrokerContext {
  const Options& options;
  const Clock& clock;
  Background& background;
  AlarmQueue& alarms;
  Journal& journal;
  const State& state;
  LogReader& logReader;
  const ReadReplica& readReplica;
  Meters& meters;
  OldestSegment& oldest;  ///< Only retention changes it.

  /// Whether a reader should take this entry from `readReplica`.
  [[nodiscard]] bool shouldRedirect(store::Location entry) const {
    return !readReplica.address.empty() && entry.end() <= readReplica.end &&
           journal.log().end() - entry.offset >= options.slaveReadBehindBytes;
  }
  /// Whether this is a slave that lends messages while its master is away, and stores nothing.
  [[nodiscard]] bool masterless() const { return journal.writing() == Journal::Writing::kToMemory; }

  /// Replies once all that the answer could depend on is committed. That goes for refusals too.
  template <typename Response>
  void answer(Reply<Response> reply, Result<std::type_identity_t<Response>> result) const {
    journal.afterCommit([reply = std::move(reply), result = std::move(result)]() mutable {
      reply(result ? std::move(*result) : wire::refusal<Response>(result.error()));
    });
  }
  void answer(Reply<v1::Done> reply, const Status& status) const {
    answer(std::move(reply), status ? Result<v1::Done>(v1::Done()) : status.error());
  }
};

}  // namespace gantry::broker
