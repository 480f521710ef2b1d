#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <tuple>

#include "sdk/src/producer/pending_send.h"

namespace gantry::sdk {

enum class OrderKind {
  kGroup,
  kQueue,
  kHash,
  kSomeQueue,   ///< A selector's send has failed, and one that has yet to choose may be behind it.
  kEveryQueue,  ///< The send of a selector that had yet to choose has failed.
  kEverything,  ///< Stands in for orders that there is no room to name.
};
/// Names a message group or a selected queue of a topic.
using OrderKey = std::tuple<std::string_view, OrderKind, std::uint64_t>;

/// The orders in which one pass over the unfinished sends has failed some, so that those behind
/// them must not be stored. The topics' names must outlive it.
class BrokenOrders {
 public:
  void add(std::string_view topic, const PendingSend& failed);
  [[nodiscard]] bool contain(std::string_view topic, const PendingSend& send) const;

 private:
  absl::flat_hash_set<OrderKey> keys_;
};

/// The orders that stay broken because the application has yet to hear of their failure. Its
/// owner's mutex guards it.
class Breaches {
 public:
  [[nodiscard]] bool empty() const { return breaches_.empty(); }
  /// Returns the breach that `failed` is part of, or null if it has no order or its caller waits.
  std::shared_ptr<Breach> add(std::string_view topic, const PendingSend& failed,
                              const Error& cause);
  /// The breach that `send` would pass, if there is one.
  std::shared_ptr<Breach> ahead(std::string_view topic, const PendingSend& send);
  void tellAll();

 private:
  /// The topic is held as its hash. A collision only refuses a send that could have gone.
  using Key = std::tuple<std::uint64_t, OrderKind, std::uint64_t>;

  /// Drops those that are delivered, in constant time for each call on average.
  void sweep();

  absl::flat_hash_map<Key, std::shared_ptr<Breach>> breaches_;
  std::size_t callsUntilSweep_ = 0;
};

}  // namespace gantry::sdk
