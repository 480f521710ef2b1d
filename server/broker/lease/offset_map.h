#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace gantry::broker {

/// A map for offsets that are mostly added and visited in rising order, as messages
/// are leased and settled. It is a sorted vector with holes, so such a walk stays in the cache,
/// where a hash map would miss on every message.
template <typename Value>
class OffsetMap {
 public:
  [[nodiscard]] std::size_t size() const { return size_; }

  /// Valid until the next add(), merge() or compact().
  [[nodiscard]] const Value* find(std::uint64_t offset) const {
    const Cell* cell = locate(offset);
    return cell != nullptr && cell->live ? &cell->value : nullptr;
  }
  [[nodiscard]] Value* find(std::uint64_t offset) {
    return const_cast<Value*>(std::as_const(*this).find(offset));
  }

  /// `offset` is higher than any added before.
  void add(std::uint64_t offset, const Value& value) {
    cells_.push_back({offset, true, value});
    ++size_;
  }
  /// Adds values at offsets that rise and are not present. It takes time linear in how many cells
  /// follow the first of them.
  void merge(const std::vector<std::pair<std::uint64_t, Value>>& values) {
    if (values.empty()) return;
    const auto first = std::ranges::lower_bound(cells_, values.front().first, {}, &Cell::offset);
    const auto from = first - cells_.begin();
    cells_.erase(std::remove_if(first, cells_.end(), [](const Cell& cell) { return !cell.live; }),
                 cells_.end());
    const auto known = std::ssize(cells_);
    for (const auto& [offset, value] : values) add(offset, value);
    std::ranges::inplace_merge(cells_.begin() + from, cells_.begin() + known, cells_.end(), {},
                               &Cell::offset);
  }
  /// `offset` is present.
  void erase(std::uint64_t offset) {
    const_cast<Cell*>(locate(offset))->live = false;
    --size_;
  }
  /// Closes the holes once they are the larger part, which keeps its cost constant per erase().
  void compact() {
    if (cells_.size() <= 2 * size_) return;
    std::erase_if(cells_, [](const Cell& cell) { return !cell.live; });
    if (cells_.capacity() > 8 * size_) cells_.shrink_to_fit();
  }

  /// The lowest offsets before `end`, up to `most` of them.
  [[nodiscard]] std::vector<std::uint64_t> offsetsBefore(std::uint64_t end,
                                                         std::size_t most) const {
    std::vector<std::uint64_t> offsets;
    for (const Cell& cell : cells_) {
      if (cell.offset >= end || offsets.size() == most) break;
      if (cell.live) offsets.push_back(cell.offset);
    }
    return offsets;
  }

  /// Calls `visit(offset, value)` by rising offset.
  template <typename Visit>
  void forEach(const Visit& visit) {
    for (Cell& cell : cells_) {
      if (cell.live) visit(cell.offset, cell.value);
    }
  }

 private:
  struct Cell {
    std::uint64_t offset;
    bool live;
    Value value;
  };

  const Cell* locate(std::uint64_t offset) const {
    for (const std::size_t guess : {last_ + 1, last_}) {
      if (guess < cells_.size() && cells_[guess].offset == offset) return &cells_[last_ = guess];
    }
    const auto cell = std::ranges::lower_bound(cells_, offset, {}, &Cell::offset);
    if (cell == cells_.end() || cell->offset != offset) return nullptr;
    last_ = cell - cells_.begin();
    return &*cell;
  }

  std::vector<Cell> cells_;
  std::size_t size_ = 0;
  mutable std::size_t last_ = 0;
};

}  // namespace gantry::broker
