#include "sdk/src/consumer/worklist.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_map>
#include <utility>

namespace gantry::sdk {

Worklist::Worklist(std::size_t size, std::size_t chainLength)
    : ordered_(false), next_(size, kEnd), fates_(size), failures_(size) {
  heads_.reserve(size / chainLength + 1);
  for (std::size_t head = 0; head < size; head += chainLength) {
    heads_.push_back(static_cast<Index>(head));
    const std::size_t end = std::min(size, head + chainLength);
    for (std::size_t i = head + 1; i < end; ++i) next_[i - 1] = static_cast<Index>(i);
  }
}

Worklist::Worklist(std::span<const std::string_view> keys)
    : ordered_(true), next_(keys.size(), kEnd), fates_(keys.size()), failures_(keys.size()) {
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<std::string_view, Index> tails(&arena);
  tails.reserve(keys.size());
  for (Index i = 0; i < keys.size(); ++i) {
    const auto [tail, isNew] = tails.try_emplace(keys[i], i);
    if (isNew) {
      heads_.push_back(i);
    } else {
      next_[std::exchange(tail->second, i)] = i;
    }
  }
  waitingInChains_ = keys.size() - heads_.size();
}

Worklist::Index Worklist::claim() {
  const std::size_t chain = claimed_.fetch_add(1, std::memory_order_relaxed);
  return chain < heads_.size() ? heads_[chain] : kEnd;
}

std::size_t Worklist::unclaimedChains() const {
  return heads_.size() - std::min(heads_.size(), claimed_.load(std::memory_order_relaxed));
}

std::size_t Worklist::startable() const {
  const std::size_t chains = unclaimedChains();
  return ordered_ || chains == 0 ? chains : size() - heads_[heads_.size() - chains];
}

void Worklist::record(Index index, Fate fate) {
  if (!touched_.load()) touched_.store(true);
  fates_[index].store(fate);
}

Worklist::Index Worklist::consume(Index index) {
  record(index, Fate::kConsumed);
  return next_[index];
}

Worklist::Index Worklist::fail(Index index, std::shared_ptr<const Failure> failure) {
  const bool blocksKey = ordered_ && !failure->deadLetter;
  failures_[index] = std::move(failure);
  record(index, Fate::kFailed);
  if (!blocksKey) return next_[index];
  recordRest(next_[index], Fate::kDropped);
  return kEnd;
}

void Worklist::release(Index index) {
  record(index, Fate::kReleased);
  recordRest(next_[index], ordered_ ? Fate::kDropped : Fate::kReleased);
}

void Worklist::releaseUnclaimed() {
  for (Index head = claim(); head != kEnd; head = claim()) release(head);
}

void Worklist::recordRest(Index index, Fate fate) {
  for (; index != kEnd; index = next_[index]) record(index, fate);
}

void Worklist::collect(std::vector<Outcome>& outcomes) {
  outcomes.clear();
  if (!touched_.load()) return;
  // Scan backwards, because chains run forwards meanwhile: having seen a message's fate, we are
  // sure to see the fates of those before it.
  std::size_t firstOpen = size();
  for (std::size_t i = size(); i-- > firstUncollected_;) {
    const Fate fate = fates_[i].load();
    if (fate == Fate::kOpen) firstOpen = i;
    if (fate == Fate::kOpen || fate == Fate::kCollected) continue;
    fates_[i].store(Fate::kCollected, std::memory_order_relaxed);
    if (ordered_ && next_[i] != kEnd) --waitingInChains_;
    if (fate != Fate::kDropped) {
      outcomes.push_back({static_cast<Index>(i), fate, failures_[i].get()});
    }
  }
  firstUncollected_ = firstOpen;
  std::reverse(outcomes.begin(), outcomes.end());
}

}  // namespace gantry::sdk
