#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <map>

#include "server/broker/context.h"

namespace gantry::broker {

/// Changes one subscription's shelves, and knows how far each has been swept.
///
/// A message that no live member can take, and that an absent or a dropped filter may want, leaves
/// its lane's window for the lane's shelf, where it costs no memory and holds up no other key. When
/// the filters change, a sweep looks at the shelved messages again, oldest first.
class ShelfKeeper {
 public:
  /// The offsets [from, to).
  struct Stretch {
    std::uint64_t from = 0;
    std::uint64_t to = 0;
  };

  ShelfKeeper(const BrokerContext& context, const Subscription& subscription)
      : context_(context), subscription_(subscription) {}

  /// False while the log's format level has no shelves.
  [[nodiscard]] bool usable() const { return context_.state.formatLevel() >= kFormatLevel2; }
  [[nodiscard]] const Shelves::Summary& summary(std::int32_t lane) const;
  /// The page that has `offset`, with the changes that have not been logged.
  [[nodiscard]] ShelfPage page(std::int32_t lane, std::uint64_t offset) const;
  /// Whether the message is on the shelf, and so may be delivered yet.
  [[nodiscard]] bool has(std::int32_t lane, std::uint64_t offset) const;
  void set(std::int32_t lane, std::uint64_t offset, Mark mark);
  /// Makes sweeps look at what was passed over too. Returns whether the lane has a shelf.
  bool review(std::int32_t lane);

  /// Starts every sweep anew, and lets go of all keys.
  void restartSweeps();
  /// By lane: what the sweep has yet to cover.
  [[nodiscard]] const std::map<std::int32_t, Stretch>& sweeps() const { return sweeps_; }
  /// What the lane's sweep should look at next. It lies in one page, and may be empty.
  [[nodiscard]] Stretch nextStretch(std::int32_t lane) const;
  /// Whether a sweep looks at a message with this mark.
  [[nodiscard]] bool due(std::int32_t lane, std::uint64_t offset, Mark mark) const;
  void swept(std::int32_t lane, Stretch stretch);

  /// In an ordered group: this key's messages after `offset` belong on the shelf, until sweeps
  /// restart. Without `room` for more memory, that goes for the lane's other keys too.
  void hold(std::int32_t lane, std::uint64_t key, std::uint64_t offset, bool room);
  /// Whether hold() covers the message. Once very many keys are held, it may be true of another key
  /// too, which then only waits.
  [[nodiscard]] bool holds(std::int32_t lane, std::uint64_t key, std::uint64_t offset) const;
  [[nodiscard]] bool holdsAny() const { return !heldKeys_.empty(); }
  /// About how much memory the held keys take.
  [[nodiscard]] std::size_t bytes() const;

  [[nodiscard]] bool unlogged(std::int32_t lane) const { return edits_.contains(lane); }
  /// Describes what has changed in the lane's shelf. The record must be written next.
  void log(std::int32_t lane, record::Progress& progress);

 private:
  struct Edit {
    Shelves::Summary summary;
    std::map<std::uint64_t, ShelfPage> pages;  ///< By number.
  };

  Edit& edit(std::int32_t lane);

  const BrokerContext& context_;
  const Subscription& subscription_;
  std::map<std::int32_t, Edit> edits_;
  std::map<std::int32_t, Stretch> sweeps_;
  /// By lane and key: the offset after which it is held.
  absl::flat_hash_map<std::uint64_t, std::uint64_t> heldKeys_;
  /// For the keys that find no room in `heldKeys_`: the words that are not 0, of a bit set of fixed
  /// size.
  absl::flat_hash_map<std::uint32_t, std::uint64_t> heldBits_;
  /// For the keys that find no room at all. By lane: the offset after which every key is held.
  std::map<std::int32_t, std::uint64_t> heldLanes_;
};

}  // namespace gantry::broker
