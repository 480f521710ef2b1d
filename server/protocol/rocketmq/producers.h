#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "server/base/alarm.h"
#include "server/base/offload.h"
#include "server/protocol/rocketmq/messages.h"

namespace gantry::rpc::rocketmq {

/// A client that has been silent for this long is taken for gone. Heartbeats come every 10 s.
inline constexpr std::int64_t kClientTimeoutMs = 30'000;

/// Knows which producers can be asked about which topics' transactions, and enlists them with the
/// broker while they have a Telemetry stream and are heard from. Silence can use up a check,
/// so none may go to a connection whose other end has died.
///
/// It must be destroyed before the broker, and after every stream has been detached.
class Producers {
 public:
  using Stream = std::shared_ptr<StreamWriter<mq::TelemetryCommand>>;

  Producers(broker::Broker& broker, Offload offload);

  void attach(const Caller& caller, const Stream& stream);
  void detach(const Caller& caller, const Stream& stream);
  /// Notes that the client sends to `topic`, which the broker calls `name`. May precede attach().
  void publishes(const Caller& caller, const mq::Resource& topic, const std::string& name);
  void heard(const Caller& caller);
  void forget(const Caller& caller);
  /// Whether the caller is among the last clients, of any kind, to be forgotten.
  [[nodiscard]] bool hasLeft(const Caller& caller) const;

 private:
  struct Publication {
    Recipient recipient;
    broker::Enlistment enlistment;
  };
  struct Producer {
    std::string clientId;
    Actor actor;                  ///< Of its last stream.
    std::vector<Stream> streams;  ///< Checks go to the last.
    std::map<std::string, Publication> topics;
    std::int64_t heardMs = 0;
    bool silent = false;
  };

  void touch(Producer& producer);
  void enlist(const Producer& producer, const std::string& topic, Publication& publication);
  void enlistAll(Producer& producer);
  void sweep();

  broker::Broker& broker_;
  Offload offload_;
  std::unordered_map<std::string, Producer> producers_;  ///< By Caller::key().
  std::size_t streams_ = 0;
  std::deque<std::string> left_;
  Alarm sweeper_;
};

}  // namespace gantry::rpc::rocketmq
