#include "server/broker/produce/transactions.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "server/base/logging.h"
#include "server/broker/produce/check_count.h"
#include "server/broker/produce/handle.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

using record::Hold;

constexpr std::size_t kHalvesPerTurn = 1024;
constexpr std::int64_t kHandOverPauseMs = 250;
constexpr std::size_t kStepsPerDecision = 16;
constexpr std::int64_t kMemoryWarningIntervalMs = 60'000;

bool isFinal(v1::Decision decision) {
  return decision == v1::DECISION_COMMIT || decision == v1::DECISION_ROLLBACK;
}

record::ExpiringFact::Outcome outcomeOf(const Hold& half, v1::Decision decision,
                                        std::string_view entry) {
  record::ExpiringFact::Outcome outcome;
  outcome.set_account(half.account());
  outcome.set_decision(decision);
  // Recalling a message that was rolled back reports its id.
  if (decision == v1::DECISION_ROLLBACK) {
    outcome.set_message_id(std::string(viewChecked(store::decodeEntry(entry).message).id));
  }
  return outcome;
}

/// A committed message keeps its dedup key for a whole window from now, however long it was
/// undecided, so that a sender who was told to try again finds it.
void renewDedupKey(const BrokerContext& context, RecordBuilder& builder, const Hold& half,
                   std::string_view entry) {
  const std::string_view dedupKey = viewChecked(store::decodeEntry(entry).message).dedupKey;
  if (dedupKey.empty()) return;
  std::string key = dedupFactKey(half.topic(), dedupKey);
  const std::optional<record::ExpiringFact> fact = context.state.facts().find(key);
  const std::optional<Hold> owner = fact ? findUndecided(context, fact->receipt()) : std::nullopt;
  if (!owner || owner->id() != half.id()) return;
  const std::int64_t windowMs = context.state.topic(half.topic())->def.settings().dedup_window_ms();
  *builder.remember(std::move(key), context.journal.timeMs() + windowMs).mutable_receipt() =
      fact->receipt();
}

}  // namespace

Transactions::Transactions(const BrokerContext& context)
    : context_(context),
      roomToDecide_(context.alarms, Timeline::kSteady,
                    [this] { endWaiting(context_.alarms.slice()); }),
      alarm_(context.alarms, Timeline::kCalendar, [this] { handOverDue(); }),
      rewind_(context.alarms, Timeline::kSteady, [this] { rewind(); }),
      pause_(context.alarms, Timeline::kSteady, [this] { handOverDue(); }),
      rolledBack_(context, Hold::ABANDONED,
                  [](RecordBuilder& builder, const Hold& hold, std::string_view) {
                    builder.change.add_released_holds(hold.id());
                  }) {}

void Transactions::poll() {
  // With the calendar set back, new transactions could fall due behind those handed over.
  if (context_.clock.nowMs() < handedOver_.first) rewind();
  // The waiting transactions of a deleted topic are dropped.
  if (std::exchange(topicsVersion_, context_.state.topicsVersion()) !=
      context_.state.topicsVersion()) {
    for (auto& [name, group] : groups_) {
      if (group.waiting() > 0) group.wake();
    }
  }
  if (!pause_.set()) alarm_.armNoLaterThan(context_.state.holds().nextHalf().first);
  rolledBack_.poll();
}

void Transactions::rewind() {
  for (auto& [name, group] : groups_) group.clear();
  handedOver_ = {};
  passedOver_ = false;
  rewind_.cancel();
  alarm_.armNow();
}

void Transactions::handOverDue() {
  if (context_.journal.congested() || !context_.journal.checkRoom(Claim::kDecision, 0)) {
    return pause_.armNoLaterThan(context_.clock.steadyMs() + kHandOverPauseMs);
  }
  using Lane = ProducerGroup::Lane;
  RecordBuilder builder(context_.state);
  const std::int64_t nowMs = context_.clock.nowMs();
  const std::vector<Hold> due =
      context_.journal.state().dueHalves(handedOver_, nowMs, kHalvesPerTurn);
  // `handedOver_` also moves past the places of decided transactions, or each turn would pass them
  // again.
  const Holds::Position next = context_.state.holds().nextHalf();
  handedOver_ = std::max(handedOver_, next.first <= nowMs ? next : Holds::Position{nowMs, 0});
  for (const Hold& half : due) {
    handedOver_ = std::max(handedOver_, {half.due_time_ms(), half.id() + 1});
    if (context_.state.topic(half.topic()) == nullptr) {
      builder.change.add_released_holds(half.id());
    } else if (!abandonIfExhausted(context_, builder, half)) {
      if (!hasRoomIn(half.producer_group())) {
        passedOver_ = true;
        warnOfMemory("Some checks come late");
        continue;
      }
      // Nothing is stored of a check that does not count, so this is a guess. It affects only
      // turns.
      const bool first = half.checks() == 0 && half.id() > newestHandedOver_;
      const Lane open = first ? Lane::kFirst : Lane::kRepeated;
      groupNamed(half.producer_group()).add(half, half.abandoned() ? Lane::kAbandoned : open);
      newestHandedOver_ = std::max(newestHandedOver_, half.id());
      ++handedOverSinceTally_;
    }
  }
  context_.journal.write(builder);
  // Only now, or a long schedule would be rewound before its end had had its turn.
  if (passedOver_ && next.first > nowMs) {
    rewind_.armNoLaterThan(context_.clock.steadyMs() + checkIntervalMs(context_.options));
  }
  dropDecided();
}

bool Transactions::hasRoomIn(const std::string& group) const {
  const auto known = groups_.find(group);
  const bool live = known != groups_.end() && known->second.producers() > 0;
  return totals_.backlogBytes < context_.options.maxProducerGroupBytes / (live ? 2 : 4);
}

void Transactions::warnOfMemory(std::string_view effect) {
  if (context_.clock.steadyMs() < nextWarningMs_) return;
  nextWarningMs_ = context_.clock.steadyMs() + kMemoryWarningIntervalMs;
  logWarning(fmt::format(
      "producer groups have used up a part of their {} MiB of memory. {}. Use fewer producers and "
      "producer groups, and decide what `gantry txn list` shows",
      context_.options.maxProducerGroupBytes >> 20, effect));
}

void Transactions::dropDecided() {
  const std::uint64_t allowance = context_.state.holds().total(Hold::HALF) + kHalvesPerTurn;
  if (handedOverSinceTally_ < allowance) return;
  handedOverSinceTally_ = 0;
  std::uint64_t waiting = 0;
  for (const auto& [name, group] : groups_) waiting += group.waiting();
  if (waiting > 2 * allowance) rewind();
}

ProducerGroup& Transactions::groupNamed(const std::string& name) {
  if (const auto known = groups_.find(name); known != groups_.end()) return known->second;
  const auto whenUnused = [this, name] { groups_.erase(name); };
  return groups_.try_emplace(name, context_, totals_, whenUnused).first->second;
}

Result<Enlistment> Transactions::enlist(Checker checker) {
  if (const std::uint64_t limit = context_.options.maxProducerGroupBytes / 2;
      totals_.producerBytes >= limit) {
    warnOfMemory("New producers are not asked about transactions");
    return Error(ErrorCode::kResourceExhausted,
                 fmt::format("the producers that answer checks have reached the broker's limit of "
                             "{} MiB. Stop some, or share one among threads",
                             limit >> 20));
  }
  ProducerGroup& group = groupNamed(checker.group);
  return group.enlist(std::move(checker));
}

void Transactions::addTo(IdleState& idleState) const {
  for (const auto& [name, group] : groups_) {
    idleState.clients += group.producers();
    if (group.producers() > 0) idleState.checkedGroups.insert(name);
    if (!group.awaitsAnswer()) continue;
    idleState.awaited =
        fmt::format("producer group {} has yet to answer a check", wire::quoted(name));
  }
}

std::optional<Status> Transactions::endOne(const v1::EndTransactionRequest& request,
                                           const Actor& actor) {
  const v1::Decision decision = request.decision();
  const auto unknown = [&] {
    return Error(ErrorCode::kNotFound, fmt::format("this broker knows no transaction {}",
                                                   wire::quoted(request.transaction_id())));
  };
  if (!v1::Decision_IsValid(decision)) return invalidArgument("the decision is not a known one");
  const auto handle =
      Handle::parse(context_, Handle::Purpose::kTransaction, request.transaction_id());
  Status current = handle ? handle->checkNotAhead(context_.state) : Status();
  if (!current) return current;
  const Topic* topic = handle ? context_.state.topic(handle->topic) : nullptr;
  if (topic == nullptr) return unknown();
  if (Status allowed = checkOwner(actor, topic->def.name()); !allowed) return allowed;
  if (!request.topic().empty() && request.topic() != topic->def.name()) return unknown();

  const std::optional<Hold> hold = handle->findHold(context_.state);
  if (hold && hold->kind() == Hold::HALF) {
    if (Status own = checkOwner(actor, topic->def.name(), hold->account()); !own) return own;
    return endUndecided(*hold, request);
  }

  const auto fact = context_.state.facts().find(outcomeFactKey(handle->hold));
  if (!fact) return unknown();
  if (Status own = checkOwner(actor, topic->def.name(), fact->outcome().account()); !own)
    return own;
  const v1::Decision first = fact->outcome().decision();
  if (!isFinal(decision) || first == decision) return Status();
  if (first != v1::DECISION_UNKNOWN) {
    return Error(ErrorCode::kConflict,
                 fmt::format("transaction {} was {} before, and the first decision stands",
                             wire::quoted(request.transaction_id()),
                             first == v1::DECISION_COMMIT ? "committed" : "rolled back"));
  }
  // The message was recalled before its transaction was decided.
  record::ExpiringFact::Outcome outcome = fact->outcome();
  outcome.set_decision(decision);
  RecordBuilder builder(context_.state);
  rememberOutcome(context_, builder, handle->hold, fact->expire_time_ms() - kOutcomeKeptMs,
                  outcome);
  context_.journal.write(builder);
  return Status();
}

void Transactions::end(const v1::EndTransactionRequest& request, Reply<v1::Done> reply,
                       const Actor& actor) {
  const bool now = waiting_.empty() && hasRoomToDecide();
  if (const std::optional<Status> ended = now ? endOne(request, actor) : std::nullopt) {
    return context_.answer(std::move(reply), *ended);
  }
  waiting_.emplace_back([this, request, reply = std::move(reply), actor] {
    const std::optional<Status> ended = endOne(request, actor);
    if (ended) context_.answer(reply, *ended);
    return ended.has_value();
  });
}

void Transactions::end(const v1::EndTransactionsRequest& request,
                       Reply<v1::EndTransactionsResponse> reply, const Actor& actor) {
  if (request.decisions_size() > wire::kMaxDecisions) {
    return context_.answer(std::move(reply), invalidArgument(fmt::format(
                                                 "a call ends at most {} transactions, not {}",
                                                 wire::kMaxDecisions, request.decisions_size())));
  }
  v1::EndTransactionsResponse response;
  if (waiting_.empty() && endSome(request, actor, response)) {
    return context_.answer(std::move(reply), std::move(response));
  }
  waiting_.emplace_back([this, request, reply = std::move(reply), actor, response]() mutable {
    if (!endSome(request, actor, response)) return false;
    context_.answer(std::move(reply), std::move(response));
    return true;
  });
}

bool Transactions::endSome(const v1::EndTransactionsRequest& request, const Actor& actor,
                           v1::EndTransactionsResponse& response) {
  while (response.results_size() < request.decisions_size()) {
    if (!hasRoomToDecide()) return false;
    const std::optional<Status> ended = endOne(request.decisions(response.results_size()), actor);
    if (!ended) return false;
    *response.add_results() = *ended ? v1::Done() : wire::refusal<v1::Done>(ended->error());
  }
  return true;
}

void Transactions::endWaiting(Slice& slice) {
  while (!waiting_.empty() && hasRoomToDecide()) {
    if (slice.spent()) return roomToDecide_.armNow();
    if (waiting_.front()()) waiting_.pop_front();
    slice.spend(kStepsPerDecision);
  }
}

std::optional<Status> Transactions::endUndecided(const Hold& half,
                                                 const v1::EndTransactionRequest& request) {
  std::optional<Result<std::string>> entry;
  if (isFinal(request.decision())) entry = context_.logReader.tryRead(locationOf(half));
  if (isFinal(request.decision()) && !entry) {
    fetching_ = true;
    context_.logReader.fetch({locationOf(half)}, [this] {
      fetching_ = false;
      Slice own(context_.clock);
      endWaiting(own);
    });
    return std::nullopt;
  }
  RecordBuilder builder(context_.state);
  const auto group = groups_.find(half.producer_group());
  const bool answersCheck = group != groups_.end() && group->second.hear(builder, half, request);
  Status ended;
  if (entry) {
    ended = *entry ? decide(builder, half, **entry, request.decision()) : entry->status();
  } else if (request.decision() == v1::DECISION_UNKNOWN) {
    const std::uint32_t number = request.check_number();
    if (number == 0 ? answersCheck : number == half.checks() + 1) {
      countUnknown(context_, builder, half.id());
    }
  }
  const bool decided = ended && isFinal(request.decision());
  context_.journal.write(builder);
  if (decided) {
    decidedBytes_ += half.size();
    context_.journal.afterCommit([this, bytes = half.size()] {
      decidedBytes_ -= bytes;
      if (!waiting_.empty()) roomToDecide_.armNow();
    });
  }
  return ended;
}

Status Transactions::decide(RecordBuilder& builder, const Hold& half, std::string_view entry,
                            v1::Decision decision) {
  if (decision == v1::DECISION_ROLLBACK) {
    builder.change.add_released_holds(half.id());
  } else if (deliveryTimeOf(half) > context_.clock.nowMs()) {
    Hold& timer = postpone(builder, half, deliveryTimeOf(half));
    timer.set_kind(Hold::TIMER);
    timer.clear_abandoned();
  } else {
    if (Status room = context_.journal.checkRoom(Claim::kDecision, entry.size()); !room)
      return room;
    publishHold(context_, builder, half, entry);
  }
  if (decision == v1::DECISION_COMMIT) renewDedupKey(context_, builder, half, entry);
  rememberOutcome(context_, builder, half.id(), mattersUntilMs(context_, half, entry),
                  outcomeOf(half, decision, entry));
  ++(decision == v1::DECISION_COMMIT ? context_.meters.totals.commits
                                     : context_.meters.totals.rollbacks);
  return {};
}

}  // namespace gantry::broker
