#include "server/broker/produce/schedule.h"

#include <fmt/core.h>

#include "server/base/logging.h"

namespace gantry::broker {
namespace {
constexpr std::size_t kHoldsPerRecord = 64;
/// A hold is read from the views, which may wait for the disk, and erased there.
constexpr std::size_t kStepsPerHold = 64;
constexpr std::int64_t kUnreadableRetryMs = 60'000;
constexpr std::int64_t kFullDiskPauseMs = 1000;
}  // namespace

record::Hold& postpone(RecordBuilder& builder, const record::Hold& hold, std::int64_t dueTimeMs) {
  record::Hold& later = *builder.change.add_holds() = hold;
  later.set_due_time_ms(dueTimeMs);
  later.clear_log_offset();
  later.clear_size();
  return later;
}

Schedule::Schedule(const BrokerContext& context, Holds::Kind kind, Action action)
    : context_(context),
      kind_(kind),
      action_(std::move(action)),
      alarm_(context.alarms, Timeline::kCalendar, [this] { run(); }),
      pause_(context.alarms, Timeline::kSteady, [this] { poll(); }) {}

void Schedule::poll() {
  // Otherwise a crowd that falls due together would pile up in memory, ahead of the disk.
  if (fetching_ || pause_.set() || context_.journal.congested()) return;
  alarm_.armNoLaterThan(context_.state.holds().notBeforeMs(kind_));
}

void Schedule::run() {
  Slice& slice = context_.alarms.slice();
  while (writeRecord(slice) && !slice.spent()) {
  }
}

bool Schedule::writeRecord(Slice& slice) {
  const std::vector<record::Hold> holds =
      context_.state.holds().due(kind_, context_.clock.nowMs(), kHoldsPerRecord);
  const bool publishes = kind_ == record::Hold::TIMER || kind_ == record::Hold::RETRY;
  std::vector<store::Location> locations;
  std::size_t bytes = 0;
  for (const record::Hold& hold : holds) {
    if (bytes >= RecordBuilder::kFullBytes) break;
    bytes += hold.size();
    if (publishes && !context_.journal.checkRoom(Claim::kMove, bytes)) break;
    locations.push_back(locationOf(hold));
  }
  if (!holds.empty() && locations.empty()) {
    pause_.armNoLaterThan(context_.clock.steadyMs() + kFullDiskPauseMs);
    return false;
  }

  const std::optional<EntryBatch> read = context_.logReader.tryRead(locations);
  if (!read) {
    fetching_ = true;
    context_.logReader.fetch(std::move(locations), [this] {
      fetching_ = false;
      Slice own(context_.clock);
      writeRecord(own);
    });
    return false;
  }

  RecordBuilder builder(context_.state);
  const std::vector<Result<std::string_view>> entries = read->entries();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (const Result<std::string_view>& entry = entries[i]) {
      action_(builder, holds[i], *entry);
    } else {
      logError(fmt::format("a held message cannot be read: {}", entry.error().message()));
      postpone(builder, holds[i], context_.clock.afterMs(kUnreadableRetryMs));
    }
  }
  context_.journal.write(builder);
  slice.spend(locations.size() * kStepsPerHold, bytes);
  return locations.size() == kHoldsPerRecord;
}

}  // namespace gantry::broker
