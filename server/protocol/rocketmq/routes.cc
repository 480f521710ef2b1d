#include "server/protocol/rocketmq/routes.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>

#include "server/protocol/rocketmq/names.h"
#include "wire/address.h"

namespace gantry::rpc::rocketmq {
namespace {

/// Keeps a route within a frame. Only the pull calls heed queues, and they take any that exists.
constexpr std::uint32_t kMaxListedQueues = 1024;

mq::Address addressOf(std::string_view authority) {
  mq::Address address;
  const wire::Authority parts(authority);
  if (parts.port.empty() || !wire::isUtf8(authority)) return address;
  address.set_host(std::string(parts.host));
  address.set_port(parts.portNumber().value_or(0));
  return address;
}

mq::AddressScheme schemeOf(const std::string& host) {
  in6_addr parsed{};
  if (inet_pton(AF_INET, host.c_str(), &parsed) == 1) return mq::IPv4;
  return inet_pton(AF_INET6, host.c_str(), &parsed) == 1 ? mq::IPv6 : mq::DOMAIN_NAME;
}

/// What the client dialled is known to reach this server, whatever lies between. Clients need a
/// single address: the one that carried the call if that can be told, else their first.
Refusal echoEndpoints(const Caller& caller, const mq::Endpoints& dialled, mq::Endpoints& out) {
  constexpr std::size_t kMaxHostBytes = 255;
  mq::Address address = addressOf(caller.authority);
  const bool listed = std::ranges::any_of(dialled.addresses(), [&](const mq::Address& other) {
    return other.host() == address.host() && other.port() == address.port();
  });
  if (!listed && !dialled.addresses().empty()) address = dialled.addresses(0);
  if (address.host().empty() || address.host().size() > kMaxHostBytes || address.port() < 1 ||
      address.port() > UINT16_MAX) {
    return statusOf(
        mq::ILLEGAL_ACCESS_POINT,
        "`endpoints` must hold the host and port at which the client reached the broker");
  }
  const bool stated = dialled.scheme() != mq::ADDRESS_SCHEME_UNSPECIFIED &&
                      mq::AddressScheme_IsValid(dialled.scheme());
  out.set_scheme(stated ? dialled.scheme() : schemeOf(address.host()));
  address.DiscardUnknownFields();
  *out.add_addresses() = std::move(address);
  return {};
}

/// All replicas of a group as one target, the master first, if they have IPv4 addresses. Node.js
/// joins the addresses with commas and leaves them to gRPC, which knows such a list by its prefix
/// and calls the first that it can reach.
std::optional<mq::Endpoints> anyReplicaOf(const v1::Route& route) {
  mq::Endpoints endpoints;
  if (!route.masterless()) *endpoints.add_addresses() = addressOf(route.address());
  for (const std::string& slave : route.slaves()) *endpoints.add_addresses() = addressOf(slave);
  const auto isIPv4 = [](const mq::Address& at) { return schemeOf(at.host()) == mq::IPv4; };
  if (endpoints.addresses_size() < 2 || !std::ranges::all_of(endpoints.addresses(), isIPv4)) {
    return std::nullopt;
  }
  endpoints.set_scheme(mq::IPv4);
  endpoints.mutable_addresses(0)->mutable_host()->insert(0, "ipv4:");
  return endpoints;
}

using Routes = google::protobuf::RepeatedPtrField<v1::Route>;

/// Translates a topic's routes into RocketMQ's message queues and assignments.
struct QueueWriter {
  /// A queue that lacks its id. An empty `address` is the one that the client has dialled.
  [[nodiscard]] mq::MessageQueue queueAt(const v1::Route& route, const std::string& address) const {
    mq::MessageQueue queue;
    *queue.mutable_topic() = topic;
    queue.mutable_broker()->set_name(route.broker());
    mq::Endpoints& endpoints = *queue.mutable_broker()->mutable_endpoints();
    if (address.empty()) {
      endpoints = dialled;
    } else {
      *endpoints.add_addresses() = addressOf(address);
      endpoints.set_scheme(schemeOf(endpoints.addresses(0).host()));
    }
    queue.set_permission(mq::READ_WRITE);
    for (const mq::MessageType type : {mq::NORMAL, mq::FIFO, mq::DELAY, mq::TRANSACTION}) {
      queue.add_accept_message_types(type);
    }
    // Not on every topic: clients from before this type reject a route that names it.
    if (route.priority_levels() > 0) queue.add_accept_message_types(mq::PRIORITY);
    return queue;
  }

  /// Clients hash a message group over the writable queues, so with several broker groups that list
  /// must not change. It leaves out queues that were added. It keeps those of a group that has no
  /// master, at an address that answers handshakes: a slave or a name server.
  Refusal fill(const Routes& routes, mq::QueryRouteResponse& response) const {
    const std::uint32_t most =
        std::max<std::uint32_t>(kMaxListedQueues / std::max(routes.size(), 1), 1);
    for (const v1::Route& route : routes) {
      std::uint32_t writable =
          routes.size() == 1 ? route.queues() : std::min(route.initial_queues(), route.queues());
      // A client that ignores permissions cannot read a group without also sending to it.
      if (route.added() && route.ordered() && heedsPermissions) writable = 0;
      if (route.masterless() && route.slaves().empty() && hasBroker && writable > 0) {
        if (route.ordered()) return noMaster(route);  // The client keeps the route that it has.
        continue;
      }
      const mq::MessageQueue queue = queueAt(
          route, route.masterless() && !route.slaves().empty() ? route.slaves(0) : route.address());
      const auto list = [&](mq::MessageQueue each, std::uint32_t first, std::uint32_t end,
                            mq::Permission permission) {
        each.set_permission(permission);
        for (std::uint32_t id = first; id < std::min(end, most); ++id) {
          each.set_id(id);
          *response.add_message_queues() = each;
        }
      };
      std::uint32_t firstReadOnly = writable;
      if (const auto replicas = keepsFirstRoute ? anyReplicaOf(route) : std::nullopt) {
        // This client's sends must outlast this master. Slaves pass them on, but serve no consumer.
        mq::MessageQueue anywhere = queue;
        *anywhere.mutable_broker()->mutable_endpoints() = *replicas;
        list(anywhere, 0, writable, mq::WRITE);
        firstReadOnly = 0;
      } else {
        list(queue, 0, writable, route.masterless() ? mq::WRITE : mq::READ_WRITE);
      }
      if (!route.masterless() && heedsPermissions) {
        list(queue, firstReadOnly, route.queues(), mq::READ);
      }
    }
    return {};
  }

  /// Leases share the work and keep the order, so every member polls all queues of a broker group
  /// in one call.
  Refusal fill(const Routes& routes, mq::QueryAssignmentResponse& response) const {
    for (const v1::Route& route : routes) {
      if (route.masterless()) continue;
      mq::MessageQueue& queue = *response.add_assignments()->mutable_message_queue();
      queue = queueAt(route, route.address());
      queue.set_id(-1);
      if (!noticesMoves && !route.address().empty()) {
        queue.mutable_broker()->set_name(fmt::format("{}@{}", route.broker(), route.address()));
      }
    }
    return {};
  }

  template <typename Response>
  void answer(const v1::GetRouteResponse& found, const Reply<Response>& reply) const {
    if (found.has_error()) return refuse(reply, statusOf(found.error()));
    if (!found.routes().empty() && std::ranges::all_of(found.routes(), &v1::Route::masterless)) {
      return refuse(reply, noMaster(found.routes(0)));
    }
    auto response = responseOf<Response>(okStatus());
    if (const Refusal refusal = fill(found.routes(), response)) return refuse(reply, *refusal);
    reply(std::move(response));
  }

  static mq::Status noMaster(const v1::Route& route) {
    return statusOf(mq::INTERNAL_SERVER_ERROR,
                    fmt::format("broker group {} has no master", route.broker()));
  }

  mq::Resource topic;
  mq::Endpoints dialled;
  bool hasBroker = false;  ///< At `dialled`.
  bool heedsPermissions = true;
  bool noticesMoves = true;
  bool keepsFirstRoute = false;
};

template <typename Request, typename Response>
void describeQueues(const Cluster& cluster, const Caller& caller, const Request& request,
                    Reply<Response> reply) {
  v1::GetRouteRequest lookUp;
  QueueWriter writer{.hasBroker = cluster.hasBroker(),
                     .heedsPermissions = caller.heedsPermissions,
                     .noticesMoves = caller.noticesMoves,
                     .keepsFirstRoute = caller.keepsFirstRoute};
  Refusal refusal = resolveTopic(caller, request.topic(), *lookUp.mutable_topic());
  if (!refusal) refusal = echoEndpoints(caller, request.endpoints(), writer.dialled);
  if (refusal) return refuse(reply, *refusal);
  writer.topic.set_resource_namespace(request.topic().resource_namespace());
  writer.topic.set_name(request.topic().name());

  // A single node leaves a topic for its first use to create, since only a message tells whether it
  // needs priorities. In a cluster, all broker groups must agree on the topic before that.
  const broker::Broker* broker = cluster.singleNode();
  if (broker != nullptr && broker->options().autoCreateTopics &&
      !wire::isGroupTopic(lookUp.topic()) && broker->topicSettings(lookUp.topic()) == nullptr) {
    v1::GetRouteResponse promised;
    v1::Route& route = *promised.add_routes();
    route.set_broker(broker->options().brokerName);
    route.set_queues(broker->options().defaultQueues);
    return writer.answer(promised, reply);
  }
  lookUp.set_create(true);
  cluster.getRoute(lookUp, [writer = std::move(writer), reply = std::move(reply)](
                               const v1::GetRouteResponse& found) { writer.answer(found, reply); });
}

}  // namespace

void queryRoute(const Cluster& cluster, const Caller& caller, const mq::QueryRouteRequest& request,
                Reply<mq::QueryRouteResponse> reply) {
  describeQueues(cluster, caller, request, std::move(reply));
}

void queryAssignment(const Cluster& cluster, const Caller& caller,
                     const mq::QueryAssignmentRequest& request,
                     Reply<mq::QueryAssignmentResponse> reply) {
  std::string group;
  if (const Refusal refusal = resolveGroup(caller, request.group(), group)) {
    return refuse(reply, *refusal);
  }
  describeQueues(cluster, caller, request, std::move(reply));
}

}  // namespace gantry::rpc::rocketmq
