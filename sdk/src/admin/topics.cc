#include <fmt/core.h>

#include <map>

#include "sdk/src/admin/admin_types.h"
#include "sdk/src/admin/operations.h"
#include "sdk/src/admin/topic_parts.h"
#include "wire/rules.h"

namespace gantry::sdk::admin {

Names namesIn(const v1::Placement& placement) {
  return {placement.brokers().begin(), placement.brokers().end()};
}

v1::Placement placementOf(const Answer<v1::TopicResponse>& part) {
  v1::Placement placement = part.response.topic().settings().placement();
  if (placement.brokers().empty()) {
    placement.add_brokers(part.broker);
    placement.set_initial_brokers(1);
  }
  return placement;
}

v1::Placement rulingPlacement(const TopicParts& parts) {
  return placementOf(std::ranges::min(parts, {}, [](const auto& part) {
    const v1::Placement placement = placementOf(part);
    return std::pair(placement.create_time_ms(), -placement.brokers_size());
  }));
}

TopicInfo merge(const TopicParts& parts, const BrokerSet& brokers) {
  TopicInfo topic;
  for (const auto& [broker, part] : parts) addPart(broker, part.topic(), topic);
  Names& placed = topic.settings.brokers = namesIn(rulingPlacement(parts));
  for (const auto& [broker, part] : parts) {
    if (!contains(placed, broker)) placed.push_back(broker);
  }
  for (const std::string& broker : brokers.without(placed, parts)) {
    if (contains(brokers.names(), broker)) topic.absentFrom.push_back(broker);
  }
  return topic;
}

Result<TopicInfo> describeTopic(Router& router, const std::string& name, Coverage* coverage) {
  Result<BrokerSet> brokers = BrokerSet::ofTopic(router, name);
  if (!brokers) return brokers.error();
  const TopicParts parts = brokers->ask<v1::TopicResponse>(kDescribeTopic, named(name));
  if (parts.empty()) return brokers->unanswered();
  if (Status reported = brokers->reported(coverage); !reported) return reported.error();
  return merge(parts, *brokers);
}

Result<std::vector<TopicInfo>> listTopics(Router& router, Coverage* coverage) {
  Result<BrokerSet> brokers = BrokerSet::routed(router);
  if (!brokers) return brokers.error();
  const auto lists = brokers->list<v1::ListTopicsResponse>(kListTopics);
  if (lists.empty()) return brokers->unanswered();
  brokers->addPlacements(lists);
  if (Status reported = brokers->reported(coverage); !reported) return reported.error();
  std::map<std::string, TopicParts> byName;
  for (const auto& [broker, list] : lists) {
    for (const v1::Topic& topic : list.topics()) {
      auto& part = byName[topic.name()].emplace_back(Answer<v1::TopicResponse>{broker});
      *part.response.mutable_topic() = topic;
    }
  }
  std::vector<TopicInfo> topics;
  topics.reserve(byName.size());
  for (const auto& [name, parts] : byName) topics.push_back(merge(parts, *brokers));
  return topics;
}

Status forgetBroker(Router& router, const std::string& name) {
  constexpr Rpc kForgetBroker{"/gantry.v1.AdminService/ForgetBroker", CallKind::kOnce};
  Result<BrokerSet> brokers = BrokerSet::routed(router);
  if (!brokers) return brokers.error();
  if (contains(brokers->names(), name)) {
    return Error(ErrorCode::kConflict,
                 fmt::format("broker group {} is registered. Stop all its replicas first.",
                             wire::quoted(name)));
  }
  bool known = false;
  for (const std::string& broker : brokers->names()) {
    const Result<v1::Done> done =
        brokers->start<v1::Done>(broker, kForgetBroker, named(name)).get();
    known = known || done.ok();
    if (!done && done.error().code() != ErrorCode::kNotFound) brokers->note(broker, done.error());
  }
  if (known) return brokers->changed();
  if (Status asked = brokers->status(); !asked) return asked;
  return Error(ErrorCode::kNotFound,
               fmt::format("no master knows a broker group {}.", wire::quoted(name)));
}

Status deleteTopic(Router& router, const std::string& name) {
  constexpr Rpc kDeleteTopic{"/gantry.v1.AdminService/DeleteTopic", CallKind::kOnce};
  Result<BrokerSet> brokers = BrokerSet::ofTopic(router, name);
  if (!brokers) return brokers.error();
  if (brokers->ask<v1::Done>(kDeleteTopic, named(name)).empty()) return brokers->unanswered();
  return brokers->changed();
}

}  // namespace gantry::sdk::admin
