#include "server/ha/history.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace gantry::ha {

std::optional<store::LogOffset> findFork(const std::deque<v1::Epoch>& epochs, store::LogOffset end,
                                         const v1::FollowResponse::Welcome& master) {
  std::unordered_map<std::uint64_t, std::uint64_t> mastersEnds;  // By the epoch's id.
  std::uint64_t masterEnd = master.log_end();
  for (auto epoch = master.epochs().rbegin(); epoch != master.epochs().rend(); ++epoch) {
    mastersEnds[epoch->id()] = std::exchange(masterEnd, epoch->log_offset());
  }
  std::uint64_t slaveEnd = raw(end);
  for (auto own = epochs.rbegin(); own != epochs.rend(); slaveEnd = (own++)->log_offset()) {
    const auto shared = mastersEnds.find(own->id());
    if (shared != mastersEnds.end()) return store::LogOffset{std::min(slaveEnd, shared->second)};
  }
  return std::nullopt;
}

Alignment align(const broker::ReplicatedLog& slave, const v1::FollowResponse::Welcome& master) {
  const store::CommitLog& log = *slave.storage().log;
  const store::LogOffset begin{master.log_begin()};
  const broker::LogCut startOver{begin, master.log_id()};
  const bool sameLog = log.id() == master.log_id();
  if (log.end() == log.begin()) {
    return sameLog && log.end() == begin ? Alignment() : Alignment{startOver};
  }
  const store::LogOffset changedEnd = slave.storage().state.changedEnd();
  if (!sameLog) return {startOver, raw(changedEnd) > 0};

  const store::LogOffset fork =
      findFork(slave.storage().state.epochs(), log.end(), master).value_or(store::LogOffset{0});
  // The master may have acknowledged, and then lost, more than this slave knows to be committed.
  const bool unproven = std::ranges::any_of(master.epochs(), [fork](const v1::Epoch& epoch) {
    return epoch.unproven() && epoch.log_offset() == raw(fork);
  });
  const bool loses = (unproven ? changedEnd : std::min(slave.committed(), changedEnd)) > fork;
  // A checkpoint past the fork may have deleted segments on the word of a record that now goes.
  if (fork < begin || fork <= log.begin() || (loses && slave.checkpointed() > fork)) {
    return {startOver, loses};
  }
  // The master may not have started a segment where this log has.
  if (fork < log.end() || log.segmentEmpty()) return {broker::LogCut{fork}, loses};
  return {};
}

}  // namespace gantry::ha
