#include "server/store/salvage/salvage.h"

#include <algorithm>
#include <climits>

#include "server/store/checksum.h"

namespace gantry::store {

bool Piece::whole() const {
  return !damaged() || (change && std::ranges::none_of(entries, isHole));
}

std::string_view Piece::foundAt(Location location) const {
  return found.substr(std::min<std::size_t>(location.offset - offset, found.size()), location.size);
}

void Salvage::examine(Piece& piece) {
  offset_ = piece.offset;
  bytes_ = piece.found;
  entries_.clear();
  corrected_.clear();
  const std::size_t size = piece.end - piece.offset;
  if (!piece.header) {
    findEntries(0, bytes_.size(), /*aligned=*/false);
    piece.header = rebuildHeader(size);
  }
  if (const std::optional<RecordHeader>& header = piece.header) {
    const std::size_t changeEnd = kRecordHeaderBytes + header->changeSize;
    bytes_.resize(std::max(bytes_.size(), changeEnd));
    const std::span change = std::span(bytes_).subspan(kRecordHeaderBytes, header->changeSize);
    std::uint32_t checksum = header->changeChecksum;
    if (correct(codec_.seed(offset_), change, checksum, Flaw::kOneByte) ||
        correct(codec_.seed(offset_), change, checksum, Flaw::kOneBit)) {
      piece.change.emplace(change.data(), change.size());
    }
    entries_.clear();
    findEntries(changeEnd, size, /*aligned=*/true);
  }
  piece.entries = entries_;
  piece.corrected = corrected_;
}

std::optional<Entry> Salvage::entryAt(std::size_t at) const {
  const std::string_view rest = std::string_view(bytes_).substr(at);
  const std::optional<Entry> entry = RecordCodec::peekEntry(offset_ + at, rest);
  const bool valid =
      entry && codec_.verifyEntry(offset_ + at, rest.substr(0, entry->location.size));
  return valid ? entry : std::nullopt;
}

void Salvage::findEntries(std::size_t from, std::size_t size, bool aligned) {
  const auto closeHole = [&](std::size_t until) {
    if (aligned) return mendHole(from, until);
    if (from == until) return;
    entries_.push_back({.location = {offset_ + from, static_cast<std::uint32_t>(until - from)}});
  };
  for (std::size_t at = from; at < bytes_.size();) {
    const std::optional<Entry> entry = entryAt(at);
    if (!entry) {
      ++at;
      continue;
    }
    closeHole(at);
    entries_.push_back(*entry);
    from = at += entry->location.size;
  }
  closeHole(size);
}

void Salvage::mendHole(std::size_t from, std::size_t until) {
  const auto mend = [&](std::size_t at, std::size_t size) {
    if (at + size > bytes_.size() ||
        !codec_.mendEntry(offset_ + at, std::span(bytes_).subspan(at, size))) {
      return false;
    }
    const std::optional<Entry> entry = entryAt(at);
    if (entry) corrected_.push_back(entries_.emplace_back(*entry).location);
    return entry.has_value();
  };
  // The rest may be one entry with a wrong length, or start with one whose length is right.
  while (from < until && !mend(from, until - from)) {
    const std::string_view rest = std::string_view(bytes_).substr(std::min(from, bytes_.size()));
    const auto first = RecordCodec::peekEntry(offset_ + from, rest.substr(0, until - from));
    if (!first || !mend(from, first->location.size)) {
      entries_.push_back({.location = {offset_ + from, static_cast<std::uint32_t>(until - from)}});
      return;
    }
    from += first->location.size;
  }
}

std::optional<RecordHeader> Salvage::rebuildHeader(std::size_t size) const {
  if (size != bytes_.size() || size < kRecordHeaderBytes || size > INT_MAX) return std::nullopt;
  // All must verify but the first hole, which is then the header and the change.
  const std::size_t changeEnd = entries_.front().location.size;
  if (changeEnd < kRecordHeaderBytes ||
      std::ranges::any_of(std::span(entries_).subspan(1), isHole)) {
    return std::nullopt;
  }
  const std::string_view change =
      std::string_view(bytes_).substr(kRecordHeaderBytes, changeEnd - kRecordHeaderBytes);
  const std::uint32_t checksum = crc32c(codec_.seed(offset_), change);
  // Nothing but a marker is as short as a header.
  if (size > kRecordHeaderBytes && checksum != RecordCodec::peekHeader(bytes_).changeChecksum) {
    return std::nullopt;
  }
  return RecordHeader{.size = static_cast<std::uint32_t>(size),
                      .changeSize = static_cast<std::uint32_t>(change.size()),
                      .changeChecksum = checksum,
                      .timeMs = entries_.back().storeTimeMs,
                      .synced = offset_};
}

}  // namespace gantry::store
