#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/store/log_format.h"

namespace gantry::store {

/// A hole is a run of bytes that holds no valid entry. Unlike the placeholder that a repair leaves
/// for a lost message, it has no store time.
inline bool isHole(const Entry& entry) { return entry.lost() && entry.storeTimeMs == 0; }

/// A record of the log, or a stretch in which no record can be made out.
struct Piece {
  LogOffset segment{};
  LogOffset offset{};
  LogOffset end{};
  std::optional<RecordHeader> header;      ///< Absent unless the piece is surely one record.
  std::optional<std::string_view> change;  ///< Absent if it is lost. Empty in a marker.
  /// The entries that verify, and the holes between them. A hole may have been several entries.
  std::span<const Entry> entries;

  // Only for a damaged piece.
  std::string_view cause;
  std::string_view found;               ///< Its bytes, as far as the file has them.
  std::span<const Location> corrected;  ///< The entries that verify only after a correction.

  [[nodiscard]] bool damaged() const { return !cause.empty(); }
  /// Whether the piece is, or has been corrected to be, just what was written.
  [[nodiscard]] bool whole() const;
  [[nodiscard]] std::string_view foundAt(Location location) const;
};

/// Recovers from damaged bytes all that checksums can prove.
class Salvage {
 public:
  explicit Salvage(const RecordCodec& codec) : codec_(codec) {}

  /// Fills in a piece that has its place, what was found and perhaps a header. What it then points
  /// to is valid until the next call.
  void examine(Piece& piece);

 private:
  /// Finds the entries in the bytes from `from` on, which start with an entry if `aligned`.
  void findEntries(std::size_t from, std::size_t size, bool aligned);
  void mendHole(std::size_t from, std::size_t until);
  [[nodiscard]] std::optional<Entry> entryAt(std::size_t at) const;
  /// Rebuilds the header of a record whose header is beyond correction, but has kept its change's
  /// checksum.
  [[nodiscard]] std::optional<RecordHeader> rebuildHeader(std::size_t size) const;

  const RecordCodec& codec_;
  LogOffset offset_{};
  std::string bytes_;
  std::vector<Entry> entries_;
  std::vector<Location> corrected_;
};

}  // namespace gantry::store
