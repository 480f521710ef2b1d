#include "server/store/view_store.h"

#include <absl/container/btree_map.h>

#include <atomic>
#include <iterator>
#include <mutex>
#include <utility>
#include <vector>

#include "server/base/check.h"

namespace gantry::store {
namespace {

struct Slot {
  std::string value;
  bool erased = false;
  bool onlyHere = false;  ///< No older layer, nor the disk, has a value for the key.
};

using Slots = absl::btree_map<std::string, Slot, std::less<>>;

/// The tree's nodes are not full, and allocations have headers.
constexpr std::size_t kSlotOverheadBytes = 2 * sizeof(Slots::value_type);

constexpr std::size_t kReadsKept = 4096;
constexpr std::size_t kErasedSlotsPerBriefScan = 8192;

/// Walks a range of two layers in key order. The newer one hides the older.
class MergedSlots {
 public:
  MergedSlots(const Slots& newer, const Slots* older, const KeyRange& range)
      : newer_(newer, range), older_(older != nullptr ? Cursor(*older, range) : Cursor()) {}

  /// The next slot, or null at the end.
  [[nodiscard]] const Slots::value_type* peek() const {
    if (newer_.done()) return older_.done() ? nullptr : &*older_.at;
    return older_.done() || newer_.at->first <= older_.at->first ? &*newer_.at : &*older_.at;
  }

  /// Moves past the slot that peek() shows, and visits it unless it is erased.
  bool visitNext(const KeyVisitor& visit) {
    const auto& [key, slot] = *peek();
    for (Cursor* cursor : {&newer_, &older_}) {
      if (!cursor->done() && cursor->at->first == key) ++cursor->at;
    }
    return slot.erased || visit(key, slot.value);
  }

 private:
  struct Cursor {
    Cursor() = default;
    Cursor(const Slots& slots, const KeyRange& range)
        : at(slots.lower_bound(range.begin)), end(slots.lower_bound(range.end)) {}
    [[nodiscard]] bool done() const { return at == end; }

    Slots::const_iterator at;
    Slots::const_iterator end;
  };

  Cursor newer_;
  Cursor older_;
};

}  // namespace

struct ViewStore::Layer {
  /// Creates the key's slot if need be, and says whether it did.
  std::pair<Slot&, bool> slotFor(std::string&& key) {
    const std::size_t keyBytes = key.size();
    const auto [at, added] = slots.try_emplace(std::move(key));
    if (added) bytes += kSlotOverheadBytes + keyBytes;
    return {at->second, added};
  }

  void assign(Slot& slot, std::string value, bool erased) {
    bytes = bytes - slot.value.size() + value.size();
    slot.value.swap(value);  // Assigning a short value would keep a long one's memory.
    slot.erased = erased;
  }

  void discard(KeyRange range) {
    const auto bytesOf = [](const std::string& begin, const std::string& end) {
      return kSlotOverheadBytes + begin.size() + end.size();
    };
    auto other = discards.upper_bound(range.begin);
    if (other != discards.begin() && std::prev(other)->second >= range.begin) --other;
    for (; other != discards.end() && other->first <= range.end; other = discards.erase(other)) {
      bytes -= bytesOf(other->first, other->second);
      if (other->first < range.begin) range.begin = other->first;
      if (other->second > range.end) range.end = std::move(other->second);
    }
    bytes += bytesOf(range.begin, range.end);
    discards.emplace_hint(other, std::move(range.begin), std::move(range.end));
  }

  Slots slots;
  /// The end of each range, by its beginning. No two touch, so no key is erased twice.
  absl::btree_map<std::string, std::string> discards;
  std::size_t bytes = 0;
};

/// Remembers the first damage that any thread meets.
class ViewStore::WatchedDisk final : public ViewDisk {
 public:
  explicit WatchedDisk(ViewDisk& disk) : disk_(disk) {}

  [[nodiscard]] const Error* damage() const { return damaged_ ? &*damage_ : nullptr; }

  Result<std::optional<std::string>> get(std::string_view key) override {
    return watch(disk_.get(key));
  }
  Status scan(const KeyRange& range, const KeyVisitor& visit) override {
    return watch(disk_.scan(range, visit));
  }
  Result<std::optional<std::string>> scanBriefly(const KeyRange& range,
                                                 const KeyVisitor& visit) override {
    return watch(disk_.scanBriefly(range, visit));
  }
  Status commit(const std::vector<Change>& changes,
                const std::vector<KeyRange>& discards) override {
    return watch(disk_.commit(changes, discards));
  }
  Status clear() override { return disk_.clear(); }

 private:
  template <typename Outcome>
  Outcome watch(Outcome outcome) {
    if (!outcome && outcome.error().code() == ErrorCode::kCorruption) {
      const std::lock_guard lock(mutex_);
      if (!damaged_) damage_ = outcome.error();
      damaged_ = true;
    }
    return outcome;
  }

  ViewDisk& disk_;
  std::mutex mutex_;
  std::optional<Error> damage_;
  std::atomic<bool> damaged_ = false;
};

ViewStore::ViewStore(ViewDisk& disk)
    : disk_(std::make_unique<WatchedDisk>(disk)), active_(std::make_shared<Layer>()) {}

ViewStore::~ViewStore() = default;

void ViewStore::put(std::string key, std::string value) {
  active_->assign(active_->slotFor(std::move(key)).first, std::move(value), /*erased=*/false);
}

void ViewStore::insert(std::string key, std::string value) {
  const auto [slot, added] = active_->slotFor(std::move(key));
  if (added) slot.onlyHere = true;
  active_->assign(slot, std::move(value), /*erased=*/false);
}

void ViewStore::erase(std::string_view key) {
  const auto at = active_->slots.find(key);
  if (at == active_->slots.end()) {
    active_->slotFor(std::string(key)).first.erased = true;
  } else if (at->second.onlyHere) {
    active_->bytes -= kSlotOverheadBytes + key.size() + at->second.value.size();
    active_->slots.erase(at);
  } else {
    active_->assign(at->second, {}, /*erased=*/true);
  }
}

void ViewStore::discard(KeyRange range) {
  if (range.begin < range.end) active_->discard(std::move(range));
}

std::optional<std::string> ViewStore::get(std::string_view key) const {
  for (const Layer* layer : {static_cast<const Layer*>(active_.get()), frozen_.get()}) {
    if (layer == nullptr) continue;
    if (const auto at = layer->slots.find(key); at != layer->slots.end()) {
      return at->second.erased ? std::nullopt : std::optional(at->second.value);
    }
  }
  std::string name(key);
  if (const auto known = lastRead_.find(name); known != lastRead_.end()) return known->second;
  auto stored = disk_->get(key);
  if (stored && *stored) {
    if (lastRead_.size() == kReadsKept) lastRead_.clear();
    lastRead_.emplace(std::move(name), **stored);
  }
  if (stored) return std::move(*stored);
  if (health_) health_ = stored.error();
  return std::nullopt;
}

void ViewStore::scan(const KeyRange& range, const KeyVisitor& visit) const {
  scanLayers(range, visit, /*briefly=*/false);
}

std::optional<std::string> ViewStore::scanBriefly(const KeyRange& range,
                                                  const KeyVisitor& visit) const {
  return scanLayers(range, visit, /*briefly=*/true);
}

std::optional<std::string> ViewStore::scanLayers(const KeyRange& range, const KeyVisitor& visit,
                                                 bool briefly) const {
  if (range.begin >= range.end) return std::nullopt;
  MergedSlots recent(active_->slots, frozen_ ? &frozen_->slots : nullptr, range);
  bool more = true;
  std::size_t erased = 0;
  std::optional<std::string> rest;
  const auto visitRecent = [&] {
    const auto& [key, slot] = *recent.peek();
    if (briefly && slot.erased && ++erased > kErasedSlotsPerBriefScan) rest = key;
    more = !rest && recent.visitNext(visit);
  };
  const auto visitStored = [&](std::string_view key, std::string_view value) {
    for (const auto* next = recent.peek(); next != nullptr && next->first <= key;
         next = recent.peek()) {
      const bool hidesStored = next->first == key;
      visitRecent();
      if (!more || hidesStored) return more;
    }
    more = visit(key, value);
    return more;
  };
  Result<std::optional<std::string>> storedRest = std::optional<std::string>();
  if (briefly) {
    storedRest = disk_->scanBriefly(range, visitStored);
  } else if (const Status scanned = disk_->scan(range, visitStored); !scanned) {
    storedRest = scanned.error();
  }
  if (!storedRest) {
    if (health_) health_ = storedRest.error();
    return std::nullopt;
  }
  const std::string& reached = *storedRest ? **storedRest : range.end;
  while (more && recent.peek() != nullptr && recent.peek()->first < reached) visitRecent();
  return more ? *storedRest : rest;
}

void ViewStore::scanRecent(const KeyRange& range, const KeyVisitor& visit) const {
  if (range.begin >= range.end) return;
  MergedSlots recent(active_->slots, frozen_ ? &frozen_->slots : nullptr, range);
  while (recent.peek() != nullptr && recent.visitNext(visit)) {
  }
}

ViewDisk& ViewStore::disk() const { return *disk_; }

const Status& ViewStore::health() const {
  if (health_ && disk_->damage() != nullptr) health_ = *disk_->damage();
  return health_;
}

std::size_t ViewStore::changedBytes() const { return active_->bytes; }

std::function<Status()> ViewStore::freeze() {
  check(!frozen_, "thaw() comes before the next freeze()");
  frozen_ = std::exchange(active_, std::make_shared<Layer>());
  return [&disk = *disk_, layer = frozen_] {
    std::vector<ViewDisk::Change> changes;
    changes.reserve(layer->slots.size());
    for (const auto& [key, slot] : layer->slots) {
      changes.push_back({.key = key});
      if (!slot.erased) changes.back().value = slot.value;
    }
    std::vector<KeyRange> discards;
    discards.reserve(layer->discards.size());
    for (const auto& [begin, end] : layer->discards) discards.push_back({begin, end});
    return disk.commit(changes, discards);
  };
}

void ViewStore::thaw() {
  frozen_.reset();
  lastRead_.clear();
}

}  // namespace gantry::store
