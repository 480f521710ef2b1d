#include "test/support/process/cluster.h"

#include <algorithm>
#include <stdexcept>

#include "gantry/v1/producer.pb.h"
#include "gantry/v1/route.pb.h"
#include "test/support/process/raw_call.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;

template <typename Response>
Result<Response> ask(const ServerProcess& server, const char* method,
                     const google::protobuf::MessageLite& request) {
  return newCaller()->call<Response>(
      plainChannel(server.endpoint()), method, request,
      {sdk::Runtime::system().deadlineAfter(1s), sdk::CallKind::kReadOnly});
}

template <typename Response = v1::Done>
Status order(const ReplicaProcess& replica, const char* method,
             const google::protobuf::MessageLite& request) {
  // A call that may be repeated gets past a connection to a process that was killed.
  const sdk::ChannelPtr channel = plainChannel(replica.endpoint());
  static_cast<void>(replica.describe());
  return newCaller()
      ->call<Response>(channel, method, request, {sdk::Runtime::system().deadlineAfter(kPatience)})
      .status();
}

bool answers(const ServerProcess& server) { return server.running() && !server.frozen(); }

Proxy& existing(const std::unique_ptr<Proxy>& proxy) {
  if (!proxy) throw std::logic_error("the replica has no such proxy");
  return *proxy;
}

/// Throws, with what each replica says, unless `condition` comes to hold.
template <typename Condition>
void await(const std::vector<ReplicaProcess*>& replicas, std::string failure, Condition condition) {
  const auto holds = [&] {
    if (condition()) return true;
    std::this_thread::sleep_for(20ms);  // Each try costs several processes a new connection.
    return false;
  };
  if (eventually(holds)) return;
  for (const ReplicaProcess* replica : replicas) {
    const auto state = replica->describe();
    failure += "\n" + replica->endpoint() + ": " +
               (state ? state->ShortDebugString() : state.error().message());
  }
  throw std::runtime_error(failure);
}

struct Mastership {
  ReplicaProcess* master = nullptr;
  v1::DescribeReplicaResponse state;
  std::vector<std::string> slaves;  ///< Their addresses, sorted.
};

Mastership mastershipOf(const std::vector<ReplicaProcess*>& replicas) {
  Mastership found;
  std::uint64_t highest = 0;
  for (ReplicaProcess* replica : replicas) {
    if (!answers(*replica)) continue;
    const auto state = replica->describe();
    if (!state) return {};
    const std::uint64_t epoch = state->replica().epoch();
    if (epoch > highest) found.master = nullptr;
    highest = std::max(highest, epoch);
    if (state->replica().master() && epoch == highest) found = {replica, *state};
  }
  for (const ReplicaProcess* replica : replicas) {
    if (answers(*replica) && replica != found.master) found.slaves.push_back(replica->address());
  }
  std::ranges::sort(found.slaves);
  return found;
}

}  // namespace

const std::string& ReplicaProcess::address() const {
  return front_ ? front_->endpoint() : endpoint();
}

Result<v1::DescribeReplicaResponse> ReplicaProcess::describe() const {
  return ask<v1::DescribeReplicaResponse>(*this, "/gantry.v1.ClusterService/DescribeReplica",
                                          v1::DescribeReplicaRequest());
}

Status ReplicaProcess::transfer(const std::string& to) {
  v1::TransferRequest request;
  request.set_to(to);
  return order(*this, "/gantry.v1.ClusterService/Transfer", request);
}

Status ReplicaProcess::promote(bool alone) {
  v1::PromoteRequest request;
  request.set_alone(alone);
  return order(*this, "/gantry.v1.ClusterService/Promote", request);
}

Status ReplicaProcess::rejoin() {
  return order(*this, "/gantry.v1.ClusterService/Rejoin", v1::RejoinRequest());
}

Status ReplicaProcess::send(const std::string& topic, const std::string& body) {
  v1::SendRequest request;
  request.set_topic(topic);
  request.add_messages()->set_body(body);
  return order<v1::SendResponse>(*this, "/gantry.v1.ProducerService/Send", request);
}

Proxy& ReplicaProcess::front() { return existing(front_); }
Proxy& ReplicaProcess::toNameServers() { return existing(toNameServers_); }
Proxy& ReplicaProcess::toEtcd() { return existing(toEtcd_); }

void Cluster::addNameServers(int count) {
  if (!groups_.empty()) throw std::logic_error("name servers come before broker groups");
  for (int i = 0; i < count; ++i) nameServers_.push_back(std::make_unique<NameServerProcess>());
}

Etcd& Cluster::addEtcd(const EtcdOptions& options) {
  if (etcd_) throw std::logic_error("the cluster has an etcd already");
  etcd_ = std::make_unique<Etcd>(options);
  return *etcd_;
}

Etcd& Cluster::etcd() { return etcd_ ? *etcd_ : addEtcd(); }

void Cluster::addGroup(const std::string& name, const BrokerGroupOptions& options) {
  if (nameServers_.empty()) addNameServers();
  groups_[name].options = options;
  for (int i = 0; i < options.replicas; ++i) addReplica(name);
  if (options.layout != Layout::kAsync || options.replicas > 1) awaitInSync(name);
  awaitRouted(name);
}

ReplicaProcess& Cluster::addReplica(const std::string& group) {
  auto& [options, replicas] = groups_.at(group);
  const auto through = [&](std::unique_ptr<Proxy>& proxy, const std::string& targets) {
    if (options.proxied) proxy = std::make_unique<Proxy>(targets);
    return proxy ? proxy->endpoint() : targets;
  };
  std::unique_ptr<Proxy> toNameServers;
  std::unique_ptr<Proxy> toEtcd;
  Settings settings = options.settings;
  settings.try_emplace("brokerName", group);
  if (options.layout == Layout::kElected) {
    settings.try_emplace("etcdEndpoints", through(toEtcd, etcd().endpoint()));
  } else if (!replicas.empty()) {
    settings.try_emplace("brokerRole", "SLAVE");
    settings.try_emplace("brokerId", std::to_string(replicas.size()));
  } else if (options.layout == Layout::kSync) {
    settings.try_emplace("brokerRole", "SYNC_MASTER");
  } else if (options.layout == Layout::kAsync) {
    settings.try_emplace("brokerRole", "ASYNC_MASTER");
  }
  ReplicaProcess& replica = *replicas.emplace_back(std::make_unique<ReplicaProcess>(
      BrokerOptions{.settings = std::move(settings),
                    .manualClock = options.manualClock,
                    .nameServers = through(toNameServers, endpoint()),
                    .start = false}));
  replica.toNameServers_ = std::move(toNameServers);
  replica.toEtcd_ = std::move(toEtcd);
  if (options.proxied) replica.set("advertiseAddress", through(replica.front_, replica.endpoint()));
  replica.start();
  return replica;
}

std::string Cluster::endpoint() const {
  std::string all;
  for (const auto& server : nameServers_) all += (all.empty() ? "" : ";") + server->endpoint();
  return all;
}

ReplicaProcess& Cluster::replica(const std::string& group, std::size_t index) {
  return *groups_.at(group).replicas.at(index);
}

std::vector<ReplicaProcess*> Cluster::replicas(const std::string& group) {
  std::vector<ReplicaProcess*> all;
  for (const auto& replica : groups_.at(group).replicas) all.push_back(replica.get());
  return all;
}

ReplicaProcess& Cluster::master(const std::string& group) {
  const std::vector<ReplicaProcess*> all = replicas(group);
  const BrokerGroupOptions& options = groups_.at(group).options;
  if (options.layout == Layout::kAsync && all.size() == 1 && answers(*all[0])) return *all[0];
  ReplicaProcess* found = nullptr;
  await(all, group + " has no master", [&] {
    found = mastershipOf(all).master;
    return found != nullptr;
  });
  return *found;
}

std::vector<ReplicaProcess*> Cluster::slaves(const std::string& group) {
  const ReplicaProcess* const leader = &master(group);
  std::vector<ReplicaProcess*> all = replicas(group);
  std::erase_if(all, [&](const ReplicaProcess* each) { return each == leader || !answers(*each); });
  return all;
}

void Cluster::awaitInSync(const std::string& group) {
  const std::vector<ReplicaProcess*> all = replicas(group);
  await(all, group + " is not in sync", [&] {
    const Mastership now = mastershipOf(all);
    const auto inSync = [&](const std::string& address) {
      return std::ranges::any_of(now.state.slaves(), [&](const auto& slave) {
        return slave.address() == address && slave.connected() && slave.in_sync();
      });
    };
    return now.master && now.state.trouble().empty() && std::ranges::all_of(now.slaves, inSync);
  });
}

void Cluster::awaitCaughtUp(const std::string& group) {
  awaitInSync(group);
  const std::vector<ReplicaProcess*> all = replicas(group);
  std::uint64_t end = 0;
  await(all, group + " has not caught up", [&] {
    if (end == 0) end = mastershipOf(all).state.log_end();
    return end != 0 && std::ranges::all_of(all, [&](const ReplicaProcess* replica) {
             if (!answers(*replica)) return true;
             const auto state = replica->describe();
             return state && state->log_end() >= end;
           });
  });
}

void Cluster::awaitRouted(const std::string& group) {
  await(replicas(group), "a name server's route to " + group + " is out of date", [&] {
    const std::string& leader = master(group).address();
    const auto routes = [&](const v1::Route& route) {
      const auto listed = [&](const ReplicaProcess* replica) {
        return !answers(*replica) || replica->address() == leader ||
               std::ranges::count(route.slaves(), replica->address()) == 1;
      };
      return route.broker() == group && route.address() == leader &&
             std::ranges::all_of(replicas(group), listed);
    };
    return std::ranges::all_of(nameServers_, [&](const auto& server) {
      if (!answers(*server)) return true;
      const auto response = ask<v1::GetRouteResponse>(*server, "/gantry.v1.RouteService/GetRoute",
                                                      v1::GetRouteRequest());
      return response && std::ranges::any_of(response->routes(), routes);
    });
  });
}

}  // namespace gantry::testing
