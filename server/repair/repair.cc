#include "server/repair/repair.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "server/broker/journal/log_evidence.h"
#include "server/broker/state/checkpoint.h"
#include "server/broker/state/view_key.h"
#include "server/repair/log_rewriter.h"
#include "server/repair/lost_segments.h"
#include "server/store/log_recovery.h"
#include "server/store/salvage/log_inspector.h"
#include "server/store/segment_set.h"

namespace gantry::repair {
namespace {

using store::LogInspector;

store::Path logDirectoryOf(const DataDirectory& data) { return data.path / "commitlog"; }

Error unsteadyDisk() {
  return {ErrorCode::kIoError,
          "the disk gives other bytes with each read. The log was not changed. Copy the directory "
          "to a sound disk, and repair it there"};
}

/// Returns an empty checkpoint if the views have none, or are damaged.
Result<record::Checkpoint> readCheckpoint(const DataDirectory& data) {
  record::Checkpoint checkpoint;
  if (data.views == nullptr) return checkpoint;
  const auto bytes = broker::getCheckpoint(*data.views);
  if (!bytes && bytes.error().code() != ErrorCode::kCorruption) return bytes.error();
  if (bytes && checkpoint.ParseFromString(*bytes)) return checkpoint;
  data.onUselessViews(bytes ? "the views' checkpoint is damaged" : bytes.error().message());
  return record::Checkpoint();
}

Damage missingSegments(const DataDirectory& data, LogOffset from, LogOffset until,
                       std::string cause) {
  return {.file = logDirectoryOf(data) / store::segmentName(from),
          .offset = from,
          .bytes = until - from,
          .cause = std::move(cause),
          .missing = true};
}

/// A log that has no segment, though it had records.
struct LostLog {
  static Result<std::optional<LostLog>> find(const DataDirectory& data) {
    if (Status whole = store::checkNoRepair(data.files, logDirectoryOf(data)); !whole) {
      return whole.error();
    }
    const auto starts = store::listSegments(data.files, logDirectoryOf(data));
    if (!starts) return starts.error();
    if (!starts->empty()) return std::nullopt;
    Result<record::Checkpoint> checkpoint = readCheckpoint(data);
    if (!checkpoint) return checkpoint.error();
    const auto known = broker::knownExtent(data.files, data.path, *checkpoint, 0);
    if (!known) return known.error();
    const std::optional<std::string> cause = broker::findLostLog(*known);
    if (!cause) return std::nullopt;
    return LostLog{missingSegments(data, known->begin, known->synced, *cause), *known,
                   std::move(*checkpoint)};
  }

  Damage damage;
  store::Extent known;
  record::Checkpoint checkpoint;
};

/// The log as it lies on disk, and the checkpoint if a broker would take that.
struct OldLog {
  static Result<OldLog> open(const DataDirectory& data) {
    Result<record::Checkpoint> saved = readCheckpoint(data);
    if (!saved) return saved.error();
    record::Checkpoint& checkpoint = *saved;
    auto log = LogInspector::open(data.files, logDirectoryOf(data), checkpoint.log_id());
    if (!log) return log.error();
    const auto known = broker::knownExtent(data.files, data.path, checkpoint, log->id());
    if (!known) return known.error();
    const auto lost = broker::findLostStart(*log, *known);
    if (!lost) return lost.error();
    // What a repair reads from the views has had one shape since their version 2.
    const bool fits = checkpoint.views_version() >= 2 &&
                      checkpoint.views_version() <= broker::kViewsVersion &&
                      checkpoint.log_id() == log->id() && !checkpoint.segments().empty() &&
                      checkpoint.segments(0).log_offset() >= raw(log->segments().front().start);
    OldLog old{.log = std::move(*log), .synced = known->synced};
    if (*lost) {
      old.lostStart = missingSegments(data, known->begin, old.log.segments().front().start, **lost);
      if (checkpoint.log_id() == old.log.id()) old.earlier = std::move(checkpoint);
    } else if (fits) {
      old.checkpoint = std::move(checkpoint);
    } else if (checkpoint.log_id() != 0) {
      data.onUselessViews("the views do not fit the commit log");
    }
    return old;
  }

  [[nodiscard]] Status walk(const LogInspector::SegmentFile& segment,
                            const LogInspector::Visitor& visit) const {
    return log.walk(segment, synced, visit);
  }

  /// Visits the pieces of all segments, and lists the damage.
  Status inspect(std::vector<Damage>& damage, const LogInspector::Visitor& visit,
                 const std::function<void(const LogInspector::SegmentFile&)>& enter = {}) const {
    if (lostStart) damage.push_back(*lostStart);
    for (const LogInspector::SegmentFile& segment : log.segments()) {
      const store::Path file = log.directory() / store::segmentName(segment.start);
      if (!segment.fault.empty()) {
        damage.push_back({file, segment.start, 0, store::kSegmentHeaderBytes, segment.fault,
                          !segment.foreign && log.id() != 0});
      }
      if (segment.foreign) continue;
      if (enter) enter(segment);
      Status walked = walk(segment, [&](const store::Piece& piece) {
        if (piece.damaged()) listDamage(file, piece, damage);
        return visit(piece);
      });
      if (!walked) return walked;
    }
    return {};
  }

  /// Whether the last segment has anything but zeros from `end` on.
  [[nodiscard]] Result<bool> hasTornTail(LogOffset end) const {
    constexpr std::uint32_t kStepBytes = 1 << 20;
    for (LogOffset at = std::max(end, log.segments().back().start);; at = at + kStepBytes) {
      const Result<std::string> bytes = log.read({at, kStepBytes});
      if (!bytes) return bytes.error();
      if (bytes->find_first_not_of('\0') != std::string::npos) return true;
      if (bytes->size() < kStepBytes) return false;
    }
  }

  static void listDamage(const store::Path& file, const store::Piece& piece,
                         std::vector<Damage>& damage) {
    const std::size_t before = damage.size();
    const auto add = [&](LogOffset at, std::uint64_t bytes, std::string_view cause, bool whole) {
      damage.push_back(
          {file, at, store::filePosition(piece.segment, at), bytes, std::string(cause), whole});
    };
    for (const store::Entry& entry : piece.entries) {
      const bool corrected = std::ranges::count(piece.corrected, entry.location) > 0;
      if (piece.change && piece.found.size() == piece.end - piece.offset &&
          (corrected || store::isHole(entry))) {
        add(entry.location.offset, entry.location.size, "a message fails its checksum", corrected);
      }
    }
    if (damage.size() == before) {
      add(piece.offset, piece.end - piece.offset, piece.cause, piece.whole());
    }
  }

  LogInspector log;
  LogOffset synced{};  ///< How far the directory shows the log to have been synced.
  std::optional<record::Checkpoint> checkpoint;
  std::optional<Damage> lostStart;
  record::Checkpoint earlier;  ///< With `lostStart`: the checkpoint from before that loss, if any.
};

class PlannedRepair final : public Repair {
 public:
  PlannedRepair(DataDirectory data, OldLog old, std::uint64_t seed, std::int64_t nowMs)
      : data_(std::move(data)),
        old_(std::move(old)),
        seed_(seed),
        nowMs_(nowMs),
        scan_(old_.log.segments().front().start, old_.checkpoint ? &*old_.checkpoint : nullptr) {}

  Status makePlan() {
    Status done = old_.inspect(report_.damage, [this](const store::Piece& piece) {
      const auto reading = read(piece);
      if (reading) scan_.add(piece, *reading);
      end_ = piece.end;
      return reading.status();
    });
    if (!done || report_.damage.empty()) return done;
    if (done = checkSegments(); !done) return done;
    const auto names = data_.files.list(logDirectoryOf(data_));
    if (!names) return names.error();
    replica_ = std::ranges::count(*names, "replica") > 0;
    if (old_.checkpoint) checkpointView_.emplace(*data_.views, *old_.checkpoint, scan_);
    const std::vector<Damage> scanned = std::exchange(report_.damage, {});
    done = mend(report_, nullptr, [](const store::Piece&) { return Status(); });
    if (done && report_.damage != scanned) return unsteadyDisk();
    return done;
  }

  [[nodiscard]] const Report& report() const override { return report_; }

  Result<store::Path> apply(const DropViews& dropViews) override {
    Staging staging(data_.files, logDirectoryOf(data_));
    Status done = staging.discard();
    if (done) done = checkRoom();
    if (!done) return done.error();
    const auto quarantine = store::createNumberedDirectory(data_.files, data_.path / "quarantine");
    if (!quarantine) return quarantine.error();

    Report again;
    done = mend(again, &staging, [&](const store::Piece& piece) {
      return piece.damaged() ? save(*quarantine, piece.offset, ".damaged", piece.found) : Status();
    });
    if (done && again != report_) done = unsteadyDisk();
    if (done) done = saveCasualties(*quarantine);
    if (done) done = markTear();
    if (!done) static_cast<void>(staging.discard());  // Staged files may have filled the disk.
    if (done) done = staging.commit(replacement_, quarantine->filename().string());
    if (!done) return done.error();
    return finish(data_, dropViews);
  }

 private:
  [[nodiscard]] Status checkSegments() const {
    if (old_.log.id() == 0) {
      return Error(ErrorCode::kCorruption,
                   fmt::format("no segment in {} has a sound header or record, so there is nothing "
                               "to keep. Restore it from a copy, or delete it to start empty",
                               logDirectoryOf(data_).string()));
    }
    for (const LogInspector::SegmentFile& segment : old_.log.segments()) {
      if (!segment.foreign) continue;
      return Error(
          ErrorCode::kConflict,
          fmt::format("segment {} is not damaged but out of place: {}. Move the wrong file "
                      "out of {} first",
                      store::segmentName(segment.start), segment.fault,
                      logDirectoryOf(data_).string()));
    }
    return {};
  }

  /// Rewrites the log. Without `staging` this is a dry run, which finds out what must be replaced.
  Status mend(Report& report, Staging* staging, const LogInspector::Visitor& see) {
    NewLog log({.id = old_.log.id(),
                .begin = old_.log.segments().front().start,
                .seed = seed_,
                .opening = MissingDefinitions::opening(scan_),
                .staging = staging,
                .planned = replacement_});
    LogRewriter rewriter(log, scan_, checkpointView_ ? &*checkpointView_ : nullptr, replica_,
                         report);
    if (old_.lostStart) {
      rewriter.loseStart();
      report.casualties = listLostStart(old_.earlier, scan_);
    }
    LogOffset end{};
    const auto take = [&](const store::Piece& piece) {
      auto reading = read(piece);
      if (!reading) return reading.status();
      rewriter.take(piece, std::move(*reading));
      end = piece.end;
      return see(piece);
    };
    Status done = old_.inspect(report.damage, take, [&](const LogInspector::SegmentFile& segment) {
      rewriter.startSegment(!segment.fault.empty());
    });
    if (done) {
      done = rewriter.finish(nowMs_, [this](store::Location at) { return old_.log.read(at); });
    }
    if (!done) return done;
    if (checkpointView_ && !checkpointView_->health()) {
      const Error& failure = checkpointView_->health().error();
      if (failure.code() != ErrorCode::kCorruption) return failure;
      return Error(ErrorCode::kCorruption,
                   fmt::format("{}. Delete views/, and repair again", failure.message()));
    }
    if (end != end_ || (staging != nullptr && log.replacement() != replacement_)) {
      return unsteadyDisk();
    }
    replacement_ = log.replacement();
    return {};
  }

  /// A new last segment lacks the torn tail, so recovery would not know of it.
  Status markTear() {
    if (!replacement_.movedFrom &&
        !replacement_.segments.contains(old_.log.segments().back().start)) {
      return {};
    }
    const Result<bool> torn = old_.hasTornTail(end_);
    if (!torn || !*torn) return torn.status();
    return writeFile(data_.files, logDirectoryOf(data_) / store::kTornMark, "");
  }

  [[nodiscard]] Status checkRoom() const {
    std::uint64_t needed = 0;
    for (const auto& [start, bytes] : replacement_.segments) needed += bytes;
    const Result<std::uint64_t> free = data_.files.freeBytes(logDirectoryOf(data_));
    if (!free || *free >= needed) return free.status();
    return Error(
        ErrorCode::kResourceExhausted,
        fmt::format("the repair needs {} bytes for new segments, and the disk has {} free. "
                    "The log was not changed. Make room, or move {} to a larger disk",
                    needed, *free, data_.path.string()));
  }

  Status save(const store::Path& quarantine, LogOffset at, const char* suffix,
              std::string_view bytes) {
    return writeFile(data_.files, quarantine / (store::segmentName(at) + suffix), bytes);
  }

  Status saveCasualties(const store::Path& quarantine) {
    for (const Casualty& casualty : report_.casualties) {
      const bool whole =
          casualty.fate == Casualty::Fate::kUnplaced || casualty.fate == Casualty::Fate::kInDoubt;
      if (!whole || !casualty.location) continue;
      const auto bytes = old_.log.read(*casualty.location);
      Status saved =
          bytes ? save(quarantine, casualty.location->offset, ".message", *bytes) : bytes.status();
      if (!saved) return saved;
    }
    const Status saved = writeFile(data_.files, quarantine / "report.txt", describe(report_));
    return saved ? data_.files.syncDirectory(quarantine) : saved;
  }

  const DataDirectory data_;
  const OldLog old_;
  const std::uint64_t seed_;
  const std::int64_t nowMs_;
  LogOffset end_{};  ///< The end of the old log.
  DamageScan scan_;
  std::optional<CheckpointView> checkpointView_;
  bool replica_ = false;
  Replacement replacement_;
  Report report_;
};

}  // namespace

Result<Findings> verify(const DataDirectory& data) {
  const auto lost = LostLog::find(data);
  if (!lost) return lost.error();
  if (*lost) return Findings{.damage = {(*lost)->damage}};
  const Result<OldLog> old = OldLog::open(data);
  if (!old) return old.error();
  Findings findings{.segments = old->log.segments().size()};
  const Status done = old->inspect(findings.damage, [&](const store::Piece& piece) {
    ++findings.records;
    findings.bytes += piece.end - piece.offset;
    return Status();
  });
  if (!done) return done.error();
  return findings;
}

Result<std::unique_ptr<Repair>> Repair::plan(const DataDirectory& data, std::uint64_t seed,
                                             std::int64_t nowMs) {
  auto lost = LostLog::find(data);
  if (!lost) return lost.error();
  if (std::optional<LostLog>& log = *lost) {
    return planEmptyLog(data, log->damage, log->known, std::move(log->checkpoint), seed);
  }
  Result<OldLog> old = OldLog::open(data);
  if (!old) return old.error();
  auto repair = std::make_unique<PlannedRepair>(data, std::move(*old), seed, nowMs);
  if (Status planned = repair->makePlan(); !planned) return planned.error();
  return repair;
}

bool Repair::interrupted(const DataDirectory& data) {
  const Status whole = store::checkNoRepair(data.files, logDirectoryOf(data));
  return !whole && whole.error().code() == ErrorCode::kConflict;
}

Result<store::Path> Repair::finish(const DataDirectory& data, const DropViews& dropViews) {
  const Result<std::string> name = Staging(data.files, logDirectoryOf(data)).swap([&] {
    const Status removed = store::ExtentFile(data.files, store::extentPath(data.path)).remove();
    return removed ? dropViews() : removed;
  });
  if (!name) return name.error();
  return data.path / "quarantine" / *name;
}

}  // namespace gantry::repair
