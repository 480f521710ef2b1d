#include "server/repair/damage_scan.h"

#include <algorithm>

namespace gantry::repair {

DamageScan::DamageScan(LogOffset begin, const record::Checkpoint* checkpoint)
    : begin_(begin), checkpoint_(checkpoint) {
  if (checkpoint != nullptr && checkpoint->segments(0).log_offset() == raw(begin)) {
    firsts.emplace(checkpoint->firsts().begin(), checkpoint->firsts().end());
  }
  if (begin == LogOffset{0}) firsts.emplace();
}

void DamageScan::add(const store::Piece& piece, const std::optional<Reading>& reading) {
  if (firstTimeMs == 0 && piece.header) firstTimeMs = piece.header->timeMs;
  for (const store::Entry& entry : piece.entries) {
    if (firstTimeMs == 0) firstTimeMs = entry.storeTimeMs;
  }
  if (reading) {
    if (reading->change.has_snapshot()) add(reading->change.snapshot(), piece.offset);
    add(reading->change);
    for (std::size_t i = 0; i < reading->entries.size(); ++i) {
      const store::Entry& entry = reading->entries[i];
      if (reading->topics[i] == 0 || store::isHole(entry)) continue;
      ++reach({reading->topics[i], entry.queue}, entry.queueOffset, entry.location.offset).end;
    }
  } else {
    lostStretches.emplace_back(piece.offset, piece.end);
  }
  if (checkpoint_ != nullptr && raw(piece.end) >= checkpoint_->log_offset()) {
    add(checkpoint_->snapshot(), LogOffset{checkpoint_->log_offset()});
    checkpoint_ = nullptr;
  }
}

template <typename Definitions>
void DamageScan::addDefinitions(const Definitions& definitions) {
  for (const record::Topic& def : definitions.topics()) {
    topics.try_emplace(def.id(), def);
    queueCounts[def.id()] = std::max(queueCounts[def.id()], def.settings().queues());
  }
  for (const record::Group& def : definitions.groups()) groups.try_emplace(def.id(), def);
  for (const record::Subscription& def : definitions.subscriptions()) {
    const Pair key(def.group(), def.topic());
    subscriptions.try_emplace(key, def);
    if (def.retry_topic() != 0) retryQueues[key] = {def.retry_topic(), def.retry_queue()};
  }
}

void DamageScan::add(const record::Snapshot& snapshot, LogOffset at) {
  addDefinitions(snapshot);
  noteTopics(snapshot, at);
  nextHoldId = std::max(nextHoldId, snapshot.next_hold_id());
  for (const record::QueueOffsets& ends : snapshot.ends()) {
    for (int queue = 0; queue < ends.offsets_size(); ++queue) {
      reach({ends.topic(), queue}, ends.offsets(queue), at);
    }
  }
}

void DamageScan::noteTopics(const record::Snapshot& snapshot, LogOffset at) {
  std::set<std::uint32_t> present;
  for (const record::Topic& def : snapshot.topics()) present.insert(def.id());
  bool complete = std::ranges::includes(present, countedTopics_);
  for (std::uint32_t id = nextId_; complete && id < snapshot.next_id(); ++id) {
    complete = present.contains(id) || groups.contains(id);
  }
  snapshots_.try_emplace(at, complete);
  countedTopics_ = std::move(present);
  nextId_ = snapshot.next_id();
}

bool DamageScan::knowsStartBefore(LogOffset at) const {
  return begin_ == LogOffset{0} || snapshots_.upper_bound(at) != snapshots_.begin();
}

bool DamageScan::knowsAllQueuesAt(LogOffset at) const {
  const auto next = snapshots_.upper_bound(at);
  return next != snapshots_.end() && next->second;
}

void DamageScan::add(const record::Change& change) {
  addDefinitions(change);
  for (const record::Hold& hold : change.holds()) {
    nextHoldId = std::max(nextHoldId, hold.id() + 1);
    if (hold.kind() == record::Hold::RETRY && hold.has_entry() && !change.progress().empty()) {
      retryQueues[{change.progress(0).group(), change.progress(0).topic()}] = {hold.topic(),
                                                                               hold.queue()};
    }
  }
  for (const std::uint64_t id : change.released_holds()) nextHoldId = std::max(nextHoldId, id + 1);
  if (!firsts && change.has_trim() && change.trim().log_offset() == raw(begin_)) {
    firsts.emplace(change.trim().firsts().begin(), change.trim().firsts().end());
  }
}

DamageScan::Tail& DamageScan::reach(Pair queue, std::uint64_t end, LogOffset at) {
  const auto [found, fresh] = tails_.try_emplace(queue);
  Tail& tail = found->second;
  if (fresh) {
    tail.firstSeen = end;
    queueCounts[queue.first] = std::max(queueCounts[queue.first], queue.second + 1);
  }
  if (end > tail.end && at > begin_) {
    gaps_[queue.first].push_back({queue.second, tail.end, end, tail.at, at});
  }
  tail.end = end;
  tail.at = at;
  return tail;
}

const std::vector<DamageScan::Gap>& DamageScan::gapsOf(std::uint32_t topic) const {
  static const std::vector<Gap> kNone;
  const auto found = gaps_.find(topic);
  return found == gaps_.end() ? kNone : found->second;
}

bool DamageScan::lostBetween(LogOffset from, LogOffset until) const {
  return std::ranges::any_of(
      lostStretches, [&](const auto& lost) { return lost.first < until && from < lost.second; });
}

DamageScan::Tail DamageScan::tailOf(std::uint32_t topic, std::uint32_t queue) const {
  const auto found = tails_.find(Pair(topic, queue));
  return found == tails_.end() ? Tail() : found->second;
}

}  // namespace gantry::repair
