#include "server/broker/produce/timers.h"

#include <fmt/core.h>

#include <functional>

#include "server/broker/produce/handle.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

/// Retention has forgotten nothing about this hold or later ones. It forgets an expired segment's
/// facts before it trims the segment.
std::uint64_t firstRememberedHold(const BrokerContext& context) {
  const auto& segments = context.state.segments();
  const bool expired =
      segments.size() > 1 && segments.front().last_time_ms() + context.options.retention.count() <=
                                 context.journal.timeMs();
  return segments[expired ? 1 : 0].first_hold();
}

void fireTimer(const BrokerContext& context, RecordBuilder& builder, const record::Hold& timer,
               std::string_view entry) {
  // A timer that was sent with a time in the past is late only from then on.
  const std::chrono::milliseconds due(std::max(timer.due_time_ms(), timer.store_time_ms()));
  context.meters.totals.timerLateness.add(
      std::max(context.clock.calendar() - due, std::chrono::microseconds::zero()));
  publishHold(context, builder, timer, entry);
}

}  // namespace

Timers::Timers(const BrokerContext& context, const Catalog& catalog)
    : context_(context),
      catalog_(catalog),
      timers_(context, record::Hold::TIMER, std::bind_front(fireTimer, std::cref(context))),
      retries_(context, record::Hold::RETRY, std::bind_front(publishHold, std::cref(context))) {}

void Timers::poll() {
  timers_.poll();
  retries_.poll();
}

void Timers::recall(const v1::RecallRequest& request, Reply<v1::RecallResponse> reply,
                    const Actor& actor) {
  std::optional<store::Location> onDisk;
  Result<v1::RecallResponse> response = tryRecall(request, actor, onDisk);
  if (!onDisk) return context_.answer(std::move(reply), std::move(response));
  context_.logReader.fetch({*onDisk}, [=, this] { recall(request, reply, actor); });
}

Result<v1::RecallResponse> Timers::tryRecall(const v1::RecallRequest& request, const Actor& actor,
                                             std::optional<store::Location>& onDisk) {
  if (Status allowed = checkOwner(actor, request.topic()); !allowed) return allowed.error();
  const auto handle = Handle::parse(context_, Handle::Purpose::kRecall, request.recall_handle());
  const Status current = handle ? handle->checkNotAhead(context_.state) : Status();
  if (!current) return current.error();
  const Result<const Topic*> topic = catalog_.findTopic(request.topic());
  if (!topic) return topic.error();
  if (!handle || handle->topic != (*topic)->def.id()) {
    return Error(
        ErrorCode::kNotFound,
        fmt::format("{} is not a recall handle of topic {} on this broker. The send returned "
                    "one, and `gantry timer list` shows it",
                    wire::quoted(request.recall_handle()), wire::quoted(request.topic())));
  }
  const std::optional<record::Hold> hold = handle->findHold(context_.state);
  std::optional<record::ExpiringFact::Outcome> outcome = handle->findOutcome(context_.state);
  if (hold || outcome) {
    const Status own =
        checkOwner(actor, request.topic(), hold ? hold->account() : outcome->account());
    if (!own) return own.error();
  }
  if (hold && hold->kind() != record::Hold::ABANDONED) {
    const std::optional<Result<std::string>> read = context_.logReader.tryRead(locationOf(*hold));
    if (!read) {
      onDisk = locationOf(*hold);
      return v1::RecallResponse();
    }
    const Result<std::string>& entry = *read;
    if (!entry) return entry.error();
    if (!outcome) outcome.emplace();
    outcome->set_recalled(true);
    outcome->set_account(hold->account());
    outcome->set_message_id(std::string(viewChecked(store::decodeEntry(*entry).message).id));
    RecordBuilder builder(context_.state);
    builder.change.add_released_holds(hold->id());
    rememberOutcome(context_, builder, hold->id(), mattersUntilMs(context_, *hold, *entry),
                    *outcome);
    context_.journal.write(builder);
  }

  v1::RecallResponse response;
  if (outcome) {
    response.set_recalled(outcome->recalled() || outcome->decision() == v1::DECISION_ROLLBACK);
    response.set_message_id(outcome->message_id());
  } else if (handle->timeMs + kOutcomeKeptMs <= context_.journal.timeMs() &&
             handle->hold < firstRememberedHold(context_)) {
    return Error(ErrorCode::kNotFound,
                 "the message fell due so long ago that the broker no longer knows whether it was "
                 "delivered or recalled");
  }
  return response;
}

}  // namespace gantry::broker
