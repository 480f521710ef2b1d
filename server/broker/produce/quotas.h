#pragma once

#include <absl/container/flat_hash_map.h>
#include <gantry/result.h>

#include <cstdint>
#include <string>

#include "server/broker/options.h"

namespace gantry::broker {

/// Holds up to a second's allowance. Any send may pass while something is left, and pays in full,
/// so small sends cannot starve a large one, and its debt keeps the long-run rate.
class TokenBucket {
 public:
  /// Refills the bucket, and adopts `rate` from now on. 0 is no limit.
  void advance(std::int64_t nowMs, std::uint64_t rate);
  /// 0 if a send may pass.
  [[nodiscard]] std::int64_t waitMs() const;
  void take(std::uint64_t tokens);
  /// Whether a new bucket would do the same.
  [[nodiscard]] bool full(std::int64_t nowMs) const { return spentAt(nowMs) == 0; }

 private:
  [[nodiscard]] double spentAt(std::int64_t nowMs) const;

  std::uint64_t rate_ = 0;
  double spent_ = 0;
  std::int64_t timeMs_ = 0;
};

/// The buckets of the topics and accounts that have sent lately. Time arrives as an argument.
class Quotas {
 public:
  /// Who pays for a send, and their quotas of the moment.
  struct Payers {
    const std::string& topic;
    Quota ofTopic;
    const std::string& account;
    Quota ofAccount;
  };

  /// Fails with kResourceExhausted, and the time to wait, while one of the quotas is used up.
  Status admit(const Payers& payers, std::int64_t nowMs);
  void charge(const Payers& payers, std::uint64_t messages, std::uint64_t bytes,
              std::int64_t nowMs);
  /// How many topics and accounts it remembers.
  [[nodiscard]] std::size_t size() const { return topics_.size() + accounts_.size(); }

 private:
  struct Buckets {
    TokenBucket messages;
    TokenBucket bytes;
  };
  using ByName = absl::flat_hash_map<std::string, Buckets>;

  static constexpr std::size_t kFewestToSweep = 1024;

  /// Null for no quota. Valid until the next call for the same `all`.
  static Buckets* refilled(ByName& all, const std::string& name, Quota quota, std::int64_t nowMs);
  void forgetFull(std::int64_t nowMs);

  ByName topics_;
  ByName accounts_;
  std::size_t sweepAt_ = kFewestToSweep;
};

}  // namespace gantry::broker
