#include "server/broker/journal/log_evidence.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

namespace gantry::broker {
namespace {

/// What the records of a log say of its beginning.
struct StartWitnesses {
  void hear(const store::Piece& piece, store::LogOffset begin) {
    anyRecord = true;
    record::Change change;
    if (!piece.change ||
        !change.ParseFromArray(piece.change->data(), static_cast<int>(piece.change->size()))) {
      anyLost = true;
      return;
    }
    if (change.has_trim()) lastTrim = std::max(lastTrim, change.trim().log_offset());
    if (change.snapshot().epochs_size() > 0) epoch = change.snapshot().epochs().rbegin()->number();
    if (!change.has_epoch()) return;
    repaired |= epoch != 0 && change.epoch().number() == epoch && piece.offset > begin;
    epoch = change.epoch().number();
  }

  std::uint64_t lastTrim = 0;
  std::uint64_t epoch = 0;
  bool anyRecord = false;
  bool anyLost = false;
  /// An epoch has begun twice, as in a repair. One by version 0.1 drops the trims after that place.
  bool repaired = false;
};

}  // namespace

Result<store::Extent> knownExtent(store::FileSystem& files, const store::Path& dataDirectory,
                                  const record::Checkpoint& checkpoint, std::uint64_t logId) {
  Result<store::Extent> noted = store::ExtentFile(files, store::extentPath(dataDirectory)).read();
  if (!noted) return noted;
  if (logId == 0) logId = noted->logId != 0 ? noted->logId : checkpoint.log_id();
  store::Extent known = noted->logId == logId ? *noted : store::Extent();
  if (checkpoint.log_id() == logId && !checkpoint.segments().empty()) {
    known.logId = logId;
    known.begin = std::max(known.begin, store::LogOffset{checkpoint.segments(0).log_offset()});
    known.synced = std::max(known.synced, store::LogOffset{checkpoint.log_offset()});
  }
  return known;
}

std::optional<std::string> findLostLog(const store::Extent& known) {
  if (known.synced <= known.begin) return std::nullopt;
  return fmt::format(
      "all segments are missing, though views/ shows that the log held offsets {} to {}",
      raw(known.begin), raw(known.synced));
}

Result<std::optional<std::string>> findLostStart(const store::LogInspector& log,
                                                 const store::Extent& known) {
  const store::LogOffset begin = log.segments().front().start;
  if (begin <= known.begin || log.id() == 0) return std::nullopt;
  // A trim is logged before it deletes, and long after the place that it names.
  StartWitnesses heard{.lastTrim = raw(known.begin)};
  for (const auto& segment : std::views::reverse(log.segments())) {
    if (segment.foreign) continue;
    heard.epoch = 0;
    const Status walked = log.walk(segment, known.synced, [&](const store::Piece& piece) {
      heard.hear(piece, begin);
      return Status();
    });
    if (!walked) return walked.error();
    if (heard.lastTrim >= raw(begin)) return std::nullopt;
  }
  // A copy that has only just begun has no trim yet.
  if (!heard.anyRecord && known.synced == store::LogOffset{}) return std::nullopt;
  if (known.logId == 0 && (heard.anyLost || heard.repaired)) return std::nullopt;
  return fmt::format(
      "the oldest segments are missing: the log begins with {}, but no trim by retention is on "
      "record past offset {}",
      store::segmentName(begin), heard.lastTrim);
}

Result<std::optional<std::string>> findLostEnd(const store::LogInspector& log,
                                               const store::Extent& known) {
  std::optional<std::string> lost;
  const store::LogInspector::SegmentFile& last = log.segments().back();
  const Status walked = log.walk(last, known.synced, [&](const store::Piece& piece) {
    if (piece.damaged() && !lost) {
      lost = fmt::format("segment {} is damaged at log offset {}: {}",
                         store::segmentName(last.start), raw(piece.offset), piece.cause);
    }
    return Status();
  });
  if (!walked) return walked.error();
  return lost;
}

}  // namespace gantry::broker
