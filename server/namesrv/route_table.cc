#include "server/namesrv/route_table.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/errors.h"
#include "server/base/logging.h"
#include "server/model/broker_name.h"
#include "server/model/defaults.h"
#include "server/model/placement.h"
#include "server/model/settings.h"
#include "wire/address.h"

namespace gantry::namesrv {
namespace {

constexpr std::size_t kMaxTopics = 1'000'000;
constexpr std::size_t kMaxAbsentGroups = 1024;

Status checkDefinition(const Definition& topic) {
  if (Status valid = wire::checkTopicName(topic.name()); !valid) return valid;
  const std::uint32_t queues = topic.settings().queues();
  if (topic.initial_queues() == 0 || topic.initial_queues() > queues || queues > kMaxQueues) {
    return invalidArgument(fmt::format("topic {} cannot have {} queues, {} of them initial",
                                       wire::quoted(topic.name()), queues, topic.initial_queues()));
  }
  const v1::Placement& placement = topic.settings().placement();
  if (placement.brokers().empty() || placement.initial_brokers() == 0) {
    return invalidArgument(fmt::format("topic {} has no placement", wire::quoted(topic.name())));
  }
  return checkPlacement(placement, placement.brokers(0));
}

void setQueues(const Definition& topic, v1::Route& route) {
  route.set_queues(topic.settings().queues());
  route.set_initial_queues(topic.initial_queues());
  route.set_priority_levels(topic.settings().priority_levels());
  route.set_ordered(topic.settings().ordered());
}

void logRole(const v1::Replica& replica) {
  logInfo(fmt::format("{} is {} of broker group {}, in epoch {}", replica.address(),
                      replica.master() ? "the master" : "a slave", replica.broker(),
                      replica.epoch()));
}

}  // namespace

RouteTable::RouteTable(AlarmQueue& alarms, const Clock& clock)
    : clock_(clock), forgetting_(alarms, Timeline::kSteady, [this] { forgetAbsent(); }) {}

Status RouteTable::admit(const Registrant& member, const v1::Replica& replica) const {
  if (Status valid = checkBrokerName(replica.broker()); !valid) return valid;
  if (!wire::Address::parse(replica.address())) {
    return invalidArgument(wire::quoted(replica.address()) + " is not of the form HOST:PORT");
  }
  if (!member.replica.broker().empty() && member.replica.broker() != replica.broker()) {
    return invalidArgument("a replica cannot change its broker group");
  }
  const bool present = groups_.contains(replica.broker()) && groups_.at(replica.broker()).present();
  if (!present && groups_.size() - absentSinceMs_.size() >= kMaxBrokerGroups) {
    return Error(ErrorCode::kResourceExhausted,
                 fmt::format("a cluster has at most {} broker groups", kMaxBrokerGroups));
  }
  return {};
}

Status RouteTable::apply(Registrant& member, const v1::RegisterRequest& request) {
  BrokerGroup* group =
      member.replica.broker().empty() ? nullptr : &groups_.at(member.replica.broker());
  for (const Definition& topic : request.topics()) {
    if (Status valid = checkDefinition(topic); !valid) return valid;
    member.topics[topic.name()] = topic;
    if (member.topics.size() > kMaxTopics) {
      return Error(ErrorCode::kResourceExhausted,
                   fmt::format("a broker registers at most {} topics", kMaxTopics));
    }
    if (group != nullptr) group->reviewTopic(member, topic.name());
  }
  for (const std::string& topic : request.deleted_topics()) {
    if (member.topics.erase(topic) == 0 || group == nullptr) continue;
    group->reviewTopic(member, topic);
    if (group->master() == &member) noteDeletion(*group, topic);
  }
  if (request.has_known_brokers()) member.knownBrokers = request.known_brokers();
  if (request.topics_complete()) member.topicsComplete = true;
  if (request.has_replica()) {
    if (Status valid = admit(member, request.replica()); !valid) return valid;
    member.replica = request.replica();
    member.terms = request.terms();
    logRole(member.replica);
    const std::string& name = member.replica.broker();
    group = &groups_.try_emplace(name, name, changes_).first->second;
    absentSinceMs_.erase(name);
  }
  if (group != nullptr && (request.has_replica() || request.topics_complete())) {
    group->review(member);
  }
  return {};
}

void RouteTable::noteDeletion(BrokerGroup& group, const std::string& topic) {
  // A group that is gone for good must not keep a deleted topic alive.
  for (const auto& [name, sinceMs] : absentSinceMs_) groups_.at(name).forget(topic);
  if (ruling(topic) != nullptr) {
    group.deleted.insert(topic);
  } else {
    for (auto& [name, other] : groups_) other.deleted.erase(topic);
  }
}

void RouteTable::remove(const Registrant& member) {
  const std::string& name = member.replica.broker();
  if (name.empty()) return;
  logInfo(fmt::format("{} has left broker group {}", member.replica.address(), name));
  BrokerGroup& group = groups_.at(name);
  group.remove(member);
  if (group.present()) return;
  absentSinceMs_[name] = clock_.steadyMs();
  forgetAbsent();
}

void RouteTable::forgetAbsent() {
  while (!absentSinceMs_.empty()) {
    const auto oldest = std::ranges::min_element(absentSinceMs_, {},
                                                 [](const auto& entry) { return entry.second; });
    const std::int64_t dueMs = oldest->second + kMemoryMs;
    if (dueMs > clock_.steadyMs() && absentSinceMs_.size() <= kMaxAbsentGroups) {
      return forgetting_.armNoLaterThan(dueMs);
    }
    for (const auto& [name, topic] : groups_.at(oldest->first).topics()) {
      changes_.topics.insert(name);
    }
    groups_.erase(oldest->first);
    absentSinceMs_.erase(oldest);
  }
}

RouteTable::Routes RouteTable::brokers() const {
  Routes routes;
  for (const auto& [name, group] : groups_) {
    if (group.present()) *routes.Add() = group.route();
  }
  return routes;
}

bool RouteTable::knowsBrokers() const { return groups_.size() > absentSinceMs_.size(); }

Registrant* RouteTable::master(const std::string& broker) const {
  const auto found = groups_.find(broker);
  return found == groups_.end() ? nullptr : found->second.master();
}

void RouteTable::introduceBrokers() const {
  v1::RegisterResponse news;
  for (const auto& [name, group] : groups_) {
    if (group.present()) news.mutable_brokers()->add_names(name);
  }
  if (news.brokers().names_size() < 2) return;
  for (const auto& [name, group] : groups_) {
    if (group.master() != nullptr) group.master()->tell(news);
  }
}

Status RouteTable::checkAllListed(const std::string& topic) const {
  const auto missing = [&](const std::string& name) {
    return Error(ErrorCode::kUnavailable,
                 fmt::format("topic {} is not created, because broker group {} may have it and has "
                             "not reported its topics. Start its master or, if the group is gone "
                             "for good, run `gantry cluster forget {}`",
                             wire::quoted(topic), wire::quoted(name), wire::escaped(name)));
  };
  for (const auto& [name, group] : groups_) {
    if (group.master() == nullptr) continue;
    if (!group.listed()) return missing(name);
    for (const std::string& known : group.master()->knownBrokers.names()) {
      const auto other = groups_.find(known);
      if (other == groups_.end() || !other->second.listed()) return missing(known);
    }
  }
  return {};
}

const Definition* RouteTable::ruling(const std::string& topic) const {
  const Definition* best = nullptr;
  for (const auto& [name, group] : groups_) {
    const Definition* own = group.topic(topic);
    if (own != nullptr &&
        (best == nullptr || outranks(own->settings().placement(), best->settings().placement()))) {
      best = own;
    }
  }
  return best;
}

RouteTable::Routes RouteTable::routes(const std::string& topic) const {
  Routes routes;
  const Definition* rule = ruling(topic);
  if (rule == nullptr) return routes;
  // Retries and dead letters have no keys to place, and are wherever a broker group has made them.
  const bool placed = !wire::isGroupTopic(topic);
  const v1::Placement& placement =
      placed ? rule->settings().placement() : v1::Placement::default_instance();
  for (const std::string& name : placement.brokers()) {
    const auto group = groups_.find(name);
    const Definition* own = group == groups_.end() ? nullptr : group->second.topic(topic);
    v1::Route& route = *routes.Add();
    if (group != groups_.end()) route = group->second.route();
    if (own == nullptr) {
      route.set_broker(name);
      route.set_masterless(true);
      route.clear_address();
      route.clear_slaves();
    }
    setQueues(own != nullptr ? *own : *rule, route);
    // Keys hash over this, even if that group has lost its disk and made the topic anew.
    if (routes.size() == 1) route.set_initial_queues(rule->initial_queues());
    route.set_added(std::cmp_greater(routes.size(), placement.initial_brokers()));
  }
  std::uint32_t bodyBytes = 0;
  for (const auto& [name, group] : groups_) {
    const Definition* own = group.topic(topic);
    if (own == nullptr) continue;
    bodyBytes = std::max(bodyBytes, group.route().max_body_bytes());
    if (lists(placement, name)) continue;
    v1::Route& route = *routes.Add() = group.route();
    setQueues(*own, route);
    route.set_added(placed);
  }
  // A client checks a message against the limit of a group that has never registered too.
  for (v1::Route& route : routes) {
    if (route.max_body_bytes() == 0) route.set_max_body_bytes(bodyBytes);
  }
  return routes;
}

Definition RouteTable::newTopic(const v1::GetRouteRequest& request) const {
  Definition topic;
  topic.set_name(request.topic());
  v1::TopicSettings& settings = *topic.mutable_settings();
  v1::Placement& placement = *settings.mutable_placement();
  for (const auto& [name, group] : groups_) {
    if (!group.present() || !group.terms().creates_topics()) continue;
    if (!settings.has_queues()) settings.set_queues(group.terms().default_queues());
    placement.add_brokers(name);
  }
  placement.set_initial_brokers(placement.brokers_size());
  placement.set_create_time_ms(clock_.nowMs());
  if (request.create_with_priorities()) {
    settings.set_priority_levels(kDefaultPriorityLevels);
    settings.set_queues(settings.priority_levels());
  }
  topic.set_initial_queues(settings.queues());
  return topic;
}

RouteTable::PendingCommand RouteTable::pendingFor(const v1::GetRouteRequest& request) const {
  const std::string& topic = request.topic();
  const Definition* rule = ruling(topic);
  const bool completes = rule != nullptr && !wire::isGroupTopic(topic);
  // Dead letters are created everywhere, so that a new subscriber does not start after the first.
  const bool creates = request.create() && !topic.starts_with(wire::kRetryPrefix);
  PendingCommand pending;
  if (rule != nullptr && !completes && !creates) return pending;
  if (rule == nullptr && creates && !wire::isGroupTopic(topic)) {
    pending.refusal = checkAllListed(topic);
    if (!pending.refusal) return pending;
  }
  for (const auto& [name, group] : groups_) {
    if (group.master() == nullptr || group.topic(topic) != nullptr) continue;
    // A group that missed a topic's creation gets it now. A group that has deleted it is ahead of
    // the others, and keeps it deleted unless it is asked for anew.
    if (completes && (!lists(rule->settings().placement(), name) ||
                      (!creates && group.deleted.contains(topic)))) {
      continue;
    }
    pending.masters.push_back(group.master());
  }
  if (pending.masters.empty()) return pending;
  if (completes || creates) {
    *pending.order.mutable_create() = completes ? *rule : newTopic(request);
  } else {
    pending.order.set_find(topic);  // The topic's creator may have been told before this server.
  }
  return pending;
}

}  // namespace gantry::namesrv
