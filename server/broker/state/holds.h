#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "server/broker/record.pb.h"
#include "server/broker/state/hold_index.h"
#include "server/store/commit_log.h"
#include "server/store/view_store.h"

namespace gantry::broker {

inline store::Location locationOf(const record::Hold& hold) {
  return {store::LogOffset{hold.log_offset()}, hold.size()};
}

/// When a delayed message is to join its queue, or 0 for any other.
inline std::int64_t deliveryTimeOf(const record::Hold& hold) {
  return hold.deliver_time_ms() + hold.delay_shift_ms();
}

/// The messages that wait for a time or a decision, by id and by kind and due time. They live in
/// the views, so their number costs no memory.
class Holds {
 public:
  using Kind = record::Hold::Kind;
  /// A place in one kind's schedule: due time, then id.
  using Position = HoldIndex::Position;

  /// The result of bounded work, so it may be short, or empty, though more follow.
  struct Page {
    std::vector<record::Hold> holds;
    Position rest;  ///< Where the next page starts, or HoldIndex::kEnd.
  };

  explicit Holds(store::ViewStore& views);

  [[nodiscard]] std::uint64_t nextId() const { return nextId_; }
  [[nodiscard]] std::optional<record::Hold> find(std::uint64_t id) const;
  /// `queue` counts only for retries.
  [[nodiscard]] std::uint64_t count(Kind kind, std::uint32_t topic, std::uint32_t queue = 0) const;
  [[nodiscard]] std::uint64_t total(Kind kind) const { return totals_[kind]; }
  /// How many of the half messages are abandoned.
  [[nodiscard]] std::uint64_t abandoned() const { return abandoned_; }
  /// The size of all held messages, each of which will be written again.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  /// The first `max` holds, soonest first, however long it takes to find them.
  [[nodiscard]] std::vector<record::Hold> list(Kind kind, Position from, std::size_t max) const;
  /// Up to `max` holds, soonest first.
  [[nodiscard]] Page page(Kind kind, Position from, std::size_t max) const;
  /// Up to `max` holds of any kind, by id.
  [[nodiscard]] Page byId(std::uint64_t fromId, std::size_t max) const;
  /// Up to `max` holds of the kinds HALF and ABANDONED, by id, which no check changes.
  [[nodiscard]] Page transactions(std::uint64_t fromId, std::size_t max) const;

  /// No hold of this kind is due before this time.
  [[nodiscard]] std::int64_t notBeforeMs(Kind kind) const { return schedules_[kind].floor().first; }
  /// Up to `max` holds that are due, soonest first. notBeforeMs() tells whether others may be.
  [[nodiscard]] std::vector<record::Hold> due(Kind kind, std::int64_t nowMs, std::size_t max) const;
  /// As due(), for half messages, which stay due until someone can be asked, so it starts at
  /// `from`.
  [[nodiscard]] std::vector<record::Hold> dueHalves(Position from, std::int64_t nowMs,
                                                    std::size_t max);
  /// No half message lies between those which dueHalves() last returned and this place.
  [[nodiscard]] Position nextHalf() const { return nextHalf_; }

  /// Adds or replaces a hold. Without a `location` it only replaces: a replay that starts after a
  /// trim meets changes to holds before it meets their carried copies.
  void put(record::Hold hold, std::optional<store::Location> location);
  void release(std::uint64_t id);

  void restoreNextId(std::uint64_t nextId) { nextId_ = nextId; }
  void saveCounts(record::Checkpoint& checkpoint) const;
  void restoreCounts(const record::Checkpoint& checkpoint);

 private:
  using CountKey = std::tuple<Kind, std::uint32_t, std::uint32_t>;

  [[nodiscard]] Page findAll(const HoldIndex::Page& found) const;
  void unschedule(const record::Hold& hold);

  store::ViewStore& views_;
  std::uint64_t nextId_ = 1;
  std::uint64_t bytes_ = 0;
  std::uint64_t abandoned_ = 0;
  Position nextHalf_;
  std::map<CountKey, std::uint64_t> counts_;
  std::array<std::uint64_t, record::Hold::Kind_ARRAYSIZE> totals_{};
  std::vector<HoldIndex> schedules_;  ///< By kind.
  HoldIndex transactions_;
};

}  // namespace gantry::broker
