#pragma once

#include "server/protocol/protocols.h"
#include "server/protocol/rocketmq/context.h"

namespace gantry::rpc::rocketmq {

/// The whole cluster, as this process sees it. RocketMQ's clients ask about it at the address that
/// they were given and at any broker of a route, so a name server and a broker must answer alike.
class Cluster {
 public:
  explicit Cluster(Roles roles) : roles_(roles) {}

  [[nodiscard]] bool hasBroker() const { return roles_.broker != nullptr; }
  /// The broker of a `gantry serve` with which no other has registered. Else null.
  [[nodiscard]] broker::Broker* singleNode() const;
  /// Empty unless this is a slave that knows where its master is.
  [[nodiscard]] std::string masterAddress() const;
  /// Caller::member for this client.
  [[nodiscard]] std::string memberName(const Caller& caller) const;

  /// An empty address is that of this process, unless the route is `masterless`.
  void getRoute(const v1::GetRouteRequest& request, Reply<v1::GetRouteResponse> reply) const;
  void recall(const v1::RecallRequest& request, Reply<v1::RecallResponse> reply,
              const Actor& actor) const;
  /// Calls `then` with the address of the master that holds a transaction, if that is of another
  /// broker group and is known, and otherwise with an empty one.
  void findTransaction(const Caller& caller, const mq::EndTransactionRequest& request,
                       std::function<void(const std::string&)> then) const;

 private:
  Roles roles_;
};

}  // namespace gantry::rpc::rocketmq
