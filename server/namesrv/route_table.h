#pragma once

#include <gantry/result.h>

#include <map>
#include <string>
#include <vector>

#include "server/namesrv/broker_group.h"

namespace gantry::namesrv {

/// The routes that follow from the registrations, and what masters must do to complete them.
///
/// A topic must not be created anew while its group is down, or its keys would move. So the topics
/// of a group whose replicas are all gone are remembered for an hour, and none is created while a
/// master knows of a group whose topics are unknown here.
class RouteTable {
 public:
  using Routes = google::protobuf::RepeatedPtrField<v1::Route>;
  /// An order, and the masters that are to get it.
  struct PendingCommand {
    Order order;
    std::vector<Registrant*> masters;
    Status refusal;
  };

  static constexpr std::int64_t kMemoryMs = 3'600'000;

  RouteTable(AlarmQueue& alarms, const Clock& clock);

  /// Applies all but the outcome. After a failure the member must be removed.
  Status apply(Registrant& member, const v1::RegisterRequest& request);
  void remove(const Registrant& member);

  /// The broker groups that have a registered replica, by name.
  [[nodiscard]] Routes brokers() const;
  [[nodiscard]] bool knowsBrokers() const;
  /// The topic's routes. Empty if no broker group has it.
  [[nodiscard]] Routes routes(const std::string& topic) const;
  /// The broker group's master. Null if the group has none, or is unknown.
  [[nodiscard]] Registrant* master(const std::string& broker) const;
  /// Tells each master which groups are registered.
  void introduceBrokers() const;
  /// What masters must do before the request can be answered in full.
  [[nodiscard]] PendingCommand pendingFor(const v1::GetRouteRequest& request) const;

  [[nodiscard]] Changes takeChanges() { return std::exchange(changes_, {}); }

 private:
  [[nodiscard]] Status admit(const Registrant& member, const v1::Replica& replica) const;
  void noteDeletion(BrokerGroup& group, const std::string& topic);
  /// The definition whose placement keys follow, if any group has the topic.
  [[nodiscard]] const Definition* ruling(const std::string& topic) const;
  [[nodiscard]] Definition newTopic(const v1::GetRouteRequest& request) const;
  [[nodiscard]] Status checkAllListed(const std::string& topic) const;
  void forgetAbsent();

  const Clock& clock_;
  Changes changes_;
  std::map<std::string, BrokerGroup> groups_;
  std::map<std::string, std::int64_t> absentSinceMs_;
  Alarm forgetting_;
};

}  // namespace gantry::namesrv
