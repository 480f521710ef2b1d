#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "server/store/commit_log.h"

namespace gantry::store {

/// The end of the log that is not yet in a file. One thread fills it, one drains it, and any may
/// copy from it. Whoever appends bounds its size, by watching how far writing lags.
class WriteBuffer {
 public:
  struct Piece {
    LogOffset segment{};
    LogOffset offset{};
    std::string_view bytes;
  };

  /// Room for the next record, which stays invisible until publish().
  char* reserve(LogOffset segment, LogOffset offset, std::size_t size);
  void publish(std::size_t size);

  /// Replaces `pieces` with all that is published from `from` on. They are valid until release().
  void collect(LogOffset from, std::vector<Piece>& pieces) const;
  /// Gives up the bytes before `offset`.
  void release(LogOffset offset);

  /// Fills `out` from one record, or returns false if that is not here.
  bool copy(LogOffset offset, std::span<char> out) const;
  /// The records from `from` that lie together and end by `until`, or nothing if `from` is not
  /// buffered.
  [[nodiscard]] std::optional<Stretch> copyRecords(LogOffset from, LogOffset until) const;

 private:
  /// Whole records of one segment.
  struct Chunk {
    LogOffset segment{};
    LogOffset start{};
    std::size_t size = 0;
    std::size_t capacity = 0;
    std::unique_ptr<char[]> bytes;

    [[nodiscard]] LogOffset end() const { return start + size; }
  };

  mutable std::mutex mutex_;
  std::deque<Chunk> chunks_;
  std::vector<std::unique_ptr<char[]>> spare_;
};

}  // namespace gantry::store
