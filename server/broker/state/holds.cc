#include "server/broker/state/holds.h"

#include <algorithm>
#include <iterator>

#include "server/broker/state/view_key.h"

namespace gantry::broker {
namespace {

using record::Hold;

bool isAbandonedHalf(const Hold& hold) { return hold.kind() == Hold::HALF && hold.abandoned(); }

bool isListedTransaction(const Hold& hold) {
  return hold.kind() == Hold::HALF || hold.kind() == Hold::ABANDONED;
}

auto countKey(const Hold& hold) {
  return std::tuple(hold.kind(), hold.topic(), hold.kind() == Hold::RETRY ? hold.queue() : 0);
}

}  // namespace

Holds::Holds(store::ViewStore& views)
    : views_(views), transactions_(views, viewKey(View::kTransaction), HoldIndex::Order::kById) {
  for (int kind = 0; kind < Hold::Kind_ARRAYSIZE; ++kind) {
    schedules_.emplace_back(views, viewKey(View::kSchedule, static_cast<std::uint8_t>(kind)),
                            HoldIndex::Order::kByTime);
  }
}

std::optional<Hold> Holds::find(std::uint64_t id) const {
  if (id >= nextId_) return std::nullopt;
  const std::optional<std::string> bytes = views_.get(viewKey(View::kHold, id));
  Hold hold;
  if (!bytes || !hold.ParseFromString(*bytes)) return std::nullopt;
  return hold;
}

std::uint64_t Holds::count(Kind kind, std::uint32_t topic, std::uint32_t queue) const {
  const auto found = counts_.find({kind, topic, queue});
  return found == counts_.end() ? 0 : found->second;
}

Holds::Page Holds::findAll(const HoldIndex::Page& found) const {
  Page page{.rest = found.rest};
  for (const auto& [timeMs, id] : found.positions) {
    if (std::optional<Hold> hold = find(id)) page.holds.push_back(std::move(*hold));
  }
  return page;
}

std::vector<Hold> Holds::list(Kind kind, Position from, std::size_t max) const {
  std::vector<Hold> holds;
  while (from < HoldIndex::kEnd && holds.size() < max) {
    Page next = page(kind, from, max - holds.size());
    std::ranges::move(next.holds, std::back_inserter(holds));
    from = next.rest;
  }
  return holds;
}

Holds::Page Holds::page(Kind kind, Position from, std::size_t max) const {
  return findAll(schedules_[kind].read(from, max));
}

Holds::Page Holds::byId(std::uint64_t fromId, std::size_t max) const {
  Page found{{}, HoldIndex::kEnd};
  const auto take = [&](std::string_view key, std::string_view bytes) {
    if (found.holds.size() == max) {
      found.rest = {0, numberInKey(key)};
      return false;
    }
    Hold hold;
    if (hold.ParseFromString(std::string(bytes))) found.holds.push_back(std::move(hold));
    return true;
  };
  const std::optional<std::string> rest =
      views_.scanBriefly({viewKey(View::kHold, fromId), viewKey(View::kHold, UINT64_MAX)}, take);
  if (rest) found.rest = {0, numberInKey(*rest)};
  return found;
}

Holds::Page Holds::transactions(std::uint64_t fromId, std::size_t max) const {
  return findAll(transactions_.read({0, fromId}, max));
}

std::vector<Hold> Holds::due(Kind kind, std::int64_t nowMs, std::size_t max) const {
  return findAll(schedules_[kind].read({}, max, nowMs)).holds;
}

std::vector<Hold> Holds::dueHalves(Position from, std::int64_t nowMs, std::size_t max) {
  const HoldIndex::Page found = schedules_[Hold::HALF].read(from, max, nowMs);
  nextHalf_ = found.rest;
  return findAll(found).holds;
}

void Holds::put(Hold hold, std::optional<store::Location> location) {
  const std::optional<Hold> old = find(hold.id());
  if (!old && !location) return;
  if (old) unschedule(*old);
  const store::Location at = location ? *location : locationOf(*old);
  hold.clear_entry();
  hold.set_log_offset(raw(at.offset));
  hold.set_size(at.size);
  if (old) {
    views_.put(viewKey(View::kHold, hold.id()), hold.SerializeAsString());
  } else {
    views_.insert(viewKey(View::kHold, hold.id()), hold.SerializeAsString());
  }
  const Position position{hold.due_time_ms(), hold.id()};
  schedules_[hold.kind()].insert(position);
  if (isListedTransaction(hold)) transactions_.insert({0, hold.id()});
  if (hold.kind() == Hold::HALF) nextHalf_ = std::min(nextHalf_, position);
  if (isAbandonedHalf(hold)) ++abandoned_;
  ++counts_[countKey(hold)];
  ++totals_[hold.kind()];
  bytes_ += hold.size();
  nextId_ = std::max(nextId_, hold.id() + 1);
}

void Holds::release(std::uint64_t id) {
  const std::optional<Hold> hold = find(id);
  if (!hold) return;
  unschedule(*hold);
  views_.erase(viewKey(View::kHold, id));
}

void Holds::unschedule(const Hold& hold) {
  schedules_[hold.kind()].erase({hold.due_time_ms(), hold.id()});
  if (isListedTransaction(hold)) transactions_.erase({0, hold.id()});
  if (isAbandonedHalf(hold)) --abandoned_;
  if (--counts_[countKey(hold)] == 0) counts_.erase(countKey(hold));
  --totals_[hold.kind()];
  bytes_ -= hold.size();
}

void Holds::saveCounts(record::Checkpoint& checkpoint) const {
  checkpoint.set_held_bytes(bytes_);
  checkpoint.set_abandoned_holds(abandoned_);
  for (const auto& [key, count] : counts_) {
    record::Checkpoint::HoldCount& saved = *checkpoint.add_hold_counts();
    saved.set_kind(std::get<0>(key));
    saved.set_topic(std::get<1>(key));
    saved.set_queue(std::get<2>(key));
    saved.set_count(count);
  }
}

void Holds::restoreCounts(const record::Checkpoint& checkpoint) {
  bytes_ = checkpoint.held_bytes();
  abandoned_ = checkpoint.abandoned_holds();
  for (const record::Checkpoint::HoldCount& saved : checkpoint.hold_counts()) {
    counts_[{saved.kind(), saved.topic(), saved.queue()}] = saved.count();
    totals_[saved.kind()] += saved.count();
  }
}

}  // namespace gantry::broker
