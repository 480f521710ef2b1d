// Replicas that elect and replicas with fixed roles, under one brokerName.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "test/support/clients/clients.h"
#include "test/support/process/cluster.h"

namespace gantry::testing {
namespace {

bool refusesTheMix(const ReplicaProcess& replica) {
  return eventually([&] {
    const auto state = replica.describe();
    return state && state->trouble().find("Give etcdEndpoints to all") != std::string::npos;
  });
}

TEST(MixedRolesTest, AFixedSlaveNeitherFollowsNorLeadsInAGroupThatElects) {
  Cluster cluster;
  cluster.addGroup("a", {.layout = Layout::kElected, .replicas = 2});
  ReplicaProcess& master = cluster.master("a");
  ReplicaProcess& stray = *cluster.slaves("a").at(0);
  stray.stop();
  stray.unset("etcdEndpoints");
  stray.set("brokerRole", "SLAVE");
  stray.set("brokerId", "1");
  stray.start();
  ASSERT_TRUE(refusesTheMix(stray));
  EXPECT_THAT(stray.promote().error().message(), ::testing::HasSubstr("elects its master"));
  EXPECT_TRUE(master.send("t", "alone"));
  EXPECT_FALSE(master.describe()->slaves(0).connected());
}

TEST(MixedRolesTest, AReplicaThatElectsFoundsNoGroupBesideAFixedMaster) {
  Cluster cluster;
  cluster.addGroup("a", {.layout = Layout::kNoRole, .replicas = 2});
  ReplicaProcess& stray = cluster.replica("a", 1);
  stray.stop();
  stray.wipe();
  stray.unset("brokerRole");
  stray.unset("brokerId");
  stray.set("etcdEndpoints", cluster.etcd().endpoint());
  stray.start();
  ASSERT_TRUE(refusesTheMix(stray));
  EXPECT_FALSE(stray.describe()->replica().master());
  EXPECT_TRUE(cluster.replica("a", 0).send("t", "alone"));
}

}  // namespace
}  // namespace gantry::testing
