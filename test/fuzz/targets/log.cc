// The input is steps that write a log with the real code, checksums and all, and then harm its
// segments, or put in record headers that pass their checksum and say anything. Recovery reads
// the result, and so does the inspector behind `gantry store verify` and `repair`.
#include <deque>
#include <vector>

#include "server/store/commit_log.h"
#include "server/store/log_format.h"
#include "server/store/salvage/log_inspector.h"
#include "test/fuzz/harm.h"
#include "test/fuzz/property.h"
#include "test/fuzz/targets.h"
#include "test/support/store/faulty_file_system.h"

namespace gantry::fuzz {
namespace {

using store::CommitLog;
using store::LogOffset;

constexpr std::uint64_t kLogId = 0x0123'4567'89ab'cdef;
constexpr const char* kLogDirectory = "/log";

struct LoggedEntry {
  store::Location location;
  std::uint32_t queue = 0;
  std::string message;
  std::string origin;

  static LoggedEntry of(const store::Entry& entry, store::Location location) {
    return {location, entry.queue, std::string(entry.message), std::string(entry.origin)};
  }
  bool operator==(const LoggedEntry&) const = default;
};

struct LoggedRecord {
  LogOffset segment{};
  LogOffset offset{};
  LogOffset end{};
  std::string change;
  std::vector<LoggedEntry> entries;

  bool operator==(const LoggedRecord&) const = default;
};

using LoggedRecords = std::vector<LoggedRecord>;

CommitLog::Visitor keepIn(LoggedRecords& records) {
  return [&records](const store::RecordView& view) {
    records.push_back({view.segment, view.offset, view.end, std::string(view.change)});
    for (const store::Entry& entry : view.entries) {
      records.back().entries.push_back(LoggedEntry::of(entry, entry.location));
    }
    return Status();
  };
}

/// One log on a disk of its own.
struct LogOnDisk {
  Status recover() {
    log.reset();
    records.clear();
    auto opened = CommitLog::open(files, {.directory = kLogDirectory, .segmentBytes = 4096});
    if (!opened) return opened.error();
    log = std::move(*opened);
    return log->recover(log->begin(), keepIn(records));
  }

  void startAt(LogOffset begin) {
    requireOk(files.createDirectories(kLogDirectory), "the disk works");
    requireOk(CommitLog::startOver(files, kLogDirectory, kLogId, begin), "a log is made");
    requireOk(recover(), "a new log opens");
  }

  void append(const std::string& change, std::span<store::Entry> entries) {
    requireOk(keepIn(records)(log->append(1, change, entries)), "a record is kept");
  }

  void flush() {
    requireOk(log->write(), "the log is written");
    requireOk(log->sync(), "the log is synced");
  }

  Contents contents() {
    Contents all;
    for (const std::string& name : *files.list(kLogDirectory)) {
      const auto file = *files.open(store::Path(kLogDirectory) / name, Mode::kExisting);
      all[name].resize(*file->size());
      requireOk(file->readAt(0, all[name]), "the disk works");
    }
    return all;
  }

  void fill(const Contents& all) {
    requireOk(files.createDirectories(kLogDirectory), "the disk works");
    for (const auto& [name, bytes] : all) {
      const auto file = *files.open(store::Path(kLogDirectory) / name, Mode::kCreate);
      requireOk(file->writeAt(0, bytes), "the disk works");
    }
  }

  using Mode = store::FileSystem::OpenMode;
  testing::FaultyFileSystem files{1};
  std::unique_ptr<CommitLog> log;
  LoggedRecords records;
};

class LogStory {
 public:
  explicit LogStory(std::string_view input) : steps_(input) {}

  void run() {
    // The high half of an offset seeds checksums in a way of its own.
    written_.startAt(LogOffset{steps_.byte() % 2 == 0 ? 0 : (std::uint64_t{1} << 32) - 100});
    for (int count = 0; count < 24 && !steps_.empty() && write(); ++count) {
    }
    written_.flush();
    harmed_ = sound_ = written_.contents();
    for (int count = 0; count < 6 && !steps_.empty(); ++count) {
      steps_.byte() % 4 == 3 ? forgeHeader() : harm(harmed_, steps_);
    }
    if (harmed_.empty()) return;  // That is a new log.

    LogOnDisk found;
    found.fill(harmed_);
    const bool looksDamaged = inspect(found);
    const Status recovered = found.recover();
    require(forged_ || looksDamaged != recovered.ok(), "verify passes just what a broker starts on",
            recovered ? "it starts" : recovered.error().message());
    if (!recovered) {
      const Error& error = recovered.error();
      require(harmed_ != sound_, "a sound log opens", error.message());
      require((error.code() == ErrorCode::kCorruption || error.code() == ErrorCode::kUnsupported) &&
                  mentions(error.message(), "/log/0"),
              "damage is called so, with its segment", error.message());
      return require(found.contents() == harmed_, "a refusal changes nothing", error.message());
    }
    if (!forged_) checkLosses(found);
    checkReads(found);
    checkCopy(found);
    found.append("after the recovery", {});
    found.flush();
    const LoggedRecords before = found.records;
    requireOk(found.recover(), "a recovered log opens again");
    require(found.records == before, "it then has the same records");
  }

 private:
  enum class Step { kAppend, kFlush, kMark, kRoll, kStop, kCount };
  struct Witness {
    LogOffset segment;
    LogOffset offset;
    LogOffset synced;
  };

  bool write() {
    CommitLog& log = *written_.log;
    const Witness next{segment_.value_or(log.begin()), log.end(), log.synced()};
    switch (steps_.choice<Step>()) {
      case Step::kAppend: {
        const std::string change = "+" + std::string(steps_.text());
        std::vector<store::Entry> entries(steps_.byte() % 4);
        std::deque<std::string> messages;
        for (store::Entry& entry : entries) {
          entry.queue = steps_.byte();
          entry.storeTimeMs = 1;
          entry.message = messages.emplace_back("+" + std::string(steps_.text()));
          entry.origin = steps_.text();
        }
        written_.append(change, entries);
        break;
      }
      case Step::kFlush: written_.flush(); break;
      case Step::kMark: log.appendMarker(1); break;
      case Step::kRoll:
        if (log.segmentEmpty()) break;
        log.roll();
        segment_ = log.end();
        break;
      default: return false;
    }
    if (log.end() != next.offset) headers_.push_back(next);
    return true;
  }

  /// Rewrites one field of a record's header, and its checksum to match.
  void forgeHeader() {
    if (headers_.empty()) return;
    const Witness& victim = headers_[steps_.byte() % headers_.size()];
    const std::string name = store::segmentName(victim.segment);
    const std::size_t at = store::filePosition(victim.segment, victim.offset);
    if (!harmed_.contains(name) || harmed_[name].size() < at) return;
    const store::RecordCodec codec(kLogId);
    auto header = codec.decodeHeader(victim.offset, std::string_view(harmed_[name]).substr(at));
    if (!header) return;
    const std::uint8_t field = steps_.byte() % 4;
    const auto value = static_cast<std::uint32_t>(steps_.number(4));
    if (field == 0) header->size = value;
    if (field == 1) header->changeSize = value;
    if (field == 2) header->changeChecksum = value;
    if (field == 3) header->synced = written_.log->begin() + value;
    codec.encodeHeader(victim.offset, *header, &harmed_[name][at]);
    forged_ = true;
  }

  [[nodiscard]] bool unharmed(LogOffset segment, LogOffset offset, std::size_t size) const {
    return isUnharmed(sound_, harmed_, store::segmentName(segment),
                      store::filePosition(segment, offset), size);
  }

  /// Returns whether the inspector finds fault.
  bool inspect(LogOnDisk& found) const {
    const auto inspector = store::LogInspector::open(found.files, kLogDirectory, kLogId);
    if (!inspector) return true;
    bool damaged = false;
    for (const store::LogInspector::SegmentFile& segment : inspector->segments()) {
      damaged |= !segment.fault.empty();
      LogOffset next = segment.start;
      const Status walked = inspector->walk(segment, {}, [&](const store::Piece& piece) {
        require(piece.offset == next && piece.end > next, "pieces follow each other");
        next = piece.end;
        damaged |= piece.damaged();
        if (!forged_) checkSalvage(piece);
        return Status();
      });
      requireOk(walked, "the inspector goes on past damage");
      require(next == segment.end.value_or(next), "it accounts for all of a closed segment");
    }
    return damaged;
  }

  void checkSalvage(const store::Piece& piece) const {
    std::vector<LoggedEntry> kept;
    for (const store::Entry& entry : piece.entries) {
      if (!store::isHole(entry)) kept.push_back(LoggedEntry::of(entry, entry.location));
    }
    for (const LoggedRecord& record : written_.records) {
      require(
          record.offset != piece.offset || piece.change.value_or(record.change) == record.change,
          "a salvaged change is the one that was written");
      for (const LoggedEntry& entry : record.entries) {
        const auto [offset, size] = entry.location;
        require(std::erase(kept, entry) == 1 || offset < piece.offset || offset >= piece.end ||
                    record.segment != piece.segment || !unharmed(record.segment, offset, size),
                "every unharmed message is salvaged");
      }
    }
    require(kept.empty(), "no salvaged message is invented or changed");
  }

  void checkLosses(const LogOnDisk& found) const {
    const LogOffset end = found.log->end();
    LoggedRecords expected = written_.records;
    // Lost oldest segments look like retention.
    std::erase_if(expected, [&](const LoggedRecord& record) {
      return record.offset < found.log->begin() || record.end > end;
    });
    require(found.records == expected, "recovery neither invents, changes nor skips a record");
    for (const LoggedRecord& record : written_.records) {
      require(record.offset != end || !unharmed(record.segment, end, record.end - end),
              "recovery goes on until it meets harm");
    }
    for (const Witness& header : headers_) {
      require(header.synced <= end ||
                  !unharmed(header.segment, header.offset, store::kRecordHeaderBytes),
              "nothing is cut off that a surviving header shows to have been synced");
    }
  }

  static void checkReads(const LogOnDisk& found) {
    LoggedRecords scanned;
    requireOk(found.log->scan(found.log->begin(), found.log->end(), keepIn(scanned)),
              "a recovered log can be scanned");
    require(scanned == found.records, "a scan sees what recovery saw");
    for (const LoggedRecord& record : found.records) {
      for (const LoggedEntry& entry : record.entries) {
        std::string bytes;
        requireOk(found.log->read({&entry.location, 1}, bytes), "a recovered entry can be read");
        require(LoggedEntry::of(store::decodeEntry(bytes), entry.location) == entry,
                "it is read as recovery saw it");
      }
    }
  }

  static void checkCopy(const LogOnDisk& found) {
    LogOnDisk copy;
    copy.startAt(found.log->begin());
    while (copy.log->end() < found.log->end()) {
      const auto stretch = found.log->copyRecords(copy.log->end(), found.log->end(), true);
      requireOk(stretch, "a recovered log can be shipped");
      requireOk(copy.log->appendCopies(stretch->segment, stretch->bytes, keepIn(copy.records)),
                "a replica takes it");
    }
    require(copy.records == found.records, "the replica has the same records");
  }

  Input steps_;
  LogOnDisk written_;
  std::optional<LogOffset> segment_;  ///< Of the next record, once the log has rolled.
  std::vector<Witness> headers_;      ///< Of records and markers.
  Contents sound_;
  Contents harmed_;
  bool forged_ = false;
};

}  // namespace

void log(std::string_view input) { LogStory(input).run(); }

}  // namespace gantry::fuzz
