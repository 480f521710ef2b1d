#include "server/protocol/rocketmq/validation.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "server/protocol/rocketmq/times.h"
#include "wire/rules.h"

namespace gantry::rpc::rocketmq {
namespace {

constexpr std::size_t kMaxClientIdBytes = 255;

// clang-format off
/// RocketMQ keeps its own fields among a message's properties, under these names.
constexpr auto kReservedProperties = std::to_array<std::string_view>({
    "1ST_POP_TIME", "ARRIVE_TIME", "BORN_TIMESTAMP", "BUYER_ID", "CLUSTER", "CONSUME_START_TIME",
    "CORRECTION_FLAG", "CORRELATION_ID", "DELAY", "DLQ_ORIGIN_MESSAGE_ID", "DLQ_ORIGIN_TOPIC",
    "DUP_INFO", "EXTEND_UNIQ_INFO", "INNER_MULTI_QUEUE_OFFSET", "INSTANCE_ID", "KEYS", "MAX_OFFSET",
    "MAX_RECONSUME_TIMES", "MIN_OFFSET", "MQ2_FLAG", "MSG_REGION", "MSG_TYPE", "ORIGIN_MESSAGE_ID",
    "PGROUP", "POP_CK", "POP_CK_OFFSET", "PUSH_REPLY_TIME", "REAL_QID", "REAL_TOPIC",
    "RECONSUME_TIME", "REPLY_TO_CLIENT", "RETRY_TOPIC", "TAGS", "TIMER_DELAY_LEVEL",
    "TIMER_DELAY_MS", "TIMER_DELAY_SEC", "TIMER_DELIVER_MS", "TIMER_DEL_UNIQKEY",
    "TIMER_DEQUEUE_MS", "TIMER_ENQUEUE_MS", "TIMER_OUT_MS", "TIMER_ROLL_TIMES", "TRACE_ON",
    "TRANSFER_FLAG", "TRAN_MSG", "TRAN_PREPARED_QUEUE_OFFSET", "TTL", "UNIQ_KEY", "WAIT",
    "__BORNHOST", "__CRC32#",
});
// clang-format on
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

/// RocketMQ's code for one of GantryMQ's rules, and its phrase.
std::pair<mq::Code, std::string> wordingOf(wire::MessageRule rule, std::size_t maxBodyBytes) {
  using enum wire::MessageRule;
  const auto tooLarge = [](std::string_view phrase, std::size_t limit) {
    return std::pair(mq::MESSAGE_PROPERTIES_TOO_LARGE, fmt::format("{}, max is {}", phrase, limit));
  };
  switch (rule) {
    case kBodySize:
      return {mq::MESSAGE_BODY_TOO_LARGE,
              fmt::format("message body cannot exceed the max {}", maxBodyBytes)};
    case kKeyCount: return tooLarge("too many keys", wire::kMaxKeys);
    case kPropertyCount: return tooLarge("too many user properties", wire::kMaxProperties);
    case kPropertyBytes:
      return tooLarge("the total size of user property is too large", wire::kMaxPropertyBytes);
    case kIdPresent: return {mq::ILLEGAL_MESSAGE_ID, "message id cannot be empty"};
    case kIdSize: return {mq::ILLEGAL_MESSAGE_ID, "message id exceed the max size"};
    case kGroupSize: return {mq::ILLEGAL_MESSAGE_GROUP, "message group exceed the max size"};
    case kTagSpace:
      return {mq::ILLEGAL_MESSAGE_TAG,
              "tag cannot be the char sequence of whitespace, or have a space at an end"};
    case kTagControl: return {mq::ILLEGAL_MESSAGE_TAG, "tag cannot contain control character"};
    case kTagSeparator: return {mq::ILLEGAL_MESSAGE_TAG, "tag cannot contain '|'"};
    case kPropertyName:
      return {mq::ILLEGAL_MESSAGE_PROPERTY_KEY, "the key of property cannot be blank"};
    default: return {mq::BAD_REQUEST, "the message is illegal"};
  }
}

wire::MessageView viewOf(const mq::Message& message) {
  const mq::SystemProperties& system = message.system_properties();
  wire::MessageView view{
      .id = system.message_id(),
      .body = message.body(),
      .tag = system.tag(),
      .keys = {system.keys().begin(), system.keys().end()},
      .messageGroup = system.message_group(),
      .deliverTimeMs = std::max<std::int64_t>(millisecondsOf(system.delivery_timestamp()), 0),
      .priority = std::max(system.priority(), 0)};
  for (const auto& [name, value] : message.user_properties())
    view.properties.push_back({name, value});
  return view;
}

/// RocketMQ also refuses text that is all spaces, or has a control character.
Refusal checkText(mq::Code code, std::string_view what, std::string_view text,
                  std::string_view ifBlank = "the char sequence of whitespace") {
  if (!text.empty() && text.find_first_not_of(' ') == std::string_view::npos) {
    return statusOf(code, fmt::format("{} cannot be {}: {}", what, ifBlank, wire::quoted(text)));
  }
  if (!hasControl(text)) return {};
  return statusOf(code,
                  fmt::format("{} cannot contain control character: {}", what, wire::quoted(text)));
}

Refusal checkTexts(const wire::MessageView& message) {
  constexpr mq::Code kProperty = mq::ILLEGAL_MESSAGE_PROPERTY_KEY;
  if (Refusal bad = checkText(mq::ILLEGAL_MESSAGE_ID, "message id", message.id, "empty"))
    return bad;
  for (const std::string_view key : message.keys) {
    if (Refusal bad = checkText(mq::ILLEGAL_MESSAGE_KEY, "key", key)) return bad;
  }
  for (const auto& [name, value] : message.properties) {
    if (Refusal bad = checkText(kProperty, "the key of property", name, "blank")) return bad;
    if (std::ranges::binary_search(kReservedProperties, name)) {
      return statusOf(kProperty,
                      fmt::format("property is used by system: {}. Choose another name", name));
    }
    if (hasControl(value)) {
      return statusOf(kProperty,
                      "the value of property cannot contain control character: its name is " +
                          wire::quoted(name));
    }
  }
  return checkText(mq::ILLEGAL_MESSAGE_GROUP, "message group", message.messageGroup);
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
  constexpr std::int64_t kMaxRecoverySeconds = 3600;
  if (system.message_type() == mq::TRANSACTION &&
      system.orphaned_transaction_recovery_duration().seconds() > kMaxRecoverySeconds) {
    return statusOf(mq::BAD_REQUEST,
                    fmt::format("the max transaction recovery time of message is too large, max "
                                "is {}: a first check comes within an hour",
                                kMaxRecoverySeconds));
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
  const wire::MessageView view = viewOf(message);
  if (view.body.empty()) return statusOf(mq::MESSAGE_BODY_EMPTY, "message body cannot be empty");
  const std::size_t maxBodyBytes = broker.options().maxBodyBytes;
  wire::MessageRule rule{};
  if (const Status valid = wire::checkMessage(view, maxBodyBytes, &rule); !valid) {
    const auto [code, phrase] = wordingOf(rule, maxBodyBytes);
    return statusOf(code, phrase + ": " + valid.error().message());
  }
  if (Refusal refusal = checkTexts(view)) return refusal;
  if (Refusal refusal = checkType(system)) return refusal;
  if (const Status valid = wire::checkDeliveryTime(view, broker.nowMs()); !valid) {
    return statusOf(mq::ILLEGAL_DELIVERY_TIME,
                    fmt::format("the max delay time of message is too large, max is {}: {}",
                                wire::kMaxDelay.count(), valid.error().message()));
  }
  if (system.priority() < 0) {
    return statusOf(mq::BAD_REQUEST,
                    fmt::format("the priority is {}, and must not be negative", system.priority()));
  }
  const Status valid = wire::checkPriority(view, message.topic().name(),
                                           topic == nullptr || topic->priority_levels() > 0);
  if (valid) return {};
  return statusOf(mq::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, valid.error().message());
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
