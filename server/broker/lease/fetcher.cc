#include "server/broker/lease/fetcher.h"

#include <algorithm>

namespace gantry::broker {
namespace {

constexpr std::uint64_t kReadAheadBytes = 8 << 20;
/// After a read that had to wait, this much of the log is taken to be out of memory too.
constexpr std::uint64_t kColdStretchBytes = 256 << 20;
/// Reading the whole log ahead pays for a queue that is at least this fraction of it.
constexpr std::uint64_t kSparsestReadAhead = 32;
constexpr std::uint64_t kSmallestReadAheadDelivery = 32 << 10;
/// Below this, a read costs less than its trip to another thread.
constexpr std::uint64_t kSmallestSharedRead = 128 << 10;
/// Fetched bytes that no member takes within this time are dropped, and read again when needed.
constexpr std::int64_t kArrivalKeptMs = 250;

}  // namespace

Fetcher::Fetcher(const BrokerContext& context, const Subscription& subscription,
                 LeaseTable::Wake wake)
    : context_(context),
      subscription_(subscription),
      wake_(std::make_shared<LeaseTable::Wake>(std::move(wake))),
      staleness_(context.alarms, Timeline::kSteady, [this] {
        for (auto& [lane, arrival] : arrivals_) std::exchange(arrival, {});
      }) {}

std::optional<EntryBatch> Fetcher::fetch(std::int32_t lane, std::uint64_t firstOffset,
                                         std::vector<store::Location> entries) {
  readAhead(lane, firstOffset, entries);
  auto arrived = arrivals_.extract(lane);
  // The choice may have changed since the read began.
  if (arrived && arrived.mapped().batch.keepCommonPrefix(entries)) {
    return std::move(arrived.mapped().batch);
  }
  const bool shared =
      !arrived && store::totalSize(entries) >= kSmallestSharedRead &&
      awaited_.size() + arrivals_.size() < std::size_t{2} * context_.options.readThreads;
  if (!shared) {
    if (auto cached = context_.logReader.tryRead(entries)) return cached;
    cold_[lane].until = entries.front().offset + kColdStretchBytes;
    readAhead(lane, firstOffset, entries);
  }
  awaited_.insert(lane);
  context_.logReader.read(std::move(entries),
                          [this, lane, alive = std::weak_ptr(wake_)](EntryBatch batch) {
                            if (!alive.expired()) arrive(lane, std::move(batch));
                          });
  return std::nullopt;
}

void Fetcher::arrive(std::int32_t lane, EntryBatch batch) {
  if (batch.fromDisk) cold_[lane].until = batch.locations.front().offset + kColdStretchBytes;
  std::shared_ptr<void> room = context_.journal.cache().setAside(batch.bytes.size());
  arrivals_.insert_or_assign(lane, room ? Arrival{std::move(batch), room} : Arrival());
  staleness_.armNoLaterThan(context_.clock.steadyMs() + kArrivalKeptMs);
  awaited_.erase(lane);
  (*wake_)(lane);
}

void Fetcher::readAhead(std::int32_t lane, std::uint64_t firstOffset,
                        std::span<const store::Location> delivery) {
  const auto cold = cold_.find(lane);
  if (cold == cold_.end()) return;
  const store::LogOffset from = delivery.front().offset;
  const store::LogOffset end = delivery.back().end();
  const std::uint64_t bytes = store::totalSize(delivery);
  if (from > cold->second.until || bytes < kSmallestReadAheadDelivery ||
      bytes * kSparsestReadAhead < end - from) {
    cold_.erase(cold);
    return;
  }
  cold->second.at = end;
  store::LogOffset& reached = cold->second.readAheadTo;
  if (reached >= end + kReadAheadBytes) return;
  const store::LogOffset start = std::max(reached, from);
  reached = end + 2 * kReadAheadBytes;
  context_.background.run(Background::Urgency::kNormal,
                          context_.state.queue(subscription_, lane)->warmer(firstOffset, reached),
                          [] {});
  context_.journal.cache().readAhead(start, std::min(reached, context_.journal.log().written()));
}

std::optional<std::int32_t> Fetcher::moreUrgent(std::int32_t turn,
                                                absl::FunctionRef<bool(std::int32_t)> awake) const {
  // Lanes with an arrival have had their turn, and had to wait for the read.
  for (const auto& [lane, arrival] : arrivals_) {
    if (awake(lane)) return lane;
  }
  const std::optional<std::int32_t> behind = straggler(turn);
  return behind && awake(*behind) ? behind : std::nullopt;
}

void Fetcher::forget(std::int32_t lane) {
  arrivals_.erase(lane);
  cold_.erase(lane);
}

std::optional<std::int32_t> Fetcher::straggler(std::int32_t lane) const {
  const auto own = cold_.find(lane);
  if (own == cold_.end() || own->second.at == store::LogOffset{}) return std::nullopt;
  const store::LogOffset at = own->second.at;
  auto hindmost = own;
  for (auto other = cold_.begin(); other != cold_.end(); ++other) {
    const bool inReach = other->second.at != store::LogOffset{} &&
                         at < other->second.at + LogCache::kWindowBytes / 2;
    if (inReach && other->second.at < hindmost->second.at) hindmost = other;
  }
  if (at - hindmost->second.at < kReadAheadBytes) return std::nullopt;
  return hindmost->first;
}

}  // namespace gantry::broker
