#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/ha/follower.h"
#include "server/ha/master.h"
#include "wire/rules.h"

namespace gantry::ha {

/// The right to lead.
struct LeaderGrant {
  v1::Epoch epoch;
  v1::Roster roster;
  bool forced = false;      ///< With fixed roles: an operator has promoted the replica.
  std::int64_t waitMs = 0;  ///< How long a predecessor may go on, and so this master may not serve.
};

/// How a broker group decides who is master. The methods are called after every event, so they must
/// be cheap when nothing has changed.
class LeaderPolicy {
 public:
  virtual ~LeaderPolicy() = default;

  /// For a slave that is fit to lead. Given a grant, it stops following, and leads.
  virtual std::optional<LeaderGrant> claim(const Follower& follower,
                                           std::uint64_t highestEpoch) = 0;
  /// For a master: stores its proposals. Returns false once it must step down.
  virtual bool renew(Master& master) = 0;
  /// For a master whose `successor` has the whole log. Call it until renew() fails.
  virtual void handOver(Master& master, std::uint64_t successor) = 0;
  /// An operator's order that a slave with no master is to become the master.
  virtual Status force() = 0;
  /// Notes that a replica which wants to follow knows of this epoch.
  virtual void heardOf(std::uint64_t /*epoch*/) {}
  /// The replica stops, and claims no more.
  virtual void leave() {}
  /// Whether a replica without a master must leave its state alone, and so deliver no messages.
  [[nodiscard]] virtual bool checking() const { return false; }
  /// Fails, with the cause, if this slave could not take its master's place now.
  [[nodiscard]] virtual Status checkEligible() const { return {}; }

  /// The master's address if that is another replica, or else empty.
  [[nodiscard]] virtual const std::string& masterAddress() const = 0;
  /// The highest epoch that has been decided without having reached this replica's log, or 0.
  [[nodiscard]] virtual std::uint64_t settledEpoch() const { return 0; }
  /// The addresses of the replicas that are known to be up.
  [[nodiscard]] virtual std::vector<std::string> replicas() const = 0;
  [[nodiscard]] virtual std::uint32_t brokerId(bool master) const = 0;
  /// Why no master is to be expected, or an empty string.
  [[nodiscard]] virtual std::string obstacle() const = 0;
};

/// Says that the replica at `address` decides roles in the other way than this one, which `elects`.
inline std::string mixedGroup(const std::string& address, bool elects) {
  return fmt::format(
      "the replica at {} {}, and this one {}. Give etcdEndpoints to all replicas of a broker "
      "group, or to none",
      wire::quoted(address), elects ? "has a fixed role" : "elects its master",
      elects ? "elects its master" : "has a fixed role");
}

}  // namespace gantry::ha
