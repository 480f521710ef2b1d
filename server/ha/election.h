#pragma once

#include <random>
#include <vector>

#include "server/ha/coordinator.h"
#include "server/ha/leader_policy.h"

namespace gantry::ha {

/// Elected roles: the roster in the coordinator names the master. An election acts on views alone,
/// never on the answer to a swap, and clocks decide only when to try.
class Election final : public LeaderPolicy {
 public:
  Election(const Context& context, Coordinator& coordinator, std::uint64_t seed);

  void saw(const std::optional<Coordinator::View>& view);
  /// The name servers' list, which tells where the master is while there is no view, and shows
  /// replicas with fixed roles.
  void saw(const std::vector<v1::Replica>& replicas);
  /// Keeps the presence in step with the replica. While the replica is `settled`, a change of its
  /// log's end is not announced.
  void announce(bool settled, std::uint64_t highestEpoch);

  std::optional<LeaderGrant> claim(const Follower& follower, std::uint64_t highestEpoch) override;
  bool renew(Master& master) override;
  void handOver(Master& master, std::uint64_t successor) override { master.offer(successor); }
  Status force() override;
  [[nodiscard]] Status checkEligible() const override;
  [[nodiscard]] const std::string& masterAddress() const override { return masterAddress_; }
  [[nodiscard]] std::uint64_t settledEpoch() const override { return settledEpoch_; }
  [[nodiscard]] std::vector<std::string> replicas() const override;
  [[nodiscard]] std::uint32_t brokerId(bool master) const override {
    return master ? 0 : brokerId_;
  }
  [[nodiscard]] std::string obstacle() const override;

 private:
  /// What the other in-sync replicas show of a log that is unproven.
  enum class Proof {
    kLacking,   ///< Another log is better, or too few can be compared.
    kSome,      ///< The best of enough logs, though not all replicas are up.
    kComplete,  ///< The best of all logs that are left.
  };

  /// Decides whether the view's roster counts, and what follows from it.
  void judgeView();
  /// The highest epoch that this replica, or a present one with the same log, knows of.
  [[nodiscard]] std::uint64_t knownEpoch() const;
  /// A master with a fixed role that is not behind this group's epochs, or null.
  [[nodiscard]] const v1::Replica* fixedMaster() const;
  [[nodiscard]] const v1::Presence* presenceOf(std::uint64_t id) const;
  [[nodiscard]] bool inSync() const;
  [[nodiscard]] Proof proofOf(const v1::Presence& candidate) const;
  /// Whether this log has all that is committed, if it is in sync.
  [[nodiscard]] bool whole() const;
  [[nodiscard]] bool anyHasLog() const;
  [[nodiscard]] bool mayFound(const Follower& follower) const;
  [[nodiscard]] bool maySucceed(const Follower& follower) const;
  void bid(std::uint64_t highestEpoch);
  [[nodiscard]] bool maySwap() const;
  void swap(const v1::Roster& roster);

  const Context& context_;
  Coordinator& coordinator_;
  std::mt19937_64 random_;
  std::optional<Coordinator::View> view_;  ///< Absent while the coordinator is out of reach.
  /// The view's roster. Null if that is older than what replicas know, as after a restore of etcd.
  const v1::Roster* roster_ = nullptr;
  v1::Roster latest_;               ///< The last roster that was accepted.
  std::vector<v1::Replica> fixed_;  ///< Registered under this group's name, with fixed roles.
  bool settled_ = false;
  bool masterHasView_ = false;
  v1::Presence announced_;

  std::string masterAddress_;
  std::uint64_t settledEpoch_ = 0;
  std::uint32_t brokerId_ = 1;
  /// Since when the views have shown no roster, or one whose master is gone.
  std::optional<std::int64_t> vacantSinceMs_;
  std::int64_t revisionSinceMs_ = 0;  ///< Since when the views have shown this roster.
  /// The id of the epoch that this replica is trying for. A roster with it is a win.
  std::uint64_t bid_;
  std::int64_t forcedUntilMs_ = kLongAgo;
  bool swapping_ = false;
  std::int64_t swapNotBeforeMs_ = kLongAgo;
};

}  // namespace gantry::ha
