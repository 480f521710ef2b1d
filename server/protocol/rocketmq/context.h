#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "apache/rocketmq/v2/messaging.pb.h"
#include "server/base/offload.h"
#include "server/broker/broker.h"
#include "server/grpc/frames.h"

/// The protocol of RocketMQ's 5.x clients, as a translation onto the broker's gantry.v1 calls.
/// Only service.cc and its relay know gRPC.
namespace gantry::rpc::rocketmq {

namespace mq = apache::rocketmq::v2;

class LastDeliveries;
class Producers;

/// What a call's headers say.
struct Caller {
  std::string clientId;
  /// The client's name in consumer groups, which differs at each replica. A client acknowledges a
  /// message only where it got it, so its heartbeats to the next master must not keep that lease
  /// alive. Like key(), it includes the account.
  std::string member;
  std::string space;      ///< The namespace of resources that name none.
  std::string authority;  ///< `host:port`, as dialled.
  /// The Node.js and Rust clients take no frame over 4 MiB.
  bool takesLargeFrames = true;
  /// Java, Go, Python and Node.js expand gzip. Rust expands nothing, and C++ only zlib.
  bool readsGzip = false;
  /// The Node.js and Python push consumers repeat the attempt id of every poll that has failed.
  bool namesLostPolls = false;
  /// The Go and Rust clients send to every queue of a route, even a read-only one.
  bool heedsPermissions = true;
  /// The Node.js client knows an assignment by its broker's name, and overlooks a new address.
  bool noticesMoves = true;
  /// Up to 1.0.8, a Node.js producer sends by the first route that it got, for as long as it runs.
  bool keepsFirstRoute = false;
  std::optional<std::int64_t> msToDeadline;
  Actor actor;

  /// Anyone can give any client id, so it counts only within an account.
  [[nodiscard]] std::string key() const { return actor.account + ' ' + clientId; }
};

/// What a call is served with. A reply that comes later must not refer to it.
struct Context {
  broker::Broker& broker;
  Producers& producers;
  LastDeliveries& lastDeliveries;
  const Caller& caller;
  const Offload& offload;
};

}  // namespace gantry::rpc::rocketmq
