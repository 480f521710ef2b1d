#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "server/broker/state/log_time.h"
#include "server/store/commit_log.h"
#include "server/store/view_store.h"

namespace gantry::broker {

/// All that leasing and seeking need to know of a message without reading it.
struct [[gnu::packed]] IndexEntry {
  std::uint64_t logOffset = 0;
  std::int64_t storeTimeMs = 0;
  std::uint32_t size = 0;
  std::uint32_t tagHash = 0;
  std::uint32_t groupHash = 0;

  [[nodiscard]] store::Location location() const { return {store::LogOffset{logOffset}, size}; }
  /// A repair has set the message aside. Readers pass over its offset.
  [[nodiscard]] bool lost() const { return size == 0; }
};

/// 0 only for a message without a message group.
std::uint32_t hashMessageGroup(std::string_view group);

/// The consume queue: maps a queue's offsets to the log. The newest entries are in memory, and
/// older ones in chunks in the views.
class QueueIndex {
 public:
  /// With `time`, the store times that it returns are corrected, and so never decrease.
  QueueIndex(store::ViewStore& views, std::uint32_t topic, std::uint32_t queue,
             const LogTime* time = nullptr)
      : views_(&views), time_(time), topic_(topic), queue_(queue) {}

  /// The oldest offset that retention has kept.
  [[nodiscard]] std::uint64_t first() const { return first_; }
  /// Readers see only what lies before this.
  [[nodiscard]] std::uint64_t committed() const { return committed_; }
  /// The offset that the next message gets.
  [[nodiscard]] std::uint64_t end() const { return end_; }

  /// Up to `max` entries from `from`, which is at least first(). It may return fewer, but returns
  /// none only at end() or when the views have failed.
  [[nodiscard]] std::vector<IndexEntry> read(std::uint64_t from, std::size_t max) const;
  /// A job for any thread. It brings into memory what read() will need from `from` on, as far as
  /// the messages before `until`.
  [[nodiscard]] std::function<void()> warmer(std::uint64_t from, store::LogOffset until) const;
  /// The first offset whose entry is not `before`, which must hold for a prefix of the queue. If
  /// that is end(), it asks the views for one entry at most, and only once.
  [[nodiscard]] std::uint64_t seek(const std::function<bool(const IndexEntry&)>& before) const;

  void restore(std::uint64_t first, std::uint64_t end);
  void append(const IndexEntry& entry);
  void commit(std::uint64_t end) { committed_ = std::max(committed_, end); }
  /// Moves the entries in memory to the views, and frees their space.
  void spill();
  void trim(std::uint64_t first);

 private:
  [[nodiscard]] std::string chunkKey(std::uint64_t end) const;
  [[nodiscard]] std::vector<IndexEntry> readAsWritten(std::uint64_t from, std::size_t max) const;
  /// Nothing if the queue is empty, or the views have failed.
  [[nodiscard]] std::optional<IndexEntry> newest() const;
  [[nodiscard]] IndexEntry corrected(IndexEntry entry) const;
  void writeChunk();

  store::ViewStore* views_;
  const LogTime* time_;
  std::uint32_t topic_;
  std::uint32_t queue_;
  std::uint64_t first_ = 0;
  std::uint64_t committed_ = 0;
  std::uint64_t end_ = 0;
  std::vector<IndexEntry> tail_;
  /// The last entry in the views, as written. After restore() it is read when first needed.
  mutable std::optional<IndexEntry> lastSpilled_;
};

}  // namespace gantry::broker
