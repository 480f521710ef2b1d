#pragma once

#include <gantry/result.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gantry/v1/cluster.pb.h"
#include "gantry/v1/replication.pb.h"
#include "server/broker/broker.h"
#include "server/ha/coordinator.h"
#include "server/ha/network.h"
#include "server/ha/options.h"

namespace gantry::ha {

/// One replica of a broker group, which may be its only one. It decides whether its broker leads or
/// follows, and sets the serving mode that fits. It is free of any transport, and used on the
/// broker's thread. Each call means what its namesake in proto/gantry/v1 does.
class Node {
 public:
  /// What it refers to must outlive the node.
  struct Environment {
    broker::Broker& broker;
    store::FileSystem& files;
    Background& background;
    Network& network;
    Coordinator* coordinator = nullptr;  ///< Null for fixed roles.
    bool hasNameServers = false;
    std::string address;     ///< As advertised.
    std::uint64_t seed = 0;  ///< Must differ from one start to the next.
  };

  static Result<std::unique_ptr<Node>> start(const Options& options, Environment environment);
  /// Stream handlers must have been destroyed.
  virtual ~Node() = default;

  /// Does what is due, in the broker too, and returns how many milliseconds may pass before the
  /// next call. Call it after every event.
  virtual std::int64_t poll() = 0;
  /// The health of the node and of its broker. Once this fails, the replica must be stopped.
  [[nodiscard]] virtual const Status& health() const = 0;
  /// Whether the replica is a master or has one.
  [[nodiscard]] virtual bool settled() const = 0;

  /// Fails, with the cause, unless the replica is a master that takes sends, or a slave that is in
  /// sync and could take over. So once a restarted replica is ready, the next may stop.
  [[nodiscard]] virtual Status checkReady() const = 0;

  /// Begins a clean stop: a slave hangs up. A master finishes its calls, and hands over if its
  /// group elects.
  virtual void leave() = 0;
  /// Whether leave() has finished, which takes a few seconds at most. The coordinator is then not
  /// used.
  [[nodiscard]] virtual bool left() const = 0;
  /// Closes the broker.
  virtual Status close() = 0;

  /// What the coordinator's observer is given.
  virtual void sawView(const std::optional<Coordinator::View>& view) = 0;
  /// The group's replicas, as the name servers that are in reach have them.
  virtual void sawReplicas(const std::vector<v1::Replica>& replicas) = 0;
  /// Whether the name servers should be pinged now.
  [[nodiscard]] virtual bool needsNameServer() const = 0;
  /// A name server has answered a ping that was sent at this steady time, and sawReplicas() has
  /// been given all that it said before.
  virtual void heardNameServer(std::int64_t askedMs) = 0;
  /// What to register with the name servers.
  [[nodiscard]] virtual const v1::Replica& replica() const = 0;
  /// Adds who is master to a route that the broker has given.
  virtual void locate(v1::Route& route) const = 0;

  virtual std::unique_ptr<StreamHandler<v1::FollowRequest>> follow(
      std::shared_ptr<StreamWriter<v1::FollowResponse>> peer) = 0;
  virtual void describeReplica(const v1::DescribeReplicaRequest& request,
                               Reply<v1::DescribeReplicaResponse> reply) = 0;
  virtual void transfer(const v1::TransferRequest& request, Reply<v1::Done> reply) = 0;
  virtual void promote(const v1::PromoteRequest& request, Reply<v1::Done> reply) = 0;
  virtual void rejoin(const v1::RejoinRequest& request, Reply<v1::Done> reply) = 0;
  virtual void forget(const v1::ForgetRequest& request, Reply<v1::Done> reply) = 0;
};

}  // namespace gantry::ha
