#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <map>
#include <optional>

#include "server/broker/record.pb.h"
#include "server/model/actor.h"
#include "server/store/commit_log.h"

namespace gantry::broker {

/// Where each producer stands, as `gantry.v1.Sequence` describes it.
class Sequences {
 public:
  /// Past this many producers, the account with the most loses the quarter of its own that sent
  /// longest ago.
  static constexpr std::size_t kMaxProducers = 100'000;

  /// Nothing for a request that is next in line; for a resend, the record that stored it.
  [[nodiscard]] Result<std::optional<store::LogOffset>> admit(const v1::Sequence& sequence,
                                                              const Actor& actor) const;
  void advance(const record::Sent& sent, store::LogOffset record);

  /// By id.
  [[nodiscard]] const std::map<std::uint64_t, record::Producer>& producers() const {
    return producers_;
  }
  void restore(const record::Snapshot& snapshot);

 private:
  void forgetOldest();

  std::map<std::uint64_t, record::Producer> producers_;
};

}  // namespace gantry::broker
