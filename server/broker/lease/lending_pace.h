#pragma once

#include <cstdint>
#include <optional>

#include "server/broker/context.h"

namespace gantry::broker {

/// Keeps one subscription's deliveries from using up a full disk. Each costs a record, and those of
/// a listener that fails never end. So when deliveries come back and none is finished, lending
/// pauses, each time for twice as long. A subscription that gets on is not slowed, since that is
/// what frees the disk.
class LendingPace {
 public:
  /// How many messages have been finished, and how many leases have ended without that.
  struct Outcomes {
    std::uint64_t finished = 0;
    std::uint64_t unfinished = 0;
  };

  /// When to ask again after a no.
  static constexpr std::int64_t kRetryMs = 1000;

  explicit LendingPace(const BrokerContext& context) : context_(context) {}

  /// Whether to lend now.
  [[nodiscard]] bool allows(const Outcomes& outcomes);

 private:
  const BrokerContext& context_;
  Outcomes seen_;
  std::int64_t pauseMs_ = 0;
  std::optional<std::int64_t> pausedUntilMs_;
};

}  // namespace gantry::broker
