#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/broker/admin/call_queue.h"
#include "server/broker/broker.h"
#include "server/broker/catalog.h"
#include "server/broker/guarded_clock.h"
#include "server/broker/lease/consumers.h"
#include "server/broker/offsets/reader.h"
#include "server/broker/produce/publisher.h"
#include "server/broker/produce/timers.h"
#include "server/broker/produce/transactions.h"
#include "server/broker/redater.h"
#include "server/broker/retention/retention.h"

// The inside of a Broker. broker.cc changes its duty, and broker_calls.cc serves its calls.
namespace gantry::broker {

/// What outlasts interruptions. It is the parts' Background, so that it can drop their `then`s.
struct Broker::Base final : Background {
  Base(Options given, Environment host)
      : options(std::move(given)),
        clock(host.clock, meters.totals.calendar, host.seed),
        environment{host.files, host.viewDisk, clock, host.background, host.seed},
        alarms(clock),
        random(host.seed) {}

  void run(Urgency urgency, std::function<void()> work, std::function<void()> then) override {
    environment.background.run(urgency, std::move(work),
                               [this, started = interruptions, then = std::move(then)] {
                                 if (started == interruptions) then();
                               });
  }
  [[nodiscard]] bool busy() const override { return environment.background.busy(); }

  Status openJournal(const std::optional<LogCut>& cut);
  /// For a master. As Journal::keepTime(), and it takes back a log that is ahead of the calendar.
  bool keepTime();

  Options options;
  Meters meters;
  GuardedClock clock;
  Environment environment;
  AlarmQueue alarms;
  std::mt19937_64 random;
  ReadReplica readReplica;
  OldestSegment oldest;
  std::unique_ptr<Journal> journal;
  std::unique_ptr<BrokerContext> context;

  ServingMode mode = ServingMode::kReplica;
  std::string why = "the broker is starting";
  std::optional<Error> sendRefusal;
  bool mayBeBlank = false;
  bool reopening = false;
  std::uint64_t interruptions = 0;
  std::function<void()> dropCalls = [] {};
};

/// What is built on the state for one duty, and lasts until the next interruption.
struct Broker::Parts {
  /// What only a master has.
  struct Writers {
    Writers(const BrokerContext& context, Parts& parts, std::uint64_t seed)
        : publisher(context, parts.catalog, seed),
          timers(context, parts.catalog),
          transactions(context),
          redater(context),
          retention(context, [&parts] { parts.consumers->trimmed(); }) {}

    Publisher publisher;
    Timers timers;
    Transactions transactions;
    Redater redater;
    Retention retention;
  };

  explicit Parts(const BrokerContext& context)
      : catalog(context), reader(context, catalog), reports(context), searches(context) {}

  Catalog catalog;
  Reader reader;
  CallQueue reports;   ///< Lists and descriptions.
  CallQueue searches;  ///< Admin calls that read messages.
  std::unique_ptr<Consumers> consumers;
  std::unique_ptr<Writers> writers;
  std::deque<std::function<void()>> awaitingRoom;
  std::vector<std::function<void()>> awaitingIdle;
};

}  // namespace gantry::broker
