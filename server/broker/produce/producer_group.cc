#include "server/broker/produce/producer_group.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "server/base/logging.h"
#include "server/broker/produce/check_count.h"
#include "server/broker/produce/handle.h"

namespace gantry::broker {
namespace {
constexpr std::size_t kTransactionsPerRound = 256;
constexpr std::int64_t kBlockedChecksRetryMs = 250;
/// A check of a small message counts as this much, since it has a cost of its own.
constexpr std::size_t kLeastCheckBytes = 4096;
constexpr std::size_t kStepsPerCheck = 16;
constexpr std::size_t kProducersPerStep = 8;
constexpr std::size_t kBytesPerGroup = 1024;
constexpr std::size_t kBytesPerProducer = 1024;
/// A backlog's memory, with long names and a producer group of its own.
constexpr std::size_t kBytesPerBacklog = 2048;
}  // namespace

ProducerGroup::ProducerGroup(const BrokerContext& context, Totals& totals,
                             std::function<void()> whenUnused)
    : context_(context),
      checkBytes_(totals.checkBytes),
      producerMemory_(totals.producerBytes),
      backlogMemory_(totals.backlogBytes),
      whenUnused_(std::move(whenUnused)),
      alarm_(context.alarms, Timeline::kCalendar, [this] { serve(); }),
      retry_(context.alarms, Timeline::kSteady, [this] { serve(); }) {}

Enlistment ProducerGroup::enlist(Checker checker) {
  const auto member = checkers_.add(std::move(checker), checkIntervalMs(context_.options));
  wake();
  return {&*member, [this, member](void*) {
            checkers_.remove(member);
            wake();
          }};
}

void ProducerGroup::countMemory() {
  producerMemory_.set(producers() == 0 ? 0 : kBytesPerGroup + producers() * kBytesPerProducer);
  backlogMemory_.set(backlogs_.size() * kBytesPerBacklog);
}

void ProducerGroup::wake() {
  countMemory();
  passedSinceWake_ = 0;
  alarm_.armNow();
}

bool ProducerGroup::hasLiveSender(const record::Hold& half) const {
  const Topic* topic = context_.state.topic(half.topic());
  return topic != nullptr &&
         checkers_.senderOf({topic->def.name(), half.account(), half.producer()}) != nullptr;
}

void ProducerGroup::add(const record::Hold& half, Lane lane) {
  const Key key{half.topic(), half.account(), hasLiveSender(half) ? half.producer() : "", lane};
  backlogs_[key].push_back({half.id(), half.due_time_ms()});
  wake();
}

void ProducerGroup::clear() {
  backlogs_.clear();
  wake();
}

bool ProducerGroup::hear(RecordBuilder& builder, const record::Hold& half,
                         const v1::EndTransactionRequest& request) {
  const CheckPacer::Answer answer =
      checkers_.hear(half.id(), half.producer(), request, context_.clock.nowMs());
  for (const std::uint64_t hold : answer.unknown) countUnknown(context_, builder, hold);
  if (!backlogs_.empty()) wake();
  return answer.outstanding;
}

std::size_t ProducerGroup::waiting() const {
  std::size_t count = 0;
  for (const auto& [key, backlog] : backlogs_) count += backlog.size();
  return count;
}

bool ProducerGroup::awaitsAnswer() const {
  const auto matters = [&](std::uint64_t id) {
    const std::optional<record::Hold> hold = context_.state.holds().find(id);
    return hold && hold->kind() == record::Hold::HALF &&
           context_.state.topic(hold->topic()) != nullptr;
  };
  return std::ranges::any_of(checkers_.members(), [&](const Checkers::Member& member) {
    return !member.checker.silentWhenUnsure && member.pacer.awaitsAny(matters);
  });
}

void ProducerGroup::serve() {
  if (!sending_.empty()) return;
  if (backlogs_.empty() && producers() == 0) return std::exchange(whenUnused_, nullptr)();
  // A check waits while its commit would be refused, or the checks could run out.
  if (context_.journal.congested() || checkBytes_ >= kMaxCheckBytes ||
      !context_.journal.checkRoom(Claim::kDecision, 0)) {
    return retry_.armNoLaterThan(context_.clock.steadyMs() + kBlockedChecksRetryMs);
  }
  lapse();
  Round round{RecordBuilder(context_.state)};
  fill(round);
  context_.journal.write(round.builder);
  if (!round.questions.empty()) return send(std::move(round.questions), round.bytes);
  if (round.taken > 0) return wake();
  if (round.cutShort && passedSinceWake_ < backlogs_.size()) return alarm_.armNow();
  passedSinceWake_ = 0;

  for (const Checkers::Member& member : checkers_.members()) {
    alarm_.armNoLaterThan(member.pacer.nextLapseMs());
  }
  if (!backlogs_.empty() && producers() > 0) {
    retry_.armNoLaterThan(context_.clock.steadyMs() + kBlockedChecksRetryMs);
  }
}

void ProducerGroup::lapse() {
  RecordBuilder builder(context_.state);
  for (Checkers::Member& member : checkers_.members()) {
    if (const auto hold = member.pacer.lapse(context_.clock.nowMs()))
      countUnknown(context_, builder, *hold);
  }
  context_.journal.write(builder);
}

void ProducerGroup::fill(Round& round) {
  std::deque<Backlogs::iterator> turns;
  const auto next = backlogs_.upper_bound(lastServed_);
  for (auto backlog = next; backlog != backlogs_.end(); ++backlog) turns.push_back(backlog);
  for (auto backlog = backlogs_.begin(); backlog != next; ++backlog) turns.push_back(backlog);

  Slice& slice = context_.alarms.slice();
  while (!turns.empty() && round.taken < kTransactionsPerRound &&
         round.bytes < RecordBuilder::kFullBytes && !round.cutShort) {
    const Backlogs::iterator backlog = turns.front();
    turns.pop_front();
    const bool taken = take(backlog, round);
    // Without a live sender, any producer may have been looked at.
    const std::size_t looks = backlog->first.sender.empty() ? producers() / kProducersPerStep : 0;
    slice.spend(looks + (taken ? kStepsPerCheck : 1));
    round.cutShort = slice.spent();
    if (!taken) {
      ++passedSinceWake_;
      if (round.cutShort) lastServed_ = backlog->first;
      continue;
    }
    ++round.taken;
    lastServed_ = backlog->first;
    backlog->second.pop_front();
    if (backlog->second.empty()) {
      backlogs_.erase(backlog);
      countMemory();
    } else {
      turns.push_back(backlog);
    }
  }
}

bool ProducerGroup::take(Backlogs::iterator backlog, Round& round) {
  const Key& key = backlog->first;
  const Due due = backlog->second.front();
  const Topic* topic = context_.state.topic(key.topic);
  if (topic == nullptr) {
    round.builder.change.add_released_holds(due.hold);
    return true;
  }
  // Checks can go on for ever, so only the first may draw on the last of the disk.
  if (key.lane != Lane::kFirst && !context_.journal.hasRoom(Claim::kMove, 0)) return false;
  const std::vector<Checkers::Member*> chosen =
      checkers_.choose({topic->def.name(), key.account, key.sender, key.lane != Lane::kFirst});
  if (chosen.empty()) return false;
  const std::optional<record::Hold> half = context_.state.holds().find(due.hold);
  if (!half || half->kind() != record::Hold::HALF || half->due_time_ms() != due.timeMs) return true;
  if (key.sender.empty() && hasLiveSender(*half)) {  // The sender has come back meanwhile.
    add(*half, key.lane);
    return true;
  }

  postponeCheck(context_, round.builder, *half);
  // A message whose commit would not fit is passed over, so that smaller ones go on.
  if (!context_.journal.checkRoom(Claim::kDecision, half->size())) return true;
  round.bytes += std::max<std::size_t>(half->size(), kLeastCheckBytes);
  Question& question = round.questions.emplace_back(Question{*half});
  for (Checkers::Member* member : chosen) {
    member->pacer.ask(half->id(), half->size(), context_.clock.nowMs());
    question.recipients.push_back(member->checker.ask);
  }
  return true;
}

void ProducerGroup::send(std::vector<Question> questions, std::size_t bytes) {
  checkBytes_ += bytes;
  sending_ = std::move(questions);
  std::vector<store::Location> locations;
  locations.reserve(sending_.size());
  for (const Question& question : sending_) locations.push_back(locationOf(question.half));
  context_.journal.afterCommit([this, locations = std::move(locations), bytes] {
    context_.logReader.fetch(locations, [this, bytes] {
      for (const Question& question : sending_) deliver(question);
      sending_.clear();
      checkBytes_ -= bytes;
      wake();
    });
  });
}

void ProducerGroup::deliver(const Question& question) {
  const record::Hold& half = question.half;
  const Topic* topic = context_.state.topic(half.topic());
  if (topic == nullptr) return;
  Result<std::string> entry = context_.logReader.fetched(locationOf(half));
  if (!entry) {  // Retention may have moved it meanwhile.
    const std::optional<record::Hold> moved = context_.state.holds().find(half.id());
    if (!moved) return;
    entry = context_.logReader.fetched(locationOf(*moved));
  }
  if (!entry) {
    logError(fmt::format("a held message cannot be read: {}", entry.error().message()));
    for (Checkers::Member& member : checkers_.members()) member.pacer.withdraw(half.id());
    return;
  }
  v1::Check check;
  check.set_transaction_id(Handle::ofTransaction(half).text(context_));
  check.set_topic(topic->def.name());
  check.set_number(half.checks() + 1);
  auto batch = parseChecked<v1::StoredBatch>(*entry);
  v1::StoredMessage& stored = *check.mutable_message() = std::move(*batch.mutable_messages(0));
  stored.set_store_time_ms(half.store_time_ms());
  stored.mutable_origin()->set_transaction_id(check.transaction_id());
  for (const Reply<v1::Check>& ask : question.recipients) {
    ++context_.meters.totals.checks;
    ask(check);
  }
}

}  // namespace gantry::broker
