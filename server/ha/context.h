#pragma once

#include <cstdint>
#include <string>

#include "server/broker/broker.h"
#include "server/broker/journal/journal.h"
#include "server/broker/journal/replicated_log.h"
#include "server/ha/healing.h"
#include "server/ha/identity.h"
#include "server/ha/network.h"
#include "server/ha/options.h"

namespace gantry::ha {

using store::LogOffset;

/// Each end of a Follow stream is heard from this often.
inline constexpr std::int64_t kHeartbeatMs = 200;
/// How often a replica checks its timeouts.
inline constexpr std::int64_t kTickMs = 50;
/// A master whose thread or disk has been stuck for this long is replaced.
inline constexpr std::int64_t kHungMs = 10'000;
/// How long a master with a fixed role serves after last hearing from a slave or a name server. A
/// replica that is promoted in its place waits as long.
inline constexpr std::int64_t kLeaseMs = 3000;
/// A steady time before any other, from which lengths of time can still be counted.
inline constexpr std::int64_t kLongAgo = INT64_MIN / 2;

/// What every part of a replica works with.
struct Context {
  const Options& options;
  const std::string& address;  ///< As advertised.
  broker::Broker& broker;
  Background& background;
  Network& network;
  Identity& identity;
  Healing& healing;
  bool elects = false;  ///< Otherwise roles are fixed.
  bool hasNameServers = false;

  [[nodiscard]] broker::Journal& journal() const { return broker.journal(); }
  [[nodiscard]] broker::ReplicatedLog& replicatedLog() const { return broker.replica().log(); }
  [[nodiscard]] const broker::Storage& storage() const { return replicatedLog().storage(); }
  [[nodiscard]] const store::CommitLog& log() const { return journal().log(); }
  /// The last epoch in the log.
  [[nodiscard]] const v1::Epoch& epoch() const { return journal().state().epoch(); }
  [[nodiscard]] bool logEmpty() const { return log().end() == log().begin(); }
  /// Whether the disk has records, even if they cannot be opened.
  [[nodiscard]] bool hasLog() const { return !logEmpty() || storage().blank; }
  [[nodiscard]] const std::string& group() const { return broker.options().brokerName; }
  [[nodiscard]] std::int64_t nowMs() const { return broker.steadyMs(); }
};

/// How a replica that knows of `highestEpoch` opens a Follow stream.
inline v1::FollowRequest::Hello helloOf(const Context& context, std::uint64_t highestEpoch) {
  v1::FollowRequest::Hello hello;
  hello.set_broker(context.group());
  hello.set_replica(context.identity.id());
  hello.set_address(context.address);
  hello.set_epoch(highestEpoch);
  hello.set_format_level(broker::kNewestFormatLevel);
  hello.set_elects(context.elects);
  return hello;
}

}  // namespace gantry::ha
