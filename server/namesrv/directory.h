#pragma once

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <set>
#include <string>

#include "server/namesrv/route_table.h"

namespace gantry::namesrv {

/// All that a name server does, free of any transport. Each call means what its namesake in
/// route.proto or registry.proto does. One thread owns it, and calls poll() after every event.
/// Stream handlers must be destroyed before it is.
class Directory {
 public:
  static constexpr std::int64_t kSilenceMs = 120'000;
  /// Brokers take up to half a second to find a name server that has started. Until then it holds
  /// the requests that it cannot fully answer, or it would place new topics on too few of them.
  static constexpr std::int64_t kWarmUpMs = 1000;

  /// `guarded` says that its callers have passed an ACL, which its orders then attest.
  explicit Directory(const Clock& clock, bool guarded = false);

  /// Starts the warm-up. The first registration does that too.
  void open();
  [[nodiscard]] bool isOpen() const { return open_; }
  /// Routes give this address as empty, which means the one that the client has dialled.
  void setOwnAddress(std::string address) { ownAddress_ = std::move(address); }

  /// Does what is due, and returns how many milliseconds may pass before the next call.
  std::int64_t poll();
  /// For a protocol's own alarms, which ring within poll().
  [[nodiscard]] AlarmQueue& alarms() { return alarmQueue_; }
  [[nodiscard]] std::int64_t steadyMs() const { return clock_.steadyMs(); }

  std::unique_ptr<StreamHandler<v1::RegisterRequest>> enrol(
      std::shared_ptr<StreamWriter<v1::RegisterResponse>> peer);
  void getRoute(const v1::GetRouteRequest& request, Reply<v1::GetRouteResponse> reply);
  std::unique_ptr<StreamHandler<v1::WatchRoutesRequest>> watchRoutes(
      std::shared_ptr<StreamWriter<v1::WatchRoutesResponse>> peer);
  /// Passes it on to the master of the broker group that the handle names.
  void recall(const v1::RecallRequest& request, Reply<v1::RecallResponse> reply,
              const v1::OnBehalf& onBehalf = {});
  /// Replies with only the consumer group's settings, from the first master that has it.
  void describeGroup(const std::string& name, Reply<v1::GroupResponse> reply);
  /// The broker groups that have a registered replica, by name.
  [[nodiscard]] RouteTable::Routes brokers() const { return table_.brokers(); }
  [[nodiscard]] bool isOrdered(const std::string& topic) const {
    const RouteTable::Routes routes = table_.routes(topic);
    return !routes.empty() && routes[0].ordered();
  }

 private:
  class Registration;
  class Watch;
  class Lookup;

  template <typename Response>
  void afterWarmUp(Reply<Response> reply, std::function<void(Reply<Response>)> resume);
  void endWarmUp();
  [[nodiscard]] v1::GetRouteResponse responseOf(RouteTable::Routes routes) const;
  [[nodiscard]] v1::WatchRoutesResponse brokerNews() const;

  const Clock& clock_;
  bool guarded_;
  AlarmQueue alarmQueue_;
  RouteTable table_;
  std::string ownAddress_;
  bool open_ = false;
  bool warm_ = false;
  Alarm warmUp_;
  std::deque<std::function<void()>> held_;
  /// Topics looked up during the warm-up, whose routes may have grown since.
  std::set<std::string> answeredEarly_;
  std::list<Watch*> watches_;
};

}  // namespace gantry::namesrv
