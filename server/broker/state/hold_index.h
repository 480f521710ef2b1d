#pragma once

#include <absl/container/btree_set.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/base/clock.h"
#include "server/store/view_store.h"

namespace gantry::broker {

/// An ordered set of holds in the views, whose first ones are also in memory.
///
/// Holds leave mostly from the front, and the disk passes erased keys one by one until it has
/// compacted them away. So the views are read only from a frontier on, and a hold that joins before
/// the frontier is found in memory.
class HoldIndex {
 public:
  /// A time, then a hold's id.
  using Position = std::pair<std::int64_t, std::uint64_t>;
  static constexpr Position kEnd{kNever, 0};
  static constexpr std::size_t kMaxInMemory = 32'768;

  enum class Order {
    kByTime,
    kById,  ///< The time of every position is 0.
  };

  struct Page {
    std::vector<Position> positions;
    Position rest = kEnd;  ///< No other hold precedes this.
  };

  HoldIndex(store::ViewStore& views, std::string keyPrefix, Order order)
      : views_(views), keyPrefix_(std::move(keyPrefix)), order_(order) {}

  /// No hold precedes this.
  [[nodiscard]] Position floor() const { return front_.empty() ? frontier_ : *front_.begin(); }
  /// Up to `max` holds, as far as the time `untilMs`. Its work is bounded, so among many erased
  /// keys it may give fewer, or none.
  [[nodiscard]] Page read(Position from, std::size_t max, std::int64_t untilMs = kNever) const;

  void insert(Position position);
  void erase(Position position);

 private:
  [[nodiscard]] std::string keyAt(Position position) const;
  [[nodiscard]] Position positionIn(std::string_view key) const;
  /// For a hold before the frontier.
  void keepInMemory(Position position) const;

  store::ViewStore& views_;
  std::string keyPrefix_;
  Order order_;
  /// All the holds before `frontier_`.
  mutable absl::btree_set<Position> front_;
  mutable Position frontier_;
};

}  // namespace gantry::broker
