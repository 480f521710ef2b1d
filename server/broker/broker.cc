#include "server/broker/broker.h"

#include <algorithm>
#include <utility>

#include "server/base/logging.h"
#include "server/broker/admin/metrics_snapshot.h"
#include "server/broker/broker_parts.h"
#include "server/broker/journal/damage_advice.h"

namespace gantry::broker {

Status Broker::Base::openJournal(const std::optional<LogCut>& cut) {
  const auto renew = [this]() -> Journal& {
    journal.reset();  // Its files are closed before they are changed.
    journal = std::make_unique<Journal>(options, environment, alarms, meters);
    context = std::make_unique<BrokerContext>(BrokerContext{options, environment.clock, *this,
                                                            alarms, *journal, journal->state(),
                                                            readReplica, meters, oldest});
    return *journal;
  };
  const auto noteDamagedViews = [this] {
    const bool damaged = journal && journal->viewsDamaged();
    if (damaged) logWarning(journal->health().error().message());
    return damaged;
  };
  const bool distrustViews = noteDamagedViews();
  Status opened = renew().open(cut, distrustViews);
  if (!opened && noteDamagedViews()) opened = renew().open(std::nullopt, /*distrustViews=*/true);
  if (!journal->refusedAsDamaged()) return opened;
  if (!mayBeBlank) return refusalToStart(opened.error(), options.dataDirectory);
  renew().openBlank(opened.error());
  return {};
}

bool Broker::Base::keepTime() {
  const bool corrected = journal->keepTime();
  const std::int64_t loggedMs = journal->state().timeMs();
  if (loggedMs - clock.nowMs() <= kClockStepMs || !clock.sinceBoot()) return corrected;
  // The last record may be old, and a former slave knows the step from its master's calendar.
  const std::int64_t stepMs = std::min(clock.nowMs() - loggedMs, -clock.behindMs());
  if (!clock.doubting()) clock.compare(loggedMs, "the commit log");
  return journal->noteStepBack(stepMs) || corrected;
}

Result<std::unique_ptr<Broker>> Broker::open(Options options, Environment environment) {
  return recover(std::make_unique<Base>(std::move(options), environment));
}

Result<std::unique_ptr<Broker>> Broker::openReplica(Options options, Environment environment) {
  auto base = std::make_unique<Base>(std::move(options), environment);
  base->mayBeBlank = true;
  return recover(std::move(base));
}

Result<std::unique_ptr<Broker>> Broker::recover(std::unique_ptr<Base> base) {
  if (Status opened = base->openJournal(std::nullopt); !opened) return opened.error();
  const record::ClockReading& logged = base->journal->state().logTime().reading();
  base->clock.resume({.bootId = logged.boot_id(), .leadMs = logged.lead_ms()});
  return std::unique_ptr<Broker>(new Broker(std::move(base)));
}

Broker::Broker(std::unique_ptr<Base> base) : base_(std::move(base)) { build(); }

Broker::~Broker() = default;

Journal& Broker::journal() { return *base_->journal; }
ServingMode Broker::mode() const { return base_->mode; }

void Broker::setMode(ServingMode mode, std::string why) {
  const ServingMode before = std::exchange(base_->mode, mode);
  base_->why = std::move(why);
  if (mode == before) return;
  const bool staysMaster =
      parts_->writers && (mode == ServingMode::kMaster || mode == ServingMode::kDrainingMaster);
  if (!staysMaster) {
    interrupt();
    build();
  } else if (mode == ServingMode::kDrainingMaster) {
    parts_->consumers->dismiss(refusal());
  }
}

void Broker::whenInterrupted(std::function<void()> dropCalls) {
  base_->dropCalls = std::move(dropCalls);
}

void Broker::interrupt() {
  // First, so that no member is blamed for the end of its stream.
  if (parts_->consumers) parts_->consumers->dismiss(refusal());
  base_->dropCalls();
  base_->journal->setWriting(Journal::Writing::kNothing);
  ++base_->interruptions;
  parts_.reset();
}

void Broker::build() {
  const BrokerContext& context = *base_->context;
  parts_ = std::make_unique<Parts>(context);
  context.journal.watch([this](std::uint32_t topic, std::uint32_t queue) {
    if (parts_->consumers) parts_->consumers->wake(topic, queue);
    parts_->reader.wake(topic, queue);
  });
  if (base_->mode == ServingMode::kReplica) return;
  if (base_->mode == ServingMode::kMasterless) {
    context.journal.setWriting(Journal::Writing::kToMemory);
    return;
  }
  context.journal.setWriting(Journal::Writing::kToLog);
  parts_->writers = std::make_unique<Parts::Writers>(context, *parts_, base_->random());
  context.journal.raiseFormat();
  base_->keepTime();
  consumers();
}

Consumers& Broker::consumers() {
  if (!parts_->consumers) {
    Retention::expireMissing(*base_->context);
    parts_->consumers =
        std::make_unique<Consumers>(*base_->context, parts_->catalog, base_->random());
  }
  return *parts_->consumers;
}

bool Broker::reopen(const std::optional<LogCut>& cut) {
  base_->reopening = true;  // New reads would keep the disk busy.
  if (!base_->journal->resting()) return false;
  interrupt();
  // Either failure shows in health().
  if (base_->journal->close(/*save=*/false) || base_->journal->viewsDamaged()) {
    static_cast<void>(base_->openJournal(cut));
  }
  build();
  base_->reopening = false;
  return true;
}

void Broker::redirectReads(std::string address, std::uint64_t logEnd) {
  base_->readReplica = {std::move(address), store::LogOffset{logEnd}};
}

void Broker::checkClock() {
  // A master that drains or is stalled could not log a step, so it keeps its calendar meanwhile.
  const bool stalled = base_->journal->leading() && !parts_->writers;
  if (stalled || base_->mode == ServingMode::kDrainingMaster) return;
  base_->clock.check();
  if (parts_->writers && base_->keepTime()) {
    // The parts have their own copies of the deadlines that have moved.
    interrupt();
    build();
  }
}

void Broker::compareClock(std::int64_t mastersTimeMs) {
  if (mastersTimeMs > 0) base_->clock.compare(mastersTimeMs, "the master's clock");
}

std::int64_t Broker::poll() {
  if (!health()) return kNever;
  base_->reopening = false;
  checkClock();
  Journal& journal = *base_->journal;
  Parts::Writers* writers =
      base_->mode == ServingMode::kDrainingMaster ? nullptr : parts_->writers.get();
  const auto pollHolds = [writers] {
    if (writers == nullptr || writers->redater.poll()) return;
    writers->timers.poll();
    writers->transactions.poll();
  };
  pollHolds();  // Before waiting sends use up the room, so that they cannot starve what is due.
  while (!parts_->awaitingRoom.empty() && !journal.congested()) {
    const std::function<void()> then = std::move(parts_->awaitingRoom.front());
    parts_->awaitingRoom.pop_front();
    then();
  }
  journal.poll();  // The disk starts before deliveries are prepared.
  base_->alarms.fireDue();
  pollHolds();
  if (writers != nullptr) {
    journal.raiseFormat();
    writers->retention.poll();
  }
  if (!parts_->awaitingIdle.empty() && base_->alarms.nextCalendarMs() > nowMs() &&
      !journal.congested() && (writers == nullptr || !writers->retention.working()) &&
      !journal.checkpointing() && !base_->busy()) {
    for (auto& then : std::exchange(parts_->awaitingIdle, {})) journal.afterCommit(std::move(then));
  }
  journal.poll();
  return base_->alarms.msUntilNext();
}

const Status& Broker::health() const { return base_->journal->health(); }
const Options& Broker::options() const { return base_->options; }
std::int64_t Broker::nowMs() const { return base_->context->clock.nowMs(); }
std::int64_t Broker::lastRecordTimeMs() const { return base_->context->state.timeMs(); }
AlarmQueue& Broker::alarms() { return base_->alarms; }
std::int64_t Broker::steadyMs() const { return base_->context->clock.steadyMs(); }

const v1::TopicSettings* Broker::topicSettings(std::string_view topic) const {
  const Topic* found = base_->context->state.topic(topic);
  return found == nullptr ? nullptr : &found->def.settings();
}

const v1::GroupSettings* Broker::groupSettings(std::string_view group) const {
  const Group* found = base_->context->state.group(group);
  return found == nullptr ? nullptr : &base_->context->state.owner(*found).def.settings();
}

bool Broker::hasConsumed(std::string_view group, std::string_view topic) const {
  const Group* consumer = base_->context->state.group(group);
  const Topic* consumed = base_->context->state.topic(topic);
  return consumer != nullptr && consumed != nullptr &&
         consumer->subscriptions.contains(consumed->def.id());
}

bool Broker::consumesInOrder(std::string_view group, std::string_view topic) const {
  const State& state = base_->context->state;
  return hasConsumed(group, topic) &&
         state.group(group)->subscriptions.at(state.topic(topic)->def.id()).def.order() !=
             v1::ORDER_NONE;
}

bool Broker::hasExpiredMessages(std::string_view topic) const {
  const Topic* found = base_->context->state.topic(topic);
  return found != nullptr && std::ranges::any_of(found->queues, [](const QueueIndex& queue) {
           return queue.first() > 0;
         });
}

std::uint64_t Broker::topicsVersion() const {
  return (base_->interruptions << 40) + base_->context->state.topicsVersion();
}

void Broker::forEachTopic(const std::function<void(const std::string&, const v1::TopicSettings&,
                                                   std::uint32_t)>& visit) const {
  for (const auto& [id, topic] : base_->context->state.topics()) {
    visit(topic.def.name(), topic.def.settings(), topic.def.initial_queues());
  }
}

bool Broker::advance(MetricsSnapshot& survey) {
  return survey.advance(*base_->context, parts_->writers ? parts_->consumers.get() : nullptr);
}

bool Broker::readyForSends() const {
  return !parts_->writers || (parts_->awaitingRoom.empty() && !base_->journal->congested());
}

void Broker::whenReadyForSends(std::function<void()> then) {
  if (readyForSends()) {
    then();
  } else {
    parts_->awaitingRoom.push_back(std::move(then));
  }
}

void Broker::afterAnswers(std::function<void()> then) {
  base_->journal->afterCommit(std::move(then));
}

void Broker::whenIdle(std::function<void()> then) {
  parts_->awaitingIdle.push_back(std::move(then));
}

IdleState Broker::idleState() const {
  IdleState idleState{.nextDueMs = base_->alarms.nextCalendarMs(),
                      .committed = base_->journal->committed()};
  if (parts_->consumers) parts_->consumers->addTo(idleState);
  if (parts_->writers) parts_->writers->transactions.addTo(idleState);
  return idleState;
}

void Broker::refuseSends(std::optional<Error> refusal) { base_->sendRefusal = std::move(refusal); }

Status Broker::close() { return base_->journal->close(/*save=*/true); }

}  // namespace gantry::broker
