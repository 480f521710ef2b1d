#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "server/broker/record.pb.h"
#include "server/broker/state/key_index.h"
#include "server/broker/state/view_key.h"
#include "server/store/view_store.h"

namespace gantry::broker {

/// What only traces read: a TraceIndexEntry for each entry that a hold, a retry or a dead
/// letter adds, and the milestones of subscriptions. They never change, and die with their segment.
class TraceIndex {
 public:
  /// A lookup that any thread can run.
  template <typename Value>
  using Lookup = std::function<Result<Value>()>;

  template <typename Row>
  struct Rows {
    std::vector<std::pair<store::LogOffset, Row>> rows;  ///< In log order.
    std::optional<store::LogOffset> rest;                ///< Where more may follow.
  };

  /// A part of the log, and how many bytes of rows to take from it.
  struct Reach {
    std::vector<store::LogOffset> segments;
    store::LogOffset from{};
    std::size_t bytes = 0;
  };

  explicit TraceIndex(store::ViewStore& views) : views_(views) {}

  static std::uint64_t hashId(std::string_view id) {
    return KeyIndex::hash(KeyIndex::Field::kId, id);
  }

  void add(const KeyIndex::Hit& entry, const record::TraceIndexEntry& traced);
  void add(store::LogOffset segment, std::uint32_t topic, store::LogOffset record,
           const record::Milestone& milestone);
  /// Drops the rows of the segments before this one.
  void trim(store::LogOffset segment);

  /// Looks up the trace entry of each entry. An entry without one gives nothing.
  [[nodiscard]] Lookup<std::vector<std::optional<record::TraceIndexEntry>>> find(
      const std::vector<KeyIndex::Hit>& entries) const;
  [[nodiscard]] Lookup<Rows<record::TraceIndexEntry>> entriesOf(std::uint32_t topic,
                                                                const Reach& reach) const;
  [[nodiscard]] Lookup<Rows<record::Milestone>> milestonesOf(std::uint32_t topic,
                                                             const Reach& reach) const;

 private:
  template <typename Row>
  [[nodiscard]] Lookup<Rows<Row>> list(View view, std::uint32_t topic, const Reach& reach) const;

  store::ViewStore& views_;
};

}  // namespace gantry::broker
