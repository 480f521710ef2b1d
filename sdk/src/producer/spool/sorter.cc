#include "sdk/src/producer/spool/sorter.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "wire/rules.h"

namespace gantry::sdk {
namespace {

std::string sharedBacklog(const std::vector<Route>& routes) {
  std::string brokers;
  for (const Route& route : routes) brokers += route.broker + ' ';
  return fmt::format("{}{:016x}", kSharedBacklogMark, wire::stableHash(brokers));
}

}  // namespace

Result<bool> Sorter::step() {
  const bool moving = !round.moves.empty() && !behind();
  Status status;
  if (moving) {
    status = moveFirst();
  } else if (behind()) {
    status = catchUp();
  } else {
    status = round.batches.empty() ? beginRound() : sort();
  }
  return status ? Result<bool>(moving) : status.error();
}

Status Sorter::sort() {
  Sorted sorted;
  Status status;
  while (!round.batches.empty()) {
    status = sortFirst(sorted);
    if (!status) break;
    round.batches.pop_front();
    unsaved = true;
  }
  if (sorted.empty()) return status;
  for (auto& [name, batches] : sorted) {
    round.moves.push_back({name, backlogs_.end(name), std::move(batches)});
  }
  mustSave = true;
  return {};
}

Status Sorter::sortFirst(Sorted& sorted) {
  SpooledBatch& batch = round.batches.front();
  if (batch.ticket) {
    appendSpooledBatch(batch, sorted[batch.ticket->broker]);
    return {};
  }
  std::erase_if(batch.items, [](const SpooledBatch::Item& item) { return item.withdrawn; });
  if (batch.items.empty()) return {};
  // An old route will do, since a key's broker group never changes.
  Routes routes = setup.router.cached(batch.topic);
  if (!routes) {
    const Result<Routes> found = lookUp(batch);
    if (!found && found.error().code() != ErrorCode::kTopicNotFound) return found.error();
    if (!found) {
      rejectTopic(found.error());
      return {};
    }
    routes = *found;
  }
  if (routes->size() == 1) {
    appendSpooledBatch(batch, sorted[routes->front().broker]);
    return {};
  }
  const Result<TopicLayout> layout = TopicLayout::make(*routes);
  if (!layout) return layout.error();

  const std::string shared = sharedBacklog(*routes);
  const std::size_t unitSize = batch.atomic ? batch.items.size() : 1;
  std::map<std::string, SpooledBatch> pieces;
  for (std::size_t first = 0; first < batch.items.size(); first += unitSize) {
    const std::span unit = std::span(batch.items).subspan(first, unitSize);
    // What fits no group is left for the replay to reject, by a fresh route.
    const Result<Tie> tie = tieOf(unit, *layout);
    const std::string& name = tie && tie->group ? (*routes)[*tie->group].broker : shared;
    SpooledBatch& piece =
        pieces.try_emplace(name, SpooledBatch{batch.topic, batch.atomic}).first->second;
    std::ranges::move(unit, std::back_inserter(piece.items));
  }
  for (const auto& [name, piece] : pieces) appendSpooledBatch(piece, sorted[name]);
  return {};
}

Status Sorter::moveFirst() {
  const Unfinished::Move& move = round.moves.front();
  if (backlogs_.end(move.backlog) <= move.position) {
    // The round's last byte is freed when all of it has moved.
    const std::uint64_t freed = std::min<std::uint64_t>(move.batches.size(), roundBytes - 1);
    if (Status appended = backlogs_.append(move, freed); !appended) return appended;
    roundBytes -= freed;
  }
  round.moves.pop_front();
  unsaved = true;
  return {};
}

}  // namespace gantry::sdk
