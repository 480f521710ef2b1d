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

record::Memo::Outcome outcomeOf(const Hold& half, v1::Decision decision, std::string_view entry) {
  record::Memo::Outcome outcome;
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
void renewDedupKey(const Core& core, Draft& draft, const Hold& half, std::string_view entry) {
  const std::string_view dedupKey = viewChecked(store::decodeEntry(entry).message).dedupKey;
  if (dedupKey.empty()) return;
  std::string key = dedupMemoKey(half.topic(), dedupKey);
  const std::optional<record::Memo> memo = core.state.memos().find(key);
  const std::optional<Hold> owner = memo ? findUndecided(core, memo->receipt()) : std::nullopt;
  if (!owner || owner->id() != half.id()) return;
  const std::int64_t windowMs = core.state.topic(half.topic())->def.settings().dedup_window_ms();
  *draft.remember(std::move(key), core.journal.timeMs() + windowMs).mutable_receipt() =
      memo->receipt();
}

}  // namespace

Transactions::Transactions(const Core& core)
    : core_(core),
      roomToDecide_(core.agenda, Timeline::kSteady, [this] { endWaiting(); }),
      alarm_(core.agenda, Timeline::kCalendar, [this] { handOverDue(); }),
      rewind_(core.agenda, Timeline::kSteady, [this] { rewind(); }),
      pause_(core.agenda, Timeline::kSteady, [this] { handOverDue(); }),
      rolledBack_(core, Hold::ABANDONED, [](Draft& draft, const Hold& hold, std::string_view) {
        draft.change.add_released_holds(hold.id());
      }) {}

void Transactions::poll() {
  // With the calendar set back, new transactions could fall due behind those handed over.
  if (core_.clock.nowMs() < handedOver_.first) rewind();
  // Those of a deleted topic are dropped.
  if (std::exchange(topicsVersion_, core_.state.topicsVersion()) != core_.state.topicsVersion()) {
    for (auto& [name, group] : groups_) {
      if (group.waiting() > 0) group.wake();
    }
  }
  if (!pause_.set()) alarm_.ringBy(core_.state.holds().nextHalf().first);
  rolledBack_.poll();
}

void Transactions::rewind() {
  for (auto& [name, group] : groups_) group.clear();
  handedOver_ = {};
  passedOver_ = false;
  rewind_.cancel();
  alarm_.ringSoon();
}

void Transactions::handOverDue() {
  if (core_.journal.congested() || !core_.journal.checkRoom(Claim::kDecision, 0)) {
    pause_.ringBy(core_.clock.steadyMs() + kHandOverPauseMs);
    return;
  }
  using Lane = ProducerGroup::Lane;
  Draft draft(core_.state);
  const std::int64_t nowMs = core_.clock.nowMs();
  const std::vector<Hold> due = core_.journal.state().dueHalves(handedOver_, nowMs, kHalvesPerTurn);
  // It also moves past the places of decided transactions, or each turn would pass them again.
  const Holds::Position next = core_.state.holds().nextHalf();
  handedOver_ = std::max(handedOver_, next.first <= nowMs ? next : Holds::Position{nowMs, 0});
  for (const Hold& half : due) {
    handedOver_ = std::max(handedOver_, {half.due_time_ms(), half.id() + 1});
    if (core_.state.topic(half.topic()) == nullptr) {
      draft.change.add_released_holds(half.id());
    } else if (!abandonIfExhausted(core_, draft, half)) {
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
  core_.journal.write(draft);
  // Only now, or a long schedule would be rewound before its end had had its turn.
  if (passedOver_ && next.first > nowMs) {
    rewind_.ringBy(core_.clock.steadyMs() + checkIntervalMs(core_.options));
  }
  dropDecided();
}

bool Transactions::hasRoomIn(const std::string& group) const {
  const auto known = groups_.find(group);
  const bool live = known != groups_.end() && known->second.producers() > 0;
  return totals_.backlogBytes < core_.options.maxProducerGroupBytes / (live ? 2 : 4);
}

void Transactions::warnOfMemory(std::string_view effect) {
  if (core_.clock.steadyMs() < nextWarningMs_) return;
  nextWarningMs_ = core_.clock.steadyMs() + kMemoryWarningIntervalMs;
  logWarning(fmt::format(
      "producer groups have used up a part of their {} MiB of memory. {}. Use fewer producers and "
      "producer groups, and decide what `gantry txn list` shows",
      core_.options.maxProducerGroupBytes >> 20, effect));
}

void Transactions::dropDecided() {
  const std::uint64_t allowance = core_.state.holds().total(Hold::HALF) + kHalvesPerTurn;
  if (handedOverSinceTally_ < allowance) return;
  handedOverSinceTally_ = 0;
  std::uint64_t waiting = 0;
  for (const auto& [name, group] : groups_) waiting += group.waiting();
  if (waiting > 2 * allowance) rewind();
}

ProducerGroup& Transactions::groupNamed(const std::string& name) {
  if (const auto known = groups_.find(name); known != groups_.end()) return known->second;
  const auto whenUnused = [this, name] { groups_.erase(name); };
  return groups_.try_emplace(name, core_, totals_, whenUnused).first->second;
}

Result<Enlistment> Transactions::enlist(Checker checker) {
  if (const std::uint64_t limit = core_.options.maxProducerGroupBytes / 2;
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

void Transactions::addTo(Outlook& outlook) const {
  for (const auto& [name, group] : groups_) {
    outlook.clients += group.producers();
    if (group.producers() > 0) outlook.checkedGroups.insert(name);
    if (!group.awaitsAnswer()) continue;
    outlook.awaited =
        fmt::format("producer group {} has yet to answer a check", wire::quoted(name));
  }
}

Status Transactions::endOne(const v1::EndTransactionRequest& request, const Actor& actor) {
  const v1::Decision decision = request.decision();
  const auto unknown = [&] {
    return Error(ErrorCode::kNotFound, fmt::format("this broker knows no transaction {}",
                                                   wire::quoted(request.transaction_id())));
  };
  if (!v1::Decision_IsValid(decision)) return invalidArgument("the decision is not a known one");
  const auto handle = Handle::parse(core_, Handle::Purpose::kTransaction, request.transaction_id());
  if (Status current = handle ? handle->checkNotAhead(core_.state) : Status(); !current) {
    return current;
  }
  const Topic* topic = handle ? core_.state.topic(handle->topic) : nullptr;
  if (!handle || topic == nullptr) return unknown();
  if (Status allowed = checkOwner(actor, topic->def.name()); !allowed) return allowed;
  if (!request.topic().empty() && request.topic() != topic->def.name()) return unknown();

  const std::optional<Hold> hold = handle->findHold(core_.state);
  if (hold && hold->kind() == Hold::HALF) {
    if (Status own = checkOwner(actor, topic->def.name(), hold->account()); !own) return own;
    return endUndecided(*hold, request);
  }

  const std::optional<record::Memo> memo = core_.state.memos().find(outcomeMemoKey(handle->hold));
  if (!memo) return unknown();
  if (Status own = checkOwner(actor, topic->def.name(), memo->outcome().account()); !own)
    return own;
  const v1::Decision first = memo->outcome().decision();
  if (!isFinal(decision) || first == decision) return {};
  if (first != v1::DECISION_UNKNOWN) {
    return Error(ErrorCode::kConflict,
                 fmt::format("transaction {} was {} before, and the first decision stands",
                             wire::quoted(request.transaction_id()),
                             first == v1::DECISION_COMMIT ? "committed" : "rolled back"));
  }
  // The message was recalled before its transaction was decided.
  record::Memo::Outcome outcome = memo->outcome();
  outcome.set_decision(decision);
  Draft draft(core_.state);
  rememberOutcome(core_, draft, handle->hold, memo->expire_time_ms() - kOutcomeKeptMs, outcome);
  core_.journal.write(draft);
  return {};
}

void Transactions::end(const v1::EndTransactionRequest& request, Reply<v1::Done> reply,
                       const Actor& actor) {
  if (waiting_.empty() && hasRoomToDecide()) {
    return core_.answer(std::move(reply), endOne(request, actor));
  }
  waiting_.emplace_back([this, request, reply = std::move(reply), actor] {
    core_.answer(reply, endOne(request, actor));
    return true;
  });
}

void Transactions::end(const v1::EndTransactionsRequest& request,
                       Reply<v1::EndTransactionsResponse> reply, const Actor& actor) {
  using Response = v1::EndTransactionsResponse;
  if (request.decisions_size() > wire::kMaxDecisions) {
    return core_.answer<Response>(
        std::move(reply),
        invalidArgument(fmt::format("a call ends at most {} transactions, not {}",
                                    wire::kMaxDecisions, request.decisions_size())));
  }
  Response response;
  if (waiting_.empty() && endSome(request, actor, response)) {
    return core_.answer<Response>(std::move(reply), std::move(response));
  }
  waiting_.emplace_back([this, request, reply = std::move(reply), actor, response]() mutable {
    if (!endSome(request, actor, response)) return false;
    core_.answer<Response>(std::move(reply), std::move(response));
    return true;
  });
}

bool Transactions::endSome(const v1::EndTransactionsRequest& request, const Actor& actor,
                           v1::EndTransactionsResponse& response) {
  while (response.results_size() < request.decisions_size()) {
    if (!hasRoomToDecide()) return false;
    const Status ended = endOne(request.decisions(response.results_size()), actor);
    *response.add_results() = ended ? v1::Done() : wire::refusal<v1::Done>(ended.error());
  }
  return true;
}

void Transactions::endWaiting() {
  Slice& slice = core_.agenda.slice();
  while (!waiting_.empty() && hasRoomToDecide()) {
    if (slice.spent()) return roomToDecide_.ringSoon();
    if (waiting_.front()()) waiting_.pop_front();
    slice.spend(kStepsPerDecision);
  }
}

Status Transactions::endUndecided(const Hold& half, const v1::EndTransactionRequest& request) {
  Draft draft(core_.state);
  const auto group = groups_.find(half.producer_group());
  const bool answersCheck = group != groups_.end() && group->second.hear(draft, half, request);
  Status ended;
  if (isFinal(request.decision())) {
    ended = decide(draft, half, request.decision());
  } else if (request.decision() == v1::DECISION_UNKNOWN) {
    const std::uint32_t number = request.check_number();
    if (number == 0 ? answersCheck : number == half.checks() + 1) {
      countUnknown(core_, draft, half.id());
    }
  }
  const bool decided = ended && isFinal(request.decision());
  core_.journal.write(draft);
  if (decided) {
    decidedBytes_ += half.size();
    core_.journal.afterCommit([this, bytes = half.size()] {
      decidedBytes_ -= bytes;
      if (!waiting_.empty()) roomToDecide_.ringSoon();
    });
  }
  return ended;
}

Status Transactions::decide(Draft& draft, const Hold& half, v1::Decision decision) {
  Result<std::string> read = core_.read(locationOf(half));
  if (!read) return read.error();
  const std::string_view entry = draft.keep(std::move(*read));
  if (decision == v1::DECISION_ROLLBACK) {
    draft.change.add_released_holds(half.id());
  } else if (deliveryTimeOf(half) > core_.clock.nowMs()) {
    Hold& timer = postpone(draft, half, deliveryTimeOf(half));
    timer.set_kind(Hold::TIMER);
    timer.clear_abandoned();
  } else {
    if (Status room = core_.journal.checkRoom(Claim::kDecision, entry.size()); !room) return room;
    publishHold(core_, draft, half, entry);
  }
  if (decision == v1::DECISION_COMMIT) renewDedupKey(core_, draft, half, entry);
  rememberOutcome(core_, draft, half.id(), mattersUntilMs(core_, half, entry),
                  outcomeOf(half, decision, entry));
  ++(decision == v1::DECISION_COMMIT ? core_.meters.totals.commits : core_.meters.totals.rollbacks);
  return {};
}

}  // namespace gantry::broker
