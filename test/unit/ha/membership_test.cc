// Whom a master waits for and counts, and when a replica is ready.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/broker/journal/journal.h"
#include "server/broker/journal/replicated_log.h"
#include "test/support/group/simulated_group.h"
#include "test/unit/ha/requests.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ha::Role;
using Replica = SimulatedGroup::Replica;
using ::testing::HasSubstr;

v1::Error forgetOn(Replica& master, const std::string& address) {
  v1::ForgetRequest request;
  request.set_address(address);
  return master.call(&ha::Node::forget, request).error();
}

TEST(UnsetRoleTest, AMasterWaitsForASlaveThatKeepsUpAndGoesOnWithoutIt) {
  SimulatedGroup group(1, {Role::kAsyncMaster, Role::kSlave});
  Replica& master = group[0];
  master.options.role.reset();
  master.start();
  ASSERT_EQ(send(group.awaitMaster(0), "a"), "");
  EXPECT_FALSE(master.broker().journal().state().epoch().synchronous());
  EXPECT_THAT(*master.files().list("/data"), ::testing::Not(::testing::Contains("roster")));

  group[1].start();
  group.awaitMaster(1);
  group[1].frozen = true;
  const auto waiting = master.begin(&broker::Broker::send, sendOf("b"));
  group.run(1s);
  EXPECT_FALSE(*waiting);
  group.run(2s);
  ASSERT_TRUE(*waiting);
  EXPECT_FALSE((*waiting)->has_error());
}

TEST(UnsetRoleTest, APromotedSlaveHasAllThatWasAcknowledgedAndTakesSendsAlone) {
  SimulatedGroup group(1, {Role::kAsyncMaster, Role::kSlave});
  group[0].options.role.reset();
  group.startAll();
  group.awaitMaster(1).kill();
  group[0].start();
  ASSERT_TRUE(group.runUntil([&] { return group[0].leads(); }));
  ASSERT_EQ(send(group[0], "a"), "") << "before its slave has connected again";
  group[0].kill();
  group[1].kill();
  group[1].start();
  ASSERT_EQ(promote(group[1]), "");
  EXPECT_EQ(send(group[1], "b"), "");
  EXPECT_TRUE(shows(group, group[1], {"a", "b"}));
}

TEST(ForgetTest, APairWhoseReplicaWasReplacedIsAPairAgain) {
  SimulatedGroup group(1);
  group[0].start();
  group.awaitMaster(0);
  group[1].start();
  Replica& master = group.awaitMaster(1);
  EXPECT_EQ(forgetOn(master, group[1].address).code(), v1::CODE_CONFLICT);
  EXPECT_EQ(forgetOn(master, master.address).code(), v1::CODE_CONFLICT);
  EXPECT_EQ(forgetOn(master, "nowhere:1").code(), v1::CODE_NOT_FOUND);
  EXPECT_EQ(forgetOn(group[1], master.address).code(), v1::CODE_UNAVAILABLE);
  group[1].stop();
  group[2].start();
  group.run(3s);
  ASSERT_EQ(master.describe().min_in_sync(), 2);

  EXPECT_EQ(forgetOn(master, group[1].address).message(), "");
  EXPECT_EQ(master.describe().slaves_size(), 1);
  master.kill();
  EXPECT_EQ(send(group.awaitMaster(0), "a"), "") << "the successor does not count it either";
  group.startAll();
  group.awaitMaster(2);
}

TEST(ForgetTest, ASlaveThatMinInSyncReplicasNeedsIsNotForgotten) {
  SimulatedGroup group(1, {}, 2);
  for (const std::size_t i : {0, 1}) group[i].options.minInSync = 2;
  group.startAll();
  Replica& master = group.awaitMaster(1);
  Replica& slave = group[group[0].leads() ? 1 : 0];
  slave.kill();
  group.run(5s);
  EXPECT_THAT(forgetOn(master, slave.address).message(), HasSubstr("minInSyncReplicas"));
}

TEST(ForgetTest, AFixedMasterRemembersASlaveAcrossRestartsUntilItIsForgotten) {
  SimulatedGroup group(1, {Role::kAsyncMaster, Role::kSlave});
  group.startAll();
  Replica& master = group.awaitMaster(1);
  const auto slavesAfterRestart = [&] {
    master.kill();
    master.start();
    return group.awaitMaster(0).describe().slaves_size();
  };
  group[1].kill();
  EXPECT_EQ(slavesAfterRestart(), 1);
  EXPECT_EQ(forgetOn(master, group[1].address).message(), "");
  EXPECT_EQ(slavesAfterRestart(), 0);
}

TEST(FeedTest, TheStreamOfASilentSlaveIsGivenUp) {
  SimulatedGroup group(1, {Role::kAsyncMaster, Role::kSlave});
  group.startAll();
  Replica& master = group.awaitMaster(1);
  group[1].frozen = true;
  EXPECT_TRUE(group.runUntil([&] { return !master.describe().slaves(0).connected(); }));
  group[1].frozen = false;
  group.awaitMaster(1);
}

TEST(ReadinessTest, ASlaveThatIsCatchingUpIsNotReady) {
  SimulatedGroup group(1, {Role::kAsyncMaster, Role::kSlave});
  group[0].start();
  for (int i = 0; i < 100; ++i) ASSERT_EQ(send(group.awaitMaster(0), "filler"), "");
  const store::LogOffset end = group[0].broker().journal().log().end();
  group[1].start();
  ASSERT_TRUE(group.runUntil([&] { return group[1].node().settled(); }));
  EXPECT_THAT(group[1].node().checkReady().error().message(), HasSubstr("still catching up"));
  ASSERT_TRUE(group.runUntil([&] { return group[1].node().checkReady().ok(); }));
  EXPECT_GE(group[1].broker().replica().log().flushed(), end);
  EXPECT_TRUE(group[0].describe().slaves(0).in_sync());
}

TEST(ReadinessTest, OnceAReplicaIsReadyTheNextMayDie) {
  for (std::uint64_t seed = 1; seed <= 6; ++seed) {
    SCOPED_TRACE(seed);
    SimulatedGroup group(seed, {}, 2 + seed % 2);
    group.startAll();
    group.awaitMaster(group.size() - 1);
    std::vector<std::string> sent;
    for (std::size_t turn = 0; turn < 2 * group.size(); ++turn) {
      Replica& replica = group[turn % group.size()];
      replica.kill();
      Replica& master = group.awaitMaster(group.size() - 2);
      ASSERT_EQ(send(master, sent.emplace_back(std::to_string(turn))), "");
      replica.swapDelay = master.swapDelay = 300ms;
      replica.start();
      ASSERT_TRUE(group.runUntil([&] { return replica.node().checkReady().ok(); }));
    }
    EXPECT_TRUE(shows(group, *group.master(), sent));
  }
}

}  // namespace
}  // namespace gantry::testing
