#include "sdk/src/routing/route_table.h"

#include <algorithm>
#include <utility>

namespace gantry::sdk {

void RouteTable::hear(const Answer& answer, Deadline now) {
  for (const Route& report : answer.routes) {
    groups_[report.broker].hear(report, answer.source, answer.occasion, now);
  }
  for (auto& [broker, belief] : groups_) {
    if (findRoute(answer.routes, broker) != nullptr) continue;
    if (!answer.fromNameServer) {
      // The address may have passed to a broker of another group.
      if (belief.master() == answer.source) belief.hearOfNone();
      belief.miss(answer.source);
    } else if (answer.topic.empty() &&
               (answer.occasion == GroupBelief::Occasion::kNews || belief.unsettled())) {
      belief.hearOfNone();
    }
  }
  if (!answer.routes.empty()) keepShares(answer);
}

void RouteTable::keepShares(const Answer& answer) {
  touched_.insert(answer.topic);
  std::vector<Route>& shares = topics_[answer.topic].shares;
  std::vector<Route> next = answer.routes;
  const bool partial = answer.topic.empty() || (!answer.fromNameServer && shares.size() > 1);
  if (partial) {
    for (Route& share : next) {
      if (Route* known = findRoute(shares, share.broker)) {
        share.added = known->added;
        if (share.maxBodyBytes > 0) *known = std::move(share);
      } else if (answer.topic.empty()) {
        shares.push_back(std::move(share));
      }
    }
    return;
  }
  for (Route& share : next) {
    // A name server that has not heard from a group can only guess at its share.
    const Route* known = findRoute(shares, share.broker);
    if (known != nullptr && !share.channel && share.slaves.empty()) share = *known;
  }
  shares = std::move(next);
}

void RouteTable::miss(const ChannelPtr& server) {
  for (auto& [broker, belief] : groups_) belief.miss(server);
}

bool RouteTable::suspect(const std::string& broker) {
  const auto found = groups_.find(broker);
  if (found == groups_.end()) return false;
  const bool settled = !found->second.unsettled();
  found->second.suspect();
  return settled;
}

void RouteTable::erase(const std::string& topic) {
  if (topics_.erase(topic) > 0) touched_.insert(topic);
}

std::vector<RouteTable::Change> RouteTable::publish() {
  dropGoneGroups();
  if (std::vector<Route> groups = listing(); groups != publishedGroups_) {
    publishedGroups_ = std::move(groups);
    for (const auto& [name, topic] : topics_) touched_.insert(name);
  }
  std::vector<Change> changes;
  for (const std::string& name : std::exchange(touched_, {})) {
    const auto found = topics_.find(name);
    if (found == topics_.end()) {
      changes.push_back({name, nullptr});
      continue;
    }
    Topic& topic = found->second;
    std::vector<Route> routes = name.empty() ? publishedGroups_ : topic.shares;
    for (Route& route : routes) groups_.at(route.broker).describe(route);
    if (topic.published && *topic.published == routes) continue;
    topic.published = std::make_shared<const std::vector<Route>>(std::move(routes));
    changes.push_back({name, topic.published});
  }
  return changes;
}

void RouteTable::dropGoneGroups() {
  for (auto group = groups_.begin(); group != groups_.end() && groups_.size() > 1;) {
    const auto names = [&](const auto& topic) {
      return !topic.first.empty() && findRoute(topic.second.shares, group->first) != nullptr;
    };
    const bool dropped = group->second.gone() && std::ranges::none_of(topics_, names);
    group = dropped ? groups_.erase(group) : std::next(group);
  }
}

std::vector<Route> RouteTable::listing() const {
  std::vector<Route> routes;
  routes.reserve(groups_.size());
  for (const auto& [broker, belief] : groups_) {
    if (std::optional<Route> route = group(broker)) routes.push_back(std::move(*route));
  }
  return routes;
}

Routes RouteTable::routes(const std::string& topic) const {
  const auto found = topics_.find(topic);
  return found == topics_.end() ? nullptr : found->second.published;
}

std::vector<std::string> RouteTable::topics() const {
  std::vector<std::string> names;
  for (const auto& [name, topic] : topics_) {
    if (!name.empty()) names.push_back(name);
  }
  return names;
}

std::optional<Route> RouteTable::group(const std::string& broker) const {
  const auto found = groups_.find(broker);
  if (found == groups_.end()) return std::nullopt;
  Route route{.broker = broker};
  if (const auto all = topics_.find({}); all != topics_.end()) {
    if (const Route* listed = findRoute(all->second.shares, broker)) route = *listed;
  }
  found->second.describe(route);
  return route;
}

const GroupBelief* RouteTable::belief(const std::string& broker) const {
  const auto found = groups_.find(broker);
  return found == groups_.end() ? nullptr : &found->second;
}

bool RouteTable::unsettled() const {
  return std::ranges::any_of(groups_, [](const auto& group) { return group.second.unsettled(); });
}

std::set<ChannelPtr> RouteTable::replicas(bool all) const {
  std::set<ChannelPtr> channels;
  for (const auto& [broker, belief] : groups_) {
    if (!all && !belief.unsettled()) continue;
    for (ChannelPtr& replica : belief.replicas()) channels.insert(std::move(replica));
  }
  return channels;
}

bool RouteTable::knowsOnly(const ChannelPtr& server) const {
  return std::ranges::all_of(publishedGroups_, [&](const Route& group) {
    return group.channel == server && group.slaves.empty() && !group.elects;
  });
}

}  // namespace gantry::sdk
