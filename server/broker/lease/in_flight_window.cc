#include "server/broker/lease/in_flight_window.h"

#include <algorithm>

namespace gantry::broker {

std::size_t InFlightWindow::bytes() const {
  constexpr std::size_t kKeyBytes = 96;
  constexpr std::size_t kErrorBytes = 96;
  // The cursor has each error's text too.
  return slots_.size() * kSlotBytes + chains_.size() * kKeyBytes + errors_.size() * kErrorBytes +
         2 * errorBytes_;
}

void InFlightWindow::admit(const IndexEntry& entry) {
  const std::uint64_t offset = next_++;
  const Slot slot{.entry = entry};
  slots_.add(offset, slot);
  if (ordered()) {
    auto& chain = chains_[chainOf(slot)];
    chain.insert(chain.end(), offset);
    if (chain.size() > 1) return;
  }
  ready_.insert(ready_.end(), offset);
}

void InFlightWindow::restore(const Slots& slots) {
  slots_.merge(slots);
  for (const auto& [offset, slot] : slots) {
    if (ordered()) {
      auto& chain = chains_[chainOf(slot)];
      const auto later = std::next(chain.insert(offset).first);
      if (later != chain.end()) requeue(*later, *find(*later));
    }
    requeue(offset, slot);
  }
}

void InFlightWindow::reopen(const Slots& slots) {
  restore(slots);
  for (const auto& [offset, slot] : slots) {
    if (offset < loggedNext_) changed_.push_back(offset);
  }
}

std::size_t InFlightWindow::fold() {
  Slots kept;
  slots_.forEach([&](std::uint64_t offset, const Slot& slot) {
    if (!slot.available() || slot.suspect || slot.awaitsFilter || errors_.contains(offset)) {
      kept.emplace_back(offset, slot);
    } else {
      horizon_ = std::min(horizon_, offset);
    }
  });
  const std::size_t forgotten = slots_.size() - kept.size();
  if (forgotten == 0) return 0;
  slots_ = {};
  std::exchange(chains_, {});
  std::exchange(changed_, {});
  ready_.clear();
  suspects_.clear();
  restore(kept);
  return forgotten;
}

void InFlightWindow::setError(std::uint64_t offset, std::string error) {
  std::string& kept = errors_[offset];
  errorBytes_ += error.size() - kept.size();
  kept = std::move(error);
}

bool InFlightWindow::readyBefore(std::uint64_t end, std::size_t count) const {
  if (ready_.size() < count) return false;
  return *std::next(ready_.begin(), static_cast<std::ptrdiff_t>(count - 1)) < end;
}

std::vector<std::uint64_t> InFlightWindow::candidates(const Want& want, std::uint64_t end) const {
  std::vector<std::uint64_t> chosen;
  std::size_t bytes = 0;
  bool full = want.messages == 0;
  const auto take = [&](std::uint64_t offset, const Slot& slot) {
    full = offset >= end;
    if (full || !slot.available() || (slot.refusedBy & want.filterBit) != 0) return false;
    bytes += slot.entry.size;
    full = !chosen.empty() && bytes > want.bytes;
    if (full) return false;
    chosen.push_back(offset);
    full = chosen.size() == want.messages;
    return !full;
  };
  if (!ordered()) {
    for (auto offset = ready_.begin(); offset != ready_.end() && !full; ++offset) {
      take(*offset, *find(*offset));
    }
    return chosen;
  }

  // Merges the ready keys' chains by offset, so that a delivery spans keys as the queue does.
  absl::btree_set<std::uint64_t> followers;
  auto leader = ready_.begin();
  while (!full && (leader != ready_.end() || !followers.empty())) {
    const bool follows =
        leader == ready_.end() || (!followers.empty() && *followers.begin() < *leader);
    const std::uint64_t offset = follows ? followers.extract(followers.begin()).value() : *leader++;
    const Slot& slot = *find(offset);
    if (slot.suspect || !take(offset, slot) || want.onePerKey) continue;
    const auto& chain = chains_.at(chainOf(slot));
    const auto next = chain.upper_bound(offset);
    if (next != chain.end() && (!slot.lent || find(*next)->lent)) followers.insert(*next);
  }
  return chosen;
}

std::uint64_t InFlightWindow::keyOf(std::uint64_t offset, const Slot& slot) const {
  return ordered() ? chainOf(slot) : offset;
}

bool InFlightWindow::leads(std::uint64_t offset, const Slot& slot) const {
  return !ordered() || *chains_.at(chainOf(slot)).begin() == offset;
}

std::vector<std::uint64_t> InFlightWindow::leasedBehind(std::uint64_t offset) const {
  std::vector<std::uint64_t> behind;
  if (!ordered()) return behind;
  const auto& chain = chains_.at(chainOf(*find(offset)));
  for (auto next = chain.upper_bound(offset); next != chain.end() && find(*next)->leased; ++next) {
    behind.push_back(*next);
  }
  return behind;
}

std::vector<std::uint64_t> InFlightWindow::chainFrom(std::uint64_t offset, const Slot& slot) const {
  const auto chain = chains_.find(chainOf(slot));
  if (chain == chains_.end()) return {};
  return {chain->second.lower_bound(offset), chain->second.end()};
}

bool InFlightWindow::overtaken(std::uint64_t offset, const Slot& slot) const {
  const auto chain = chains_.find(chainOf(slot));
  if (chain == chains_.end()) return false;
  const auto later = chain->second.upper_bound(offset);  // A key's leased messages come first.
  return later != chain->second.end() && find(*later)->leased;
}

std::size_t InFlightWindow::chainLength(const Slot& slot) const {
  return ordered() ? chains_.at(chainOf(slot)).size() : 1;
}

void InFlightWindow::requeue(std::uint64_t offset, const Slot& slot) {
  const bool ready = slot.available() && !slot.awaitsFilter && leads(offset, slot);
  if (ready && !slot.suspect) {
    ready_.insert(offset);
  } else {
    ready_.erase(offset);
  }
  if (ready && slot.suspect) {
    suspects_.insert(offset);
  } else if (!suspects_.empty()) {
    suspects_.erase(offset);
  }
}

void InFlightWindow::changed(std::uint64_t offset, const Slot& slot) {
  if (offset < loggedNext_) changed_.push_back(offset);
  requeue(offset, slot);
}

void InFlightWindow::finish(std::uint64_t offset) {
  const Slot& slot = *find(offset);
  const std::uint32_t key = chainOf(slot);
  if (!slot.leased) {
    ready_.erase(offset);
    suspects_.erase(offset);
  }
  slots_.erase(offset);
  if (offset < loggedNext_) changed_.push_back(offset);
  if (const auto error = errors_.extract(offset)) errorBytes_ -= error.mapped().size();
  if (!ordered()) return;
  const auto chain = chains_.find(key);
  chain->second.erase(offset);
  if (chain->second.empty()) {
    chains_.erase(chain);
  } else {
    requeue(*chain->second.begin(), *find(*chain->second.begin()));
  }
}

void InFlightWindow::forgetRefusals() {
  slots_.forEach([this](std::uint64_t offset, Slot& slot) {
    slot.refusedBy = 0;
    slot.judged = false;
    if (!slot.awaitsFilter) return;
    slot.awaitsFilter = false;
    requeue(offset, slot);
  });
}

void InFlightWindow::log(record::Progress& progress) {
  constexpr std::size_t kKeptCapacity = 1024;
  if (!std::ranges::is_sorted(changed_)) std::ranges::sort(changed_);
  changed_.erase(std::unique(changed_.begin(), changed_.end()), changed_.end());
  for (const std::uint64_t offset : changed_) logOffset(offset, progress);
  for (std::uint64_t offset = loggedNext_; offset < next_; ++offset) logOffset(offset, progress);
  progress.set_next(next_);
  changed_.clear();
  loggedNext_ = next_;
  slots_.compact();
  if (chains_.capacity() > kKeptCapacity + 16 * chains_.size()) chains_.rehash(0);
  if (changed_.capacity() > kKeptCapacity + 16 * slots_.size()) changed_.shrink_to_fit();
}

void InFlightWindow::logOffset(std::uint64_t offset, record::Progress& progress) const {
  const Slot* slot = find(offset);
  if (slot == nullptr && offset >= loggedNext_) return;
  const std::uint64_t lease = slot != nullptr && slot->leased ? slot->lease : 0;
  const std::uint64_t holder = slot != nullptr && slot->holder != nullptr ? slot->holder->hash : 0;
  const bool lent = ordered() && slot != nullptr && slot->lent && slot->attempts == 0;
  const auto error = errors_.find(offset);

  const auto extends = [&](const record::Progress::Range& range) {
    if (range.offset() + range.count() != offset) return false;
    if (slot == nullptr || !range.has_open()) return slot == nullptr && !range.has_open();
    const record::Progress::Open& open = range.open();
    return open.attempts() == slot->attempts && open.lease() == lease && open.holder() == holder &&
           open.until_time_ms() == slot->untilMs && open.lent() == lent && open.error().empty() &&
           error == errors_.end();
  };
  auto& ranges = *progress.mutable_ranges();
  if (!ranges.empty() && extends(*ranges.rbegin())) {
    ranges.rbegin()->set_count(ranges.rbegin()->count() + 1);
    return;
  }
  record::Progress::Range& range = *ranges.Add();
  range.set_offset(offset);
  range.set_count(1);
  if (slot == nullptr) return;
  record::Progress::Open& open = *range.mutable_open();
  open.set_attempts(slot->attempts);
  open.set_lease(lease);
  open.set_holder(holder);
  open.set_until_time_ms(slot->untilMs);
  open.set_lent(lent);
  if (error != errors_.end()) open.set_error(error->second);
}

}  // namespace gantry::broker
