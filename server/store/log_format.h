#pragma once

#include <gantry/result.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/store/commit_log.h"

// The bytes of the commit log, as docs/storage.md describes them.
namespace gantry::store {

inline constexpr std::uint32_t kLogFormatVersion = 1;
inline constexpr std::size_t kSegmentHeaderBytes = 32;
inline constexpr std::size_t kRecordHeaderBytes = 40;
/// An entry with a message is longer than this.
inline constexpr std::size_t kLeastEntryBytes = 34;
/// While the log's directory has a file whose name starts so, a repair is replacing segments.
inline constexpr std::string_view kRepairMarkPrefix = "repair.";

std::string segmentName(LogOffset start);
std::optional<LogOffset> parseSegmentName(std::string_view name);

/// A segment's header takes no log offsets.
constexpr std::uint64_t filePosition(LogOffset segment, LogOffset offset) {
  return kSegmentHeaderBytes + (offset - segment);
}

struct SegmentHeader {
  std::uint64_t logId = 0;
  LogOffset start{};
};

std::string encodeSegmentHeader(const SegmentHeader& header);
/// `path` is used only in error messages.
Result<SegmentHeader> decodeSegmentHeader(std::string_view bytes, const Path& path);

struct RecordHeader {
  std::uint32_t size = 0;        ///< Of the whole record.
  std::uint32_t changeSize = 0;  ///< Zero in a marker.
  std::uint32_t changeChecksum = 0;
  std::uint32_t bodyChecksum = 0;  ///< Extends `changeChecksum` over the entries' checksums.
  std::int64_t timeMs = 0;
  LogOffset synced{};  ///< All before this was durable when the record was made.
};

/// Encodes and verifies the records of one log.
class RecordCodec {
 public:
  explicit RecordCodec(std::uint64_t logId);

  /// What every record starts with. Entry checksums reach clients and give away the half of the log
  /// id that seeds them. This is the other half, so no message body can imitate a record.
  [[nodiscard]] std::string_view tag() const { return tag_; }

  static std::size_t encodedSize(std::string_view change, std::span<const Entry> entries);
  /// Writes encodedSize() bytes to `out`, and sets each entry's location. A lost entry whose
  /// location has kLeastEntryBytes or more keeps that size.
  void encode(LogOffset offset, LogOffset synced, std::int64_t timeMs, std::string_view change,
              std::span<Entry> entries, char* out) const;
  /// Writes the first kRecordHeaderBytes of the record at `offset`.
  void encodeHeader(LogOffset offset, const RecordHeader& header, char* out) const;

  /// Returns nothing unless `bytes` starts with a header that was made for `offset`.
  [[nodiscard]] std::optional<RecordHeader> decodeHeader(LogOffset offset,
                                                         std::string_view bytes) const;
  [[nodiscard]] bool verifyChange(LogOffset offset, const RecordHeader& header,
                                  std::string_view record) const;
  /// Verifies the rest of `record`, and replaces `entries` with views of it.
  [[nodiscard]] bool decodeBody(LogOffset offset, const RecordHeader& header,
                                std::string_view record, std::vector<Entry>& entries) const;
  /// Whether `bytes` is exactly the entry that was made for `offset`.
  [[nodiscard]] bool verifyEntry(LogOffset offset, std::string_view bytes) const;

  // The methods below salvage what is left of a damaged record.
  /// The entry that `bytes` start with, if they have the shape of one. It is not verified.
  static std::optional<Entry> peekEntry(LogOffset offset, std::string_view bytes);
  /// Makes `bytes` a whole entry again, if only its framing and one more bit are wrong.
  bool mendEntry(LogOffset offset, std::span<char> bytes) const;
  /// As decodeHeader(), but also if the tag or one other byte is wrong.
  [[nodiscard]] std::optional<RecordHeader> mendHeader(LogOffset offset,
                                                       std::string_view bytes) const;
  /// The fields of a header, not verified. `bytes` has at least kRecordHeaderBytes.
  static RecordHeader peekHeader(std::string_view bytes);
  /// The id of a log in which `bytes` would start with a valid header at `offset`. Records do not
  /// depend on `kHiddenIdBit`.
  static std::uint64_t impliedLogId(LogOffset offset, std::string_view bytes);
  static constexpr std::uint64_t kHiddenIdBit = std::uint64_t{0x80} << 32;
  [[nodiscard]] std::uint32_t seed(LogOffset offset) const;

 private:
  std::string tag_;
  std::uint32_t salt_;
};

}  // namespace gantry::store
