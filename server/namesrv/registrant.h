#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "gantry/v1/registry.pb.h"
#include "server/base/alarm.h"
#include "server/base/calls.h"

namespace gantry::namesrv {

using Definition = v1::RegisterRequest::Topic;
using Definitions = std::unordered_map<std::string, Definition>;
using Order = v1::RegisterResponse::Order;
using Outcome = v1::RegisterRequest::Outcome;

/// One replica, as its Register stream has described it, and the orders that it has yet to answer.
class Registrant {
 public:
  /// How long a lookup waits for one master when others have answered. A client with several name
  /// servers gives each a second.
  static constexpr std::int64_t kPatienceMs = 700;
  static constexpr std::int64_t kOrderTimeoutMs = 5000;

  Registrant(AlarmQueue& alarms, const Clock& clock,
             std::shared_ptr<StreamWriter<v1::RegisterResponse>> peer);

  void tell(v1::RegisterResponse response) { peer_->write(std::move(response)); }
  /// Calls `then` once, perhaps within this call. Without an answer, its error is
  /// CODE_UNAVAILABLE.
  void ask(Order order, std::function<void(const Outcome&)> then);
  void answered(const Outcome& outcome);
  /// Fails all open orders, when no answers will come.
  void abandonOrders();
  /// Whether the replica has kept an order waiting, as a frozen broker does, and has answered none
  /// since.
  [[nodiscard]] bool stalled() const;

  v1::Replica replica;
  v1::RegisterRequest::Terms terms;
  Definitions topics;
  bool topicsComplete = false;
  v1::BrokerNames knownBrokers;

 private:
  struct Asked {
    std::int64_t atMs;
    std::function<void(const Outcome&)> then;
  };

  [[nodiscard]] Outcome noAnswer() const;
  void expire();

  const Clock& clock_;
  std::shared_ptr<StreamWriter<v1::RegisterResponse>> peer_;
  std::map<std::uint64_t, Asked> asked_;  ///< By id, so the oldest is first.
  std::uint64_t lastOrder_ = 0;
  std::int64_t owingSinceMs_ = kNever;
  Alarm expiry_;
};

}  // namespace gantry::namesrv
