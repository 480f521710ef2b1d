#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "server/store/commit_log.h"
#include "server/store/view_store.h"

namespace gantry::broker {

/// Finds messages by id or key, in all topics at once. Each spill writes a run for every hash
/// bucket that has entries, under the segment that they point into, so a segment's runs die with
/// it. A bucket that fills up is written sooner.
class KeyIndex {
 public:
  enum class Field { kId, kKey };

  struct Hit {
    store::LogOffset segment{};
    store::Location location;
    std::uint32_t topic = 0;
    bool held = false;  ///< A hold refers to the entry, which is in no queue.
  };

  /// Which hits a search is for.
  struct Scope {
    std::vector<store::LogOffset> segments;
    store::LogOffset from{};
    std::uint32_t topicsBelow = 0;
    /// Called on any thread.
    std::function<bool(const Hit&)> wants;
    std::size_t max = 0;  ///< The first so many.
  };

  /// A search that any thread can run. Gives the hits in log order. A few may be other keys'
  /// messages, and then their topic is wrong too.
  using Search = std::function<Result<std::vector<Hit>>()>;

  explicit KeyIndex(store::ViewStore& views);

  static std::uint64_t hash(Field field, std::string_view text);

  /// Calls come in log order.
  void add(std::uint64_t hash, const Hit& hit);
  void spill();
  /// How many bytes have yet to be spilled.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  /// Drops the runs of the segments before this one.
  void trim(store::LogOffset segment);

  [[nodiscard]] Search search(std::uint64_t hash, Scope scope) const;

 private:
  void writeRun(std::uint16_t bucket, store::LogOffset end);

  store::ViewStore& views_;
  store::LogOffset segment_{};
  store::LogOffset end_{};
  std::vector<std::string> buckets_;
  std::size_t bytes_ = 0;
};

}  // namespace gantry::broker
