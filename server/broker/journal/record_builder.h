#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "server/broker/record.pb.h"
#include "server/broker/state/state.h"
#include "server/store/commit_log.h"

namespace gantry::broker {

/// A record in the making. Dropping it changes nothing. It numbers its messages and holds from
/// the state, so no other record with messages may be written before it is.
class RecordBuilder {
 public:
  /// Writers of an open-ended number of messages start a new record at this size.
  static constexpr std::size_t kFullBytes = 4 << 20;

  explicit RecordBuilder(const State& state) : state_(state) {}

  /// Adds a message to a queue and returns its offset. Like hold(), it does not copy the bytes.
  std::uint64_t publish(const Topic& topic, std::uint32_t queue, std::string_view message,
                        std::string_view origin = {});
  /// Adds a held message. A hold without an id is given one.
  const record::Hold& hold(record::Hold hold, std::string_view message,
                           std::string_view origin = {});
  record::ExpiringFact& remember(std::string key, std::int64_t expireTimeMs);
  record::Progress& addProgress(const record::Subscription& def, std::int32_t lane,
                                std::uint64_t next);
  /// Keeps bytes alive for as long as the record is being built.
  std::string_view keep(std::string bytes) { return kept_.emplace_back(std::move(bytes)); }

  [[nodiscard]] bool empty() const { return entries_.empty() && change.ByteSizeLong() == 0; }
  /// The size of the record's messages.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] bool full() const { return bytes_ >= kFullBytes; }
  [[nodiscard]] std::span<store::Entry> entries() { return entries_; }
  void clear();

  record::Change change;

 private:
  void add(std::uint32_t topic, const store::Entry& entry);

  const State& state_;
  std::vector<store::Entry> entries_;
  std::deque<std::string> kept_;
  /// The next offset of each topic and queue that this record has added to.
  absl::flat_hash_map<std::pair<std::uint32_t, std::uint32_t>, std::uint64_t> ends_;
  std::uint64_t newHolds_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace gantry::broker
