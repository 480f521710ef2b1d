#include "server/base/sparse_log.h"

#include <fmt/core.h>

#include <utility>

#include "server/base/logging.h"

namespace gantry::inline base {

void SparseLog::warn(const std::string& kind, std::string_view text) {
  const auto now = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  Kind& seen = kinds_[kind];
  if (now < seen.quietUntil) {
    ++seen.omitted;
    return;
  }
  const std::uint64_t omitted = std::exchange(seen, {now + std::chrono::minutes(1)}).omitted;
  lock.unlock();
  if (omitted == 0) return logWarning(text);
  logWarning(fmt::format("{} ({} more like it since the last such line)", text, omitted));
}

}  // namespace gantry::inline base
