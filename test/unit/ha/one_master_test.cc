// An etcd that goes back, a master that was replaced, and a group of mixed kinds.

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
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class RestoredEtcdTest : public ::testing::Test {
 protected:
  RestoredEtcdTest() {
    group.startAll();
    first = &group.awaitMaster(2);
    EXPECT_EQ(send(*first, "a"), "");
    group.run(1s);
    group.backUpEtcd();
  }
  Replica& otherThan(const Replica* one, const Replica* other = nullptr) {
    std::size_t index = 0;
    while (&group[index] == one || &group[index] == other) ++index;
    return group[index];
  }

  SimulatedGroup group{1};
  Replica* first = nullptr;
};

TEST_F(RestoredEtcdTest, AMasterStaysAndStoresItsRosterAgain) {
  ASSERT_FALSE(first->call(&ha::Node::transfer, {}).has_error());
  Replica& second = group.awaitMaster(2);
  const std::uint64_t epoch = second.node().replica().epoch();
  group.onPoll = [&](Replica& replica) { EXPECT_EQ(replica.leads(), &replica == &second); };
  group.restoreEtcd();
  group.run(10s);
  EXPECT_EQ(second.node().replica().epoch(), epoch);
  EXPECT_EQ(send(second, "b"), "");

  group.onPoll = [](Replica&) {};
  second.kill();
  EXPECT_TRUE(shows(group, group.awaitMaster(1), {"a", "b"}));
}

TEST_F(RestoredEtcdTest, ALogThatHasRunAsALoneBrokerIsNoSignOfIt) {
  Replica& stray = otherThan(first);
  group.cut(*first, stray);
  v1::Epoch lone;
  lone.set_number(first->node().replica().epoch() + 1);
  lone.set_id(7);
  stray.broker().replica().log().lead(lone);
  stray.broker().replica().log().follow();
  stray.poll();
  stray.stop();
  group.heal();
  stray.start();
  ASSERT_EQ(stray.node().replica().epoch(), lone.number());
  group.run(10s);
  ASSERT_TRUE(first->leads());
  EXPECT_EQ(send(*first, "b"), "");
}

TEST_F(RestoredEtcdTest, AnOldInSyncSetOfTheSameEpochElectsNobody) {
  Replica& behind = otherThan(first);
  group.cut(*first, behind);
  ASSERT_EQ(send(*first, "b"), "");
  group.run(1s);
  otherThan(first, &behind).kill();
  first->kill();
  group.restoreEtcd();
  group.run(20s);
  EXPECT_EQ(group.master(), nullptr);
  EXPECT_THAT(behind.describe().trouble(), HasSubstr("gone back to an old roster"));
}

TEST_F(RestoredEtcdTest, NoOneBidsWhileAReplicaWithALaterEpochIsUp) {
  first->kill();
  Replica& second = group.awaitMaster(1);
  ASSERT_EQ(send(second, "b"), "");
  Replica& third = otherThan(first, &second);
  second.kill();
  third.kill();
  third.wipe();
  group.restoreEtcd();
  group.run(3s);
  group.startAll();
  group.run(20s);
  EXPECT_EQ(group.master(), nullptr);
  EXPECT_THAT(first->describe().trouble(), HasSubstr("gone back to an old roster"));
  ASSERT_EQ(promote(second), "");
  EXPECT_THAT(group.awaitMaster(2).visible(), ElementsAre("a", "b"));
}

TEST(ReplacedMasterTest, ItLeadsOnlyOnAnAnswerOrAnOperatorsWord) {
  for (const std::optional<Role> role : {std::optional(Role::kAsyncMaster), {}}) {
    SimulatedGroup group(1, {Role::kAsyncMaster, Role::kSlave});
    Replica& master = group[0];
    master.options.role = role;
    group.startAll();
    ASSERT_EQ(send(group.awaitMaster(1), "a"), "");
    master.stop();
    master.reachesNameServer = false;
    master.start();
    ASSERT_EQ(&group.awaitMaster(1), &master) << "its slave has answered";

    master.stop();
    group.cut(master, group[1]);
    master.start();
    group.run(60s);
    EXPECT_FALSE(master.leads());
    EXPECT_THAT(master.describe().trouble(), HasSubstr("may have been replaced"));
    ASSERT_EQ(promote(master), "");
    group.run(10s);
    EXPECT_EQ(send(master, "b"), "");
  }
}

/// A master with this role, and its slaves.
class FixedGroup : public SimulatedGroup {
 public:
  explicit FixedGroup(std::optional<Role> role,
                      const std::vector<Role>& roles = {Role::kAsyncMaster, Role::kSlave})
      : SimulatedGroup(1, roles) {
    first().options.role = role;
    startAll();
    EXPECT_EQ(send(awaitMaster(size() - 1), "a"), "");
    run(1s);
  }
  Replica& first() { return (*this)[0]; }
  /// From the name server and from the first slave.
  void cutOff() {
    first().reachesNameServer = false;
    cut(first(), (*this)[1]);
  }
};

TEST(ReplacedMasterTest, WithNoRoleItAcknowledgesNothingOnceItIsCutOff) {
  FixedGroup group(std::nullopt);
  group.cutOff();
  const auto unanswered = group[0].begin(&broker::Broker::send, sendOf("b"));
  group.run(30s);
  EXPECT_TRUE(!*unanswered || (*unanswered)->has_error());
  EXPECT_THAT(send(group[0], "c"), HasSubstr("may have been replaced"));
  EXPECT_EQ(group[0].describe().min_in_sync(), 2);

  ASSERT_EQ(promote(group[1]), "");
  ASSERT_EQ(send(group[1], "d"), "");
  group.heal();
  EXPECT_EQ(&group.awaitMaster(1), &group[1]);
  EXPECT_TRUE(shows(group, group[0], {"a", "d"}));
}

TEST(ReplacedMasterTest, ItHasStoppedBeforeItsSuccessorServes) {
  for (const std::optional<Role> role :
       {std::optional(Role::kAsyncMaster), {Role::kSyncMaster}, {}}) {
    // The second slave stays with the master, and the name server is the last that it hears.
    FixedGroup group(role, {Role::kAsyncMaster, Role::kSlave, Role::kSlave});
    group[2].reachesNameServer = false;
    group.cut(group[0], group[1]);
    group.run(10s);
    ASSERT_EQ(send(group[0], "b"), "");
    group.cutOff();
    group.onPoll = [&](Replica&) {
      if (group[1].broker().replica().mode() != broker::ServingMode::kMaster) return;
      EXPECT_EQ(group[0].broker().replica().mode(), broker::ServingMode::kReplica);
    };
    ASSERT_EQ(promote(group[1], /*alone=*/true), "");
    EXPECT_EQ(send(group[1], "c"), "");
    EXPECT_THAT(send(group[0], "d"), HasSubstr("may have been replaced"));
    group.onPoll = [](Replica&) {};
  }
}

TEST(ReplacedMasterTest, ItGoesOnWithItsSlaveANameServerOrAnOperatorsWord) {
  for (const std::optional<Role> role : {std::optional(Role::kAsyncMaster), {}}) {
    FixedGroup group(role);
    const auto sendLater = [&] { return group.run(10s), send(group[0], "b"); };
    group[0].reachesNameServer = false;
    EXPECT_EQ(sendLater(), "");
    group[1].kill();
    EXPECT_THAT(sendLater(), HasSubstr("promote --force replica0:1"));
    ASSERT_EQ(promote(group[0]), "");
    EXPECT_EQ(sendLater(), "");
    group[0].reachesNameServer = true;
    EXPECT_EQ(sendLater(), "");
    group[0].reachesNameServer = false;
    EXPECT_THAT(sendLater(), HasSubstr("may have been replaced")) << "the word was for then";
    group[0].reachesNameServer = true;
    EXPECT_EQ(sendLater(), "");
  }
}

TEST(ReplacedMasterTest, ItNeverPausesForADeadSlaveWhileANameServerAnswers) {
  for (const std::optional<Role> role : {std::optional(Role::kAsyncMaster), {}}) {
    FixedGroup group(role);
    group[1].kill();
    group.onPoll = [](Replica& up) {
      EXPECT_EQ(up.broker().replica().mode(), broker::ServingMode::kMaster);
    };
    EXPECT_EQ(send(group[0], "b"), "");
    group.run(20s);
  }
}

TEST(ReplacedMasterTest, ItFindsItsSuccessorWithoutANameServer) {
  SimulatedGroup group(1, {Role::kAsyncMaster, Role::kSlave});
  group.startAll();
  ASSERT_EQ(send(group.awaitMaster(1), "a"), "");
  group[0].stop();
  group.run(1s);
  ASSERT_EQ(promote(group[1]), "");
  group.onPoll = [&](Replica&) { EXPECT_FALSE(group[0].leads()); };
  group[0].reachesNameServer = false;
  group[0].start();
  EXPECT_EQ(&group.awaitMaster(1), &group[1]);
}

TEST(ReplacedMasterTest, ItsLogShowsThatItHasHadSlavesWhenItsRosterIsGone) {
  SimulatedGroup group(1, {Role::kAsyncMaster, Role::kSlave});
  group[0].options.role.reset();
  group.startAll();
  group.awaitMaster(1).stop();
  ASSERT_TRUE(group[0].files().remove("/data/roster"));
  group[0].reachesNameServer = false;
  group[0].start();
  group.run(60s);
  EXPECT_FALSE(group[0].leads());
}

TEST(ReplacedMasterTest, OneThatNeverHadASlaveLeadsWithoutANameServer) {
  SimulatedGroup group(1, {Role::kAsyncMaster});
  group.startAll();
  ASSERT_EQ(send(group.awaitMaster(0), "a"), "");
  group[0].kill();
  group[0].reachesNameServer = false;
  group[0].start();
  EXPECT_EQ(send(group.awaitMaster(0), "b"), "");
  group.run(10s);
  EXPECT_EQ(send(group[0], "c"), "");
}

}  // namespace
}  // namespace gantry::testing
