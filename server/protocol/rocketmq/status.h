#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>

#include "server/protocol/rocketmq/context.h"

namespace gantry::rpc::rocketmq {

/// Why a request is refused, or nothing if it is not.
using Refusal = std::optional<mq::Status>;

/// Applications look for RocketMQ's words in the text. So it begins with the code's name, and
/// `message` begins with RocketMQ's phrase for the case, if it has one.
mq::Status statusOf(mq::Code code, std::string_view message);
mq::Status okStatus();

/// The codes that a call gives to some of the broker's errors, in place of the usual ones.
using Meanings = std::initializer_list<std::pair<v1::Code, mq::Code>>;
/// OK if `error` is unset.
mq::Status statusOf(const v1::Error& error, Meanings meanings = {});

/// A response that holds only `status`.
template <typename Response>
Response responseOf(mq::Status status) {
  Response response;
  *response.mutable_status() = std::move(status);
  return response;
}

template <typename Response>
void refuse(const Reply<Response>& reply, const mq::Status& status) {
  reply(responseOf<Response>(status));
}

template <typename Response>
void refuse(const Reply<Frames<Response>>& reply, const mq::Status& status) {
  reply({[status](Response& frame) {
    *frame.mutable_status() = status;
    return false;
  }});
}

mq::Status liteTopicsRefusal();

}  // namespace gantry::rpc::rocketmq
