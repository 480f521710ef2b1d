#include "server/protocol/rocketmq/validation.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "server/protocol/rocketmq/times.h"
#include "wire/rules.h"

namespace gantry::rpc::rocketmq {
namespace {

constexpr std::size_t kMaxClientIdBytes = 255;

/// RocketMQ keeps its own fields among a message's properties, under these names.
constexpr auto kReservedProperties = std::to_array<std::string_view>({"1ST_POP_TIME",
                                                                      "ARRIVE_TIME",
                                                                      "BORN_TIMESTAMP",
                                                                      "BUYER_ID",
                                                                      "CLUSTER",
                                                                      "CONSUME_START_TIME",
                                                                      "CORRECTION_FLAG",
                                                                      "CORRELATION_ID",
                                                                      "DELAY",
                                                                      "DLQ_ORIGIN_MESSAGE_ID",
                                                                      "DLQ_ORIGIN_TOPIC",
                                                                      "DUP_INFO",
                                                                      "EXTEND_UNIQ_INFO",
                                                                      "INNER_MULTI_QUEUE_OFFSET",
                                                                      "INSTANCE_ID",
                                                                      "KEYS",
                                                                      "MAX_OFFSET",
                                                                      "MAX_RECONSUME_TIMES",
                                                                      "MIN_OFFSET",
                                                                      "MQ2_FLAG",
                                                                      "MSG_REGION",
                                                                      "MSG_TYPE",
                                                                      "ORIGIN_MESSAGE_ID",
                                                                      "PGROUP",
                                                                      "POP_CK",
                                                                      "POP_CK_OFFSET",
                                                                      "PUSH_REPLY_TIME",
                                                                      "REAL_QID",
                                                                      "REAL_TOPIC",
                                                                      "RECONSUME_TIME",
                                                                      "REPLY_TO_CLIENT",
                                                                      "RETRY_TOPIC",
                                                                      "TAGS",
                                                                      "TIMER_DELAY_LEVEL",
                                                                      "TIMER_DELAY_MS",
                                                                      "TIMER_DELAY_SEC",
                                                                      "TIMER_DELIVER_MS",
                                                                      "TIMER_DEL_UNIQKEY",
                                                                      "TIMER_DEQUEUE_MS",
                                                                      "TIMER_ENQUEUE_MS",
                                                                      "TIMER_OUT_MS",
                                                                      "TIMER_ROLL_TIMES",
                                                                      "TRACE_ON",
                                                                      "TRANSFER_FLAG",
                                                                      "TRAN_MSG",
                                                                      "TRAN_PREPARED_QUEUE_OFFSET",
                                                                      "TTL",
                                                                      "UNIQ_KEY",
                                                                      "WAIT",
                                                                      "__BORNHOST",
                                                                      "__CRC32#"});
static_assert(std::ranges::is_sorted(kReservedProperties));

/// The text is UTF-8, in which the controls U+0080 to U+009F begin with 0xC2.
bool hasControl(std::string_view text) {
  unsigned char before = 0;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < 0x20 || byte == 0x7f || (before == 0xc2 && byte < 0xa0)) return true;
    before = byte;
  }
  return false;
}

/// One of a message's texts, and RocketMQ's phrases for its faults.
struct Label {
  mq::Code code;
  std::string_view what;
  std::string_view ifBlank;
  std::string_view ifControl;
  std::size_t maxBytes = wire::kMaxPropertyBytes;
};

constexpr Label kIdLabel{mq::ILLEGAL_MESSAGE_ID, "message id", "message id cannot be empty",
                         "message id cannot contain control character", wire::kMaxIdBytes};
constexpr Label kTagLabel{mq::ILLEGAL_MESSAGE_TAG, "tag",
                          "tag cannot be the char sequence of whitespace",
                          "tag cannot contain control character"};
constexpr Label kKeyLabel{mq::ILLEGAL_MESSAGE_KEY, "key",
                          "key cannot be the char sequence of whitespace",
                          "key cannot contain control character"};
constexpr Label kGroupLabel{mq::ILLEGAL_MESSAGE_GROUP, "message group",
                            "message group cannot be the char sequence of whitespace",
                            "message group cannot contain control character", wire::kMaxLabelBytes};
constexpr Label kPropertyLabel{mq::ILLEGAL_MESSAGE_PROPERTY_KEY, "property name",
                               "the key of property cannot be blank",
                               "the key of property cannot contain control character"};

mq::Status badText(const Label& label, std::string_view phrase, std::string_view text) {
  return statusOf(label.code,
                  fmt::format("{}: the {} is {}", phrase, label.what, wire::quoted(text)));
}

Refusal checkLabel(const Label& label, std::string_view text) {
  if (text.size() > label.maxBytes) {
    return statusOf(label.code, fmt::format("{} exceed the max size {}: {} is {} bytes", label.what,
                                            label.maxBytes, wire::quoted(text), text.size()));
  }
  if (text.find_first_not_of(' ') == std::string_view::npos) {
    return badText(label, label.ifBlank, text);
  }
  if (hasControl(text)) return badText(label, label.ifControl, text);
  return {};
}

Refusal checkBody(const mq::Message& message, std::size_t maxBytes) {
  const std::string& body = message.body();
  if (body.empty()) return statusOf(mq::MESSAGE_BODY_EMPTY, "message body cannot be empty");
  if (body.size() > maxBytes) {
    return statusOf(mq::MESSAGE_BODY_TOO_LARGE,
                    fmt::format("message body cannot exceed the max {}: it is {} bytes. Send less, "
                                "or raise maxMessageSize",
                                maxBytes, body.size()));
  }
  return {};
}

Refusal checkPropertySizes(const mq::Message& message) {
  const mq::SystemProperties& system = message.system_properties();
  const auto tooLarge = [](std::string_view phrase, std::size_t limit, std::size_t size,
                           std::string_view unit) {
    return statusOf(mq::MESSAGE_PROPERTIES_TOO_LARGE,
                    fmt::format("{}, max is {}: the message has {} {}", phrase, limit, size, unit));
  };
  if (message.user_properties().size() > wire::kMaxProperties) {
    return tooLarge("too many user properties", wire::kMaxProperties,
                    message.user_properties().size(), "properties");
  }
  if (std::cmp_greater(system.keys_size(), wire::kMaxKeys)) {
    return tooLarge("too many keys", wire::kMaxKeys, system.keys_size(), "keys");
  }
  std::size_t bytes = system.tag().size();
  for (const std::string& key : system.keys()) bytes += key.size();
  for (const auto& [name, value] : message.user_properties()) bytes += name.size() + value.size();
  if (bytes > wire::kMaxPropertyBytes) {
    return tooLarge("the total size of user property is too large", wire::kMaxPropertyBytes, bytes,
                    "bytes of tag, keys and properties");
  }
  return {};
}

Refusal checkTag(std::string_view tag) {
  if (tag.empty()) return {};
  if (Refusal refusal = checkLabel(kTagLabel, tag)) return refusal;
  if (tag.find('|') != std::string_view::npos) {
    return badText(kTagLabel, "tag cannot contain '|', since no filter could name it", tag);
  }
  if (tag.starts_with(' ') || tag.ends_with(' ')) {
    return badText(kTagLabel, "tag cannot have a space at an end, since no filter could name it",
                   tag);
  }
  return {};
}

Refusal checkLabels(const mq::SystemProperties& system) {
  if (Refusal refusal = checkLabel(kIdLabel, system.message_id())) return refusal;
  if (Refusal refusal = checkTag(system.tag())) return refusal;
  for (const std::string& key : system.keys()) {
    if (key.empty()) continue;
    if (Refusal refusal = checkLabel(kKeyLabel, key)) return refusal;
  }
  if (system.message_group().empty()) return {};
  return checkLabel(kGroupLabel, system.message_group());
}

Refusal checkProperties(const mq::Message& message) {
  for (const auto& [name, value] : message.user_properties()) {
    if (Refusal refusal = checkLabel(kPropertyLabel, name)) return refusal;
    if (std::ranges::binary_search(kReservedProperties, std::string_view(name))) {
      return statusOf(kPropertyLabel.code,
                      fmt::format("property is used by system: {}. Choose another name", name));
    }
    if (hasControl(value)) {
      return badText(kPropertyLabel, "the value of property cannot contain control character",
                     name);
    }
  }
  return {};
}

Refusal checkTimes(const mq::SystemProperties& system, std::int64_t nowMs) {
  constexpr std::int64_t kMaxRecoverySeconds = 3600;
  if (system.has_delivery_timestamp() &&
      millisecondsOf(system.delivery_timestamp()) > nowMs + wire::kMaxDelay.count()) {
    return statusOf(mq::ILLEGAL_DELIVERY_TIME,
                    fmt::format("the max delay time of message is too large, max is {}: the "
                                "delivery time is more than 400 days ahead",
                                wire::kMaxDelay.count()));
  }
  if (system.message_type() == mq::TRANSACTION &&
      system.orphaned_transaction_recovery_duration().seconds() > kMaxRecoverySeconds) {
    return statusOf(mq::BAD_REQUEST,
                    fmt::format("the max transaction recovery time of message is too large, max "
                                "is {}: a first check comes within an hour",
                                kMaxRecoverySeconds));
  }
  return {};
}

Refusal checkPriority(const mq::SystemProperties& system, const v1::TopicSettings* topic) {
  if (system.priority() < 0) {
    return statusOf(mq::BAD_REQUEST,
                    fmt::format("the priority is {}, and must not be negative", system.priority()));
  }
  if (system.priority() == 0) return {};
  if (!system.message_group().empty()) {
    return statusOf(mq::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE,
                    "a priority lets a message overtake others, so it cannot have a message group");
  }
  if (topic != nullptr && topic->priority_levels() == 0) {
    return statusOf(mq::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE,
                    "the message has a priority, and its topic was created without priorities");
  }
  return {};
}

/// An ordered topic stands for RocketMQ's FIFO topic, but takes every type as all topics do. Only
/// a message that lacks what its own type needs is refused.
Refusal checkType(const mq::SystemProperties& system) {
  const auto lacks = [&](std::string_view what) {
    return statusOf(mq::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE,
                    fmt::format("a message of type {} needs {}",
                                mq::MessageType_Name(system.message_type()), what));
  };
  if (system.message_type() == mq::LITE || !system.lite_topic().empty()) return liteTopicsRefusal();
  if (system.message_type() == mq::FIFO && system.message_group().empty()) {
    return lacks("a message group");
  }
  if (system.message_type() == mq::DELAY && !system.has_delivery_timestamp()) {
    return lacks("a delivery time");
  }
  return {};
}

}  // namespace

Refusal checkCaller(const Caller& caller) {
  if (!caller.clientId.empty() && caller.clientId.size() <= kMaxClientIdBytes &&
      wire::isUtf8(caller.clientId)) {
    return {};
  }
  return statusOf(mq::CLIENT_ID_REQUIRED,
                  fmt::format("client id cannot be empty: the header x-mq-client-id must name the "
                              "client in 1 to {} bytes",
                              kMaxClientIdBytes));
}

Refusal checkMessage(const mq::Message& message, const v1::TopicSettings* topic,
                     const broker::Broker& broker) {
  const mq::SystemProperties& system = message.system_properties();
  // Sizes come first: they bound the work of all that follows.
  if (Refusal refusal = checkBody(message, broker.options().maxBodyBytes)) return refusal;
  if (Refusal refusal = checkPropertySizes(message)) return refusal;
  if (Refusal refusal = checkLabels(system)) return refusal;
  if (Refusal refusal = checkProperties(message)) return refusal;
  if (Refusal refusal = checkType(system)) return refusal;
  if (Refusal refusal = checkTimes(system, broker.nowMs())) return refusal;
  return checkPriority(system, topic);
}

Refusal checkInvisibleTime(std::int64_t ms, std::int64_t minMs) {
  const std::int64_t maxMs = wire::kMaxInvisibleTime.count();
  if (ms >= minMs && ms <= maxMs) return {};
  const bool small = ms < minMs;
  return statusOf(
      mq::ILLEGAL_INVISIBLE_TIME,
      fmt::format("the invisibleTime is too {} is {}: it lasts {} ms to 12 hours, not "
                  "{} ms",
                  small ? "small. min" : "large. max", small ? minMs : maxMs, minMs, ms));
}

}  // namespace gantry::rpc::rocketmq
