#include "server/repair/loss_report.h"

#include <algorithm>

namespace gantry::repair {
namespace {

/// A longer run is listed as one.
constexpr std::uint64_t kMaxListedSingly = 10'000;

}  // namespace

std::string LossReport::topicName(std::uint32_t id) const {
  const broker::Topic* topic = state_.topic(id);
  return topic == nullptr ? "" : topic->def.name();
}

void LossReport::noteRecord(const store::Piece& piece, const Reading& reading) {
  // A send's receipts are sound, and have a place for each of its queued messages.
  std::map<Place, std::string> receipts;
  const auto queued = std::ranges::find_if(reading.topics, [](auto topic) { return topic != 0; });
  for (const v1::Receipt& receipt : reading.change.sent().receipts()) {
    if (queued == reading.topics.end() || receipt.duplicate() || !receipt.recall_handle().empty()) {
      continue;
    }
    for (std::uint32_t i = 0; i < receipt.count(); ++i) {
      receipts[{*queued, receipt.queue(), receipt.offset() + i}] = receipt.message_id();
    }
  }
  std::map<Place, Casualty> claims;
  for (std::size_t i = 0; i < reading.entries.size(); ++i) {
    const store::Entry& entry = reading.entries[i];
    const std::uint32_t topic = reading.topics[i];
    if (std::ranges::count(piece.corrected, entry.location) > 0) {
      const auto& holds = reading.change.holds();
      const auto hold = std::ranges::find_if(
          holds, [i](const auto& one) { return one.has_entry() && one.entry() == i; });
      list_.push_back({.fate = Casualty::Fate::kCorrected,
                       .topic = topicName(hold == holds.end() ? topic : hold->topic()),
                       .queue = entry.queue,
                       .offset = topic == 0 ? std::nullopt : std::optional(entry.queueOffset),
                       .id = idOf(entry),
                       .location = entry.location});
    }
    if (topic == 0) continue;
    if (!store::isHole(entry)) {
      receipts.erase({topic, entry.queue, entry.queueOffset});
      continue;
    }
    ++unlisted_[topic];
    if (const std::optional<store::Entry> claim = claimOf(piece, entry.location)) {
      claims[{topic, claim->queue, claim->queueOffset}] = {.id = idOf(*claim),
                                                           .location = entry.location};
    }
  }
  if (reading.change.has_sent()) {
    std::erase_if(claims, [&](const auto& claim) { return !receipts.contains(claim.first); });
  }
  for (const auto& [place, id] : receipts) {
    Casualty& clue = claims[place];
    if (!id.empty()) clue.id = id;
  }
  clues_.merge(claims);
}

void LossReport::noteStray(const store::Entry& claim) {
  clues_.insert(
      {{0, claim.queue, claim.queueOffset}, {.id = idOf(claim), .location = claim.location}});
}

void LossReport::unplaced(const store::Entry& entry) {
  list_.push_back({.fate = Casualty::Fate::kUnplaced,
                   .queue = entry.queue,
                   .offset = entry.queueOffset,
                   .id = idOf(entry),
                   .location = entry.location});
}

void LossReport::vacated(std::uint32_t topic, std::uint32_t queue, std::uint64_t first,
                         std::uint64_t end) {
  unlisted_[topic] -= std::min(unlisted_[topic], end - first);
  const std::uint64_t count = end - first > kMaxListedSingly ? end - first : 1;
  for (std::uint64_t offset = first; offset < end; offset += count) {
    auto clue = clues_.find({topic, queue, offset});
    if (clue == clues_.end()) clue = clues_.find({0, queue, offset});
    const bool known = count == 1 && clue != clues_.end();
    Casualty casualty = known ? std::move(clues_.extract(clue).mapped()) : Casualty();
    casualty.topic = topicName(topic);
    casualty.queue = queue;
    casualty.offset = offset;
    casualty.count = count;
    list_.push_back(std::move(casualty));
  }
}

void LossReport::finish(const Vacate& vacate) {
  const auto next = [this] { return clues_.lower_bound({1, 0, 0}); };
  for (auto clue = next(); clue != clues_.end(); clue = next()) {
    const auto [id, queue, offset] = clue->first;
    const broker::Topic* topic = state_.topic(id);
    if (unlisted_[id] > 0 && topic != nullptr && queue < topic->queues.size() &&
        topic->queues[queue].end() == offset) {
      vacate(id, queue);  // This removes the clue, through vacated().
    } else {
      clues_.erase(clue);
    }
  }
  for (auto& [place, stray] : clues_) list_.push_back(std::move(stray));
  for (const auto& [topic, count] : unlisted_) {
    if (count > 0 && state_.topic(topic) != nullptr) {
      list_.push_back({.topic = topicName(topic), .count = count});
    }
  }
}

}  // namespace gantry::repair
