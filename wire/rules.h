#pragma once

#include <gantry/result.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "wire/message_view.h"

/// What the protocol allows. Brokers enforce it; clients check it first to fail early.
namespace gantry::wire {

inline constexpr std::size_t kDefaultMaxBodyBytes = 4 << 20;
/// The most that a broker's maxMessageSize can be.
inline constexpr std::size_t kLargestBodyBytes = 64 << 20;
/// A batch may take this much more than the largest body.
inline constexpr std::size_t kBatchAllowanceBytes = 4 << 20;
inline constexpr std::size_t kMaxBatchMessages = 16384;
inline constexpr std::size_t kMaxPropertyBytes = 16 << 10;
inline constexpr std::size_t kMaxProperties = 128;
inline constexpr std::size_t kMaxKeys = 128;
inline constexpr std::size_t kMaxIdBytes = 128;
/// The size limit of a message group, a dedup key or a born host.
inline constexpr std::size_t kMaxLabelBytes = 255;
inline constexpr std::uint64_t kMaxUnansweredSends = 256;
inline constexpr std::ptrdiff_t kMaxDecisions = 256;
inline constexpr std::chrono::milliseconds kMaxDelay = std::chrono::days(400);
inline constexpr std::chrono::milliseconds kMaxInvisibleTime = std::chrono::hours(12);

inline constexpr std::string_view kRetryPrefix = "%RETRY%";
inline constexpr std::string_view kDeadLetterPrefix = "%DLQ%";
/// Holds the events that clients report.
inline constexpr std::string_view kTraceTopic = "RMQ_SYS_TRACE_TOPIC";

/// Whether the topic holds a group's retries or dead letters.
constexpr bool isGroupTopic(std::string_view name) {
  return name.starts_with(kRetryPrefix) || name.starts_with(kDeadLetterPrefix);
}

/// The group that keeps the progress of one broadcast member of `group`.
inline std::string broadcastGroup(const std::string& group, const std::string& member) {
  return group + "@" + member;
}

/// `Delivery.lane` of a group's retries.
inline constexpr std::int32_t kRetryLane = -1;

/// Accepts the names of retry and dead-letter topics too.
Status checkTopicName(std::string_view name);
Status checkGroupName(std::string_view name);

/// The rules for a message that some protocol reports with a code of their own.
enum class MessageRule {
  kOther,
  kBodySize,
  kKeyCount,
  kPropertyCount,
  kPropertyBytes,
  kIdPresent,
  kIdSize,
  kGroupSize,
  kTagSpace,
  kTagControl,
  kTagSeparator,
  kPropertyName,
};
/// Checks all that does not depend on the topic or the time. The error names cause and limit, and
/// `broken`, if given, is set to the rule.
Status checkMessage(const MessageView& message, std::size_t maxBodyBytes,
                    MessageRule* broken = nullptr);
Status checkDeliveryTime(const MessageView& message, std::int64_t nowMs);
Status checkPriority(const MessageView& message, std::string_view topic, bool topicHasPriorities);

/// As much of the reason for a failure as a broker keeps. It never ends within a character.
std::string_view keptReason(std::string_view reason);

bool isUtf8(std::string_view text);
/// `text` with control characters and ill-formed bytes spelled out, so a terminal only shows it.
std::string escaped(std::string_view text);
/// Users' text for an error or a log line: in quotes, escaped, and cut if it is long. Call it as
/// `wire::quoted`, or a std::string argument finds std::quoted.
std::string quoted(std::string_view text);

/// 64-bit FNV-1a. It places message groups and hash-selected keys, so it can never change.
constexpr std::uint64_t stableHash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash;
}

/// Which of the broker groups that a topic was created with takes a key. It can never change.
constexpr std::size_t brokerOfKey(std::uint64_t hash, std::uint32_t initialQueues,
                                  std::size_t initialBrokers) {
  return hash / initialQueues % initialBrokers;
}

}  // namespace gantry::wire
