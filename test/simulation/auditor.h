#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/broker/journal/journal.h"
#include "server/broker/journal/replicated_log.h"
#include "server/broker/record.pb.h"
#include "server/store/commit_log.h"
#include "test/simulation/history.h"
#include "test/support/group/simulated_group.h"

namespace gantry::simulation {

using Replica = testing::SimulatedGroup::Replica;
using Milliseconds = testing::SimulatedGroup::Milliseconds;

/// Reads each record as soon as any replica takes it for committed, and tells the history. A
/// committed record must be the same on every replica, for good.
class Auditor {
 public:
  explicit Auditor(History& history) : history_(history) {}

  /// Call it after every event in the replica.
  void inspect(Replica& replica);
  /// It looks away until resume(), and then reads each replica's log anew.
  void pause() { paused_ = true; }
  void resume();
  /// The records from here on may have been lost. The history is told of none that replace them.
  void forgetFrom(store::LogOffset offset);

  [[nodiscard]] store::LogOffset committed() const { return committed_; }
  /// Where retention has let the log begin. While it is paused, anywhere.
  [[nodiscard]] store::LogOffset trimmedTo() const {
    return paused_ ? broker::ReplicatedLog::kNoLimit : trimmedTo_;
  }
  /// Where the committed records start that do so in this range.
  [[nodiscard]] std::vector<store::LogOffset> recordsIn(store::LogOffset from,
                                                        store::LogOffset until) const;
  /// Of all memos that there have been.
  [[nodiscard]] const std::set<std::string>& factKeys() const { return factKeys_; }
  /// Once nothing is pending: no record has made a hold that none has released.
  void checkHoldsReleased() const;

 private:
  void compare(Replica& replica, const store::RecordView& record);
  void learn(const store::RecordView& record);
  void tellHistory(const record::Change& change, std::span<const store::Entry> entries);
  void learnEntries(const std::string& topic, std::span<const store::Entry> entries);

  History& history_;
  store::LogOffset committed_{};
  store::LogOffset trimmedTo_{};
  std::uint64_t epoch_ = 0;  ///< Of the last committed record.
  bool paused_ = false;
  bool historyEnded_ = false;
  std::map<store::LogOffset, std::size_t> digests_;
  std::map<const Replica*, store::LogOffset> inspected_;
  std::map<std::uint32_t, std::string> topics_;
  std::map<std::uint32_t, std::string> groups_;
  std::set<std::uint64_t> abandoned_;
  std::map<std::uint64_t, record::Hold::Kind> holds_;
  std::set<std::string> factKeys_;
};

}  // namespace gantry::simulation
