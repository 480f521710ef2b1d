#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <vector>

#include "server/broker/lease/commons.h"
#include "server/broker/lease/lease_table.h"

namespace gantry::broker {

/// Applies one subscription's requests to settle, in their order. Those that take more than a slice
/// wait here.
class SettlementQueue {
 public:
  using Settlements = google::protobuf::RepeatedPtrField<v1::Settlement>;
  /// For each settlement: how many of its messages were refused because their lease had ended.
  using Stale = std::vector<std::uint32_t>;
  using Done = std::function<void(const Result<Stale>&)>;

  /// How far a request has got.
  struct Progress {
    std::int64_t arrivalMs = 0;
    Stale stale;
    int settlement = 0;
    std::uint32_t message = 0;

    /// Applies settlements until the slice is spent. Returns whether all have been applied.
    bool advance(const Settlements& settlements, LeaseTable& table, Slice& slice);
  };

  explicit SettlementQueue(Commons& commons) : commons_(commons) {}

  [[nodiscard]] bool empty() const { return requests_.empty(); }
  /// Fails if the requests that wait in the whole broker leave no room for another.
  [[nodiscard]] Status checkRoom() const;
  void push(const Settlements& settlements, Progress progress, Done done);
  void advance(LeaseTable& table, Slice& slice);
  /// Calls `done` for the requests that have been applied. The lease table must have been saved
  /// since.
  void report();
  /// Fails the requests that wait. They are not applied any further.
  void fail(const Error& why);

 private:
  struct Request {
    explicit Request(std::uint64_t& totalBytes) : memory(totalBytes) {}

    Settlements settlements;
    Progress progress;
    Done done;
    Charge memory;
  };

  Commons& commons_;
  std::list<Request> requests_;
  std::list<Request> applied_;
};

}  // namespace gantry::broker
