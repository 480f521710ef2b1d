#include <map>

#include "server/metrics/families.h"

namespace gantry::metrics {
namespace {

using Slave = v1::DescribeReplicaResponse::Slave;

void addSlaves(Page& page, const v1::DescribeReplicaResponse& master, const Page::Labels& group) {
  // A replica that has started afresh shares its address with its former self for a while.
  std::map<std::string, const Slave*> slaves;
  for (const Slave& slave : master.slaves()) {
    if (slave.connected() || !slaves.contains(slave.address())) slaves[slave.address()] = &slave;
  }
  page.gauge("gantry_in_sync_replicas", "Replicas that keep up, the master included")
      .add(1 + std::ranges::count_if(master.slaves(), &Slave::in_sync), group);
  page.gauge("gantry_min_in_sync_replicas", "In-sync replicas that sends need")
      .add(master.min_in_sync(), group);

  const auto labelsOf = [&](const std::string& address) {
    return Page::Labels{group.front(), {"slave", address}};
  };
  Page::Family inSync = page.gauge("gantry_slave_in_sync", "Whether the slave keeps up");
  for (const auto& [address, slave] : slaves) inSync.add(slave->in_sync(), labelsOf(address));
  Page::Family lag = page.gauge("gantry_slave_lag_bytes", "Log that a connected slave lacks");
  for (const auto& [address, slave] : slaves) {
    if (slave->connected()) lag.add(slave->lag_bytes(), labelsOf(address));
  }
}

}  // namespace

void addReplica(Page& page, const v1::DescribeReplicaResponse& replica, bool ready, bool damaged) {
  const Page::Labels group = {{"broker", replica.replica().broker()}};
  page.gauge("gantry_replica_master", "Whether this replica is the master")
      .add(replica.replica().master(), group);
  page.gauge("gantry_replica_ready", "Whether it takes sends or is in sync, as in /readyz")
      .add(ready, group);
  page.gauge("gantry_replica_epoch", "The highest epoch that it knows")
      .add(replica.replica().epoch(), group);
  page.gauge("gantry_replica_diverged", "Whether it has committed records that its master lacks")
      .add(replica.diverged(), group);
  page.gauge("gantry_replica_damaged", "Whether it has met damage in its commit log")
      .add(damaged, group);
  if (replica.replica().master()) addSlaves(page, replica, group);
}

void addBrokerGroups(Page& page, const google::protobuf::RepeatedPtrField<v1::Route>& routes) {
  page.gauge("gantry_namesrv_broker_groups", "Broker groups that have a registered replica")
      .add(routes.size());
  Page::Family masters = page.gauge("gantry_namesrv_masters", "Registered masters, 0 or 1");
  for (const v1::Route& route : routes) {
    masters.add(!route.masterless(), {{"broker", route.broker()}});
  }
  Page::Family slaves = page.gauge("gantry_namesrv_slaves", "Registered slaves");
  for (const v1::Route& route : routes) {
    slaves.add(route.slaves_size(), {{"broker", route.broker()}});
  }
}

}  // namespace gantry::metrics
