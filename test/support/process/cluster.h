#pragma once

#include <gantry/result.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gantry/v1/cluster.pb.h"
#include "test/support/process/broker_process.h"
#include "test/support/process/etcd.h"
#include "test/support/process/proxy.h"

namespace gantry::testing {

enum class Layout {
  kAsync,    ///< Replica 0 is an ASYNC_MASTER, and any others are its slaves.
  kNoRole,   ///< Replica 0 is a master whose `brokerRole` is unset.
  kSync,     ///< Replica 0 is a SYNC_MASTER.
  kElected,  ///< Through the cluster's etcd.
};

struct BrokerGroupOptions {
  Layout layout = Layout::kAsync;
  /// The master included.
  int replicas = 1;
  /// For each replica, as in BrokerOptions.
  Settings settings;
  bool manualClock = false;
  /// Gives each replica the proxies front(), toNameServers() and, if it elects, toEtcd().
  bool proxied = false;
};

/// One `gantry broker` of a Cluster. Its endpoint() bypasses front().
class ReplicaProcess : public BrokerProcess {
 public:
  using BrokerProcess::BrokerProcess;

  /// What it advertises, and so what routes and other replicas call it.
  [[nodiscard]] const std::string& address() const;
  /// Asks it directly, and gives up after a second.
  [[nodiscard]] Result<v1::DescribeReplicaResponse> describe() const;
  /// ClusterService's other calls. `to` is an address().
  Status transfer(const std::string& to = {});
  Status promote(bool alone = false);
  Status rejoin();
  /// One unary send to this very process, whatever the routes say.
  Status send(const std::string& topic, const std::string& body);

  /// With `proxied`. Clients and slaves come in through front().
  Proxy& front();
  Proxy& toNameServers();
  Proxy& toEtcd();

 private:
  friend class Cluster;

  std::unique_ptr<Proxy> front_;
  std::unique_ptr<Proxy> toNameServers_;
  std::unique_ptr<Proxy> toEtcd_;
};

/// Name servers, broker groups and etcd, as real processes on loopback. A wait that does not end
/// within kPatience throws std::runtime_error, which fails the test and prints all logs.
///
///     Cluster cluster;
///     cluster.addNameServers(2);
///     cluster.addGroup("a", {.layout = Layout::kElected, .replicas = 3});
///     auto producer = startProducer(cluster);
///     ReplicaProcess& first = cluster.master("a");
///     first.kill();
///     cluster.master("a");  // Waits for the next one.
///     first.start();
///     cluster.awaitInSync("a");
class Cluster {
 public:
  /// Comes before the first group. Without it, that group starts one name server.
  void addNameServers(int count = 1);
  /// Comes before the first elected group. Without it, that group starts an etcd of one member.
  Etcd& addEtcd(const EtcdOptions& options = {});
  /// Returns once its replicas are in sync, and in the routes of the name servers that are up.
  void addGroup(const std::string& name, const BrokerGroupOptions& options = {});
  /// Starts one more replica, with an empty log, and does not wait for it to catch up.
  ReplicaProcess& addReplica(const std::string& group);

  /// For clients: all name servers, joined by `;`.
  [[nodiscard]] std::string endpoint() const;
  NameServerProcess& nameServer(std::size_t index = 0) { return *nameServers_.at(index); }
  Etcd& etcd();
  /// In the order of their addition.
  ReplicaProcess& replica(const std::string& group, std::size_t index);
  std::vector<ReplicaProcess*> replicas(const std::string& group);

  // The rest passes over replicas and name servers that are ended or frozen.

  /// Waits until a replica says that it is master, in the highest epoch that any knows.
  ReplicaProcess& master(const std::string& group);
  /// All but master().
  std::vector<ReplicaProcess*> slaves(const std::string& group);
  /// Waits until the master has no trouble, and all slaves are connected and in sync.
  void awaitInSync(const std::string& group);
  /// Waits for that, and until the slaves' logs reach where the master's ended at the call.
  void awaitCaughtUp(const std::string& group);
  /// Waits until each name server's route names master() and slaves().
  void awaitRouted(const std::string& group);

 private:
  struct Group {
    BrokerGroupOptions options;
    std::vector<std::unique_ptr<ReplicaProcess>> replicas;
  };

  std::unique_ptr<Etcd> etcd_;
  std::vector<std::unique_ptr<NameServerProcess>> nameServers_;
  std::map<std::string, Group> groups_;
};

}  // namespace gantry::testing
