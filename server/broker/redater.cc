#include "server/broker/redater.h"

#include <algorithm>

#include "server/broker/produce/schedule.h"

namespace gantry::broker {
namespace {

constexpr std::size_t kRedatedPerRecord = 256;
constexpr std::int64_t kRedatingPauseMs = 1000;

void redate(RecordBuilder& builder, const record::Hold& hold,
            const LogTime::Correction& correction) {
  const std::int64_t byMs = correction.by_ms();
  const std::int64_t dueMs = std::max<std::int64_t>(hold.due_time_ms() + byMs, 1);
  const bool delayMoves = hold.has_delay_shift_ms() && hold.id() >= correction.from().first_hold();
  record::Hold* moved = nullptr;
  if (hold.kind() == record::Hold::HALF) {
    // Any check may have been put off by the wrong calendar, or since the step by the right one.
    const bool putOffSince = byMs > 0 && hold.due_time_ms() > correction.time_ms();
    moved = &postpone(builder, hold, putOffSince ? hold.due_time_ms() : dueMs);
  } else if (hold.kind() == record::Hold::TIMER && delayMoves) {
    moved = &postpone(builder, hold, dueMs);
  } else if (hold.kind() == record::Hold::RETRY &&
             hold.due_time_ms() >= hold.store_time_ms() - kClockStepMs) {
    // A retry that is due long before it was stored was timed by the right calendar, in a log that
    // stayed ahead of it.
    postpone(builder, hold, dueMs).set_store_time_ms(hold.store_time_ms() + byMs);
  }
  if (moved != nullptr && delayMoves) moved->set_delay_shift_ms(hold.delay_shift_ms() + byMs);
}

}  // namespace

Redater::Redater(const BrokerContext& context)
    : context_(context), alarm_(context.alarms, Timeline::kSteady, [this] { redateSome(); }) {}

bool Redater::poll() {
  if (context_.state.logTime().unfinished() == nullptr) return false;
  if (!alarm_.set() && !context_.journal.congested()) alarm_.armNow();
  return true;
}

void Redater::redateSome() {
  const LogTime::Correction& correction = *context_.state.logTime().unfinished();
  const Holds& all = context_.state.holds();
  const std::uint64_t from = correction.next_hold();
  // Of the holds from before the leap, only transactions are timed again and again.
  const bool older = from < correction.from().first_hold();
  const std::uint64_t end = older ? correction.from().first_hold() : correction.end_hold();
  const Holds::Page page =
      older ? all.transactions(from, kRedatedPerRecord) : all.byId(from, kRedatedPerRecord);
  RecordBuilder builder(context_.state);
  for (const record::Hold& hold : page.holds) {
    if (hold.id() < end) redate(builder, hold, correction);
  }
  builder.change.set_redated_holds(page.rest == HoldIndex::kEnd ? end
                                                                : std::min(end, page.rest.second));
  if (!context_.journal.checkRoom(Claim::kDecision, builder.change.ByteSizeLong())) {
    return alarm_.armNoLaterThan(context_.clock.steadyMs() + kRedatingPauseMs);
  }
  context_.journal.write(builder);
}

}  // namespace gantry::broker
