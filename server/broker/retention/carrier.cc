#include "server/broker/retention/carrier.h"

#include <algorithm>
#include <utility>

#include "server/broker/dead_letters.h"
#include "server/broker/journal/snapshot_bytes.h"
#include "server/broker/produce/handle.h"
#include "server/broker/retention/log_holders.h"

namespace gantry::broker {
namespace {

using store::LogOffset;

constexpr std::uint64_t kSweepStepBytes = 1 << 20;
constexpr std::uint64_t kLettersPerStep = 256;
/// About what the log adds to a record, and to each of its entries.
constexpr std::uint64_t kFramingBytes = 48;
/// A hold or an expiring fact is looked up in the views, and changed there once its record is
/// written.
constexpr std::size_t kStepsPerLiveRecord = 16;

}  // namespace

Carrier::Carrier(const BrokerContext& context)
    : context_(context),
      alarm_(context.alarms, Timeline::kSteady, [this] { std::exchange(step_, {})(); }) {}

void Carrier::start(Done done) {
  done_ = std::move(done);
  refusedBytes_.reset();
  measuredBytes_.reset();
  if (!context_.journal.hasRoom(Claim::kMove, context_.journal.space().owedBytes()))
    measuredBytes_ = 0;
  beginPass();
}

void Carrier::poll() {
  // On a full disk the views may be waiting for the very space that this frees.
  if (step_ && !(context_.journal.viewsBehind() && context_.journal.hasRoom(Claim::kSend, 0))) {
    alarm_.armNow();
  }
}

bool Carrier::foundRoom() const {
  return refusedBytes_ && context_.journal.hasRoom(Claim::kCarry, *refusedBytes_);
}

void Carrier::later(std::function<void()> step) {
  context_.journal.afterCommit([this, step = std::move(step)] {
    step_ = step;
    poll();
  });
}

void Carrier::beginPass() {
  left_.clear();
  sweep(LogOffset{context_.state.segments().front().log_offset()});
}

void Carrier::endPass() {
  const std::uint64_t needed = std::exchange(measuredBytes_, std::nullopt).value_or(0);
  if (needed == 0) return done_(std::move(left_));
  if (const Status room = checkRoom(needed); !room) return done_(room.error());
  beginPass();
}

void Carrier::sweep(LogOffset from) {
  const LogOffset next{context_.state.segments()[1].log_offset()};
  if (from >= next || !context_.state.segments().front().keeps()) {
    live_ = {};
    return later([this] { sweepLetters(0, 0); });
  }
  context_.background.compute(
      [&log = context_.journal.log(), from, next] {
        return collect(log, from, std::min(next, from + kSweepStepBytes));
      },
      [this](Result<LiveRecords> live) {
        if (!live) return done_(live.error());
        live_ = std::move(*live);
        nextLive_ = 0;
        later([this] { carryLive(context_.alarms.slice()); });
      });
}

Result<Carrier::LiveRecords> Carrier::collect(const store::CommitLog& log, LogOffset from,
                                              LogOffset until) {
  LiveRecords live;
  const Result<LogOffset> end = log.scanChanges(from, until, [&](const store::RecordView& record) {
    const auto change = parseChecked<record::Change>(splitSnapshot(record.change).rest);
    for (const record::Hold& hold : change.holds()) {
      if (!hold.has_entry()) continue;
      if (record.entries.empty()) {
        const auto size = static_cast<std::uint32_t>(record.end - record.offset);
        live.holds.push_back({.id = hold.id(), .location = {record.offset, size}});
        continue;
      }
      const store::Entry& entry = record.entries[hold.entry()];
      live.holds.push_back(
          {hold.id(), entry.location, std::string(entry.message), std::string(entry.origin)});
    }
    for (const record::ExpiringFact& fact : change.facts()) {
      live.facts.emplace_back(fact.key(), record.offset);
    }
    return Status();
  });
  if (!end) return end.error();
  live.end = *end;
  return live;
}

void Carrier::carryLive(Slice& slice) {
  std::optional<store::Location> onDisk;
  const std::size_t count = live_.holds.size() + live_.facts.size();
  RecordBuilder builder(context_.state);
  for (; nextLive_ < count && !slice.spent(); ++nextLive_) {
    const std::size_t before = builder.bytes();
    if (nextLive_ >= live_.holds.size()) {
      const auto& [key, record] = live_.facts[nextLive_ - live_.holds.size()];
      carry(builder, key, record);
    } else if (const Status carried = carry(builder, live_.holds[nextLive_], onDisk); !carried) {
      return done_(carried.error());
    }
    if (onDisk) break;
    slice.spend(kStepsPerLiveRecord, builder.bytes() - before);
  }
  if (const Status written = write(builder); !written) return done_(written.error());
  if (nextLive_ == count) return sweep(live_.end);
  if (!onDisk) return later([this] { carryLive(context_.alarms.slice()); });
  context_.logReader.fetch({*onDisk}, [this] {
    Slice own(context_.clock);
    carryLive(own);
  });
}

Status Carrier::carry(RecordBuilder& builder, const LiveRecords::Held& held,
                      std::optional<store::Location>& onDisk) {
  std::optional<record::Hold> hold = context_.state.holds().find(held.id);
  if (!hold) return {};
  const store::Location location = locationOf(*hold);
  if (location.offset < held.location.offset || location.end() > held.location.end()) return {};
  if (context_.state.topic(hold->topic()) == nullptr) {
    builder.change.add_released_holds(held.id);
  } else if (!held.message.empty()) {
    builder.hold(std::move(*hold), held.message, held.origin);
  } else if (auto read = context_.logReader.tryRead(location)) {
    if (!*read) return read->error();
    const store::Entry entry = store::decodeEntry(builder.keep(std::move(**read)));
    builder.hold(std::move(*hold), entry.message, entry.origin);
  } else {
    onDisk = location;
  }
  return {};
}

void Carrier::carry(RecordBuilder& builder, const std::string& factKey, LogOffset record) {
  std::optional<record::ExpiringFact> fact = context_.state.facts().find(factKey);
  if (!fact || fact->log_offset() != raw(record)) return;
  // A dedup key lasts for as long as its transaction is undecided.
  if (fact->expire_time_ms() <= context_.journal.timeMs() &&
      !findUndecided(context_, fact->receipt())) {
    builder.change.add_forgotten_facts(factKey);
  } else {
    fact->set_key(factKey);
    fact->clear_log_offset();
    *builder.change.add_facts() = std::move(*fact);
  }
}

void Carrier::sweepLetters(std::uint32_t topic, std::uint64_t offset) {
  Slice& slice = context_.alarms.slice();
  const auto& topics = context_.state.topics();
  for (auto each = topics.lower_bound(topic); each != topics.end(); ++each) {
    if (slice.spent()) return later([this, id = each->first] { sweepLetters(id, 0); });
    if (each->second.def.name().starts_with(wire::kDeadLetterPrefix) &&
        readLetters(each->second, each->first == topic ? offset : 0)) {
      return;
    }
    slice.spend(1);
  }
  endPass();
}

bool Carrier::readLetters(const Topic& letters, std::uint64_t offset) {
  const auto ends = context_.oldest.ends.find(letters.def.id());
  const QueueIndex& queue = letters.queues.front();
  offset = letters.handled.nextAwaiting(std::max(offset, queue.first()));
  if (ends == context_.oldest.ends.end() || offset >= ends->second.front()) return false;
  std::vector<store::Location> locations;
  std::size_t bytes = 0;
  for (const IndexEntry& entry :
       queue.read(offset, std::min(kLettersPerStep, ends->second.front() - offset))) {
    if (bytes >= kSweepStepBytes) break;
    if (letters.handled.contains(offset++) || entry.lost()) continue;
    locations.push_back(entry.location());
    bytes += entry.size;
  }
  const std::uint32_t topic = letters.def.id();
  context_.logReader.read(locations, [this, topic, offset](const EntryBatch& read) {
    if (const Status carried = carryLetters(topic, read); !carried) return done_(carried.error());
    later([this, topic, offset] { sweepLetters(topic, offset); });
  });
  return true;
}

Status Carrier::carryLetters(std::uint32_t topic, const EntryBatch& read) {
  const Topic* letters = context_.state.topic(topic);
  if (letters == nullptr) return {};
  RecordBuilder builder(context_.state);
  for (const Result<std::string_view>& entry : read.entries()) {
    if (!entry) return entry.error();
    const store::Entry letter = store::decodeEntry(*entry);
    if (letters->handled.contains(letter.queueOffset)) continue;
    auto origin = parseChecked<v1::Origin>(letter.origin);
    if (expiresUnfinished(context_.options, context_.state.topic(origin.topic()))) {
      ++left_[topic];
      continue;
    }
    if (context_.state.formatLevel() < kFormatLevel2) {
      return Error(ErrorCode::kConflict,
                   "it has dead letters that await handling, and they can be carried forward only "
                   "once every replica has been upgraded");
    }
    if (origin.dead_time_ms() == 0) origin.set_dead_time_ms(letter.storeTimeMs);
    builder.publish(*letters, 0, letter.message, builder.keep(origin.SerializeAsString()));
    markLetter(builder, topic, letter.queueOffset).set_carried(true);
  }
  return write(builder);
}

Status Carrier::write(RecordBuilder& builder) {
  if (builder.empty()) return {};
  const std::uint64_t bytes = builder.bytes() + builder.change.ByteSizeLong() +
                              (builder.entries().size() + 1) * kFramingBytes;
  if (measuredBytes_) {
    *measuredBytes_ += bytes;
    return {};
  }
  if (Status room = checkRoom(bytes); !room) return room;
  context_.journal.write(builder);
  return {};
}

Status Carrier::checkRoom(std::uint64_t bytes) {
  const Status room = context_.journal.checkRoom(Claim::kCarry, bytes);
  if (room) return {};
  refusedBytes_ = bytes;
  return Error(room.error().code(),
               fmt::format("{} bytes of it must be carried forward first, and {}", bytes,
                           room.error().message()));
}

}  // namespace gantry::broker
