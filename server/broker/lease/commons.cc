#include "server/broker/lease/commons.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/logging.h"

namespace gantry::broker {

std::uint64_t Commons::windowShare() const {
  return context.options.maxWindowBytes / 2 / std::max<std::size_t>(attended.size(), 1);
}

std::uint64_t Commons::windowRoom(std::uint64_t own) {
  constexpr std::int64_t kWarningIntervalMs = 600'000;
  const std::uint64_t limit = context.options.maxWindowBytes;
  const auto left = [](std::uint64_t most, std::uint64_t used) {
    return most - std::min(most, used);
  };
  if (windowBytes >= limit && context.clock.steadyMs() >= nextWarningMs_) {
    nextWarningMs_ = context.clock.steadyMs() + kWarningIntervalMs;
    logWarning(fmt::format(
        "the groups' leased and waiting messages have taken the {} bytes of maxWindowBytes, so "
        "groups get only a few messages of each queue at a time. Nothing is lost. Look for groups "
        "with many in flight in `gantry group list`, or raise maxWindowBytes",
        limit));
  }
  return std::max(left(limit / 2, windowBytes),
                  std::min(left(windowShare(), own), left(limit, windowBytes)));
}

bool Commons::windowsAreScarce() const { return windowBytes >= context.options.maxWindowBytes / 2; }

bool Commons::isOverShare(std::uint64_t own) const {
  return windowBytes >= context.options.maxWindowBytes / 4 * 3 && own > 2 * windowShare();
}

Status Commons::checkRoomForFilter(std::uint64_t bytes) const {
  if (bytes == 0 || filterBytes + bytes <= context.options.maxFilterBytes) return {};
  return Error(
      ErrorCode::kResourceExhausted,
      fmt::format("there is no room for another filter: those that groups have or "
                  "remember take {} bytes, this needs {} more, and the limit is {}. Delete "
                  "a group that is not used, or raise maxFilterBytes",
                  filterBytes, bytes, context.options.maxFilterBytes));
}

Status Commons::checkRoomForMembers() const {
  if (memberBytes < context.options.maxMemberBytes) return {};
  return Error(
      ErrorCode::kResourceExhausted,
      fmt::format("the members of all groups, with their calls, have reached the broker's "
                  "limit of {} MiB. Stop some consumers, and keep a member's name from one "
                  "call to the next",
                  context.options.maxMemberBytes >> 20));
}

}  // namespace gantry::broker
