#include "server/namesrv/broker_group.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/logging.h"
#include "server/base/same_proto.h"

namespace gantry::namesrv {

BrokerGroup::BrokerGroup(const std::string& name, Changes& changes) : changes_(changes) {
  route_.set_broker(name);
}

void BrokerGroup::review(Registrant& member) {
  const bool joins = std::ranges::find(members_, &member) == members_.end();
  if (!present()) changes_.brokers = true;
  if (joins) members_.push_back(&member);
  elect(joins ? &member : nullptr);
  syncTopics();
}

void BrokerGroup::remove(const Registrant& member) {
  std::erase(members_, &member);
  if (!present()) changes_.brokers = true;
  elect(nullptr);
  syncTopics();
}

std::vector<Registrant*> BrokerGroup::current() const {
  std::map<std::string_view, Registrant*> newest;
  for (Registrant* member : members_) newest[member->replica.address()] = member;
  std::vector<Registrant*> all;
  all.reserve(newest.size());
  for (const auto& [address, member] : newest) all.push_back(member);
  return all;
}

void BrokerGroup::elect(const Registrant* toTell) {
  const std::vector<Registrant*> replicas = current();
  v1::Route route = route_;
  route.clear_slaves();
  if (present()) route.set_epoch(0);
  v1::RegisterResponse list;
  for (const Registrant* member : replicas) {
    route.set_epoch(std::max(route.epoch(), member->replica.epoch()));
    *list.add_replicas() = member->replica;
  }
  master_ = nullptr;
  for (Registrant* member : replicas) {
    const v1::Replica& replica = member->replica;
    if (!replica.master()) {
      route.add_slaves(replica.address());
    } else if (replica.epoch() == route.epoch() && master_ == nullptr) {
      master_ = member;
    } else if (replica.epoch() == route.epoch()) {
      logWarning(fmt::format(
          "{} and {} both claim to be the master of broker group {}, and only the first is in the "
          "routes. Give each master a brokerName of its own",
          master_->replica.address(), replica.address(), route.broker()));
    }
  }
  route.set_masterless(master_ == nullptr);
  route.set_address(master_ == nullptr ? "" : master_->replica.address());
  if (present()) {
    const Registrant& speaker = master_ == nullptr ? *replicas.front() : *master_;
    terms_ = speaker.terms;
    route.set_elects(speaker.replica.elects());
    route.set_max_body_bytes(terms_.max_body_bytes());
  }
  if (!sameProto(route, route_)) changes_.brokers = true;
  route_ = std::move(route);

  const bool news = std::exchange(told_, list.SerializeAsString()) != list.SerializeAsString();
  for (Registrant* member : replicas) {
    if (news || member == toTell) member->tell(list);
  }
}

void BrokerGroup::syncTopics() {
  const Registrant* source = master_ != nullptr && master_->topicsComplete ? master_ : nullptr;
  const bool same = std::exchange(source_, source) == source;
  if (source == nullptr) {
    for (const Registrant* member : members_) {
      for (const auto& [name, topic] : member->topics) supplement(topic);
    }
  } else if (!same) {
    listed_ = true;
    std::erase_if(topics_, [&](const auto& entry) {
      if (source->topics.contains(entry.first)) return false;
      changes_.topics.insert(entry.first);
      return true;
    });
    for (const auto& [name, topic] : source->topics) define(topic);
  }
}

void BrokerGroup::reviewTopic(const Registrant& member, const std::string& name) {
  const auto found = member.topics.find(name);
  if (&member == source_) {
    return found == member.topics.end() ? forget(name) : define(found->second);
  }
  if (source_ == nullptr && found != member.topics.end()) supplement(found->second);
}

const Definition* BrokerGroup::topic(const std::string& name) const {
  const auto found = topics_.find(name);
  return found == topics_.end() ? nullptr : &found->second;
}

void BrokerGroup::forget(const std::string& name) {
  if (topics_.erase(name) > 0) changes_.topics.insert(name);
}

void BrokerGroup::define(const Definition& topic) {
  Definition& known = topics_[topic.name()];
  if (sameProto(known, topic)) return;
  known = topic;
  deleted.erase(topic.name());
  changes_.topics.insert(topic.name());
}

void BrokerGroup::supplement(const Definition& topic) {
  const Definition* known = this->topic(topic.name());
  if (known == nullptr || known->settings().queues() < topic.settings().queues()) define(topic);
}

}  // namespace gantry::namesrv
