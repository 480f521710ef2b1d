#pragma once

#include <optional>
#include <random>
#include <string>
#include <vector>

#include "gantry/v1/cluster.pb.h"
#include "server/ha/inquiry.h"
#include "server/ha/leader_policy.h"
#include "server/ha/roster_file.h"

namespace gantry::ha {

/// Fixed roles: `brokerRole` names the master, until an operator names another. Replicas learn of
/// each other from name servers, and the highest epoch wins. A master that restarts checks its log
/// against those of its slaves before it leads.
class StaticLeader final : public LeaderPolicy {
 public:
  /// A new master's epochs start at the next multiple, so its predecessor's restarts stay behind.
  static constexpr std::uint64_t kEpochsPerMaster = 1'000'000;

  StaticLeader(const Context& context, store::FileSystem& files, std::uint64_t seed);

  /// The group's replicas, as the name servers that are in reach have them.
  void saw(const std::vector<v1::Replica>& replicas);

  /// For a master that has just admitted a slave: the epoch that it must begin in order to wait for
  /// slaves, if any. Until then a master with no role has none of the costs of that.
  std::optional<v1::Epoch> epochForSlaves();
  /// Records a clean stop. A master calls it once all of its log is synced.
  void close() { file_.close(); }
  [[nodiscard]] const RosterFile& rosterFile() const { return file_; }

  std::optional<LeaderGrant> claim(const Follower& follower, std::uint64_t highestEpoch) override;
  bool renew(Master& master) override;
  void handOver(Master& master, std::uint64_t successor) override;
  Status force() override;
  void heardOf(std::uint64_t epoch) override { heardOf_ = std::max(heardOf_, epoch); }
  void leave() override { inquiry_.reset(); }
  [[nodiscard]] bool checking() const override { return inquiry_.has_value(); }
  [[nodiscard]] const std::string& masterAddress() const override { return masterAddress_; }
  [[nodiscard]] std::vector<std::string> replicas() const override;
  [[nodiscard]] std::uint32_t brokerId(bool /*master*/) const override {
    return context_.options.brokerId;
  }
  [[nodiscard]] std::string obstacle() const override;

 private:
  [[nodiscard]] bool entitled() const;
  /// Whether this replica has led since the process started. An epoch does not count if its record
  /// was dropped unwritten, as by a rebuild of the views: no other replica has heard of it.
  [[nodiscard]] bool hasLed() const;
  /// Another replica that has, or has seen, a better claim than that of `epoch`.
  [[nodiscard]] const v1::Replica* rival(std::uint64_t epoch) const;
  /// A replica under this group's name that takes part in elections, or null.
  [[nodiscard]] const v1::Replica* elector() const;
  /// Starts, advances or ends the inquiry of a master that has yet to lead.
  void inquire(const Follower& follower);
  /// Whether a rival would be known by now, as far as that can be had.
  [[nodiscard]] bool informed() const;
  /// Whether a slave that was in sync has shown its log.
  [[nodiscard]] bool proven() const;
  [[nodiscard]] bool showedItsLog(const v1::Roster::Member& slave) const;
  /// After an unclean stop: a slave that was in sync and has not answered, while none has shown its
  /// log. Otherwise null.
  [[nodiscard]] const v1::Roster::Member* awaitedSlave() const;
  /// Whether the log is known to have lost records, and no slave has shown that they were never
  /// acknowledged.
  [[nodiscard]] bool lacksTail() const;
  /// Whether the inquiry allows this master to lead.
  [[nodiscard]] bool cleared() const;
  [[nodiscard]] LeaderGrant grant(bool ordered, std::uint64_t highestEpoch);

  const Context& context_;
  RosterFile file_;
  std::optional<Inquiry> inquiry_;
  std::mt19937_64 random_;
  std::vector<v1::Replica> others_;
  std::string masterAddress_;
  std::uint64_t heardOf_ = 0;
  LogOffset lostEnd_{};  ///< As Healing::readLostEnd() gives it.
  /// Since when this replica has waited for a name server's first answer.
  std::optional<std::int64_t> uninformedSinceMs_;
  std::int64_t yieldingUntilMs_ = kLongAgo;
  /// Whatever its `brokerRole`, a replica that has had a master does not replace it unasked.
  bool followed_ = false;
  std::uint64_t ownEpoch_ = 0;  ///< The last epoch that this process has begun.
  bool handedOver_ = false;
  bool forced_ = false;
};

}  // namespace gantry::ha
