#pragma once

#include <absl/functional/any_invocable.h>

#include <future>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "gantry/v1/transaction.pb.h"
#include "sdk/src/routing/router.h"
#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {

/// Keeps a producer registered for the transaction checks of each broker group's master, through
/// any reconnection or failover. It lives on the event loop, from start() until stop().
class CheckStreams : public std::enable_shared_from_this<CheckStreams> {
 public:
  /// Runs on the event loop, with the name of the broker group that asks.
  using OnCheck = absl::AnyInvocable<void(v1::Check, const std::string& broker)>;

  CheckStreams(std::shared_ptr<Router> router, std::string group, std::string producer,
               OnCheck onCheck);

  // Any thread but the event loop may call start() and stop().
  void start();
  /// Waits briefly until the brokers know, so that they ask the group's other producers.
  void stop();

 private:
  struct Connection {
    ChannelPtr channel;
    std::shared_ptr<Stream> stream;
    int unansweredPings = 0;
    bool open = false;
  };

  void findMasters();
  void findMastersLater();
  void followMasters();
  void open(const std::string& broker, const ChannelPtr& channel);
  void onResponse(const std::string& broker, v1::ChecksResponse& response);
  void ping();
  void drop(const std::string& broker);
  void reconnectLater(const std::string& broker, const Status& cause);
  /// Logs once for each lost connection. `broker` is empty if no route is known.
  void warn(const std::string& broker, const Error& cause);

  const std::shared_ptr<Router> router_;
  Runtime& runtime_ = router_->runtime();
  const std::string group_;
  const std::string producer_;
  OnCheck onCheck_;  ///< Empty once stopped.
  Router::Watch watch_;
  std::map<std::string, Connection> connections_;  ///< By broker group.
  std::set<std::string> warned_;
  Timer pinging_;
  std::optional<std::promise<void>> stopping_;  ///< Dropped with the last connection.
  bool finding_ = false;
};

}  // namespace gantry::sdk
