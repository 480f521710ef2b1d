#include "server/protocol/rocketmq/names.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "wire/rules.h"

namespace gantry::rpc::rocketmq {
namespace {

constexpr auto kSystemTopics = std::to_array<std::string_view>(
    {"BenchmarkTest", "CHECKPOINT_TOPIC", "OFFSET_MOVED_EVENT", "RMQ_SYS_TRACE_TOPIC",
     "RMQ_SYS_TRANS_HALF_TOPIC", "RMQ_SYS_TRANS_OP_HALF_TOPIC", "SCHEDULE_TOPIC_XXXX",
     "SELF_TEST_TOPIC", "TBW102", "TRANS_CHECK_MAX_TIME_TOPIC"});

std::string_view groupPrefixOf(std::string_view topic) {
  if (topic.starts_with(wire::kDeadLetterPrefix)) return wire::kDeadLetterPrefix;
  return topic.starts_with(wire::kRetryPrefix) ? wire::kRetryPrefix : std::string_view();
}

/// RocketMQ's phrase for a name that `check` refuses.
std::string phraseForName(std::string_view name, Status (*check)(std::string_view), mq::Code code) {
  const bool topic = code == mq::ILLEGAL_TOPIC;
  const std::string_view subject = topic ? "The specified topic" : "the specified group";
  if (name.empty()) return fmt::format("{} is blank", subject);
  // Checking an all-letter name of the same length tells a wrong length from a wrong character.
  if (check(std::string(name.size(), 'a'))) {
    return fmt::format("{} contains illegal characters", subject);
  }
  return fmt::format("{} is longer than {} max length", subject, topic ? "topic" : "group");
}

/// Checks `local`, and sets `name` to it with the namespace put after its first `prefixBytes`.
Refusal qualify(std::string_view space, std::string_view local, std::size_t prefixBytes,
                Status (*check)(std::string_view), mq::Code code, std::string& name) {
  if (Status valid = check(local); !valid) {
    return statusOf(code, phraseForName(local, check, code) + ": " + valid.error().message());
  }
  if (space.empty()) {
    name = local;
    return {};
  }
  // Otherwise two namespaces could share a name.
  if (space.find('%') != std::string_view::npos) {
    return statusOf(code, fmt::format("the namespace {} contains %", wire::quoted(space)));
  }
  name = fmt::format("{}{}%{}", local.substr(0, prefixBytes), space, local.substr(prefixBytes));
  if (Status valid = check(name); !valid) {
    return statusOf(code, "with its namespace, " + valid.error().message());
  }
  return {};
}

mq::Status reservedName(mq::Code code, std::string_view name) {
  const std::string_view phrase =
      code == mq::ILLEGAL_TOPIC ? "cannot access system topic" : "cannot use system consumer group";
  return statusOf(code, fmt::format("{}: RocketMQ reserves the name {}. Choose another", phrase,
                                    wire::quoted(name)));
}

}  // namespace

std::string_view namespaceOf(const Caller& caller, const mq::Resource& resource) {
  return resource.resource_namespace().empty() ? caller.space : resource.resource_namespace();
}

Refusal resolveTopic(const Caller& caller, const mq::Resource& topic, std::string& name) {
  const std::string_view local = topic.name();
  if (local.starts_with("rmq_sys_") || std::ranges::binary_search(kSystemTopics, local)) {
    return reservedName(mq::ILLEGAL_TOPIC, local);
  }
  return qualify(namespaceOf(caller, topic), local, groupPrefixOf(local).size(),
                 wire::checkTopicName, mq::ILLEGAL_TOPIC, name);
}

Refusal resolveGroup(const Caller& caller, const mq::Resource& group, std::string& name) {
  if (group.name().starts_with("CID_RMQ_SYS_")) {
    return reservedName(mq::ILLEGAL_CONSUMER_GROUP, group.name());
  }
  return qualify(namespaceOf(caller, group), group.name(), 0, wire::checkGroupName,
                 mq::ILLEGAL_CONSUMER_GROUP, name);
}

std::string localTopicName(std::string_view space, std::string_view topic) {
  const std::string_view prefix = groupPrefixOf(topic);
  std::string_view rest = topic.substr(prefix.size());
  if (!space.empty() && rest.starts_with(space) && rest.substr(space.size()).starts_with('%')) {
    rest.remove_prefix(space.size() + 1);
  }
  return std::string(prefix).append(rest);
}

std::string producerGroupOf(std::string_view topic) {
  constexpr std::size_t kKeptBytes = 96;  // A topic's name can be longer than a group's.
  if (topic.size() <= kKeptBytes) return fmt::format("%TXN%{}", topic);
  return fmt::format("%TXN%{}%{:016x}", topic.substr(0, kKeptBytes), wire::stableHash(topic));
}

}  // namespace gantry::rpc::rocketmq
