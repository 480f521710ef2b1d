#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/broker/journal/journal.h"
#include "server/store/log_format.h"
#include "server/store/segment_set.h"
#include "test/support/group/simulated_group.h"
#include "test/unit/ha/requests.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using broker::Broker;
using ha::Node;
using ha::Role;
using Replica = SimulatedGroup::Replica;
using ::testing::HasSubstr;

const std::string kFirstSegment = store::segmentName({});
const store::Path kAside = "/data/damaged/1/commitlog";

class Group : public SimulatedGroup {
 public:
  explicit Group(std::uint64_t seed, const std::vector<Role>& roles = {})
      : SimulatedGroup(seed, roles) {
    startAll();
    awaitMaster(size() - 1);
    send(40);
    run(2s);
  }

  void send(int count) {
    while (count-- > 0) {
      sent.push_back(std::to_string(sent.size()));
      EXPECT_EQ(master()->call(&Broker::send, sendOf(sent.back())).error().message(), "");
    }
  }
  Replica& slave() { return (*this)[(*this)[0].leads() ? 1 : 0]; }

  /// Recovery meets it.
  static void spoil(Replica& replica) {
    replica.kill();
    replica.flipBit(kFirstSegment, 2000);
    replica.deleteViews();
  }
  static bool hasSetAside(Replica& replica) { return replica.files().list("/data/damaged").ok(); }

  void expectHealed(Replica& replica) {
    ASSERT_TRUE(runUntil([&] { return hasSetAside(replica); })) << replica.describe().trouble();
    awaitMaster(size() - 1);
    send(1);
    EXPECT_TRUE(runUntil([&] { return replica.visible() == sent; }));
    EXPECT_EQ(replica.describe().trouble(), "");
  }

  std::vector<std::string> sent;
};

TEST(HealingTest, ASlaveWithDamageAnywhereHealsUnderANewId) {
  for (std::uint64_t position = 0; position < 4096 && !HasFailure(); position += 41) {
    SCOPED_TRACE(position);
    Group group(position);
    Replica& slave = group.slave();
    const std::uint64_t id = slave.node().replica().id();
    slave.kill();
    slave.flipBit(kFirstSegment, position);
    if (position % 2 == 0) slave.deleteViews();  // Otherwise it is the scrub that finds it.
    slave.start();
    group.expectHealed(slave);
    EXPECT_NE(slave.node().replica().id(), id);
    EXPECT_THAT(*slave.files().list(kAside), ::testing::Contains(kFirstSegment));
  }
}

void deleteSegment(Replica& replica, int which) {
  const auto starts = *store::listSegments(replica.files(), replica.logDirectory());
  ASSERT_GE(starts.size(), 3);
  const store::LogOffset start = which < 0 ? starts.back() : starts.at(which);
  ASSERT_TRUE(replica.files().remove(replica.logDirectory() / store::segmentName(start)));
}

TEST(HealingTest, AReplicaThatLosesAnySegmentHealsWhetherItRunsOrNot) {
  for (const int which : {0, 1, -1}) {
    for (const std::string victim : {"stopped slave", "killed slave", "slave", "master"}) {
      SCOPED_TRACE(victim + " " + std::to_string(which));
      Group group(1);
      group.send(80);
      Replica& replica = victim == "master" ? *group.master() : group.slave();
      if (victim == "stopped slave") replica.stop();
      if (victim == "killed slave") replica.kill();
      deleteSegment(replica, which);
      if (!replica.up()) replica.start();
      group.expectHealed(replica);
    }
  }
}

TEST(HealingTest, ASlaveWhoseSegmentVanishesIsNotElected) {
  Group group(1);
  group.send(80);
  Replica& slave = group.slave();
  for (std::size_t i = 0; i < group.size(); ++i) group[i].frozen = &group[i] != &slave;
  deleteSegment(slave, 0);
  group.run(30s);
  EXPECT_FALSE(slave.leads());
  for (std::size_t i = 0; i < group.size(); ++i) group[i].frozen = false;
  group.expectHealed(slave);
}

TEST(HealingTest, ASlaveWithAnEmptiedLogCopiesItsMasters) {
  Group group(1);
  Replica& slave = group.slave();
  slave.stop();
  const std::vector<std::string> names = *slave.files().list(slave.logDirectory());
  for (const std::string& name : names)
    ASSERT_TRUE(slave.files().remove(slave.logDirectory() / name));
  slave.start();
  EXPECT_THAT(slave.describe().trouble(), HasSubstr("all segments are missing"));
  group.awaitMaster(2);
  EXPECT_TRUE(group.runUntil([&] { return slave.visible() == group.sent; }));
}

TEST(HealingTest, DamagedViewsAreRebuiltWithoutARestart) {
  for (const std::vector<Role>& roles :
       {std::vector<Role>(), {Role::kSyncMaster, Role::kSlave}, {Role::kAsyncMaster}}) {
    Group group(1, roles);
    group.send(80);
    for (std::size_t i = 0; i < group.size(); ++i) {
      Replica& replica = group[i];
      replica.damageViews(/*sparesCheckpoint=*/i % 2 == 0);
      EXPECT_TRUE(group.runUntil([&] { return !replica.up() || replica.visible() == group.sent; }));
      ASSERT_TRUE(replica.up());
      group.awaitMaster(group.size() - 1);
      group.send(1);
      EXPECT_FALSE(Group::hasSetAside(replica));
    }
  }
}

TEST(HealingTest, ALogIsNotSetAsideUntilThereIsRoomForTheCopy) {
  Group group(1);
  Replica& slave = group.slave();
  Group::spoil(slave);
  group.send(100);
  slave.files().setFreeBytes(1000);
  slave.start();
  group.run(30s);
  EXPECT_FALSE(Group::hasSetAside(slave));
  EXPECT_THAT(slave.describe().trouble(), HasSubstr("the disk has 1000 free"));
  slave.files().setFreeBytes(std::uint64_t{1} << 40);
  group.expectHealed(slave);
}

TEST(HealingTest, ADamagedLogGivesWayToADiskThatRunsShort) {
  Group group(1);
  Replica& slave = group.slave();
  Group::spoil(slave);
  slave.brokerOptions.diskReservedBytes = 1 << 20;
  slave.start();
  group.expectHealed(slave);
  group.run(5s);
  EXPECT_FALSE(store::listSegments(slave.files(), kAside)->empty());
  slave.files().setFreeBytes(1 << 20);
  EXPECT_TRUE(group.runUntil([&] { return store::listSegments(slave.files(), kAside)->empty(); }));
}

TEST(HealingTest, ASlaveThatHasLostItsEpochsHeals) {
  SimulatedGroup group(1);
  for (std::size_t i = 0; i < group.size(); ++i) group[i].brokerOptions.segmentBytes = 1 << 20;
  group.startAll();
  Replica& master = group.awaitMaster(2);
  for (const char* id : {"a", "b"}) master.call(&Broker::send, sendOf(id));
  group.run(2s);
  Replica& slave = group[group[0].leads() ? 1 : 0];
  slave.kill();
  for (std::uint64_t position = 0; position < 100; ++position)
    slave.flipBit(kFirstSegment, position);
  slave.start();
  EXPECT_TRUE(group.runUntil([&] { return slave.visible().size() == 2; }));
}

TEST(HealingTest, AMasterThatMeetsDamageHandsOverAndHeals) {
  for (const std::vector<Role>& roles : {std::vector<Role>(),
                                         {Role::kSyncMaster, Role::kSlave},
                                         {Role::kAsyncMaster, Role::kSlave}}) {
    Group group(1, roles);
    Replica& master = *group.master();
    const broker::Topic& topic = *master.broker().journal().state().topic("t");
    const store::Location read = topic.queues[0].read(0, 1).at(0).location();
    master.flipBit(kFirstSegment, store::filePosition({}, read.end()) - 1);
    master.visible();
    group.expectHealed(master);
    EXPECT_FALSE(master.leads());
    EXPECT_EQ(group.master()->visible(), group.sent);
  }
}

TEST(HealingTest, AMasterShipsNoDamageAndHealsFromItsOtherSlave) {
  Group group(1);
  Replica& master = *group.master();
  Replica& empty = group.slave();
  master.flipBit(kFirstSegment, 2000);
  empty.kill();
  empty.wipe();
  empty.start();
  group.expectHealed(master);
  EXPECT_TRUE(group.runUntil([&] { return empty.visible() == group.sent; }));
}

TEST(HealingTest, AMasterWithNoSlaveInSyncServesOnAndKeepsItsLog) {
  Group group(1, {Role::kAsyncMaster, Role::kSlave});
  group[1].kill();
  group[0].flipBit(kFirstSegment, 2000);
  group[0].visible();
  group.run(60s);
  group.send(1);
  EXPECT_THAT(group[0].describe().trouble(), HasSubstr("is damaged at log offset"));
  EXPECT_FALSE(Group::hasSetAside(group[0]));
  group[1].start();
  group.expectHealed(group[0]);
}

TEST(HealingTest, WithoutAMasterItLeavesItsLogAloneAndNeverLeads) {
  Group group(1);
  for (std::size_t i = 0; i < group.size(); ++i) Group::spoil(group[i]);
  const int steps = group[0].files().steps();
  group.wipeEtcd();
  group.startAll();
  group.run(30s);
  EXPECT_EQ(group.master(), nullptr);
  EXPECT_THAT(group[0].call(&Node::promote, {}).error().message(),
              HasSubstr("gantry store repair"));
  EXPECT_EQ(group[0].call(&Broker::query, {}).error().code(), v1::CODE_UNAVAILABLE);
  group[0].stop();
  EXPECT_EQ(group[0].files().steps(), steps);
}

TEST(HealingTest, ALogThatIsPutRightKeepsItsIdAndHealsTheOthers) {
  Group group(1);
  for (std::size_t i = 0; i < group.size(); ++i) Group::spoil(group[i]);
  group.startAll();
  group.run(10s);
  Group::spoil(group[0]);  // The bit flips back.
  group[0].start();
  group.expectHealed(group[1]);
  EXPECT_TRUE(group[0].leads());
}

TEST(HealingTest, TheLastHolderOfCommittedRecordsWaitsForAnOperator) {
  Group group(1, {Role::kAsyncMaster, Role::kSlave});
  group[1].kill();
  group.send(1);
  Group::spoil(group[0]);
  group[0].start();
  EXPECT_FALSE(group[0].up());  // As a master it refuses to start.

  group[1].start();
  ASSERT_EQ(group[1].call(&Node::promote, {}).error().message(), "");
  group[0].options.role = Role::kSlave;
  group[0].start();
  group.run(30s);
  EXPECT_TRUE(group[0].describe().diverged());
  EXPECT_FALSE(Group::hasSetAside(group[0]));
  group[0].call(&Node::rejoin, {});
  group.sent.pop_back();
  group.expectHealed(group[0]);
}

TEST(HealingTest, ADamagedSlaveKeepsAMasterThatHasLostItsDiskFromStartingAfresh) {
  Group group(1, {Role::kSyncMaster, Role::kSlave});
  Group::spoil(group[1]);
  group[0].kill();
  group[0].wipe();
  group[1].start();
  group[0].start();
  group.run(30s);
  EXPECT_EQ(group.master(), nullptr);
  EXPECT_FALSE(Group::hasSetAside(group[1]));
}

TEST(HealingTest, AFormerMasterDoesNotLeadWithAnUnfinishedCopy) {
  Group group(1, {Role::kAsyncMaster, Role::kSlave});
  group[0].flipBit(kFirstSegment, 2000);
  group[0].visible();
  ASSERT_TRUE(group.runUntil([&] { return Group::hasSetAside(group[0]); }));
  for (const std::size_t i : {0, 1}) group[i].kill();
  group[0].start();
  group.run(30s);
  EXPECT_FALSE(group[0].leads());
  group[1].start();
  group.expectHealed(group[0]);
}

TEST(HealingTest, APowerCutAtAnyStepLosesNoSegmentAndHealingGoesOn) {
  for (int step = 0; step < 60 && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    Group group(step);
    Replica& slave = group.slave();
    Group::spoil(slave);
    const std::vector<std::string> segments = *slave.files().list(slave.logDirectory());
    slave.files().failFrom(slave.files().steps() + step);
    slave.start();
    group.run(3s);
    slave.cutPower();
    for (const std::string& name : segments) {
      const auto has = [&](const store::Path& directory) {
        return slave.files().open(directory / name, store::FileSystem::OpenMode::kExisting).ok();
      };
      EXPECT_TRUE(has(slave.logDirectory()) || has(kAside)) << name;
    }
    slave.start();
    group.expectHealed(slave);
  }
}

}  // namespace
}  // namespace gantry::testing
