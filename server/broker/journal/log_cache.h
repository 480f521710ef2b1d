#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "server/store/commit_log.h"

namespace gantry::broker {

/// Bounds the memory through which the log passes.
///
/// The kernel keeps what is written at an ordinary pace for as long as it has room. A flood of
/// writes, or the read-ahead for a backlog, would sweep all else out of its cache and pay for a new
/// page each time. Both get a window of the cache, whose pages are reused.
class LogCache {
 public:
  static constexpr std::uint64_t kBlockBytes = 8 << 20;
  static constexpr std::uint64_t kWindowBytes = 192 << 20;
  /// A disk that takes writes at this pace can serve the readers who fall out of the window.
  static constexpr std::uint64_t kFloodBytesPerSecond = 128 << 20;
  static constexpr std::size_t kMaxAsideBytes = 64 << 20;

  enum class Hint { kPrefetch, kEvict };
  /// Passes on a hint about the block that starts there.
  using Adviser = std::function<void(Hint, store::LogOffset)>;

  explicit LogCache(Adviser advise) : advise_(std::move(advise)) {}

  void noteSync(store::LogOffset synced, std::int64_t steadyMs);
  /// Has this part of the log fetched, unless it lately has been.
  void readAhead(store::LogOffset from, store::LogOffset until);
  /// Room for bytes that wait for their reader, for as long as the result lives. Null if there is
  /// none.
  [[nodiscard]] std::shared_ptr<void> setAside(std::size_t bytes);

 private:
  /// Makes a block the newest of the window, and evicts the one that this pushes out. Returns
  /// whether it is new there.
  bool pass(store::LogOffset block);

  Adviser advise_;
  std::deque<store::LogOffset> window_;  ///< Oldest first.
  /// Where and when the writes began whose pace is not yet known.
  std::optional<store::LogOffset> lapStart_;
  std::int64_t lapStartMs_ = 0;
  std::size_t asideBytes_ = 0;
};

}  // namespace gantry::broker
