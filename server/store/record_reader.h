#pragma once

#include <gantry/result.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "server/store/commit_log.h"
#include "server/store/log_format.h"
#include "server/store/segment_set.h"

namespace gantry::store {

/// Reads the records of one segment, for one thread.
class RecordReader {
 public:
  struct Walk {
    LogOffset stopped{};                 ///< Before `until` if no valid record starts there.
    LogOffset vouched{};                 ///< The highest synced offset in the headers passed.
    LogOffset lastRecordEnd{};           ///< Markers do not count. `from` if there is no record.
    std::optional<LogOffset> tolerated;  ///< The last record visited without its entries.
  };
  /// What makes a record valid. Under kChange, one with damaged entries is visited without any.
  enum class Demand { kWhole, kChange };
  /// Returns whether to go on.
  using HeaderVisitor = std::function<bool(LogOffset, const RecordHeader&)>;

  /// Never looks at or past `limit`. `codec` must outlive the reader.
  RecordReader(const RecordCodec& codec, Segment segment, LogOffset limit);

  /// Visits the records from `from` while they are valid and start before `until`.
  Result<Walk> walk(LogOffset from, LogOffset until, const CommitLog::Visitor& visit,
                    Demand demand = Demand::kWhole);
  /// Visits every valid header that starts in the range, whatever lies between them.
  Status search(LogOffset from, LogOffset until, const HeaderVisitor& visit);
  /// The `size` bytes at `offset`, or fewer at the limit. Reads ahead towards `until`. The view is
  /// valid until the next call.
  Result<std::string_view> fetch(LogOffset offset, std::size_t size, LogOffset until);

  /// The offset of the read that the disk has failed, if any.
  [[nodiscard]] const std::optional<LogOffset>& unreadable() const { return unreadable_; }

  /// How much to ask of fetch() at a time.
  static constexpr std::size_t kWindowBytes = 1 << 20;

 private:
  const RecordCodec& codec_;
  const Segment segment_;
  const LogOffset limit_;
  std::unique_ptr<char[]> buffer_;
  std::size_t capacity_ = 0;
  LogOffset bufferStart_{};
  LogOffset bufferEnd_{};
  std::vector<Entry> entries_;
  std::optional<LogOffset> unreadable_;
};

}  // namespace gantry::store
