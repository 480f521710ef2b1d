#include "server/protocol/rocketmq/cluster.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/namesrv/directory.h"
#include "server/peers/registrar.h"
#include "server/peers/replica.h"
#include "server/protocol/rocketmq/names.h"
#include "wire/rules.h"

namespace gantry::rpc::rocketmq {

broker::Broker* Cluster::singleNode() const {
  return roles_.directory != nullptr && !roles_.directory->isOpen() ? roles_.broker : nullptr;
}

std::string Cluster::masterAddress() const {
  if (roles_.replica == nullptr || roles_.replica->node().replica().master()) return {};
  v1::Route route;
  roles_.replica->node().locate(route);
  return route.address();
}

std::string Cluster::memberName(const Caller& caller) const {
  constexpr std::size_t kMaxBytes = 255;
  std::string name = caller.clientId;
  if (!caller.actor.account.empty()) name = fmt::format("{}:{}", caller.actor.account, name);
  if (roles_.directory == nullptr) name = fmt::format("{}/{}", name, roles_.registrar->address());
  return name.size() <= kMaxBytes ? name : fmt::format("{:016x}", wire::stableHash(name));
}

void Cluster::getRoute(const v1::GetRouteRequest& request,
                       Reply<v1::GetRouteResponse> reply) const {
  if (broker::Broker* broker = singleNode()) {
    return broker->getRoute(request, [reply = std::move(reply)](v1::GetRouteResponse found) {
      for (v1::Route& route : *found.mutable_routes()) route.clear_address();
      reply(std::move(found));
    });
  }
  if (roles_.directory != nullptr) return roles_.directory->getRoute(request, std::move(reply));
  roles_.registrar->getRoute(request, std::move(reply));
}

void Cluster::recall(const v1::RecallRequest& request, Reply<v1::RecallResponse> reply,
                     const Actor& actor) const {
  v1::OnBehalf onBehalf;
  onBehalf.set_account(actor.account);
  onBehalf.set_admin(actor.admin);
  if (broker::Broker* broker = singleNode()) {
    return broker->recall(request, std::move(reply), actor);
  }
  if (roles_.directory != nullptr) {
    return roles_.directory->recall(request, std::move(reply), onBehalf);
  }
  if (roles_.registrar->isMaster() &&
      request.recall_handle().ends_with("@" + roles_.broker->options().brokerName)) {
    return roles_.broker->recall(request, std::move(reply), actor);
  }
  roles_.registrar->recall(request, std::move(reply), onBehalf);
}

void Cluster::findTransaction(const Caller& caller, const mq::EndTransactionRequest& request,
                              std::function<void(const std::string&)> then) const {
  const std::string& id = request.transaction_id();
  const std::size_t at = id.find('@');
  std::string home = at == std::string::npos ? "" : id.substr(at + 1);
  v1::GetRouteRequest lookUp;
  if (home.empty() || (hasBroker() && home == roles_.broker->options().brokerName) ||
      resolveTopic(caller, request.topic(), *lookUp.mutable_topic())) {
    return then({});
  }
  getRoute(lookUp,
           [home = std::move(home), then = std::move(then)](const v1::GetRouteResponse& found) {
             const auto route = std::ranges::find(found.routes(), home, &v1::Route::broker);
             const bool led = route != found.routes().end() && !route->masterless();
             then(led ? route->address() : std::string());
           });
}

}  // namespace gantry::rpc::rocketmq
