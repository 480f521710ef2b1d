#include "server/ha/scrubber.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/logging.h"
#include "server/broker/journal/journal.h"

namespace gantry::ha {
namespace {

constexpr std::uint64_t kScrubStepBytes = 1 << 20;
constexpr std::int64_t kFirstPassMs = 1000;
constexpr std::int64_t kPassIntervalMs = 3'600'000;
constexpr std::int64_t kRetryMs = 60'000;

}  // namespace

Scrubber::Scrubber(broker::Broker& broker, Background& background, std::uint64_t bytesPerSecond)
    : broker_(broker),
      background_(background),
      bytesPerSecond_(bytesPerSecond),
      alarm_(broker.alarms(), Timeline::kSteady, [this] { step(); }) {
  if (bytesPerSecond > 0) beginPass(broker.steadyMs() + kFirstPassMs);
}

void Scrubber::beginPass(std::int64_t timeMs) {
  next_ = {};
  alarm_.armNoLaterThan(passStartMs_ = timeMs);
}

void Scrubber::step() {
  const store::CommitLog& log = broker_.journal().log();
  const store::LogOffset from = std::max(next_, log.begin());
  const store::LogOffset end = log.synced();
  if (from >= end || log.damage() != nullptr) {
    return beginPass(std::max(passStartMs_ + kPassIntervalMs, broker_.steadyMs() + kFirstPassMs));
  }
  background_.compute(
      [&log, from, until = std::min(end, from + kScrubStepBytes)] {
        return log.scan(from, until, [](const auto&) { return Status(); });
      },
      [this, from](const Result<store::LogOffset>& reached) {
        // The log keeps any damage, and the next step starts past a trim.
        if (!reached && reached.error().code() != ErrorCode::kCorruption &&
            reached.error().code() != ErrorCode::kNotFound) {
          logWarning(fmt::format("the scrub tries log offset {} again in a minute: {}", raw(from),
                                 reached.error().message()));
          return alarm_.armNoLaterThan(broker_.steadyMs() + kRetryMs);
        }
        next_ = reached ? *reached : from;
        const std::uint64_t bytes = std::max(next_ - from, kScrubStepBytes);
        alarm_.armNoLaterThan(broker_.steadyMs() + 1 +
                              static_cast<std::int64_t>(bytes * 1000 / bytesPerSecond_));
      });
}

}  // namespace gantry::ha
