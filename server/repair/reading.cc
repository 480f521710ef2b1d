#include "server/repair/reading.h"

#include <algorithm>

#include "server/broker/journal/format_level.h"
#include "wire/message_view.h"

namespace gantry::repair {
namespace {

constexpr auto kLeastBytes = static_cast<std::uint32_t>(store::kLeastEntryBytes);

store::Location after(store::Location hole, std::uint32_t bytes) {
  return {hole.offset + bytes, hole.size - bytes};
}

/// The size that the hole's first entry claims, if that leaves room for `others`.
std::optional<std::uint32_t> claimedSize(const store::Piece& piece, store::Location hole,
                                         std::size_t others) {
  const std::optional<store::Entry> claim = claimOf(piece, hole);
  if (!claim || claim->location.size < kLeastBytes ||
      hole.size - claim->location.size < others * kLeastBytes) {
    return std::nullopt;
  }
  return claim->location.size;
}

std::size_t countClaims(const store::Piece& piece, store::Location hole) {
  std::size_t count = 1;
  for (; const auto size = claimedSize(piece, hole, 1); ++count) hole = after(hole, *size);
  return count;
}

/// How many entries each hole has taken. Where that cannot be told, any spread will do if all are
/// of one topic, and `freely` says so.
std::optional<std::vector<std::size_t>> spread(const store::Piece& piece, std::size_t total,
                                               bool freely) {
  std::vector<store::Location> holes;
  for (const store::Entry& entry : piece.entries) {
    if (store::isHole(entry)) holes.push_back(entry.location);
  }
  if (total < piece.entries.size()) return std::nullopt;
  std::size_t surplus = total - piece.entries.size();
  std::vector<std::size_t> counts;
  counts.reserve(holes.size());
  for (const store::Location hole : holes) {
    if (hole.size < kLeastBytes) return std::nullopt;
    counts.push_back(1 + std::min(surplus, countClaims(piece, hole) - 1));
    surplus -= counts.back() - 1;
  }
  for (std::size_t i = 0; i < holes.size() && (freely || holes.size() == 1); ++i) {
    const std::size_t more = std::min(surplus, holes[i].size / kLeastBytes - counts[i]);
    counts[i] += more;
    surplus -= more;
  }
  return surplus == 0 ? std::optional(counts) : std::nullopt;
}

}  // namespace

Result<std::optional<Reading>> read(const store::Piece& piece) {
  if (!piece.change) return std::optional<Reading>();
  Reading reading;
  record::Change& change = reading.change;
  if (Status parsed = broker::parseChange(*piece.change, piece.offset, change); !parsed) {
    if (piece.damaged()) return std::optional<Reading>();
    return parsed.error();
  }
  for (const record::Run& run : change.runs()) {
    reading.topics.insert(reading.topics.end(), run.count(), run.topic());
  }
  const auto counts =
      spread(piece, reading.topics.size(), change.runs_size() == 1 && change.holds().empty());
  if (!counts) return std::optional<Reading>();

  auto count = counts->begin();
  for (const store::Entry& entry : piece.entries) {
    reading.entries.push_back(entry);
    if (!store::isHole(entry)) continue;
    for (std::size_t others = *count++ - 1; others > 0; --others) {
      const store::Location hole = reading.entries.back().location;
      const std::uint32_t size = claimedSize(piece, hole, others).value_or(kLeastBytes);
      reading.entries.back().location.size = size;
      reading.entries.push_back({.location = after(hole, size)});
    }
  }
  return std::optional(std::move(reading));
}

std::optional<store::Entry> claimOf(const store::Piece& piece, store::Location hole) {
  return store::RecordCodec::peekEntry(hole.offset, piece.foundAt(hole));
}

std::string idOf(const store::Entry& entry) {
  wire::MessageView message;
  static_cast<void>(wire::parseMessage(entry.message, message));
  return std::string(message.id);
}

}  // namespace gantry::repair
