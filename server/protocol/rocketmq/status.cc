#include "server/protocol/rocketmq/status.h"

#include <fmt/core.h>

namespace gantry::rpc::rocketmq {
namespace {

mq::Code usualCode(v1::Code code) {
  switch (code) {
    case v1::CODE_INVALID_ARGUMENT:
    case v1::CODE_NOT_FOUND: return mq::BAD_REQUEST;
    case v1::CODE_MESSAGE_TOO_LARGE: return mq::PAYLOAD_TOO_LARGE;
    case v1::CODE_INVALID_FILTER: return mq::ILLEGAL_FILTER_EXPRESSION;
    case v1::CODE_TOPIC_NOT_FOUND: return mq::TOPIC_NOT_FOUND;
    case v1::CODE_GROUP_NOT_FOUND: return mq::CONSUMER_GROUP_NOT_FOUND;
    case v1::CODE_CONFLICT: return mq::PRECONDITION_FAILED;
    case v1::CODE_STALE_LEASE: return mq::INVALID_RECEIPT_HANDLE;
    case v1::CODE_RESOURCE_EXHAUSTED: return mq::TOO_MANY_REQUESTS;
    case v1::CODE_PERMISSION_DENIED: return mq::UNAUTHORIZED;
    case v1::CODE_UNSUPPORTED: return mq::NOT_IMPLEMENTED;
    default: return mq::INTERNAL_SERVER_ERROR;
  }
}

/// What RocketMQ says in the broker's place.
std::string_view phraseOf(v1::Code code) {
  switch (code) {
    case v1::CODE_INVALID_FILTER: return "expression format is not correct: ";
    case v1::CODE_TOPIC_NOT_FOUND: return "No topic route info in name server for the topic: ";
    case v1::CODE_STALE_LEASE: return "receipt handle is expired: ";
    default: return {};
  }
}

}  // namespace

mq::Status statusOf(mq::Code code, std::string_view message) {
  mq::Status status;
  status.set_code(code);
  status.set_message(fmt::format("{}: {}", mq::Code_Name(code), message));
  return status;
}

mq::Status okStatus() {
  mq::Status status;
  status.set_code(mq::OK);
  status.set_message("OK");
  return status;
}

mq::Status statusOf(const v1::Error& error, Meanings meanings) {
  if (error.code() == v1::CODE_UNSPECIFIED) return okStatus();
  for (const auto& [ours, theirs] : meanings) {
    if (ours == error.code()) return statusOf(theirs, error.message());
  }
  return statusOf(usualCode(error.code()), std::string(phraseOf(error.code())) + error.message());
}

mq::Status liteTopicsRefusal() {
  return statusOf(mq::NOT_IMPLEMENTED, "this broker does not serve lite topics");
}

}  // namespace gantry::rpc::rocketmq
