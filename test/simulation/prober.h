#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "test/simulation/world.h"

namespace gantry::simulation {

/// Keeps sending with one dedup key, and requires that no send is taken for a duplicate once the
/// window is over by true time.
class DedupProber {
 public:
  static constexpr std::int64_t kWindowMs = 2000;

  explicit DedupProber(World& world) : world_(world) { probe(); }

 private:
  void probe();
  void judge(const v1::Receipt& receipt);

  World& world_;
  std::uint64_t probes_ = 0;
  std::uint64_t epoch_ = 0;  ///< Of the master that got the last one.
  std::int64_t sentMs_ = 0;
  std::shared_ptr<std::optional<v1::SendResponse>> answer_;
  /// By message id: a true time at which it had been stored.
  std::map<std::string, std::int64_t> storedByMs_;
};

/// Sends a message that no group waits for to the master. Returns why that has failed, or nothing.
std::string sendProbe(World& world, std::size_t bodyBytes = 10);

}  // namespace gantry::simulation
