// Faults under load. Workload::finish() checks that no message was lost, repeated or reordered.

#include "test/faults/workload.h"

namespace gantry::testing {
namespace {

using Callers = Proxy::Callers;

BrokerGroupOptions threeElected(bool proxied = false) {
  return {
      .layout = Layout::kElected, .replicas = 3, .settings = promptChecks(), .proxied = proxied};
}

TEST(UnderLoadTest, ElectedMastersAreKilledAndFrozen) {
  Cluster cluster;
  cluster.addGroup("a", threeElected());
  Workload load(cluster);

  ReplicaProcess& killed = cluster.master("a");
  killed.kill();
  load.awaitFlow();
  killed.start();
  cluster.awaitInSync("a");

  // It wakes up with sends in its sockets, which its successor has stored meanwhile.
  ReplicaProcess& frozen = cluster.master("a");
  frozen.freeze();
  load.awaitFlow();
  frozen.thaw();
  cluster.awaitInSync("a");
  load.awaitFlow();
  load.finish();
}

TEST(UnderLoadTest, SlavesAreKilledFrozenAndWipedAndThenTheWholeGroupIsKilled) {
  Cluster cluster;
  cluster.addGroup("a", threeElected());
  Workload load(cluster);
  const std::vector<ReplicaProcess*> slaves = cluster.slaves("a");
  ReplicaProcess& first = cluster.master("a");

  slaves[0]->kill();
  load.awaitFlow();
  slaves[0]->wipe();
  slaves[0]->start();
  cluster.awaitInSync("a");
  slaves[1]->freeze();
  load.awaitFlow();

  // The first one back lacks what was acknowledged while it was frozen.
  for (ReplicaProcess* replica : cluster.replicas("a")) replica->kill();
  slaves[1]->start();
  ASSERT_TRUE(eventually([&] {
    const auto state = slaves[1]->describe();
    return state && state->trouble().find("no in-sync replica is up") != std::string::npos;
  }));
  // The second is in sync, but has no log to compare its own with.
  slaves[0]->start();
  ASSERT_TRUE(eventually([&] {
    const auto state = slaves[0]->describe();
    return state && state->trouble().find("to compare with") != std::string::npos;
  }));
  first.start();
  load.awaitFlow();
  EXPECT_NE(&cluster.master("a"), slaves[1]);
  load.finish();
}

TEST(UnderLoadTest, NameServersAndEtcdMembersAreKilledAndFrozen) {
  Cluster cluster;
  cluster.addNameServers(2);
  Etcd& etcd = cluster.addEtcd({.members = 3});
  cluster.addGroup("a", threeElected());
  Workload load(cluster);

  cluster.nameServer(0).freeze();
  cluster.nameServer(1).kill();
  EtcdMember& leader = etcd.leader();
  leader.freeze();
  ReplicaProcess& first = cluster.master("a");
  first.kill();
  load.awaitFlow();

  // Some versions of etcd then revoke every lease that ran out while their leader was frozen.
  leader.thaw();
  cluster.nameServer(0).thaw();
  cluster.nameServer(1).start();
  first.start();
  cluster.awaitInSync("a");
  etcd.leader().kill();
  load.awaitFlow();
  load.finish();
}

TEST(UnderLoadTest, AnIntactGroupWorksWithoutEtcd) {
  Cluster cluster;
  cluster.addGroup("a", threeElected());
  Workload load(cluster);
  ReplicaProcess& master = cluster.master("a");

  cluster.etcd().kill();
  ASSERT_TRUE(eventually([&] { return master.log().find("is unavailable") != std::string::npos; }));
  const auto leasesOver = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  while (std::chrono::steady_clock::now() < leasesOver) load.awaitFlow();
  EXPECT_REFUSED(master.transfer(), ErrorCode::kUnavailable, "cannot reach etcd");

  cluster.etcd().start();
  EXPECT_TRUE(eventually([&] { return master.transfer().ok(); }));
  load.awaitFlow();
  load.finish();
}

TEST(UnderLoadTest, AMasterThatIsCutOffFromAllButItsClientsAcknowledgesNothing) {
  Cluster cluster;
  cluster.addGroup("a", threeElected(/*proxied=*/true));
  Workload load(cluster);
  ReplicaProcess& deposed = cluster.master("a");
  ASSERT_OK(deposed.send("direct", "before"));

  deposed.toEtcd().blackhole();
  deposed.toNameServers().blackhole();
  deposed.front().blackhole(Callers::kOtherProcesses);
  ASSERT_TRUE(eventually([&] {
    EXPECT_FALSE(deposed.send("direct", "during"));
    return &cluster.master("a") != &deposed;
  }));
  load.awaitFlow();
  EXPECT_TRUE(must(deposed.describe()).replica().master()) << "it cannot know of its successor";
  EXPECT_REFUSED(deposed.send("direct", "after"), ErrorCode::kUnavailable, "gets no answer");

  for (Proxy* link : {&deposed.toEtcd(), &deposed.toNameServers(), &deposed.front()}) link->heal();
  load.finish();
  EXPECT_THAT(storedBodies(cluster, "direct"), ::testing::ElementsAre("before"));
}

TEST(UnderLoadTest, LinksAreResetAndAnswersAreLostWithTheirMaster) {
  Cluster cluster;
  cluster.addGroup("a", threeElected(/*proxied=*/true));
  Workload load(cluster);

  for (const Callers callers : {Callers::kThisProcess, Callers::kOtherProcesses}) {
    for (ReplicaProcess* replica : cluster.replicas("a")) {
      for (Proxy* link : {&replica->front(), &replica->toEtcd(), &replica->toNameServers()}) {
        link->cut(callers);
        link->heal();
      }
    }
    load.awaitFlow();
  }

  // The successor must know the sequence numbers of what is stored, and will be sent again.
  cluster.awaitInSync("a");
  ReplicaProcess& master = cluster.master("a");
  const ReplicaProcess& slave = *cluster.slaves("a").front();
  ASSERT_TRUE(eventually([&] {
    master.front().heal();
    load.awaitPlainFlow();
    master.front().blackholeAnswers(Callers::kThisProcess);
    return eventually([&] { return load.isStoredUnanswered(slave); }, std::chrono::seconds(1));
  }));
  master.kill();
  load.awaitFlow();
  load.finish();
}

TEST(UnderLoadTest, TransfersAndSigtermsShowNoErrorWithinTheDefaultTimeout) {
  Cluster cluster;
  cluster.addGroup("a", threeElected());
  Workload load(cluster, {.sendTimeout = ProducerOptions().sendTimeout});

  ReplicaProcess& chosen = *cluster.slaves("a").back();
  ASSERT_OK(cluster.master("a").transfer(chosen.address()));
  load.awaitFlow();
  EXPECT_EQ(&cluster.master("a"), &chosen);

  for (ReplicaProcess* replica : {&chosen, cluster.slaves("a").front()}) {
    cluster.awaitInSync("a");
    EXPECT_EQ(replica->stop(), 0);
    load.awaitFlow();
    replica->start();
  }
  load.finish();
}

TEST(UnderLoadTest, TwoSynchronousPairsLoseTheirMastersAndSlaves) {
  Cluster cluster;
  for (const char* group : {"a", "b"}) {
    cluster.addGroup(group, {.layout = Layout::kSync, .replicas = 2, .settings = promptChecks()});
  }
  Workload load(cluster, {.groups = {"a", "b"}, .plainMayMove = true});

  for (ReplicaProcess* replica : {&cluster.replica("a", 0), &cluster.replica("b", 1)}) {
    replica->kill();
    load.awaitPlainFlow();
    replica->start();
    load.awaitFlow();
  }

  // An operator replaces a frozen master, which wakes up and follows.
  ReplicaProcess& frozen = cluster.replica("b", 0);
  ReplicaProcess& promoted = cluster.replica("b", 1);
  cluster.awaitInSync("b");
  frozen.freeze();
  ASSERT_TRUE(eventually([&] { return promoted.promote(/*alone=*/true).ok(); }));
  load.awaitFlow();
  frozen.thaw();
  load.finish();
  EXPECT_EQ(&cluster.master("b"), &promoted);
}

}  // namespace
}  // namespace gantry::testing
