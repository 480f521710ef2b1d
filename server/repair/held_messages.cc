#include "server/repair/held_messages.h"

#include <algorithm>

namespace gantry::repair {
namespace {

using record::Hold;

/// The least time that an operator gets to recall a timer again.
constexpr std::int64_t kTimeToRecallMs = std::int64_t{24} * 3'600'000;

}  // namespace

void HeldMessages::note(const store::Piece& piece, const Reading& reading) {
  for (const Hold& hold : reading.change.holds()) {
    if (!hold.has_entry() && !held_.contains(hold.id())) continue;
    Held& held = held_[hold.id()];
    held = {hold.kind(),   hold.topic(), hold.queue(), hold.due_time_ms(),
            held.location, piece.offset, held.damaged, hold.deliver_time_ms()};
    if (!hold.has_entry()) continue;
    const store::Entry& entry = reading.entries[hold.entry()];
    held.location = entry.location;
    held.damaged = entry.lost();
    if (entry.lost() && !store::isHole(entry)) held_.erase(hold.id());
  }
  for (const std::uint64_t id : reading.change.released_holds()) held_.erase(id);
}

void HeldMessages::noteRemembered(const Hold& hold, bool whole) {
  if (!whole && held_.contains(hold.id())) return;  // An older copy is left.
  held_[hold.id()] = {hold.kind(),
                      hold.topic(),
                      hold.queue(),
                      hold.due_time_ms(),
                      broker::locationOf(hold),
                      LogOffset{hold.log_offset()},
                      !whole,
                      hold.deliver_time_ms()};
}

void HeldMessages::notePublished(const store::Entry& entry) {
  v1::Origin origin;
  if (entry.origin.empty() || !origin.ParseFromString(std::string(entry.origin))) return;
  const auto sentFor = origin.topic().empty() ? std::optional(origin.due_time_ms()) : std::nullopt;
  published_.emplace(Copy(idOf(entry), entry.queue, sentFor), entry.location.offset);
}

std::optional<LogOffset> HeldMessages::takeCopy(const Held& held, const std::string& id) {
  const auto sentFor = held.kind == Hold::RETRY ? std::nullopt : std::optional(held.deliverTimeMs);
  const auto copy = published_.extract(Copy(id, held.queue, sentFor));
  return copy ? std::optional(copy.mapped()) : std::nullopt;
}

void HeldMessages::restate(const CheckpointView& checkpointView) {
  record::Change change;
  std::erase_if(held_, [&](auto& one) {
    if (checkpointView.state().holds().find(one.first)) return false;
    change.add_released_holds(one.first);
    return true;
  });
  std::vector<std::uint64_t> changed(change.released_holds().begin(),
                                     change.released_holds().end());
  for (auto& [id, held] : held_) {
    held.seen = checkpointView.end();
    Hold hold = checkpointView.state().holds().find(id).value_or(Hold());
    if (hold.kind() == held.kind && hold.due_time_ms() == held.dueTimeMs) continue;
    held.kind = hold.kind();
    held.dueTimeMs = hold.due_time_ms();
    hold.clear_log_offset();
    hold.clear_size();
    *change.add_holds() = std::move(hold);
    changed.push_back(id);
  }
  for (const std::uint64_t id : changed) {
    const std::string key = broker::outcomeFactKey(id);
    if (std::optional<record::ExpiringFact> outcome = checkpointView.state().facts().find(key)) {
      outcome->set_key(key);
      outcome->clear_log_offset();
      *change.add_facts() = std::move(*outcome);
    }
  }
  log_.add(change);
}

Result<Casualty> HeldMessages::describe(const Held& held, const Fetch& fetch) const {
  const Result<std::string> bytes = fetch(held.location);
  if (!bytes) return bytes.error();
  const auto entry = store::RecordCodec::peekEntry(held.location.offset, *bytes);
  return Casualty{.fate = held.damaged ? Casualty::Fate::kDamaged : Casualty::Fate::kInDoubt,
                  .topic = log_.state().topic(held.topic)->def.name(),
                  .queue = held.queue,
                  .id = entry ? idOf(*entry) : "",
                  .held = held.kind == Hold::TIMER   ? "timer"
                          : held.kind == Hold::RETRY ? "retry"
                                                     : "half",
                  .location = held.location};
}

Result<std::uint64_t> HeldMessages::finish(LogOffset lostUntil, std::uint64_t nextHoldId,
                                           std::int64_t nowMs, const Fetch& fetch,
                                           std::vector<Casualty>& casualties) {
  const std::int64_t keptFromMs = std::max(nowMs, log_.timeMs()) + kTimeToRecallMs;
  std::map<LogOffset, std::string> topicsOfCopies;
  record::Change change;
  std::uint64_t recallable = 0;
  for (const auto& [id, held] : held_) {
    if (held.kind == Hold::ABANDONED || log_.state().topic(held.topic) == nullptr) continue;
    // A retry that is published twice is only a redelivery.
    const bool inDoubt = held.seen < lostUntil && held.kind != Hold::RETRY;
    if (!held.damaged && !inDoubt) continue;
    Result<Casualty> casualty = describe(held, fetch);
    if (!casualty) return casualty.error();
    const std::optional<LogOffset> copy = takeCopy(held, casualty->id);
    if (!held.damaged && !copy && held.kind == Hold::TIMER && held.dueTimeMs >= keptFromMs) {
      casualty->fate = Casualty::Fate::kRecallable;
      ++recallable;
    } else if (!held.damaged) {
      change.add_released_holds(id);
    }
    if (!copy) {
      casualties.push_back(std::move(*casualty));
    } else if (held.kind != Hold::RETRY) {
      topicsOfCopies[*copy] = casualty->topic;
    }
  }
  for (Casualty& casualty : casualties) {
    if (casualty.fate != Casualty::Fate::kUnplaced || !casualty.location) continue;
    const auto topic = topicsOfCopies.find(casualty.location->offset);
    if (topic != topicsOfCopies.end()) casualty.topic = topic->second;
  }
  if (!log_.diverged()) return recallable;
  log_.add(change);

  // No id is given out twice: holding a placeholder uses one up.
  if (nextHoldId > log_.state().holds().nextId()) {
    record::Change last;
    last.add_runs()->set_count(1);
    last.add_holds()->set_id(nextHoldId - 1);
    last.mutable_holds(0)->set_entry(0);
    store::Entry entry = log_.placeholder(0, 0);
    log_.add(last, {&entry, 1});
  }
  return recallable;
}

}  // namespace gantry::repair
