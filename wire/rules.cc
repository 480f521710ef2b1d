#include "wire/rules.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>

#include "gantry/v1/message.pb.h"

namespace gantry::wire {
namespace {

constexpr std::size_t kMaxTopicName = 127;
constexpr std::size_t kMaxDerivedTopicName = 255;
constexpr std::size_t kMaxGroupName = 120;
constexpr std::size_t kMaxTraceContextBytes = 512;
constexpr std::size_t kMaxReasonBytes = 1024;
constexpr std::size_t kMaxQuotedBytes = 128;

/// Out of line, so that the checks which pass carry none of the formatting.
template <typename... Args>
[[gnu::cold, gnu::noinline]] Status refuse(ErrorCode code, fmt::format_string<Args...> format,
                                           Args&&... args) {
  return Error(code, fmt::format(format, std::forward<Args>(args)...));
}

template <typename Word>
Word load(const char* bytes) {
  Word word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

/// Reads whole words. The last one overlaps its predecessor instead of leaving a tail of bytes.
bool isAscii(std::string_view text) {
  const char* data = text.data();
  const std::size_t size = text.size();
  std::uint64_t bits = 0;
  if (size >= 8) {
    for (std::size_t at = 0; at + 8 < size; at += 8) bits |= load<std::uint64_t>(data + at);
    bits |= load<std::uint64_t>(data + size - 8);
  } else if (size >= 4) {
    bits = load<std::uint32_t>(data) | load<std::uint32_t>(data + size - 4);
  } else {
    for (const char byte : text) bits |= static_cast<unsigned char>(byte);
  }
  return (bits & 0x8080808080808080) == 0;
}

struct Character {
  char32_t code = 0;
  std::size_t bytes = 0;  ///< 0 if the text does not begin with a well-formed character.
};

/// `text` must not be empty. Overlong forms and surrogates are ill-formed.
Character firstCharacter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, 1};
  const auto bytes = static_cast<std::size_t>(std::countl_one(lead));
  if (bytes < 2 || bytes > 4 || bytes > text.size()) return {};
  char32_t code = lead & (0x7fU >> bytes);
  for (const char byte : text.substr(1, bytes - 1)) {
    if ((byte & 0xc0) != 0x80) return {};
    code = (code << 6) | (byte & 0x3f);
  }
  constexpr std::array<char32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  if (code < kSmallest[bytes] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return {};
  return {code, bytes};
}

bool isControl(char32_t code) { return code < 0x20 || (code >= 0x7f && code <= 0x9f); }

/// Characters that break a line or reorder the text around them.
bool movesText(char32_t code) {
  return code == 0x061c || code == 0x200e || code == 0x200f || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

/// Appends the characters that begin within `maxBytes`, and returns how many bytes they took.
std::size_t appendEscaped(std::string_view text, std::size_t maxBytes, bool inQuotes,
                          std::string& out) {
  std::size_t at = 0;
  while (at < std::min(text.size(), maxBytes)) {
    const auto [code, bytes] = firstCharacter(text.substr(at));
    if (bytes == 0) {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[at++]));
      continue;
    }
    if (code == '\n') {
      out += "\\n";
    } else if (code == '\r') {
      out += "\\r";
    } else if (code == '\t') {
      out += "\\t";
    } else if (isControl(code) || movesText(code) || code == 0xfeff) {
      out += fmt::format("\\u{:04x}", static_cast<std::uint32_t>(code));
    } else {
      if (inQuotes && (code == '"' || code == '\\')) out += '\\';
      out += text.substr(at, bytes);
    }
    at += bytes;
  }
  return at;
}

Status checkName(std::string_view kind, std::string_view name, std::size_t maxLength,
                 std::string_view punctuation) {
  if (name.empty()) return refuse(ErrorCode::kInvalidArgument, "the {} name is empty", kind);
  const auto* const bad = std::ranges::find_if(name.substr(0, maxLength), [&](char letter) {
    return !absl::ascii_isalnum(letter) && punctuation.find(letter) == std::string_view::npos;
  });
  const auto at = static_cast<std::size_t>(bad - name.data());
  if (at == name.size()) {
    if (name.find_first_not_of('.') != std::string_view::npos) return {};
    // In a path or a URL, "." and ".." would lead elsewhere.
    return refuse(ErrorCode::kInvalidArgument,
                  "the {} name {} has only dots. Add a letter or a digit", kind,
                  wire::quoted(name));
  }
  if (at == maxLength) {
    return refuse(ErrorCode::kInvalidArgument, "the {} name {} is {} bytes, and the limit is {}",
                  kind, wire::quoted(name), name.size(), maxLength);
  }
  const std::size_t bytes = std::max<std::size_t>(firstCharacter(name.substr(at)).bytes, 1);
  return refuse(
      ErrorCode::kInvalidArgument, "the {} name {} contains {}. Use ASCII letters, digits and {}",
      kind, wire::quoted(name), wire::quoted(name.substr(at, bytes)), fmt::join(punctuation, " "));
}

Status notUtf8(std::string_view what, std::string_view text) {
  return refuse(ErrorCode::kInvalidArgument, "the {} {} is not UTF-8", what, wire::quoted(text));
}

// Each of these checks sets `rule` when it fails, unless that is kOther.

Status checkLabels(const MessageView& message, MessageRule& rule) {
  struct Label {
    std::string_view MessageView::*field;
    std::string_view what;
    std::size_t maxBytes;
    MessageRule rule = MessageRule::kOther;
  };
  static constexpr std::array<Label, 5> kLabels = {{
      {&MessageView::id, "message id", kMaxIdBytes, MessageRule::kIdSize},
      {&MessageView::messageGroup, "message group", kMaxLabelBytes, MessageRule::kGroupSize},
      {&MessageView::dedupKey, "dedup key", kMaxLabelBytes},
      {&MessageView::traceContext, "trace context", kMaxTraceContextBytes},
      {&MessageView::bornHost, "born host", kMaxLabelBytes},
  }};
  if (message.id.empty()) {
    rule = MessageRule::kIdPresent;
    return refuse(ErrorCode::kInvalidArgument, "the message id is empty");
  }
  for (const Label& label : kLabels) {
    const std::string_view text = message.*label.field;
    if (text.empty()) continue;
    if (text.size() > label.maxBytes) {
      rule = label.rule;
      return refuse(ErrorCode::kInvalidArgument, "the {} is {} bytes, and the limit is {}",
                    label.what, text.size(), label.maxBytes);
    }
    if (!isUtf8(text)) return notUtf8(label.what, text);
  }
  return {};
}

Status checkSizes(const MessageView& message, std::size_t maxBodyBytes, MessageRule& rule) {
  // parseMessage() stops just past these two limits, so the true counts are not known.
  if (message.keys.size() > kMaxKeys) {
    rule = MessageRule::kKeyCount;
    return refuse(ErrorCode::kMessageTooLarge, "the message has more than {} keys", kMaxKeys);
  }
  if (message.properties.size() > kMaxProperties) {
    rule = MessageRule::kPropertyCount;
    return refuse(ErrorCode::kMessageTooLarge, "the message has more than {} properties",
                  kMaxProperties);
  }
  if (message.body.size() > maxBodyBytes) {
    rule = MessageRule::kBodySize;
    return refuse(ErrorCode::kMessageTooLarge,
                  "the body is {} bytes, and the limit (maxMessageSize) is {}", message.body.size(),
                  maxBodyBytes);
  }
  std::size_t bytes = message.tag.size();
  for (const std::string_view key : message.keys) bytes += key.size();
  for (const auto& [name, value] : message.properties) bytes += name.size() + value.size();
  if (bytes > kMaxPropertyBytes) {
    rule = MessageRule::kPropertyBytes;
    return refuse(ErrorCode::kMessageTooLarge,
                  "the tag, keys and properties take {} bytes, and the limit is {}", bytes,
                  kMaxPropertyBytes);
  }
  return {};
}

Status checkTag(std::string_view tag, MessageRule& rule) {
  using enum MessageRule;
  const auto bad = [&](MessageRule broken, std::string_view cause) {
    rule = broken;
    return refuse(ErrorCode::kInvalidArgument, "the tag {} {}", wire::quoted(tag), cause);
  };
  if (tag.starts_with(' ') || tag.ends_with(' '))
    return bad(kTagSpace, "begins or ends with a space");
  for (std::size_t at = 0; at < tag.size();) {
    const char byte = tag[at];
    if (byte >= ' ' && byte < '|') {
      ++at;
      continue;
    }
    const auto [code, bytes] = firstCharacter(tag.substr(at));
    if (bytes == 0) return notUtf8("tag", tag);
    if (isControl(code)) return bad(kTagControl, "contains a control character");
    if (code == '|') return bad(kTagSeparator, "contains |, which separates tags in a filter");
    at += bytes;
  }
  return {};
}

std::optional<std::string_view> repeatedName(const MessageView& message) {
  const auto& properties = message.properties;
  constexpr std::size_t kFew = 8;  // Up to here, comparing each pair is cheaper than sorting.
  if (properties.size() <= kFew) {
    for (std::size_t later = 1; later < properties.size(); ++later) {
      for (std::size_t earlier = 0; earlier < later; ++earlier) {
        if (properties[earlier].name == properties[later].name) return properties[later].name;
      }
    }
    return std::nullopt;
  }
  std::array<std::string_view, kMaxProperties> names;
  auto* const end = std::ranges::transform(properties, names.begin(), &PropertyView::name).out;
  std::sort(names.begin(), end);
  const auto* const repeat = std::adjacent_find(names.begin(), end);
  return repeat == end ? std::nullopt : std::optional(*repeat);
}

Status checkProperties(const MessageView& message, MessageRule& rule) {
  for (const auto& [name, value] : message.properties) {
    if (name.empty()) {
      rule = MessageRule::kPropertyName;
      return refuse(ErrorCode::kInvalidArgument, "a property has an empty name");
    }
    if (!isUtf8(name)) return notUtf8("property name", name);
    if (!isUtf8(value)) return notUtf8("value of the property", name);
  }
  if (const auto name = repeatedName(message)) {
    return refuse(ErrorCode::kInvalidArgument, "the property {} is given twice",
                  wire::quoted(*name));
  }
  return {};
}

Status checkDelay(const MessageView& message) {
  const int given = static_cast<int>(message.delayMs != 0) +
                    static_cast<int>(message.deliverTimeMs != 0) +
                    static_cast<int>(message.delayLevel != 0);
  if (given > 1) {
    return refuse(ErrorCode::kInvalidArgument,
                  "a message takes only one of a delay, a delivery time and a delay level");
  }
  if (message.delayMs < 0 || message.delayMs > kMaxDelay.count()) {
    return refuse(ErrorCode::kInvalidArgument, "the delay is {} ms, and must be from 0 to {} days",
                  message.delayMs, std::chrono::floor<std::chrono::days>(kMaxDelay).count());
  }
  if (message.deliverTimeMs < 0) {
    return refuse(ErrorCode::kInvalidArgument, "the delivery time is {} ms, which is before 1970",
                  message.deliverTimeMs);
  }
  return {};
}

}  // namespace

Status checkTopicName(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of('.') + 1);
  if (stem == kRetryPrefix || stem == kDeadLetterPrefix) {
    return refuse(ErrorCode::kInvalidArgument, "the topic name {} lacks a group after its prefix",
                  wire::quoted(name));
  }
  if (isGroupTopic(name)) return checkName("topic", name, kMaxDerivedTopicName, "%_-|.@");
  return checkName("topic", name, kMaxTopicName, "%_-|.");
}

Status checkGroupName(std::string_view name) {
  return checkName("group", name, kMaxGroupName, "%_-|.");
}

Status checkMessage(const MessageView& message, std::size_t maxBodyBytes, MessageRule* broken) {
  MessageRule unasked{};
  MessageRule& rule = broken != nullptr ? *broken : unasked;
  rule = MessageRule::kOther;
  // Sizes come first: they bound the work of all that follows.
  if (Status status = checkSizes(message, maxBodyBytes, rule); !status) return status;
  if (Status status = checkLabels(message, rule); !status) return status;
  if (Status status = checkTag(message.tag, rule); !status) return status;
  for (const std::string_view key : message.keys) {
    if (!isUtf8(key)) return notUtf8("key", key);
  }
  if (Status status = checkProperties(message, rule); !status) return status;
  if (message.compression > static_cast<std::uint32_t>(v1::Compression_MAX)) {
    return refuse(ErrorCode::kInvalidArgument, "the compression {} is unknown",
                  message.compression);
  }
  return checkDelay(message);
}

Status checkDeliveryTime(const MessageView& message, std::int64_t nowMs) {
  if (message.deliverTimeMs <= nowMs + kMaxDelay.count()) return {};
  return refuse(ErrorCode::kInvalidArgument,
                "the delivery time {} is more than 400 days after the broker's time, {}",
                message.deliverTimeMs, nowMs);
}

Status checkPriority(const MessageView& message, std::string_view topic, bool topicHasPriorities) {
  if (message.priority.value_or(0) == 0) return {};
  if (!topicHasPriorities) {
    return refuse(
        ErrorCode::kInvalidArgument,
        "topic {} has no priorities. Send to a topic that was created with priority levels",
        wire::quoted(topic));
  }
  if (!message.queue && message.messageGroup.empty()) return {};
  return refuse(
      ErrorCode::kInvalidArgument,
      "a priority lets a message overtake others, so it cannot be combined with a message group "
      "or a chosen queue");
}

std::string_view keptReason(std::string_view reason) {
  if (reason.size() <= kMaxReasonBytes) return reason;
  std::size_t size = kMaxReasonBytes;
  while (size > 0 && (reason[size] & 0xc0) == 0x80) --size;
  return reason.substr(0, size);
}

bool isUtf8(std::string_view text) {
  if (isAscii(text)) return true;
  while (!text.empty()) {
    const std::size_t bytes = firstCharacter(text).bytes;
    if (bytes == 0) return false;
    text.remove_prefix(bytes);
  }
  return true;
}

std::string escaped(std::string_view text) {
  std::string out;
  appendEscaped(text, text.size(), /*inQuotes=*/false, out);
  return out;
}

std::string quoted(std::string_view text) {
  std::string out = "\"";
  const bool whole = appendEscaped(text, kMaxQuotedBytes, /*inQuotes=*/true, out) == text.size();
  out += whole ? "\"" : "\"...";
  return out;
}

}  // namespace gantry::wire
