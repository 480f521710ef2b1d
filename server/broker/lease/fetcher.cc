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
/// What no member has taken by then is read again when one does.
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

Result<std::size_t> Fetcher::fetch(std::int32_t lane, std::uint64_t firstOffset,
                                   std::vector<store::Location> entries, std::string& batch) {
  readAhead(lane, firstOffset, entries);
  const store::CommitLog& log = context_.journal.log();
  if (auto arrived = arrivals_.extract(lane)) {
    Arrival& arrival = arrived.mapped();
    if (arrival.entries.empty()) {
      const Status read = log.read(entries, batch);
      return read ? Result<std::size_t>(entries.size()) : read.error();
    }
    // The choice may have changed meanwhile.
    const std::span same(entries.begin(), std::ranges::mismatch(entries, arrival.entries).in1);
    if (!same.empty()) {
      batch = std::move(arrival.bytes);
      batch.resize(store::totalSize(same));
      return same.size();
    }
  } else if (awaited_.size() + arrivals_.size() < std::size_t{2} * context_.options.readThreads &&
             store::totalSize(entries) >= kSmallestSharedRead) {
    readElsewhere(lane, std::move(entries));
    return std::size_t{0};
  }
  const Result<bool> cached = log.readIfCached(entries, batch);
  if (!cached) return cached.error();
  if (*cached) return entries.size();
  cold_[lane].until = entries.front().offset + kColdStretchBytes;
  readAhead(lane, firstOffset, entries);
  readElsewhere(lane, std::move(entries));
  return std::size_t{0};
}

void Fetcher::readElsewhere(std::int32_t lane, std::vector<store::Location> entries) {
  awaited_.insert(lane);
  const store::LogOffset from = entries.front().offset;
  const auto cold = std::make_shared<bool>(false);
  context_.inBackground(
      [&log = context_.journal.log(), entries = std::move(entries), cold] {
        Arrival arrival;
        const Result<bool> cached = log.readIfCached(entries, arrival.bytes);
        *cold = cached && !*cached;
        // The owner's own read reports a failure.
        if (*cold ? log.read(entries, arrival.bytes).ok() : cached.ok()) arrival.entries = entries;
        return arrival;
      },
      [this, lane, from, cold, alive = std::weak_ptr(wake_)](Arrival arrival) {
        if (alive.expired()) return;
        if (*cold) cold_[lane].until = from + kColdStretchBytes;
        arrival.room = context_.journal.cache().setAside(arrival.bytes.size());
        arrivals_.insert_or_assign(lane, arrival.room ? std::move(arrival) : Arrival());
        staleness_.armNoLaterThan(context_.clock.steadyMs() + kArrivalKeptMs);
        awaited_.erase(lane);
        (*wake_)(lane);
      });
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
  // These have had their turn, and went without.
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
