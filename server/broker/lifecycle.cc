#include "server/broker/lifecycle.h"

#include <algorithm>
#include <utility>

#include "server/base/logging.h"
#include "server/broker/journal/damage_advice.h"

namespace gantry::broker {

void Lifecycle::run(Urgency urgency, std::function<void()> work, std::function<void()> then) {
  environment.background.run(urgency, std::move(work),
                             [this, started = interruptions, then = std::move(then)] {
                               if (started == interruptions) then();
                             });
}

Status Lifecycle::openStorage(const std::optional<LogCut>& cut) {
  const auto renew = [this]() -> StorageEngine& {
    engine.reset();  // Its files are closed before they are changed.
    engine = std::make_unique<StorageEngine>(options, environment, alarms, meters);
    logReader.emplace(engine->journal, *this);
    context = std::make_unique<BrokerContext>(
        BrokerContext{options, environment.clock, *this, alarms, engine->journal,
                      engine->storage.state, *logReader, readReplica, meters, oldest});
    return *engine;
  };
  const auto noteDamagedViews = [this] {
    const bool damaged = engine && engine->storage.viewsDamaged();
    if (damaged) logWarning(engine->storage.health().error().message());
    return damaged;
  };
  const bool distrustViews = noteDamagedViews();
  Status opened = renew().open(cut, distrustViews);
  if (!opened && noteDamagedViews()) opened = renew().open(std::nullopt, /*distrustViews=*/true);
  if (!engine->storage.logDamaged()) return opened;
  if (!mayBeBlank) return refusalToStart(opened.error(), options.dataDirectory);
  renew().openBlank(opened.error());
  return {};
}

bool Lifecycle::keepTime() {
  const bool corrected = engine->journal.keepTime();
  const std::int64_t loggedMs = engine->journal.state().timeMs();
  if (loggedMs - clock.nowMs() <= kClockStepMs || !clock.sinceBoot()) return corrected;
  // The last record may be old, and a former slave knows the step from its master's calendar.
  const std::int64_t stepMs = std::min(clock.nowMs() - loggedMs, -clock.behindMs());
  if (!clock.doubting()) clock.compare(loggedMs, "the commit log");
  return engine->journal.noteStepBack(stepMs) || corrected;
}

void Lifecycle::interrupt() {
  // First, so that no member is blamed for the end of its stream.
  if (parts->consumers) parts->consumers->dismiss(refusal());
  dropCalls();
  engine->journal.setWriting(Journal::Writing::kNothing);
  ++interruptions;
  parts.reset();
}

void Lifecycle::build() {
  parts = std::make_unique<BrokerParts>(*context);
  engine->committer.watch([this](std::uint32_t topic, std::uint32_t queue) {
    if (parts->consumers) parts->consumers->wake(topic, queue);
    parts->reader.wake(topic, queue);
  });
  if (mode == ServingMode::kReplica) return;
  if (mode == ServingMode::kMasterless) {
    return engine->journal.setWriting(Journal::Writing::kToMemory);
  }
  engine->journal.setWriting(Journal::Writing::kToLog);
  parts->writers = std::make_unique<BrokerParts::Writers>(*context, *parts, random_());
  engine->journal.raiseFormat();
  keepTime();
  consumers();
}

Consumers& Lifecycle::consumers() {
  if (!parts->consumers) {
    Retention::expireMissing(*context);
    parts->consumers = std::make_unique<Consumers>(*context, parts->catalog, random_());
  }
  return *parts->consumers;
}

void Lifecycle::checkClock() {
  // A master that drains or is stalled could not log a step, so it keeps its calendar meanwhile.
  const bool stalled = engine->committer.leading() && !parts->writers;
  if (stalled || mode == ServingMode::kDrainingMaster) return;
  clock.check();
  if (parts->writers && keepTime()) {
    // The parts have their own copies of the deadlines that have moved.
    interrupt();
    build();
  }
}

std::int64_t Lifecycle::poll() {
  if (!engine->storage.health()) return kNever;
  reopening = false;
  checkClock();
  Journal& journal = engine->journal;
  BrokerParts::Writers* writers =
      mode == ServingMode::kDrainingMaster ? nullptr : parts->writers.get();
  const auto pollHolds = [writers] {
    if (writers == nullptr || writers->redater.poll()) return;
    writers->timers.poll();
    writers->transactions.poll();
  };
  pollHolds();  // Before waiting sends use up the room, so that they cannot starve what is due.
  while (!parts->awaitingRoom.empty() && !journal.congested()) {
    const std::function<void()> then = std::move(parts->awaitingRoom.front());
    parts->awaitingRoom.pop_front();
    then();
  }
  engine->poll();  // The disk starts before deliveries are prepared.
  alarms.fireDue();
  pollHolds();
  if (writers != nullptr) {
    journal.raiseFormat();
    writers->retention.poll();
  }
  if (!parts->awaitingIdle.empty() && alarms.nextCalendarMs() > clock.nowMs() &&
      !journal.congested() && (writers == nullptr || !writers->retention.working()) &&
      !engine->checkpointer.busy() && !busy()) {
    for (auto& then : std::exchange(parts->awaitingIdle, {})) journal.afterCommit(std::move(then));
  }
  engine->poll();
  return alarms.msUntilNext();
}

}  // namespace gantry::broker
