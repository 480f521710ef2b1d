#pragma once

#include <optional>
#include <vector>

#include "sdk/src/routing/route.h"
#include "sdk/src/runtime/clock.h"

namespace gantry::sdk {

/// What a client believes about the replicas of one broker group, from servers that may be stale,
/// fresh or cut off. The caller supplies the time.
///
/// A higher epoch is believed at once. Anything else that would take knowledge away, such as "no
/// master" or a slave left out, is believed only once the replica in question fails to answer. An
/// epoch for which no server speaks any more is given up: its group has been wiped.
class GroupBelief {
 public:
  enum class Occasion {
    kSurvey,  ///< The report answers a probe that unsettled() prompted.
    kNews,
  };

  /// `source` says `report` of the group.
  void hear(const Route& report, const ChannelPtr& source, Occasion occasion, Deadline now);
  /// A name server lists no replica of the group.
  void hearOfNone();
  /// `replica` did not answer for the group.
  void miss(const ChannelPtr& replica);
  void suspect() { suspected_ = true; }

  /// Whether the master or a slave is in doubt, so that probing must go on.
  [[nodiscard]] bool unsettled() const;
  /// The replicas to probe: all that have been seen, including those that are down.
  [[nodiscard]] std::vector<ChannelPtr> replicas() const;
  [[nodiscard]] ChannelPtr master() const { return doubted_ && failing_ ? nullptr : master_; }
  /// See Router::replicasToTry().
  [[nodiscard]] std::vector<ChannelPtr> replicasToTry(bool silentToo) const;
  /// No replica is listed, and none answers.
  [[nodiscard]] bool gone() const;
  /// Sets the master, the slaves, the epoch and `elects`.
  void describe(Route& route) const;

 private:
  struct Replica {
    ChannelPtr channel;
    bool listed = false;  ///< The last report lists it as a slave.
    bool silent = false;  ///< Did not answer when last asked.
    bool down = false;    ///< Left out of the routes.
    bool toCheck = false;
  };

  [[nodiscard]] bool supersedes(const Route& report, const ChannelPtr& source, Deadline now) const;
  void adopt(const Route& report);
  void listSlaves(const std::vector<ChannelPtr>& slaves, Occasion occasion);
  Replica& replica(const ChannelPtr& channel);

  ChannelPtr master_;
  std::uint64_t epoch_ = 0;
  bool elects_ = false;
  std::vector<Replica> replicas_;

  // The doubts below end when the master answers for itself.
  bool suspected_ = false;
  bool doubted_ = false;  ///< A server has said that there is no master.
  bool failing_ = false;
  /// Since this time servers have named another master, of no higher epoch, and none has named this
  /// one.
  std::optional<Deadline> contestedSince_;
};

}  // namespace gantry::sdk
