#pragma once

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "server/broker/lease/offset_map.h"
#include "server/broker/record.pb.h"
#include "server/broker/state/queue_index.h"

namespace gantry::broker {

/// Someone whose leases last while they live.
struct Holder {
  struct Grant {
    std::int32_t lane = 0;
    std::vector<std::uint64_t> offsets;
    std::size_t unsettled = 0;
  };

  std::uint64_t hash = 0;  ///< Of the member's name, and not 0.
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
  bool holdsSuspect = false;
  absl::flat_hash_map<std::uint64_t, Grant> grants;  ///< By lease.
};

/// An unfinished message that the group has looked at.
struct Slot {
  IndexEntry entry;
  std::uint32_t attempts = 0;
  /// The lease id outlasts `leased` when the holder is lost, so that a late settlement still
  /// counts.
  std::uint64_t lease = 0;
  Holder* holder = nullptr;     ///< Null for a lease that lasts a fixed time.
  std::int64_t untilMs = 0;     ///< When the lease or the suspension ends, or 0.
  std::uint32_t refusedBy = 0;  ///< A bit for each of the live filters that it fails.
  bool leased = false;
  /// The message has been lost with its holder more than once, and may be what kills consumers.
  bool suspect = false;
  bool lent : 1 = false;  ///< Leased at least once.
  /// Only an absent filter matches the message, which stays in the window to keep its history.
  bool awaitsFilter : 1 = false;
  bool shelved : 1 = false;     ///< Taken off the shelf.
  bool passedOver : 1 = false;  ///< Already passed over on the shelf, and counted.
  bool judged : 1 = false;      ///< `refusedBy` is known.

  [[nodiscard]] bool available() const { return !leased && untilMs == 0; }
};

/// One queue's window of unfinished messages, and the rule of order: which of them may be leased
/// next. It does no I/O, and remembers what has changed for the log.
///
/// To save memory it can be folded. From its horizon on it then has only the messages that are
/// leased or held back, and offers none. The cursor has the others, until they are restored.
class InFlightWindow {
 public:
  /// What one delivery may hold.
  struct Want {
    std::size_t messages = 0;
    std::size_t bytes = 0;  ///< Passed by the first message only.
    std::uint32_t filterBit = 0;
    bool onePerKey = false;
  };

  using Slots = std::vector<std::pair<std::uint64_t, Slot>>;  ///< By rising offset.

  /// About what a message in the window costs, with its places in the indexes.
  static constexpr std::size_t kSlotBytes = 160;
  static constexpr std::uint64_t kNoHorizon = UINT64_MAX;

  InFlightWindow(v1::Order order, std::uint64_t next)
      : order_(order), next_(next), loggedNext_(next) {}

  /// The first offset that has not been looked at.
  [[nodiscard]] std::uint64_t next() const { return next_; }
  [[nodiscard]] std::size_t size() const { return slots_.size(); }
  /// How many messages could each start a delivery.
  [[nodiscard]] std::size_t ready() const { return ready_.size(); }
  /// Whether at least `count` of the ready() messages lie before `end`.
  [[nodiscard]] bool readyBefore(std::uint64_t end, std::size_t count) const;
  [[nodiscard]] const absl::btree_set<std::uint64_t>& suspects() const { return suspects_; }
  /// Why ordered messages last failed, by offset.
  [[nodiscard]] const std::map<std::uint64_t, std::string>& errors() const { return errors_; }
  /// Valid until a message is added or log() is called. Call changed() after changing it.
  [[nodiscard]] Slot* find(std::uint64_t offset) { return slots_.find(offset); }
  [[nodiscard]] const Slot* find(std::uint64_t offset) const { return slots_.find(offset); }
  [[nodiscard]] std::vector<std::uint64_t> offsetsBefore(std::uint64_t end,
                                                         std::size_t most = SIZE_MAX) const {
    return slots_.offsetsBefore(end, most);
  }
  /// About how much memory the window takes.
  [[nodiscard]] std::size_t bytes() const;

  /// Every open message before this offset is in the window.
  [[nodiscard]] std::uint64_t horizon() const { return horizon_; }
  [[nodiscard]] bool folded() const { return horizon_ != kNoHorizon; }
  void setHorizon(std::uint64_t horizon) { horizon_ = horizon; }
  /// Forgets the messages that only wait for their turn, and returns how many. Nothing may be
  /// unlogged.
  std::size_t fold();

  /// Takes in the message at next(), or passes over it.
  void admit(const IndexEntry& entry);
  void skip() { ++next_; }
  /// Takes in messages that the log has as open.
  void restore(const Slots& slots);
  /// Takes in messages below next() that the log has as not open.
  void reopen(const Slots& slots);
  /// Follows the log, which has given up on all before `first`. Nothing may be unlogged.
  void passTo(std::uint64_t first) { loggedNext_ = next_ = std::max(next_, first); }

  /// The oldest messages before `end` that may be leased together, by rising offset. Suspects are
  /// left out, and so is all that is new behind a message that has come back.
  [[nodiscard]] std::vector<std::uint64_t> candidates(const Want& want, std::uint64_t end) const;
  /// Messages with the same key share this number. Without order, none do.
  [[nodiscard]] std::uint64_t keyOf(std::uint64_t offset, const Slot& slot) const;
  /// Whether no earlier message with its key is unfinished.
  [[nodiscard]] bool leads(std::uint64_t offset, const Slot& slot) const;
  /// The leased messages that directly follow `offset` with the same key.
  [[nodiscard]] std::vector<std::uint64_t> leasedBehind(std::uint64_t offset) const;
  /// The messages in the window with the key of `slot`, from `offset` on. Empty without order.
  [[nodiscard]] std::vector<std::uint64_t> chainFrom(std::uint64_t offset, const Slot& slot) const;
  /// Whether a later message with the key of `slot`, which is not in the window, is leased.
  [[nodiscard]] bool overtaken(std::uint64_t offset, const Slot& slot) const;
  /// How many messages of its key are in the window.
  [[nodiscard]] std::size_t chainLength(const Slot& slot) const;

  void changed(std::uint64_t offset, const Slot& slot);
  /// As changed(), for a change that the log already has.
  void requeue(std::uint64_t offset, const Slot& slot);
  void setError(std::uint64_t offset, std::string error);
  void finish(std::uint64_t offset);
  /// The filters have changed, so no message is known to fail or to await one.
  void forgetRefusals();

  [[nodiscard]] bool unlogged() const { return !changed_.empty() || next_ != loggedNext_; }
  /// Describes what has changed since the last call.
  void log(record::Progress& progress);

  std::uint64_t charged = 0;  ///< The bytes that the LeaseTable last counted for this window.

 private:
  [[nodiscard]] bool ordered() const { return order_ != v1::ORDER_NONE; }
  [[nodiscard]] std::uint32_t chainOf(const Slot& slot) const {
    return order_ == v1::ORDER_KEY ? slot.entry.groupHash : 0;
  }
  void logOffset(std::uint64_t offset, record::Progress& progress) const;

  v1::Order order_;
  std::uint64_t next_;
  std::uint64_t loggedNext_;
  std::uint64_t horizon_ = kNoHorizon;
  OffsetMap<Slot> slots_;
  absl::btree_set<std::uint64_t> ready_;
  absl::btree_set<std::uint64_t> suspects_;
  /// With order: the offsets of each key.
  absl::flat_hash_map<std::uint32_t, absl::btree_set<std::uint64_t>> chains_;
  std::map<std::uint64_t, std::string> errors_;
  std::size_t errorBytes_ = 0;
  /// Below `loggedNext_`. All from there on counts as changed.
  std::vector<std::uint64_t> changed_;
};

}  // namespace gantry::broker
