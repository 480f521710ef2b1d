#pragma once

#include <set>
#include <string>
#include <unordered_set>
#include <vector>

#include "gantry/v1/route.pb.h"
#include "server/namesrv/registrant.h"

namespace gantry::namesrv {

/// What the watchers of routes have yet to hear.
struct Changes {
  bool brokers = false;
  std::set<std::string> topics;
};

/// The replicas that share a `brokerName`: who is their master, and which topics they have.
///
/// The topics are the master's. Without a master they are the last master's, and those that slaves
/// report: a slave may be new or behind, so what it lacks proves nothing.
class BrokerGroup {
 public:
  BrokerGroup(const std::string& name, Changes& changes);

  /// Adds the member, or notes a change of its `replica` or `topicsComplete`.
  void review(Registrant& member);
  void remove(const Registrant& member);
  /// Notes that the member has defined or deleted a topic.
  void reviewTopic(const Registrant& member, const std::string& name);

  /// Whether any replica is registered.
  [[nodiscard]] bool present() const { return !members_.empty(); }
  /// The group's master, or null.
  [[nodiscard]] Registrant* master() const { return master_; }
  [[nodiscard]] const v1::RegisterRequest::Terms& terms() const { return terms_; }
  /// The group's route, without any topic's queues.
  [[nodiscard]] const v1::Route& route() const { return route_; }
  [[nodiscard]] const Definitions& topics() const { return topics_; }
  /// Whether a master has ever sent all of its topics.
  [[nodiscard]] bool listed() const { return listed_; }
  [[nodiscard]] const Definition* topic(const std::string& name) const;
  void forget(const std::string& name);

  /// Topics that its master has deleted and that other groups still have.
  std::unordered_set<std::string> deleted;

 private:
  /// The newest stream from each address, by address. An older one is from a machine that died.
  [[nodiscard]] std::vector<Registrant*> current() const;
  void elect(const Registrant* toTell);
  void syncTopics();
  void define(const Definition& topic);
  void supplement(const Definition& topic);

  Changes& changes_;
  std::vector<Registrant*> members_;  ///< Oldest first.
  Registrant* master_ = nullptr;
  const Registrant* source_ = nullptr;  ///< The master, once it has sent all of its topics.
  v1::RegisterRequest::Terms terms_;
  v1::Route route_;
  std::string told_;  ///< The serialised list of replicas that the members last got.
  Definitions topics_;
  bool listed_ = false;
};

}  // namespace gantry::namesrv
