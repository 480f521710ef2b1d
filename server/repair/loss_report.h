#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "server/broker/state/state.h"
#include "server/repair/reading.h"
#include "server/repair/report.h"

namespace gantry::repair {

/// Lists the messages that a repair takes out of queues. The places that it leaves empty are
/// certain. Ids are matched to them from what damaged bytes and receipts say.
class LossReport {
 public:
  /// Leaves the next place of a queue empty.
  using Vacate = std::function<void(std::uint32_t topic, std::uint32_t queue)>;

  LossReport(const broker::State& state, std::vector<Casualty>& list)
      : state_(state), list_(list) {}

  /// Lists the corrected entries of a record, and takes note of the holes among its queued ones.
  void noteRecord(const store::Piece& piece, const Reading& reading);
  /// Notes the id and the place that a damaged entry claims, when its record is lost.
  void noteStray(const store::Entry& claim);
  /// Lists a whole entry of an unknown topic. An empty place that it would fit does not prove its
  /// topic.
  void unplaced(const store::Entry& entry);
  /// Lists these places, which are left empty.
  void vacated(std::uint32_t topic, std::uint32_t queue, std::uint64_t first, std::uint64_t end);
  /// Lists the rest: the messages after which nothing more was stored in their queues.
  void finish(const Vacate& vacate);

 private:
  /// Topic, or 0 for any, queue and offset.
  using Place = std::tuple<std::uint32_t, std::uint32_t, std::uint64_t>;

  [[nodiscard]] std::string topicName(std::uint32_t id) const;

  const broker::State& state_;
  std::vector<Casualty>& list_;
  std::multimap<Place, Casualty> clues_;
  std::map<std::uint32_t, std::uint64_t> unlisted_;  ///< Holes, by topic.
};

}  // namespace gantry::repair
