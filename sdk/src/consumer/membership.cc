#include "sdk/src/consumer/membership.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "sdk/src/runtime/conversions.h"
#include "sdk/src/runtime/logging.h"
#include "sdk/src/runtime/runtime.h"
#include "sdk/src/trace/hook_chain.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

Status checkOptions(const GroupOptions& options, bool subscribes) {
  if (subscribes || !options.group.empty()) {
    if (Status name = wire::checkGroupName(options.group); !name) return name;
  }
  if (!options.broadcastName.empty()) {
    if (options.messageModel != MessageModel::kBroadcasting) {
      return Error(ErrorCode::kInvalidArgument,
                   "broadcastName is set, but messageModel is not kBroadcasting.");
    }
    if (const Status name = wire::checkGroupName(options.broadcastName); !name) {
      return Error(ErrorCode::kInvalidArgument,
                   "broadcastName must be spelled like a group name: " + name.error().message());
    }
  }
  return checkLength("sessionTimeout", options.sessionTimeout, std::chrono::seconds(1),
                     std::chrono::minutes(10));
}

}  // namespace

Result<std::vector<v1::Membership>> planMemberships(const GroupOptions& options,
                                                    const Selectors& selectors, v1::Order order) {
  if (const Status checked = checkOptions(options, !selectors.empty()); !checked)
    return checked.error();
  if (const Status hooks = checkHooks("consumeMessageHooks", options.consumeMessageHooks); !hooks) {
    return hooks.error();
  }
  Runtime& runtime = Runtime::of(options);
  v1::Membership common;
  common.set_group(options.group);
  common.set_member(runtime.newClientName());
  common.set_order(order);
  common.set_timeout_ms(options.sessionTimeout.count());
  toProto(options.startPosition, *common.mutable_start());
  if (options.messageModel == MessageModel::kBroadcasting) {
    const bool temporary = options.broadcastName.empty();
    common.mutable_broadcast()->set_temporary(temporary);
    common.mutable_broadcast()->set_name(temporary ? fmt::format("{:016x}", runtime.randomNumber())
                                                   : options.broadcastName);
  }

  std::vector<v1::Membership> memberships;
  for (const auto& [topic, selector] : selectors) {
    if (const Status name = wire::checkTopicName(topic); !name) return name.error();
    v1::Membership& membership = memberships.emplace_back(common);
    membership.set_topic(topic);
    if (const Status set = toFilter(selector, *membership.mutable_filter()); !set) {
      return set.error();
    }
  }
  return memberships;
}

std::string progressGroup(const v1::Membership& membership) {
  return membership.has_broadcast()
             ? wire::broadcastGroup(membership.group(), membership.broadcast().name())
             : membership.group();
}

Status toFilter(const MessageSelector& selector, v1::Filter& filter) {
  if (!wire::isUtf8(selector.expression())) {
    return Error(ErrorCode::kInvalidFilter,
                 fmt::format("the selector {} is not UTF-8.", wire::quoted(selector.expression())));
  }
  if (selector.type() == MessageSelector::Type::kSql) {
    filter.set_sql(selector.expression());
  } else {
    filter.set_tags(selector.expression());
  }
  return {};
}

std::string describe(const v1::Membership& membership) {
  return fmt::format("group {} in topic {}", wire::quoted(membership.group()),
                     wire::quoted(membership.topic()));
}

void logDenial(const v1::Membership& membership, const Error& denial) {
  log(LogLevel::kError, fmt::format("{} gets no messages until it has its rights again: {}",
                                    describe(membership), denial.message()));
}

bool isRefusal(const Error& error) {
  switch (error.code()) {
    case ErrorCode::kStaleLease:
    case ErrorCode::kIoError:
    case ErrorCode::kCancelled:
    case ErrorCode::kInternal: return false;
    default: return !error.retryable();
  }
}

Status checkCount(std::string_view option, std::size_t value, std::size_t most) {
  if (value >= 1 && value <= most) return {};
  return Error(ErrorCode::kInvalidArgument,
               fmt::format("{} is {}, and must be from 1 to {}.", option, value, most));
}

Status checkLength(std::string_view option, std::chrono::milliseconds value,
                   std::chrono::milliseconds least, std::chrono::milliseconds most) {
  if (value >= least && value <= most) return {};
  return Error(ErrorCode::kInvalidArgument,
               fmt::format("{} is {}, and must be from {} to {}.", option, describe(value),
                           describe(least), describe(most)));
}

Result<MessageQueue> resolve(Router& router, MessageQueue queue) {
  if (const Status valid = wire::checkTopicName(queue.topic); !valid) return valid.error();
  const auto lacksBroker = [&](const Routes& routes) {
    return !queue.broker.empty() && std::ranges::count(*routes, queue.broker, &Route::broker) == 0;
  };
  if (const Routes known = router.cached(queue.topic); known && lacksBroker(known)) {
    router.forget(queue.topic);
  }
  const Result<Routes> routes = router.lookup({queue.topic}, router.requestDeadline());
  if (!routes) return routes.error();
  if (lacksBroker(*routes)) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("topic {} has no queues on broker group {}.",
                             wire::quoted(queue.topic), wire::quoted(queue.broker)));
  }
  if (!queue.broker.empty()) return queue;
  if ((*routes)->size() > 1) {
    return Error(ErrorCode::kInvalidArgument,
                 fmt::format("topic {} spans {} broker groups, so queue {} needs its `broker`. "
                             "Take the queues from fetchMessageQueues().",
                             wire::quoted(queue.topic), (*routes)->size(), queue.id));
  }
  queue.broker = (*routes)->front().broker;
  return queue;
}

Result<v1::GetOffsetsResponse> getOffsets(Router& router, const std::string& broker,
                                          const v1::GetOffsetsRequest& request) {
  return router.callGroup<v1::GetOffsetsResponse>(
      broker, kGetOffsets, request,
      {.call = {router.requestDeadline(), CallKind::kReadOnly}, .orSlaves = true});
}

Result<std::uint64_t> offsetOf(const v1::GetOffsetsResponse& response, const MessageQueue& queue) {
  if (std::cmp_less(queue.id, response.offsets_size())) {
    return response.offsets(static_cast<int>(queue.id));
  }
  return Error(ErrorCode::kInvalidArgument,
               fmt::format("topic {} has no queue {}: it has {}, numbered from 0.",
                           wire::quoted(queue.topic), queue.id, response.offsets_size()));
}

Error shutDownError() { return {ErrorCode::kCancelled, "the consumer was shut down."}; }

}  // namespace gantry::sdk
