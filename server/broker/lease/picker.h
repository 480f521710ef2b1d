#pragma once

#include <cstdint>
#include <optional>

#include "server/broker/context.h"
#include "server/broker/lease/fetcher.h"
#include "server/broker/lease/filter_set.h"
#include "server/broker/lease/lease_table.h"

namespace gantry::broker {

/// Finds, reads and filters the next messages of a lane for one member, and leases them.
class Picker {
 public:
  struct Request {
    InFlightWindow::Want want;
    bool mayOverflow = true;  ///< Whether one message may pass `want.bytes`.
    std::uint64_t end = 0;    ///< Look no further into the queue.
    std::uint64_t lease = 0;
    Holder* holder = nullptr;
    std::int64_t untilMs = 0;
    bool fetches = false;  ///< Whether the member can take the bytes from a slave.
  };
  struct Pick {
    std::optional<v1::Delivery> delivery;
    bool progressed = false;  ///< Asking again may give more.
  };

  /// `wake` is called when a lane's messages have come in from the disk.
  Picker(const BrokerContext& context, const Subscription& subscription, LeaseTable& table,
         const FilterSet& filters, LeaseTable::Wake wake);

  /// Must not be called while judging().
  Pick pick(std::int32_t id, const Request& request, Slice& slice);
  /// Whether a slice has ended while the filters were at work on a message.
  [[nodiscard]] bool judging() const { return pending_.has_value(); }
  void resumeJudging(Slice& slice);
  [[nodiscard]] Fetcher& fetcher() { return fetcher_; }
  [[nodiscard]] const Fetcher& fetcher() const { return fetcher_; }

 private:
  /// The message of `trial_`, between slices.
  struct Pending {
    std::int32_t lane;
    std::uint64_t offset;
    Labels labels;
    std::uint64_t filtersVersion;
  };

  [[nodiscard]] std::vector<std::uint64_t> choose(std::int32_t id, InFlightWindow& lane,
                                                  const Request& request) const;
  bool lookAhead(std::int32_t id, InFlightWindow& lane, const Request& request, std::size_t missing,
                 Slice& slice);
  /// Whether the messages are best fetched from a slave, and need no look at their bytes.
  [[nodiscard]] bool remote(std::int32_t id, const Request& request,
                            const std::vector<std::uint64_t>& offsets) const;
  /// Reads the first of `offsets`, or more, into `batch`, and drops the rest. If it cannot, says in
  /// `pick` whether to ask again.
  bool read(std::int32_t id, std::vector<std::uint64_t>& offsets, std::string& batch, Pick& pick);
  /// Takes out of `offsets` and `batch` what this delivery may not hold after all.
  void sift(std::int32_t id, std::uint32_t filterBit, std::vector<std::uint64_t>& offsets,
            std::string& batch, Slice& slice);
  /// Nothing if the slice ends first, which leaves the message in `pending_`.
  std::optional<FilterSet::Verdict> judge(std::int32_t id, std::uint64_t offset, Slot& slot,
                                          const wire::MessageView& message, Slice& slice);

  const BrokerContext& context_;
  const Subscription& subscription_;
  LeaseTable& leaseTable_;
  const FilterSet& filters_;
  Fetcher fetcher_;
  FilterSet::Trial trial_;
  std::optional<Pending> pending_;
};

}  // namespace gantry::broker
