#pragma once

#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "server/broker/context.h"
#include "server/broker/lease/lease_table.h"

namespace gantry::broker {

/// Reads the bytes of one subscription's deliveries. Other threads read what the kernel does not
/// have in memory, and share the large reads if there are cores for them.
class Fetcher {
 public:
  /// `wake` is called when a lane's messages have come in.
  Fetcher(const BrokerContext& context, const Subscription& subscription, LeaseTable::Wake wake);

  /// Returns at least the first of `entries`, or nothing: then ask again once the lane is woken.
  std::optional<EntryBatch> fetch(std::int32_t lane, std::uint64_t firstOffset,
                                  std::vector<store::Location> entries);

  [[nodiscard]] bool awaits(std::int32_t lane) const { return awaited_.contains(lane); }
  [[nodiscard]] bool busy() const { return !awaited_.empty(); }
  /// No further lane should be tried until one is woken.
  [[nodiscard]] bool saturated() const { return awaited_.size() >= kMaxAwaited; }
  /// Which of the `awake` lanes should be served ahead of the one whose turn it is, if any.
  [[nodiscard]] std::optional<std::int32_t> moreUrgent(
      std::int32_t turn, absl::FunctionRef<bool(std::int32_t)> awake) const;
  /// The lane has nothing to read for now.
  void forget(std::int32_t lane);

 private:
  static constexpr std::size_t kMaxAwaited = 32;

  /// What a background thread has read. It is empty if it found no room, or has gone stale.
  struct Arrival {
    EntryBatch batch;
    std::shared_ptr<void> room;
  };
  /// A part of the log that a lane is reading and that is taken to be out of memory.
  struct ColdStretch {
    store::LogOffset at{};  ///< 0 until the lane has proved dense enough for read-ahead.
    store::LogOffset until{};
    store::LogOffset readAheadTo{};
  };

  /// A lane that is falling behind this one in the same cold part of the log. If they drifted
  /// apart, each would have it all read from the disk.
  [[nodiscard]] std::optional<std::int32_t> straggler(std::int32_t lane) const;
  void arrive(std::int32_t lane, EntryBatch batch);
  /// Keeps the disk ahead of a lane that is working through a backlog.
  void readAhead(std::int32_t lane, std::uint64_t firstOffset,
                 std::span<const store::Location> delivery);

  const BrokerContext& context_;
  const Subscription& subscription_;
  /// Shared, so that a background read can tell whether the fetcher is still there.
  std::shared_ptr<LeaseTable::Wake> wake_;
  absl::flat_hash_set<std::int32_t> awaited_;
  std::map<std::int32_t, Arrival> arrivals_;
  std::map<std::int32_t, ColdStretch> cold_;
  Alarm staleness_;
};

}  // namespace gantry::broker
