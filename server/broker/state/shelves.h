#pragma once

#include <cstdint>
#include <string>

#include "server/broker/record.pb.h"
#include "server/broker/state/cursor.h"
#include "server/store/view_store.h"

namespace gantry::broker {

/// What a shelf says of one message. The values are stored.
enum class Mark : std::uint8_t {
  kNone,
  kWaiting,     ///< Unfinished: it waits for an absent filter, or behind a message that does.
  kPassedOver,  ///< Finished, unless a filter joins that is owed it.
  kTaken,       ///< Taken off the shelf, and offered to the members again.
};

/// The marks of consecutive offsets, as in `record.Progress.Page`.
struct ShelfPage {
  static constexpr std::uint64_t kOffsets = 1024;

  [[nodiscard]] Mark at(std::uint64_t offset) const;
  void set(std::uint64_t offset, Mark mark);

  std::string marks;
};

/// The pages of every lane's shelf. They live in the views, so their number costs no memory, and
/// they die with their messages. A lane's cursor has the shelf's summary.
class Shelves {
 public:
  using Summary = record::Progress::Shelf;

  explicit Shelves(store::ViewStore& views) : views_(views) {}

  [[nodiscard]] ShelfPage page(const record::Subscription& def, std::int32_t lane,
                               const Summary& shelf, std::uint64_t number) const;
  /// A shelf that a reset has replaced still answers, as it was at the reset.
  [[nodiscard]] Mark mark(const record::Subscription& def, std::int32_t lane, const Summary& shelf,
                          std::uint64_t offset) const;
  /// How many offsets in [from, to) have this mark, which is not kNone. It reads each page there.
  [[nodiscard]] std::uint64_t count(const record::Subscription& def, std::int32_t lane,
                                    const Summary& shelf, Mark mark, std::uint64_t from,
                                    std::uint64_t to) const;

  void apply(const record::Subscription& def, const record::Progress& progress);
  /// As Cursor::expire(), and counts what waited on the shelf too. It precedes trim().
  std::uint64_t expire(const record::Subscription& def, std::int32_t lane, Cursor& cursor,
                       std::uint64_t first) const;
  /// The trim has its topics in the order of their ids.
  void trim(const record::Trim& trim);
  void deleteTopic(std::uint32_t topic);

 private:
  store::ViewStore& views_;
};

}  // namespace gantry::broker
