#include "server/store/log_format.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <climits>
#include <cstring>

#include "server/base/check.h"
#include "server/store/checksum.h"

namespace gantry::store {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are copied as they lie");

constexpr std::string_view kMagic = "GANTRYLG";
constexpr std::size_t kNameDigits = 20;
constexpr std::size_t kChecksumBytes = 4;
constexpr std::size_t kTagBytes = 4;
constexpr std::size_t kHeaderFieldsAt = kTagBytes + kChecksumBytes;
static_assert(kHeaderFieldsAt + sizeof(RecordHeader) == kRecordHeaderBytes);
static_assert(std::has_unique_object_representations_v<RecordHeader>);

// The protobuf keys of StoredBatch.messages and of StoredMessage's fields.
constexpr char kMessagesKey = 0x0a;
constexpr char kChecksumKey = 0x0d;
constexpr char kQueueKey = 0x15;
constexpr char kOffsetKey = 0x19;
constexpr char kTimeKey = 0x21;
constexpr char kMessageKey = 0x2a;
constexpr char kOriginKey = 0x32;
constexpr std::size_t kChecksumFieldBytes = 1 + kChecksumBytes;
constexpr std::size_t kPlaceFieldsBytes = (1 + 4) + (1 + 8) + (1 + 8);
/// A padded entry spells its length in five bytes, so that it can have any size.
constexpr std::size_t kPaddedFramingBytes = 1 + 5;
static_assert(kLeastEntryBytes == kPaddedFramingBytes + kChecksumFieldBytes + kPlaceFieldsBytes);

template <typename T>
char* store(char* out, const T& value) {
  std::memcpy(out, &value, sizeof value);
  return out + sizeof value;
}

template <typename T>
T load(const char* in) {
  T value;
  std::memcpy(&value, in, sizeof value);
  return value;
}

std::size_t delimitedSize(std::size_t length) {
  return 1 + (static_cast<std::size_t>(std::bit_width(length | 1)) + 6) / 7 + length;
}

char* storeLength(char* out, char key, std::size_t length) {
  *out++ = key;
  for (; length >= 0x80; length >>= 7) *out++ = static_cast<char>(length | 0x80);
  *out++ = static_cast<char>(length);
  return out;
}

char* storeDelimited(char* out, char key, std::string_view bytes) {
  return std::copy(bytes.begin(), bytes.end(), storeLength(out, key, bytes.size()));
}

/// Takes a length-delimited field off the front of `in`.
std::optional<std::string_view> takeDelimited(std::string_view& in, char key) {
  if (in.empty() || in.front() != key) return std::nullopt;
  std::size_t length = 0;
  for (std::size_t i = 1; i < in.size() && i <= 5; ++i) {
    const auto byte = static_cast<unsigned char>(in[i]);
    length |= std::size_t{byte & 0x7fU} << (7 * (i - 1));
    if (byte >= 0x80) continue;
    if (length > in.size() - i - 1) break;
    const std::string_view value(in.data() + i + 1, length);
    in.remove_prefix(i + 1 + length);
    return value;
  }
  return std::nullopt;
}

std::size_t storedMessageSize(const Entry& entry) {
  return kChecksumFieldBytes + kPlaceFieldsBytes + delimitedSize(entry.message.size()) +
         (entry.origin.empty() ? 0 : delimitedSize(entry.origin.size()));
}

bool padded(const Entry& entry) {
  return entry.lost() && entry.origin.empty() && entry.location.size >= kLeastEntryBytes;
}

char* storePaddedLength(char* out, std::size_t length) {
  *out++ = kMessagesKey;
  for (int i = 0; i < 4; ++i, length >>= 7) *out++ = static_cast<char>(length | 0x80);
  *out++ = static_cast<char>(length);
  return out;
}

struct EntryParts {
  std::string_view checksum;
  std::string_view covered;  ///< All that follows the checksum.

  [[nodiscard]] bool verify(std::uint32_t seed) const {
    return crc32c(seed, covered) == load<std::uint32_t>(checksum.data());
  }
};

/// Takes an entry off the front of `in`. The bytes before the checksum have one right value each,
/// so they need none of their own.
std::optional<EntryParts> takeEntry(std::string_view& in) {
  const auto stored = takeDelimited(in, kMessagesKey);
  if (!stored || stored->size() < kChecksumFieldBytes + kPlaceFieldsBytes ||
      stored->front() != kChecksumKey) {
    return std::nullopt;
  }
  return EntryParts{stored->substr(1, kChecksumBytes), stored->substr(kChecksumFieldBytes)};
}

Entry decodeFields(std::string_view covered) {
  Entry entry;
  entry.queue = load<std::uint32_t>(covered.data() + 1);
  entry.queueOffset = load<std::uint64_t>(covered.data() + 6);
  entry.storeTimeMs = load<std::int64_t>(covered.data() + 15);
  covered.remove_prefix(kPlaceFieldsBytes);
  entry.message = takeDelimited(covered, kMessageKey).value_or("");
  entry.origin = takeDelimited(covered, kOriginKey).value_or("");
  return entry;
}

}  // namespace

std::string segmentName(LogOffset start) { return fmt::format("{:0{}}", raw(start), kNameDigits); }

std::optional<LogOffset> parseSegmentName(std::string_view name) {
  std::uint64_t start = 0;
  const char* end = name.data() + name.size();
  const auto parsed = std::from_chars(name.data(), end, start);
  if (name.size() != kNameDigits || parsed.ec != std::errc() || parsed.ptr != end) {
    return std::nullopt;
  }
  return LogOffset{start};
}

std::string encodeSegmentHeader(const SegmentHeader& header) {
  std::string bytes(kSegmentHeaderBytes, '\0');
  char* out = std::copy(kMagic.begin(), kMagic.end(), bytes.data());
  out = store(out, kLogFormatVersion);
  out = store(out, header.logId);
  out = store(out, header.start);
  store(out, crc32c(UINT32_MAX, {bytes.data(), out}));
  return bytes;
}

Result<SegmentHeader> decodeSegmentHeader(std::string_view bytes, const Path& path) {
  std::string damage = fmt::format("the header of segment {} is damaged", path.string());
  if (bytes.size() == kSegmentHeaderBytes && bytes.starts_with(kMagic)) {
    const SegmentHeader header{load<std::uint64_t>(bytes.data() + 12),
                               load<LogOffset>(bytes.data() + 20)};
    if (encodeSegmentHeader(header) == bytes) return header;
    if (const auto version = load<std::uint32_t>(bytes.data() + 8); version > kLogFormatVersion) {
      const std::string versions = fmt::format(
          "format version {}, and this program reads up to version {}", version, kLogFormatVersion);
      // Every version keeps this checksum, which is what tells a newer one from damage.
      if (crc32c(UINT32_MAX, bytes.substr(0, 28)) == load<std::uint32_t>(bytes.data() + 28)) {
        return Error(ErrorCode::kUnsupported,
                     fmt::format("segment {} has {}. Nothing was changed. Use a newer GantryMQ.",
                                 path.string(), versions));
      }
      damage += ": it fails its checksum, and claims " + versions;
    }
  }
  return Error(ErrorCode::kCorruption, damage);
}

RecordCodec::RecordCodec(std::uint64_t logId)
    : tag_(kTagBytes, '\0'), salt_(static_cast<std::uint32_t>(logId)) {
  // The first byte is never zero, so a search runs through unused space at full speed.
  store(tag_.data(), static_cast<std::uint32_t>(logId >> 32) | 0x80U);
}

std::uint32_t RecordCodec::seed(LogOffset offset) const {
  const auto high = static_cast<std::uint32_t>(raw(offset) >> 32);
  return salt_ ^ static_cast<std::uint32_t>(raw(offset)) ^ (high * 0x9e3779b1U);
}

std::size_t RecordCodec::encodedSize(std::string_view change, std::span<const Entry> entries) {
  std::size_t size = kRecordHeaderBytes + change.size();
  for (const Entry& entry : entries) {
    size += padded(entry) ? entry.location.size : delimitedSize(storedMessageSize(entry));
  }
  return size;
}

void RecordCodec::encode(LogOffset offset, LogOffset synced, std::int64_t timeMs,
                         std::string_view change, std::span<Entry> entries, char* out) const {
  char* next = std::copy(change.begin(), change.end(), out + kRecordHeaderBytes);
  const std::uint32_t changeChecksum = crc32c(seed(offset), change);
  std::string checksums;  // A call for each entry's four bytes would cost as much as for its body.
  checksums.reserve(entries.size() * kChecksumBytes);
  for (Entry& entry : entries) {
    const char* start = next;
    next = padded(entry) ? storePaddedLength(next, entry.location.size - kPaddedFramingBytes)
                         : storeLength(next, kMessagesKey, storedMessageSize(entry));
    char* checksum = store(next, kChecksumKey);
    char* covered = checksum + kChecksumBytes;
    next = store(store(covered, kQueueKey), entry.queue);
    next = store(store(next, kOffsetKey), entry.queueOffset);
    next = store(store(next, kTimeKey), entry.storeTimeMs);
    next = padded(entry) ? std::fill_n(next, entry.location.size - kLeastEntryBytes, '\0')
                         : storeDelimited(next, kMessageKey, entry.message);
    if (!entry.origin.empty()) next = storeDelimited(next, kOriginKey, entry.origin);
    entry.location = {offset + static_cast<std::uint64_t>(start - out),
                      static_cast<std::uint32_t>(next - start)};
    store(checksum, crc32c(seed(entry.location.offset), {covered, next}));
    checksums.append(checksum, kChecksumBytes);
  }
  encodeHeader(offset,
               {.size = static_cast<std::uint32_t>(next - out),
                .changeSize = static_cast<std::uint32_t>(change.size()),
                .changeChecksum = changeChecksum,
                .bodyChecksum = crc32c(changeChecksum, checksums),
                .timeMs = timeMs,
                .synced = synced},
               out);
}

void RecordCodec::encodeHeader(LogOffset offset, const RecordHeader& header, char* out) const {
  char* fields = out + kHeaderFieldsAt;
  store(fields, header);
  store(std::copy(tag_.begin(), tag_.end(), out),
        crc32c(seed(offset), {fields, sizeof(RecordHeader)}));
}

std::optional<RecordHeader> RecordCodec::decodeHeader(LogOffset offset,
                                                      std::string_view bytes) const {
  if (bytes.size() < kRecordHeaderBytes || !bytes.starts_with(tag_)) return std::nullopt;
  const std::string_view fields = bytes.substr(kHeaderFieldsAt, sizeof(RecordHeader));
  if (crc32c(seed(offset), fields) != load<std::uint32_t>(bytes.data() + kTagBytes)) {
    return std::nullopt;
  }
  const auto header = load<RecordHeader>(fields.data());
  if (header.size > INT_MAX || header.size < kRecordHeaderBytes + header.changeSize) {
    return std::nullopt;
  }
  return header;
}

bool RecordCodec::verifyChange(LogOffset offset, const RecordHeader& header,
                               std::string_view record) const {
  return record.size() == header.size &&
         crc32c(seed(offset), record.substr(kRecordHeaderBytes, header.changeSize)) ==
             header.changeChecksum;
}

bool RecordCodec::decodeBody(LogOffset offset, const RecordHeader& header, std::string_view record,
                             std::vector<Entry>& entries) const {
  entries.clear();
  if (!verifyChange(offset, header, record)) return false;
  std::uint32_t bodyChecksum = header.changeChecksum;
  std::string_view rest = record.substr(kRecordHeaderBytes + header.changeSize);
  while (!rest.empty()) {
    const std::size_t before = rest.size();
    const LogOffset at = offset + (record.size() - before);
    const auto parts = takeEntry(rest);
    if (!parts || !parts->verify(seed(at))) return false;
    bodyChecksum = crc32c(bodyChecksum, parts->checksum);
    entries.push_back(decodeFields(parts->covered));
    entries.back().location = {at, static_cast<std::uint32_t>(before - rest.size())};
  }
  return bodyChecksum == header.bodyChecksum;
}

bool RecordCodec::verifyEntry(LogOffset offset, std::string_view bytes) const {
  const auto parts = takeEntry(bytes);
  return parts && bytes.empty() && parts->verify(seed(offset));
}

std::optional<Entry> RecordCodec::peekEntry(LogOffset offset, std::string_view bytes) {
  const std::size_t before = bytes.size();
  const auto parts = takeEntry(bytes);
  if (!parts || parts->covered[0] != kQueueKey || parts->covered[5] != kOffsetKey ||
      parts->covered[14] != kTimeKey) {
    return std::nullopt;
  }
  Entry entry = decodeFields(parts->covered);
  entry.location = {offset, static_cast<std::uint32_t>(before - bytes.size())};
  return entry;
}

bool RecordCodec::mendEntry(LogOffset offset, std::span<char> bytes) const {
  if (bytes.size() < kLeastEntryBytes || bytes.size() > INT_MAX) return false;
  std::size_t length = bytes.size();
  while (delimitedSize(length) > bytes.size()) --length;
  if (delimitedSize(length) != bytes.size()) return false;
  char* stored = bytes.last(length).data() + 1;
  auto checksum = load<std::uint32_t>(stored);
  if (!correct(seed(offset), bytes.last(length - kChecksumFieldBytes), checksum, Flaw::kOneBit)) {
    return false;
  }
  store(store(storeLength(bytes.data(), kMessagesKey, length), kChecksumKey), checksum);
  return true;
}

std::optional<RecordHeader> RecordCodec::mendHeader(LogOffset offset,
                                                    std::string_view bytes) const {
  if (bytes.size() < kRecordHeaderBytes) return std::nullopt;
  std::string header(bytes.substr(0, kRecordHeaderBytes));
  auto checksum = load<std::uint32_t>(header.data() + kTagBytes);
  if (!header.starts_with(tag_)) {
    header.replace(0, kTagBytes, tag_);
  } else if (correct(seed(offset), std::span(header).subspan(kHeaderFieldsAt), checksum,
                     Flaw::kOneByte)) {
    store(header.data() + kTagBytes, checksum);
  }
  return decodeHeader(offset, header);
}

RecordHeader RecordCodec::peekHeader(std::string_view bytes) {
  return load<RecordHeader>(bytes.data() + kHeaderFieldsAt);
}

std::uint64_t RecordCodec::impliedLogId(LogOffset offset, std::string_view bytes) {
  const std::uint32_t seed = seedOf(bytes.substr(kHeaderFieldsAt, sizeof(RecordHeader)),
                                    load<std::uint32_t>(bytes.data() + kTagBytes));
  return std::uint64_t{load<std::uint32_t>(bytes.data())} << 32 |
         (seed ^ RecordCodec(0).seed(offset));
}

Entry decodeEntry(std::string_view bytes) {
  const auto parts = takeEntry(bytes);
  check(parts.has_value(), "decodeEntry() gets what read() verified");
  return parts ? decodeFields(parts->covered) : Entry();
}

}  // namespace gantry::store
