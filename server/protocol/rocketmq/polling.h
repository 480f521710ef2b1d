#pragma once

#include <fmt/core.h>

#include <algorithm>

#include "server/protocol/rocketmq/status.h"
#include "server/protocol/rocketmq/times.h"

/// What ReceiveMessage and PullMessage share.
namespace gantry::rpc::rocketmq {

/// How long to wait for a message, so that the answer still meets the caller's deadline.
inline std::int64_t waitFor(std::int64_t askedMs, const Caller& caller) {
  constexpr std::int64_t kUnstatedMs = 20'000;
  constexpr std::int64_t kLongestMs = 300'000;
  constexpr std::int64_t kMarginMs = 1500;  // Half of what clients add to the time they ask for.
  const std::int64_t waitMs = std::min(askedMs == 0 ? kUnstatedMs : askedMs, kLongestMs);
  if (!caller.msToDeadline) return waitMs;
  const std::int64_t leftMs = std::max<std::int64_t>(*caller.msToDeadline, 0);
  return std::min(waitMs, leftMs - std::min(kMarginMs, leftMs / 2));
}

/// Sets the filter, the number of messages and the wait.
template <typename Request, typename Poll>
Refusal importPoll(const Caller& caller, const Request& request, v1::Filter& filter, Poll& poll) {
  constexpr std::int32_t kMaxMessages = 1024;
  const mq::FilterExpression& expression = request.filter_expression();
  if (expression.type() == mq::SQL) {
    filter.set_sql(expression.expression());
  } else if (mq::FilterType_IsValid(expression.type())) {
    filter.set_tags(expression.expression());
  } else {
    return statusOf(mq::ILLEGAL_FILTER_EXPRESSION,
                    "expression format is not correct: the filter's type is neither TAG nor SQL");
  }
  if (request.batch_size() < 0) {
    return statusOf(mq::BAD_REQUEST, fmt::format("the batch size is {}, and must not be negative",
                                                 request.batch_size()));
  }
  const std::int64_t askedMs = millisecondsOf(request.long_polling_timeout());
  if (askedMs < 0) {
    return statusOf(mq::ILLEGAL_POLLING_TIME,
                    fmt::format("the polling time is {} ms, and must not be negative", askedMs));
  }
  poll.set_max_messages(std::min(request.batch_size(), kMaxMessages));
  poll.set_wait_ms(waitFor(askedMs, caller));
  return {};
}

inline mq::Status noMessageStatus() { return statusOf(mq::MESSAGE_NOT_FOUND, "no new message"); }

}  // namespace gantry::rpc::rocketmq
