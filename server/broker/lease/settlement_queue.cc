#include "server/broker/lease/settlement_queue.h"

#include <fmt/core.h>

#include <utility>

namespace gantry::broker {

bool SettlementQueue::Progress::advance(const Settlements& settlements, LeaseTable& table,
                                        Slice& slice) {
  stale.resize(settlements.size());
  while (settlement < settlements.size() && !slice.spent()) {
    const v1::Settlement& next = settlements[settlement];
    stale[settlement] += table.settle(next, arrivalMs, message, slice);
    if (message < next.count()) return false;
    ++settlement;
    message = 0;
  }
  return settlement == settlements.size();
}

Status SettlementQueue::checkRoom() const {
  constexpr std::uint64_t kMaxWaitingBytes = 64 << 20;
  if (commons_.settlementBytes < kMaxWaitingBytes) return {};
  return Error(ErrorCode::kResourceExhausted,
               fmt::format("the settlements that wait their turn have taken the {} bytes that the "
                           "broker has for them. Send these again later",
                           kMaxWaitingBytes));
}

void SettlementQueue::push(const Settlements& settlements, Progress progress, Done done) {
  constexpr std::uint64_t kRequestBytes = 512;
  Request& request = requests_.emplace_back(commons_.settlementBytes);
  request.settlements = settlements;
  request.progress = std::move(progress);
  request.done = std::move(done);
  request.memory.set(kRequestBytes + request.settlements.SpaceUsedExcludingSelfLong());
}

void SettlementQueue::advance(LeaseTable& table, Slice& slice) {
  while (!requests_.empty() && !slice.spent()) {
    Request& request = requests_.front();
    if (!request.progress.advance(request.settlements, table, slice)) return;
    applied_.splice(applied_.end(), requests_, requests_.begin());
    slice.spend(1);
  }
}

void SettlementQueue::report() {
  for (Request& request : std::exchange(applied_, {}))
    request.done(std::move(request.progress.stale));
}

void SettlementQueue::fail(const Error& why) {
  for (const Request& request : std::exchange(requests_, {})) request.done(why);
}

}  // namespace gantry::broker
