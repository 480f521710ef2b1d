#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "server/broker/record.pb.h"

namespace gantry::broker {

/// A subscription's logged progress in one queue: a high-water mark, and below it the gaps and the
/// summary of the shelf.
class Cursor {
 public:
  struct Gap {
    std::uint64_t count = 0;
    record::Progress::Open open;
  };

  /// The first offset that the group has not looked at.
  [[nodiscard]] std::uint64_t next() const { return next_; }
  /// The open messages below next(), by first offset.
  [[nodiscard]] const std::map<std::uint64_t, Gap>& gaps() const { return gaps_; }
  /// Empty if the lane has none. Shelves has its pages.
  [[nodiscard]] const record::Progress::Shelf& shelf() const {
    return shelf_ ? *shelf_ : record::Progress::Shelf::default_instance();
  }
  /// Whether describe() gives nothing but next().
  [[nodiscard]] bool onlyNext() const { return gaps_.empty() && !shelf_; }
  [[nodiscard]] std::uint64_t oldestUnfinished() const;
  /// How many messages before `end` are unfinished.
  [[nodiscard]] std::uint64_t lag(std::uint64_t end) const {
    return open_ + shelf().waiting() + (end > next_ ? end - next_ : 0);
  }

  /// Null unless the message is in a gap.
  [[nodiscard]] const record::Progress::Open* open(std::uint64_t offset) const;

  void apply(const record::Progress& progress);
  /// Gives up on what lies before `first`, of which `shelved` messages waited on the shelf. Returns
  /// how many unfinished messages that were.
  std::uint64_t expire(std::uint64_t first, std::uint64_t shelved);
  /// Moves the ends of the leases and suspensions that end after `fromMs`.
  void shiftDeadlines(std::int64_t fromMs, std::int64_t byMs);
  void describe(record::Progress& progress) const;

 private:
  /// Finishes [begin, end), and returns how many of those were open.
  std::uint64_t close(std::uint64_t begin, std::uint64_t end);

  std::uint64_t next_ = 0;
  std::uint64_t open_ = 0;
  std::map<std::uint64_t, Gap> gaps_;
  std::shared_ptr<const record::Progress::Shelf> shelf_;
};

}  // namespace gantry::broker
