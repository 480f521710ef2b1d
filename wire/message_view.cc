#include "wire/message_view.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <climits>

#include "gantry/v1/message.pb.h"
#include "wire/rules.h"

namespace gantry::wire {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;
using Message = v1::Message;

constexpr std::uint32_t varintTag(int field) { return field << 3; }
constexpr std::uint32_t fixed64Tag(int field) { return (field << 3) | 1; }
constexpr std::uint32_t bytesTag(int field) { return (field << 3) | 2; }
constexpr std::uint32_t fixed32Tag(int field) { return (field << 3) | 5; }

/// Walks the fields of one encoded message.
class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes)
      : bytes_(bytes),
        in_(reinterpret_cast<const std::uint8_t*>(bytes.data()), static_cast<int>(bytes.size())) {}

  /// Calls `read(tag)` for each field, until that fails.
  template <typename Read>
  bool forEach(const Read& read) {
    if (bytes_.size() > INT_MAX) return false;
    while (position() < bytes_.size()) {
      const std::size_t start = position();
      const std::uint32_t tag = in_.ReadTag();
      if (tag >> 3 == 0 || position() - start > kMaxPrefixBytes || !read(tag)) return false;
    }
    return true;
  }

  bool bytes(std::string_view& out) {
    int size = 0;
    const std::size_t start = position();
    if (!in_.ReadVarintSizeAsInt(&size) || position() - start > kMaxPrefixBytes) return false;
    out = bytes_.substr(position(), size);
    return in_.Skip(size);
  }
  template <typename Integer>
  bool varint(Integer& out) {
    std::uint64_t value = 0;
    const bool read = in_.ReadVarint64(&value);
    out = static_cast<Integer>(value);
    return read;
  }
  bool fixed32(std::uint32_t& out) { return in_.ReadLittleEndian32(&out); }
  template <typename Integer>
  bool fixed64(Integer& out) {
    std::uint64_t value = 0;
    const bool read = in_.ReadLittleEndian64(&value);
    out = static_cast<Integer>(value);
    return read;
  }
  /// Groups are refused: their nesting could pass here and fail in a parser further out.
  bool skip(std::uint32_t tag) {
    std::string_view ignored;
    switch (WireFormatLite::GetTagWireType(tag)) {
      case WireFormatLite::WIRETYPE_START_GROUP: return false;
      case WireFormatLite::WIRETYPE_LENGTH_DELIMITED: return bytes(ignored);
      default: return WireFormatLite::SkipField(&in_, tag);
    }
  }

 private:
  /// Generated parsers refuse a longer tag or length, which CodedInputStream would accept.
  static constexpr std::size_t kMaxPrefixBytes = 5;

  [[nodiscard]] std::size_t position() const { return in_.CurrentPosition(); }

  std::string_view bytes_;
  CodedInputStream in_;
};

bool parseProperty(std::string_view encoded, PropertyView& property) {
  FieldReader in(encoded);
  return in.forEach([&](std::uint32_t tag) {
    switch (tag) {
      case bytesTag(v1::Property::kNameFieldNumber):
        return isUtf8(property.name) && in.bytes(property.name);
      case bytesTag(v1::Property::kValueFieldNumber):
        return isUtf8(property.value) && in.bytes(property.value);
      default: return in.skip(tag);
    }
  });
}

/// Counts the bytes that a FieldWriter would produce.
struct FieldSizer {
  void varint(std::uint64_t value) { size += CodedOutputStream::VarintSize64(value); }
  void raw(std::string_view bytes) { size += bytes.size(); }
  std::size_t size = 0;
};

struct FieldWriter {
  void varint(std::uint64_t value) { out = CodedOutputStream::WriteVarint64ToArray(value, out); }
  void raw(std::string_view bytes) {
    out = std::copy_n(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size(), out);
  }
  std::uint8_t* out;
};

template <typename Out>
void putBytes(Out& out, int field, std::string_view bytes) {
  out.varint(bytesTag(field));
  out.varint(bytes.size());
  out.raw(bytes);
}

template <typename Out>
void putProperty(Out& out, const PropertyView& property) {
  putBytes(out, v1::Property::kNameFieldNumber, property.name);
  putBytes(out, v1::Property::kValueFieldNumber, property.value);
}

/// Encodes all of a message but the bytes of its body, which must follow.
template <typename Out>
void putHead(Out& out, const MessageView& message) {
  const auto text = [&](int field, std::string_view bytes) {
    if (!bytes.empty()) putBytes(out, field, bytes);
  };
  const auto number = [&](int field, std::uint64_t value, bool always = false) {
    if (value == 0 && !always) return;
    out.varint(varintTag(field));
    out.varint(value);
  };
  text(Message::kIdFieldNumber, message.id);
  text(Message::kTagFieldNumber, message.tag);
  for (const std::string_view key : message.keys) putBytes(out, Message::kKeysFieldNumber, key);
  for (const PropertyView& property : message.properties) {
    FieldSizer sizer;
    putProperty(sizer, property);
    out.varint(bytesTag(Message::kPropertiesFieldNumber));
    out.varint(sizer.size);
    putProperty(out, property);
  }
  text(Message::kMessageGroupFieldNumber, message.messageGroup);
  number(Message::kCompressionFieldNumber, message.compression);
  number(Message::kBornTimeMsFieldNumber, message.bornTimeMs);
  if (message.queue) number(Message::kQueueFieldNumber, *message.queue, true);
  number(Message::kDelayMsFieldNumber, message.delayMs);
  number(Message::kDeliverTimeMsFieldNumber, message.deliverTimeMs);
  number(Message::kDelayLevelFieldNumber, message.delayLevel);
  if (message.priority) number(Message::kPriorityFieldNumber, *message.priority, true);
  text(Message::kDedupKeyFieldNumber, message.dedupKey);
  text(Message::kTraceContextFieldNumber, message.traceContext);
  text(Message::kBornHostFieldNumber, message.bornHost);
  // The body goes last, so that a reader of the other fields touches one stretch of memory.
  if (message.body.empty()) return;
  out.varint(bytesTag(Message::kBodyFieldNumber));
  out.varint(message.body.size());
}

}  // namespace

std::optional<std::vector<std::string_view>> splitBatch(std::string_view batch,
                                                        std::size_t maxElements) {
  std::vector<std::string_view> elements;
  FieldReader in(batch);
  const bool whole = in.forEach([&](std::uint32_t tag) {
    if (tag != bytesTag(v1::Batch::kMessagesFieldNumber)) return in.skip(tag);
    return elements.size() <= maxElements && in.bytes(elements.emplace_back());
  });
  if (!whole && elements.size() <= maxElements) return std::nullopt;
  return elements;
}

bool parseMessage(std::string_view encoded, MessageView& message) {
  FieldReader in(encoded);
  // A repeat replaces the earlier value, which a generated parser would still have checked.
  const auto text = [&](std::string_view& field) {
    return (field.empty() || isUtf8(field)) && in.bytes(field);
  };
  const auto overLimit = [&] {
    return message.keys.size() > kMaxKeys || message.properties.size() > kMaxProperties;
  };
  const bool whole = in.forEach([&](std::uint32_t tag) {
    switch (tag) {
      case bytesTag(Message::kIdFieldNumber): return text(message.id);
      case bytesTag(Message::kBodyFieldNumber): return in.bytes(message.body);
      case bytesTag(Message::kTagFieldNumber): return text(message.tag);
      case bytesTag(Message::kKeysFieldNumber):
        return in.bytes(message.keys.emplace_back()) && !overLimit();
      case bytesTag(Message::kPropertiesFieldNumber): {
        std::string_view property;
        return in.bytes(property) && parseProperty(property, message.properties.emplace_back()) &&
               !overLimit();
      }
      case bytesTag(Message::kMessageGroupFieldNumber): return text(message.messageGroup);
      case varintTag(Message::kCompressionFieldNumber): return in.varint(message.compression);
      case varintTag(Message::kBornTimeMsFieldNumber): return in.varint(message.bornTimeMs);
      case varintTag(Message::kQueueFieldNumber): return in.varint(message.queue.emplace());
      case varintTag(Message::kDelayMsFieldNumber): return in.varint(message.delayMs);
      case varintTag(Message::kDeliverTimeMsFieldNumber): return in.varint(message.deliverTimeMs);
      case varintTag(Message::kDelayLevelFieldNumber): return in.varint(message.delayLevel);
      case varintTag(Message::kPriorityFieldNumber): return in.varint(message.priority.emplace());
      case bytesTag(Message::kDedupKeyFieldNumber): return text(message.dedupKey);
      case bytesTag(Message::kTraceContextFieldNumber): return text(message.traceContext);
      case bytesTag(Message::kBornHostFieldNumber): return text(message.bornHost);
      default: return in.skip(tag);
    }
  });
  return whole || overLimit();
}

std::optional<StoredView> parseStored(std::string_view encoded) {
  using Stored = v1::StoredMessage;
  StoredView stored;
  FieldReader in(encoded);
  const bool whole = in.forEach([&](std::uint32_t tag) {
    switch (tag) {
      case fixed32Tag(Stored::kQueueFieldNumber): return in.fixed32(stored.queue);
      case fixed64Tag(Stored::kOffsetFieldNumber): return in.fixed64(stored.offset);
      case fixed64Tag(Stored::kStoreTimeMsFieldNumber): return in.fixed64(stored.storeTimeMs);
      case bytesTag(Stored::kMessageFieldNumber): return in.bytes(stored.message);
      case bytesTag(Stored::kOriginFieldNumber): return in.bytes(stored.origin);
      default: return in.skip(tag);
    }
  });
  return whole ? std::optional(stored) : std::nullopt;
}

void appendToBatch(const MessageView& message, std::string& batch) {
  FieldSizer sizer;
  putHead(sizer, message);
  const std::size_t messageSize = sizer.size + message.body.size();
  const auto putFraming = [&](auto& out) {
    out.varint(bytesTag(v1::Batch::kMessagesFieldNumber));
    out.varint(messageSize);
  };
  putFraming(sizer);

  const std::size_t start = batch.size();
  batch.resize(start + sizer.size);
  FieldWriter writer{reinterpret_cast<std::uint8_t*>(&batch[start])};
  putFraming(writer);
  putHead(writer, message);
  batch.append(message.body);
}

}  // namespace gantry::wire
