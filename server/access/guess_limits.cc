#include "server/access/guess_limits.h"

#include <fmt/core.h>

namespace gantry::access {
namespace {

// A claimed access key may be of any length, and is cut to keep the tables small.
std::string accountKeyOf(const GuessLimits::Source& source) {
  return fmt::format("{} {}", wire::rateKeyOf(source.address), source.accessKey.substr(0, 255));
}

std::string connectionKeyOf(const GuessLimits::Source& source) {
  return fmt::format("{} {} {}", source.connection, source.address,
                     source.accessKey.substr(0, 255));
}

}  // namespace

GuessLimits::Verdict GuessLimits::judge(const Source& source, std::int64_t nowMs) {
  const bool* const wasRight = connections_.find(connectionKeyOf(source));
  if (wasRight != nullptr && *wasRight) return Verdict::kCheck;
  const double reserve = wasRight != nullptr ? 0.5 : 0;
  const std::string account = accountKeyOf(source);
  if (ofAccount_.allows(account, nowMs, reserve) &&
      (regulars_.find(account) != nullptr ||
       ofAddress_.allows(wire::rateKeyOf(source.address), nowMs, reserve))) {
    return Verdict::kCheck;
  }
  return wasRight != nullptr ? Verdict::kRefuse : Verdict::kPostpone;
}

void GuessLimits::noteRight(const Source& source) {
  if (!source.connection.empty()) {
    const std::string connection = connectionKeyOf(source);
    if (const bool* const wasRight = connections_.find(connection); wasRight && *wasRight) return;
    connections_.put(connection, true);
  }
  regulars_.put(accountKeyOf(source), true);
}

void GuessLimits::noteWrong(const Source& source, std::int64_t nowMs) {
  if (!source.connection.empty()) connections_.put(connectionKeyOf(source), false);
  ofAccount_.spend(accountKeyOf(source), nowMs);
  ofAddress_.spend(wire::rateKeyOf(source.address), nowMs);
}

}  // namespace gantry::access
