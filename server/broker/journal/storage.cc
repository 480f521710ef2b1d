#include "server/broker/journal/storage.h"

#include <utility>

#include "server/base/logging.h"

namespace gantry::broker {
namespace {

bool corrupt(const Status& status) {
  return !status && status.error().code() == ErrorCode::kCorruption;
}

void adviseKernel(const Storage& storage, LogCache::Hint hint, store::LogOffset block) {
  const auto give =
      hint == LogCache::Hint::kPrefetch ? &store::CommitLog::prefetch : &store::CommitLog::evict;
  storage.environment.background.run(
      Background::Urgency::kNormal,
      [&log = *storage.log, give, block] { (log.*give)(block, block + LogCache::kBlockBytes); },
      [] {});
}

}  // namespace

Storage::Storage(const Options& options, Environment environment, Meters& meters)
    : options(options),
      environment(environment),
      meters(meters),
      cache(std::bind_front(adviseKernel, std::cref(*this))),
      views(environment.viewDisk),
      state(views),
      space(options, environment, state) {}

bool Storage::viewsDamaged() const {
  return corrupt(views.health()) && (status || corrupt(status)) && !rebuildFailed;
}

bool Storage::logDamaged() const {
  return corrupt(status) && views.health() && (!log || log->damage() != nullptr);
}

store::QuarantineTerms Storage::quarantineTerms() const {
  // The margin makes the quarantine give up its space before sends are refused.
  const std::uint64_t reserved = options.diskReservedBytes;
  return {.leaveFreeBytes = reserved + reserved / 8 + space.owedBytes(), .warn = logWarning};
}

void Storage::runJob(Background::Urgency urgency, std::function<Status()> job,
                     std::function<void()> then) {
  ++runningJobs;
  auto result = std::make_shared<Status>();
  environment.background.run(
      urgency, [result, job = std::move(job)] { *result = job(); },
      [this, result, then = std::move(then)] {
        --runningJobs;
        if (status) status = *result;
        if (health()) then();
      });
}

}  // namespace gantry::broker
