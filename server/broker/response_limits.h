#pragma once

#include <fmt/core.h>

#include <cstdint>

#include "server/base/errors.h"

namespace gantry::broker {

/// A response stays under this size unless it holds one message, which suits a gRPC client with
/// the default limit of 4 MiB.
inline constexpr std::size_t kResponseBytes = (3 << 20) - (128 << 10);
inline constexpr std::uint32_t kMaxResponseMessages = 1024;
inline constexpr std::uint32_t kDefaultResponseMessages = 32;

/// The limits of a call that waits for messages.
inline Status checkPoll(std::uint32_t maxMessages, std::int64_t waitMs) {
  if (maxMessages > kMaxResponseMessages) {
    return invalidArgument(fmt::format("a call returns at most {} messages, not {}",
                                       kMaxResponseMessages, maxMessages));
  }
  if (waitMs < 0 || waitMs > 5 * 60'000L) {
    return invalidArgument(fmt::format("a call waits 0 to 5 minutes, not {} ms", waitMs));
  }
  return {};
}

}  // namespace gantry::broker
