#include "server/broker/state/hold_index.h"

#include <algorithm>
#include <iterator>
#include <optional>

#include "server/broker/state/view_key.h"

namespace gantry::broker {

std::string HoldIndex::keyAt(Position position) const {
  if (order_ == Order::kById) {
    return keyOf(keyPrefix_, position == kEnd ? UINT64_MAX : position.second);
  }
  return keyOf(keyPrefix_, static_cast<std::uint64_t>(position.first), position.second);
}

HoldIndex::Position HoldIndex::positionIn(std::string_view key) const {
  return {order_ == Order::kById ? 0 : static_cast<std::int64_t>(numberInKey(key, 8)),
          numberInKey(key)};
}

HoldIndex::Page HoldIndex::read(Position from, std::size_t max, std::int64_t untilMs) const {
  Page page;
  const auto take = [&](Position position) {
    if (page.positions.size() == max || position.first > untilMs) {
      page.rest = position;
      return false;
    }
    page.positions.push_back(position);
    return true;
  };
  if (!std::all_of(front_.lower_bound(from), front_.end(), take)) return page;
  if (frontier_.first > untilMs && from <= frontier_) {
    page.rest = frontier_;
    return page;
  }

  const std::size_t remembered = page.positions.size();
  const std::optional<std::string> rest = views_.scanBriefly(
      {keyAt(std::max(from, frontier_)), keyAt(kEnd)},
      [&](std::string_view key, std::string_view) { return take(positionIn(key)); });
  if (rest) page.rest = positionIn(*rest);
  if (from <= frontier_) {
    frontier_ = page.rest;
    for (std::size_t i = remembered; i < page.positions.size(); ++i) {
      if (page.positions[i] < frontier_) keepInMemory(page.positions[i]);
    }
  }
  return page;
}

void HoldIndex::insert(Position position) {
  views_.insert(keyAt(position), {});
  if (position < frontier_) keepInMemory(position);
}

void HoldIndex::erase(Position position) {
  views_.erase(keyAt(position));
  if (position < frontier_) front_.erase(position);
}

void HoldIndex::keepInMemory(Position position) const {
  front_.insert(position);
  if (front_.size() <= kMaxInMemory) return;
  const auto last = std::prev(front_.end());
  frontier_ = *last;
  front_.erase(last);
}

}  // namespace gantry::broker
