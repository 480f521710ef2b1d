#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "server/store/file_system.h"

namespace gantry::store {

/// A byte position in the log as a whole. Segments follow each other without gaps.
enum class LogOffset : std::uint64_t {};

constexpr std::uint64_t raw(LogOffset offset) { return static_cast<std::uint64_t>(offset); }
constexpr LogOffset operator+(LogOffset offset, std::uint64_t bytes) {
  return LogOffset{raw(offset) + bytes};
}
constexpr std::uint64_t operator-(LogOffset later, LogOffset earlier) {
  return raw(later) - raw(earlier);
}

/// Where one entry lies. Its bytes are a `gantry.v1.StoredBatch` of one message, so entries put
/// end to end are a StoredBatch too.
struct Location {
  LogOffset offset{};
  std::uint32_t size = 0;

  [[nodiscard]] LogOffset end() const { return offset + size; }
  bool operator==(const Location&) const = default;
};

inline std::size_t totalSize(std::span<const Location> entries) {
  std::size_t size = 0;
  for (const Location& entry : entries) size += entry.size;
  return size;
}

/// A message in a record.
struct Entry {
  std::uint32_t queue = 0;
  std::uint64_t queueOffset = 0;
  std::int64_t storeTimeMs = 0;
  std::string_view message;  ///< An encoded `gantry.v1.Message`.
  std::string_view origin;   ///< An encoded `gantry.v1.Origin`, or empty.
  Location location;         ///< Set by the log.

  /// Whether the entry only keeps the place of a message that a repair has set aside.
  [[nodiscard]] bool lost() const { return message.empty(); }
};

/// One change, which a crash keeps whole or not at all.
struct RecordView {
  LogOffset offset{};
  LogOffset end{};
  LogOffset segment{};  ///< Where its segment starts.
  bool opensSegment = false;
  std::int64_t timeMs = 0;
  std::string_view change;  ///< Opaque to the log.
  std::span<const Entry> entries;
  LogOffset synced{};  ///< In a record read from a segment: all before this was durable.
};

/// Whole records of one segment, as they lie in the log.
struct Stretch {
  LogOffset segment{};
  std::string bytes;
};

/// The bounds on keeping what a log gives up. quarantine.h says where that goes.
struct QuarantineTerms {
  std::uint64_t leaveFreeBytes = 0;  ///< Nothing is kept that leaves the disk no more than this.
  std::uint64_t mostCutBytes = std::uint64_t{4} << 30;
  std::function<void(std::string_view)> warn;  ///< Reports what is kept or dropped.
};

/// The broker's ordered record of every change. All else can be rebuilt from it.
///
/// One thread, the owner, appends and rolls. Every other method may be called from any thread;
/// those that wait for the disk never hold up the owner or a read.
class CommitLog {
 public:
  struct Options {
    Path directory;                        ///< Created if it is missing.
    std::uint64_t segmentBytes = 1 << 30;  ///< A segment passes this by at most one record.
    LogOffset synced{};                    ///< Records are known to have been durable up to here.
    Path extentFile;                       ///< If set, the log keeps its Extent there.
    QuarantineTerms quarantine;
  };
  /// The view is valid during the call. A failure stops the walk and is passed on.
  using Visitor = std::function<Status(const RecordView&)>;

  /// Lists the segments. Fails with kUnsupported, naming both versions, on a newer format.
  /// `files` must outlive the log.
  static Result<std::unique_ptr<CommitLog>> open(FileSystem& files, Options options);
  /// A placeholder for a log that cannot be opened. It is empty, has no files and takes no records.
  static std::unique_ptr<CommitLog> blank(Error damage);
  virtual ~CommitLog() = default;

  // These change a log that is not open, and put what they drop in quarantine. A crash on the way
  // leaves a log that has lost less. The caller must lower the log's Extent first.
  /// Drops all from `end` on, where a record must start, and any empty segment there but the first.
  static Status cut(FileSystem& files, const Path& directory, LogOffset end,
                    const QuarantineTerms& terms = {});
  /// Drops everything, and leaves an empty log that is to be a copy of another from `begin` on.
  static Status startOver(FileSystem& files, const Path& directory, std::uint64_t id,
                          LogOffset begin, const QuarantineTerms& terms = {});

  /// The log's random id, made with the first segment. It tells this log's views from another's.
  [[nodiscard]] virtual std::uint64_t id() const = 0;

  /// Call once, before the first append. Visits every record from `from`, which is begin() or the
  /// end of a record that is known to be synced. Then moves a torn tail to quarantine, and syncs
  /// what is left. During a visit, synced() tells how much the log has shown to be durable.
  /// Damage to data known to be synced, or a log that ends before `from`, fails with kCorruption,
  /// names the segment and offset, and changes nothing on disk.
  virtual Status recover(LogOffset from, const Visitor& visit) = 0;

  /// Copies a record to the end, in memory, and sets each entry's `location`. `change` is not
  /// empty. The result points into the arguments.
  virtual RecordView append(std::int64_t timeMs, std::string_view change,
                            std::span<Entry> entries) = 0;
  /// Appends a marker, which visitors never see, if records have been synced that no later record
  /// vouches for. Once it is written, damage to them cannot pass for a torn tail.
  virtual bool appendMarker(std::int64_t timeMs) = 0;
  /// Appends what copyRecords() took from another replica at this log's end(). Each record is
  /// verified and visited before it is added. Fails with kCorruption at one that does not fit.
  virtual Status appendCopies(LogOffset segment, std::string_view records,
                              const Visitor& visit) = 0;
  /// Whether the next record would open its segment.
  [[nodiscard]] virtual bool segmentEmpty() const = 0;
  [[nodiscard]] virtual bool segmentFull() const = 0;
  /// Sends later records to a new segment. The current one must not be empty.
  virtual void roll() = 0;

  /// Hands all earlier appends to the file system, where they survive the process. One call at a
  /// time. A call that fails with kResourceExhausted may be repeated. After any other failure of
  /// this or of sync() both fail for good: the kernel may have dropped the dirty pages, so a second
  /// attempt would prove nothing.
  virtual Status write() = 0;
  /// No later append is ever written, not even by a write() that has begun.
  virtual void abandon() = 0;
  /// Makes all that is written durable. One call at a time, which may overlap a write().
  virtual Status sync() = 0;
  /// Whether prepare() has work to do. Cheap.
  [[nodiscard]] virtual bool wantsPreparing() const = 0;
  /// Sets disk space aside ahead of the writer, which is correct without it. One call at a time.
  virtual Status prepare() = 0;

  [[nodiscard]] virtual LogOffset begin() const = 0;  ///< Where the oldest segment starts.
  [[nodiscard]] virtual LogOffset end() const = 0;
  [[nodiscard]] virtual LogOffset written() const = 0;
  [[nodiscard]] virtual LogOffset synced() const = 0;
  /// The first damage that any call has met, or null. Cheap.
  [[nodiscard]] virtual const Error* damage() const = 0;
  /// Notes damage if the file of a segment has been deleted. It waits for the disk.
  virtual void checkFiles() const = 0;
  /// Whether any call has found a segment's file missing. Cheap.
  [[nodiscard]] virtual bool lacksFile() const = 0;

  /// Appends the entries' bytes to `out`, written yet or not, after verifying each checksum.
  /// Neighbours are read together. Fails with kCorruption, naming the segment and offset, or with
  /// kNotFound for an entry that is trimmed or of no size; `out` is then as it was.
  virtual Status read(std::span<const Location> entries, std::string& out) const = 0;
  /// As read(), but returns false, with `out` as it was, rather than wait for the device.
  virtual Result<bool> readIfCached(std::span<const Location> entries, std::string& out) const = 0;
  /// A hint that the log between these offsets will be read soon. It may wait for the device.
  virtual void prefetch(LogOffset from, LogOffset until) const = 0;
  /// A hint that the log between these offsets need not stay in the page cache.
  virtual void evict(LogOffset from, LogOffset until) const = 0;
  /// Visits verified, written records from `from`, the start of a segment or of a record, while
  /// they start before `until`. Returns where it stopped, which is fit to be the next `from`.
  virtual Result<LogOffset> scan(LogOffset from, LogOffset until, const Visitor& visit) const = 0;
  /// As scan(), but a record that is damaged only in its entries is visited without any.
  virtual Result<LogOffset> scanChanges(LogOffset from, LogOffset until,
                                        const Visitor& visit) const = 0;
  /// About a megabyte of verified records, and at least one, from `from` and ending by `until`.
  /// Both lie between records, written yet or not. Unless it `mayWait` for the device, it may
  /// return no bytes.
  virtual Result<Stretch> copyRecords(LogOffset from, LogOffset until, bool mayWait) const = 0;

  /// Deletes the segments that end at or before `offset`, oldest first.
  virtual Status trim(LogOffset offset) = 0;
};

/// Takes apart one entry as read() returned it. Its `location` is left unset.
Entry decodeEntry(std::string_view bytes);

}  // namespace gantry::store
