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
  kEverything,  ///< All ordering keys of the topic, when too many are broken to list.
};
/// Names a message group or a selected queue of a topic.
using OrderKey = std::tuple<std::string_view, OrderKind, std::uint64_t>;

/// The ordering keys (message groups and selected queues) whose sends one pass has failed. Later
/// sends with those keys must not be stored. The topics' names must outlive this set.
class BrokenOrders {
 public:
  void add(std::string_view topic, const PendingSend& failed);
  [[nodiscard]] bool contain(std::string_view topic, const PendingSend& send) const;

 private:
  absl::flat_hash_set<OrderKey> keys_;
};

/// The ordering keys that refuse new sends because the application has yet to hear of their
/// failure. Guarded by the owner's mutex.
class Breaches {
 public:
  [[nodiscard]] bool empty() const { return breaches_.empty(); }
  /// Returns the breach that `failed` is part of, or null if it is unordered or its caller blocks.
  std::shared_ptr<Breach> add(std::string_view topic, const PendingSend& failed,
                              const Error& cause);
  /// The breach that `send` would pass, if there is one.
  std::shared_ptr<Breach> ahead(std::string_view topic, const PendingSend& send);
  void tellAll();

 private:
  /// The topic is held as its hash. A collision only refuses a send that could have gone.
  using Key = std::tuple<std::uint64_t, OrderKind, std::uint64_t>;

  /// Drops the delivered breaches, in amortized constant time.
  void sweep();

  absl::flat_hash_map<Key, std::shared_ptr<Breach>> breaches_;
  std::size_t callsUntilSweep_ = 0;
};

}  // namespace gantry::sdk
