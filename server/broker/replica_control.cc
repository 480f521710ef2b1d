#include "server/broker/replica_control.h"

#include <utility>

#include "server/broker/lifecycle.h"

namespace gantry::broker {

ReplicatedLog& ReplicaControl::log() const { return lifecycle_.engine->replicatedLog; }
ServingMode ReplicaControl::mode() const { return lifecycle_.mode; }

void ReplicaControl::setMode(ServingMode mode, std::string why) {
  const ServingMode before = std::exchange(lifecycle_.mode, mode);
  lifecycle_.why = std::move(why);
  if (mode == before) return;
  const bool staysMaster = lifecycle_.parts->writers &&
                           (mode == ServingMode::kMaster || mode == ServingMode::kDrainingMaster);
  if (!staysMaster) {
    lifecycle_.interrupt();
    lifecycle_.build();
  } else if (mode == ServingMode::kDrainingMaster) {
    lifecycle_.parts->consumers->dismiss(lifecycle_.refusal());
  }
}

void ReplicaControl::whenInterrupted(std::function<void()> dropCalls) {
  lifecycle_.dropCalls = std::move(dropCalls);
}

bool ReplicaControl::reopen(const std::optional<LogCut>& cut) {
  lifecycle_.reopening = true;  // New reads would keep the disk busy.
  StorageEngine& engine = *lifecycle_.engine;
  if (!engine.storage.idle()) return false;
  lifecycle_.interrupt();
  // Either failure shows in health().
  if (engine.close(/*save=*/false) || engine.storage.viewsDamaged()) {
    static_cast<void>(lifecycle_.openStorage(cut));
  }
  lifecycle_.build();
  lifecycle_.reopening = false;
  return true;
}

void ReplicaControl::redirectReads(std::string address, std::uint64_t logEnd) {
  lifecycle_.readReplica = {std::move(address), store::LogOffset{logEnd}};
}

void ReplicaControl::compareClock(std::int64_t mastersTimeMs) {
  if (mastersTimeMs > 0) lifecycle_.clock.compare(mastersTimeMs, "the master's clock");
}

}  // namespace gantry::broker
