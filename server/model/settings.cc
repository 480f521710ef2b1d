#include "server/model/settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "server/base/errors.h"
#include "server/model/defaults.h"
#include "wire/rules.h"

namespace gantry::inline model {
namespace {

constexpr std::uint32_t kMaxPriorityLevels = 32;
constexpr std::int64_t kMaxDedupWindowMs = 30 * 86'400'000L;
constexpr std::uint32_t kMaxRetries = 1'000'000;
constexpr int kMaxRetryDelays = 64;

}  // namespace

Status checkSettings(const v1::TopicSettings& settings) {
  if (settings.has_queues() && (settings.queues() < 1 || settings.queues() > kMaxQueues)) {
    return invalidArgument(
        fmt::format("a topic has 1 to {} queues, not {}", kMaxQueues, settings.queues()));
  }
  const std::uint32_t levels = settings.priority_levels();
  if (levels == 1 || levels > kMaxPriorityLevels) {
    return invalidArgument(
        fmt::format("a priority topic has 2 to {} levels, not {}", kMaxPriorityLevels, levels));
  }
  if (levels > 0 && settings.has_queues() && settings.queues() != levels) {
    return invalidArgument(
        fmt::format("a priority topic has one queue for each of its {} levels, not {} queues",
                    levels, settings.queues()));
  }
  if (settings.has_dedup_window_ms() &&
      (settings.dedup_window_ms() < 1 || settings.dedup_window_ms() > kMaxDedupWindowMs)) {
    return invalidArgument(
        fmt::format("a dedup window lasts 1 ms to 30 days, not {} ms", settings.dedup_window_ms()));
  }
  return {};
}

Status checkSettings(const v1::GroupSettings& settings) {
  if (settings.max_retries() > kMaxRetries) {
    return invalidArgument(
        fmt::format("a group has at most {} retries, not {}", kMaxRetries, settings.max_retries()));
  }
  const auto outOfRange = [](std::int64_t ms) { return ms < 0 || ms > wire::kMaxDelay.count(); };
  if (settings.retry_delays_ms_size() > kMaxRetryDelays ||
      std::ranges::any_of(settings.retry_delays_ms(), outOfRange)) {
    return invalidArgument(
        fmt::format("a group has at most {} retry delays, each of 0 to 400 days", kMaxRetryDelays));
  }
  return {};
}

v1::GroupSettings defaultGroupSettings() {
  v1::GroupSettings settings;
  settings.set_queue_order(false);
  settings.set_max_retries(kDefaultMaxRetries);
  settings.set_dead_letter_ordered(false);
  const std::vector<std::chrono::milliseconds> levels = defaultDelayLevels();
  // As in RocketMQ, the first retry waits for the third level.
  for (const auto delay : std::span(levels).subspan(2)) settings.add_retry_delays_ms(delay.count());
  return settings;
}

v1::TopicSettings merged(v1::TopicSettings settings, v1::TopicSettings given) {
  given.clear_placement();
  settings.MergeFrom(given);
  // One spelling for no quota, since settings are compared by their bytes.
  if (settings.messages_per_second() == 0) settings.clear_messages_per_second();
  if (settings.bytes_per_second() == 0) settings.clear_bytes_per_second();
  settings.DiscardUnknownFields();
  return settings;
}

v1::GroupSettings merged(v1::GroupSettings settings, const v1::GroupSettings& given) {
  if (!given.retry_delays_ms().empty()) settings.clear_retry_delays_ms();
  settings.MergeFrom(given);
  settings.DiscardUnknownFields();
  return settings;
}

}  // namespace gantry::inline model
