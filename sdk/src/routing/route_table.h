#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sdk/src/routing/group_belief.h"
#include "sdk/src/routing/route.h"

namespace gantry::sdk {

/// A client's routes: each topic's shares, joined with the one belief about each broker group. It
/// does no I/O and takes no lock. The empty topic lists the groups.
class RouteTable {
 public:
  struct Answer {
    std::string topic;
    std::vector<Route> routes;
    ChannelPtr source;
    bool fromNameServer = false;  ///< Or else from a broker, which knows only its own group.
    GroupBelief::Occasion occasion = GroupBelief::Occasion::kNews;
  };
  struct Change {
    std::string topic;
    Routes routes;  ///< Null if it was erased.
  };

  void hear(const Answer& answer, Deadline now);
  /// `server` did not answer.
  void miss(const ChannelPtr& server);
  /// Returns whether the group was settled until now.
  bool suspect(const std::string& broker);
  void erase(const std::string& topic);
  /// Makes routes() reflect all calls since the last publish(), and returns what that changed.
  std::vector<Change> publish();

  /// Null if unknown.
  [[nodiscard]] Routes routes(const std::string& topic) const;
  [[nodiscard]] std::vector<std::string> topics() const;
  [[nodiscard]] std::optional<Route> group(const std::string& broker) const;
  [[nodiscard]] const GroupBelief* belief(const std::string& broker) const;
  [[nodiscard]] bool unsettled() const;
  /// The replicas of all groups, or of the unsettled ones.
  [[nodiscard]] std::set<ChannelPtr> replicas(bool all) const;
  /// Whether `server` is the only one that has been heard of, with no prospect of another.
  [[nodiscard]] bool knowsOnly(const ChannelPtr& server) const;

 private:
  struct Topic {
    std::vector<Route> shares;
    Routes published;
  };

  void keepShares(const Answer& answer);
  void dropGoneGroups();
  [[nodiscard]] std::vector<Route> listing() const;

  std::map<std::string, GroupBelief> groups_;
  std::map<std::string, Topic> topics_;
  std::set<std::string> touched_;  ///< Topics that have changed since publish().
  std::vector<Route> publishedGroups_;
};

}  // namespace gantry::sdk
