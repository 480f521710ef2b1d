#include "server/broker/produce/check_count.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/logging.h"
#include "server/broker/produce/handle.h"
#include "server/broker/produce/schedule.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {
constexpr std::int64_t kAbandonedCheckIntervalMs = 10 * 60'000L;
}  // namespace

std::int64_t checkIntervalMs(const Options& options) {
  return std::max<std::int64_t>(options.transactionCheckInterval.count(), 1);
}

record::Hold& postponeCheck(const BrokerContext& context, RecordBuilder& builder,
                            const record::Hold& half) {
  const std::int64_t waitMs =
      std::max(checkIntervalMs(context.options), half.abandoned() ? kAbandonedCheckIntervalMs : 0);
  // From now, so that a stall cannot spend every check in one burst.
  return postpone(builder, half, context.clock.afterMs(waitMs));
}

bool abandonIfExhausted(const BrokerContext& context, RecordBuilder& builder,
                        const record::Hold& half) {
  if (half.abandoned() || half.checks() < context.options.transactionCheckMax ||
      half.due_time_ms() > context.clock.nowMs()) {
    return false;
  }
  logWarning(fmt::format(
      "transaction {} of producer group {} is abandoned after {} checks without a decision. Its "
      "message stays hidden until a check, `gantry txn commit` or `gantry txn rollback` decides it",
      Handle::ofTransaction(half).text(context), wire::quoted(half.producer_group()),
      half.checks()));
  ++context.meters.totals.exhaustedTransactions;
  record::Hold abandoned = half;
  abandoned.set_abandoned(true);
  postponeCheck(context, builder, abandoned);
  return true;
}

void countUnknown(const BrokerContext& context, RecordBuilder& builder, std::uint64_t hold) {
  std::optional<record::Hold> half = context.state.holds().find(hold);
  if (!half || half->kind() != record::Hold::HALF || half->abandoned() ||
      half->checks() >= context.options.transactionCheckMax) {
    return;
  }
  half->set_checks(half->checks() + 1);
  if (!abandonIfExhausted(context, builder, *half)) postpone(builder, *half, half->due_time_ms());
}

}  // namespace gantry::broker
