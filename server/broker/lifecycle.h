#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "server/broker/admin/call_queue.h"
#include "server/broker/catalog.h"
#include "server/broker/guarded_clock.h"
#include "server/broker/journal/storage_engine.h"
#include "server/broker/lease/consumers.h"
#include "server/broker/offsets/reader.h"
#include "server/broker/produce/publisher.h"
#include "server/broker/produce/timers.h"
#include "server/broker/produce/transactions.h"
#include "server/broker/redater.h"
#include "server/broker/replica_control.h"
#include "server/broker/retention/retention.h"

namespace gantry::broker {

/// The classes that serve calls in one serving mode. They last until the next interruption.
struct BrokerParts {
  /// What only a master has.
  struct Writers {
    Writers(const BrokerContext& context, BrokerParts& parts, std::uint64_t seed)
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

  explicit BrokerParts(const BrokerContext& context)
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

/// Owns what a broker is made of, and rebuilds its parts at each interruption: a change of role, a
/// reopened log or a corrected calendar. The parts use it as their Background, so that it can
/// discard the callbacks of jobs that began before an interruption.
class Lifecycle final : public Background {
 public:
  Lifecycle(Options given, Environment host)
      : options(std::move(given)),
        clock(host.clock, meters.totals.calendar, host.seed),
        environment{host.files, host.viewDisk, clock, host.background, host.seed},
        alarms(clock),
        random_(host.seed) {}

  void run(Urgency urgency, std::function<void()> work, std::function<void()> then) override;
  [[nodiscard]] bool busy() const override { return environment.background.busy(); }

  /// Replaces `engine` and `context`, and recovers. Damaged views are rebuilt from the log.
  Status openStorage(const std::optional<LogCut>& cut);
  /// Ends every call and destroys `parts`. build() must follow.
  void interrupt();
  void build();
  /// As Broker::poll().
  std::int64_t poll();
  /// A masterless slave creates its consumers on first use: leasing there changes the state without
  /// logging it, which forces a replay later.
  Consumers& consumers();
  [[nodiscard]] Error refusal() const { return {ErrorCode::kUnavailable, why}; }

  Options options;
  Meters meters;
  GuardedClock clock;
  Environment environment;
  AlarmQueue alarms;
  ReadReplica readReplica;
  OldestSegment oldest;
  std::unique_ptr<StorageEngine> engine;
  std::optional<LogReader> logReader;
  std::unique_ptr<BrokerContext> context;

  ServingMode mode = ServingMode::kReplica;
  std::string why = "the broker is starting";
  bool mayBeBlank = false;          ///< A damaged log leaves the storage blank, for a peer to heal.
  bool reopening = false;           ///< A reopen waits for the disk, so reads are refused.
  std::uint64_t interruptions = 0;  ///< How many so far.
  std::function<void()> dropCalls = [] {};  ///< As in ReplicaControl::whenInterrupted().
  std::unique_ptr<BrokerParts> parts;       ///< Declared after all that it uses.

 private:
  /// For a master. As Journal::keepTime(), and it takes back a log that is ahead of the calendar.
  bool keepTime();
  /// Follows a step of the calendar. A step that corrects the log's time is an interruption.
  void checkClock();

  std::mt19937_64 random_;
};

}  // namespace gantry::broker
