// A replica's log loses its end, mostly without a trace of that.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/broker/journal/journal.h"
#include "server/broker/journal/replicated_log.h"
#include "server/store/extent.h"
#include "server/store/log_format.h"
#include "server/store/segment_set.h"
#include "test/support/group/simulated_group.h"
#include "test/unit/ha/requests.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ha::Role;
using Replica = SimulatedGroup::Replica;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CrashedGroup : public SimulatedGroup {
 public:
  using SimulatedGroup::SimulatedGroup;

  /// All are killed just after "b" is acknowledged, before any later record vouches for it.
  void crash() {
    startAll();
    former = &awaitMaster(size() - 1);
    EXPECT_EQ(send(*former, "a"), "");
    firstEnd_ = former->broker().journal().log().end();
    run(1s);
    from_ = former->broker().journal().log().end();
    EXPECT_EQ(send(*former, "b"), "");
    end_ = former->broker().journal().log().end();
    runUntil([&] { return slave().broker().replica().log().flushed() >= end_; });
    for (std::size_t i = 0; i < size(); ++i) (*this)[i].kill();
  }
  /// Unless it `leavesTrace`, the extent goes too, as it may in a power cut.
  void zeroLastRecord(Replica& replica, bool leavesTrace = false) const {
    ASSERT_TRUE(leavesTrace || replica.files().remove(store::extentPath("/data")));
    const auto file = replica.files().open(replica.logDirectory() / store::segmentName({}),
                                           store::FileSystem::OpenMode::kExisting);
    ASSERT_TRUE((*file)->writeAt(store::filePosition({}, from_), std::string(end_ - from_, '\0')));
  }
  /// Flips a bit of "b" or of "a", so that the log does not open.
  void damage(Replica& replica, bool lastRecord) const {
    replica.flipBit(store::segmentName({}),
                    store::filePosition({}, lastRecord ? end_ : firstEnd_) - 1);
    if (!lastRecord) replica.deleteViews();
  }
  Replica& slave() { return (*this)[former == &(*this)[0] ? 1 : 0]; }
  void expectNothingLost() {
    EXPECT_EQ(send(awaitMaster(size() - 1), "c"), "");
    for (std::size_t i = 0; i < size(); ++i) EXPECT_TRUE(shows(*this, (*this)[i], {"a", "b", "c"}));
  }

  Replica* former = nullptr;

 private:
  store::LogOffset firstEnd_{};
  store::LogOffset from_{};
  store::LogOffset end_{};
};

TEST(LostTailTest, TheLongestInSyncLogIsElected) {
  for (std::uint64_t seed = 1; seed <= 6; ++seed) {
    SCOPED_TRACE(seed);
    CrashedGroup group(seed, {}, 2 + seed % 2);
    group.crash();
    group.zeroLastRecord(*group.former);
    group.run(3s);
    group.former->start();
    group.run(20s);
    EXPECT_EQ(group.master(), nullptr);
    EXPECT_THAT(group.former->describe().trouble(), HasSubstr("may have lost the end of its log"));
    group.startAll();
    group.expectNothingLost();
  }
}

TEST(LostTailTest, AReplicaThatHasTakenAnothersAddressStillWaitsForIt) {
  CrashedGroup group(1, {}, 2);
  group.crash();
  group.zeroLastRecord(*group.former);
  group.run(3s);
  group[0].address.swap(group[1].address);
  group.former->start();
  group.run(20s);
  EXPECT_EQ(group.master(), nullptr);
  group.startAll();
  group.expectNothingLost();
}

TEST(LostTailTest, AFixedMasterKnowsItsSlaveAtANewAddress) {
  CrashedGroup group(1, {Role::kSyncMaster, Role::kSlave});
  group.crash();
  group.zeroLastRecord(group[0]);
  group[1].address = "elsewhere:1";
  group.startAll();
  group.expectNothingLost();
}

TEST(LostTailTest, TwoOfThreeWaitAMomentForTheThird) {
  CrashedGroup group(1);
  group.crash();
  group.run(3s);
  for (Replica* replica : {group.former, &group.slave()}) {
    group.zeroLastRecord(*replica);
    replica->start();
  }
  group.run(1s);
  group.startAll();
  group.expectNothingLost();
}

TEST(LostTailTest, AReplicaThatKeptRunningTakesOverAsSoonAsTheLeaseEnds) {
  SimulatedGroup group(1);
  group.startAll();
  Replica& first = group.awaitMaster(2);
  group.run(1s);
  first.kill();
  const std::int64_t killedMs = group.steadyMs();
  ASSERT_TRUE(group.runUntil([&] { return group.master() != nullptr; }));
  EXPECT_LT(group.steadyMs() - killedMs, 2300);
}

TEST(LostTailTest, UnderAsyncFlushAllAreComparedAndNoOperatorIsNeeded) {
  CrashedGroup group(1);
  for (std::size_t i = 0; i < 3; ++i) group[i].brokerOptions.flushMode = broker::FlushMode::kAsync;
  group.crash();
  for (Replica* replica : {group.former, &group.slave()}) {
    group.zeroLastRecord(*replica);
    replica->start();
    replica->stop();  // A clean stop does not make up for the unclean one.
    replica->start();
  }
  group.run(20s);
  EXPECT_EQ(group.master(), nullptr);
  group.startAll();
  group.expectNothingLost();
}

TEST(LostTailTest, UnderAsyncFlushAMasterThatLosesPowerMakesWay) {
  SimulatedGroup group(1);
  for (std::size_t i = 0; i < 3; ++i) group[i].brokerOptions.flushMode = broker::FlushMode::kAsync;
  group.startAll();
  Replica& first = group.awaitMaster(2);
  ASSERT_EQ(send(first, "a"), "");
  first.cutPower();
  first.start();
  EXPECT_NE(&group.awaitMaster(2), &first);
  EXPECT_TRUE(shows(group, first, {"a"}));
}

TEST(LostTailTest, AFixedMasterCopiesBackWhatItHasLost) {
  for (const std::optional<Role> role :
       {std::optional(Role::kSyncMaster), {Role::kAsyncMaster}, {}}) {
    CrashedGroup group(1, {Role::kSyncMaster, Role::kSlave, Role::kSlave});
    group[0].options.role = role;
    group.crash();
    group.zeroLastRecord(group[0]);
    group.startAll();
    group.expectNothingLost();
    EXPECT_TRUE(group[0].leads());
  }
}

TEST(LostTailTest, AMasterThatKnowsOfItsLossGetsItBackOrMakesWay) {
  for (const std::vector<Role>& roles : {std::vector<Role>(), {Role::kSyncMaster, Role::kSlave}}) {
    CrashedGroup group(1, roles, 2);
    group.crash();
    group.zeroLastRecord(*group.former, /*leavesTrace=*/true);
    group.former->start();
    group.run(20s);
    EXPECT_EQ(group.master(), nullptr);
    group.slave().start();
    group.expectNothingLost();
  }
}

TEST(LostTailTest, AMasterThatKnowsOfItsLossDoesNotLeadOnASlaveWithNoLog) {
  CrashedGroup group(1, {Role::kSyncMaster, Role::kSlave});
  group.crash();
  group.zeroLastRecord(group[0], /*leavesTrace=*/true);
  group[1].wipe();
  for (int starts = 0; starts < 2; ++starts) {
    group[0].cutPower();
    group.startAll();
    group.run(20s);
    ASSERT_EQ(group.master(), nullptr);
    EXPECT_THAT(group[0].describe().trouble(), HasSubstr("has lost log offsets"));
  }
  ASSERT_EQ(promote(group[0]), "");
  EXPECT_THAT(group.awaitMaster(1).visible(), ElementsAre("a"));
  group[1].stop();
  group[0].stop();
  group[0].start();
  EXPECT_EQ(&group.awaitMaster(0), &group[0]) << "the loss has been accepted";
}

TEST(LostTailTest, AMasterThatKnowsOfItsLossGetsItBackOnceItsSlaveIsPutRight) {
  CrashedGroup group(1, {Role::kSyncMaster, Role::kSlave});
  group.crash();
  group.zeroLastRecord(group[0], /*leavesTrace=*/true);
  group.damage(group[1], /*lastRecord=*/false);
  group.startAll();
  group.run(20s);
  ASSERT_EQ(group.master(), nullptr);
  group[1].kill();
  group.damage(group[1], /*lastRecord=*/false);
  group[1].start();
  group.expectNothingLost();
}

TEST(LostTailTest, ADamagedSlaveKeepsWhatAMasterThatLedUncheckedHasLost) {
  for (const bool lastRecord : {false, true}) {
    SCOPED_TRACE(lastRecord);
    CrashedGroup group(1, {Role::kSyncMaster, Role::kSlave});
    group.crash();
    group.zeroLastRecord(group[0]);
    group.damage(group[1], lastRecord);
    group.startAll();
    group.run(20s);
    ASSERT_TRUE(group[0].leads());
    EXPECT_TRUE(group[1].describe().diverged());
    EXPECT_FALSE(group[1].files().list("/data/damaged"));
    group[1].call(&ha::Node::rejoin, {});
    EXPECT_THAT(group.awaitMaster(1).visible(), ElementsAre("a"));
  }
}

TEST(LostTailTest, ADamagedSlaveThatHasFollowedAnUncheckedMasterHeals) {
  CrashedGroup group(1, {Role::kSyncMaster, Role::kSlave});
  group.crash();
  group[0].start();
  ASSERT_EQ(promote(group[0]), "");
  group[1].start();
  ASSERT_EQ(send(group.awaitMaster(1), "c"), "");
  group[1].kill();
  group.damage(group[1], /*lastRecord=*/false);
  group[1].start();
  EXPECT_TRUE(shows(group, group[1], {"a", "b", "c"}));
  EXPECT_TRUE(group[1].files().list("/data/damaged"));
}

TEST(LostTailTest, AMasterThatKnowsOfALossWhichNoSlaveWasSureToHaveRefusesToStart) {
  CrashedGroup group(1, {Role::kAsyncMaster, Role::kSlave});
  group.crash();
  group.zeroLastRecord(group[0], /*leavesTrace=*/true);
  EXPECT_ANY_THROW(group[0].start());
}

TEST(LostTailTest, AFixedMasterWaitsForItsSlaveAfterAnUncleanStop) {
  for (const std::optional<Role> role : {std::optional(Role::kSyncMaster), {}}) {
    CrashedGroup group(1, {Role::kSyncMaster, Role::kSlave});
    group[0].options.role = role;
    group.crash();
    group.zeroLastRecord(group[0]);
    group[0].start();
    group[0].stop();
    group[0].start();
    group.run(60s);
    EXPECT_FALSE(group[0].leads());
    EXPECT_THAT(group[0].describe().trouble(), HasSubstr("Bring back its slave at \"replica1:1\""));
    group[1].start();
    group.expectNothingLost();
  }
}

TEST(LostTailTest, AFixedMasterCopiesBackANewestSegmentWithAnEpochInIt) {
  SimulatedGroup group(1, {Role::kSyncMaster, Role::kSlave});
  group.startAll();
  std::vector<std::string> sent;
  const auto segments = [&] { return *store::listSegments(group[0].files(), "/data/commitlog"); };
  while (segments().size() < 2) {
    ASSERT_EQ(send(group.awaitMaster(1), sent.emplace_back(std::to_string(sent.size()))), "");
  }
  group[0].kill();
  group[0].start();
  ASSERT_EQ(send(group.awaitMaster(1), sent.emplace_back("last")), "");
  group[0].kill();
  ASSERT_TRUE(group[0].files().remove("/data/commitlog/" + store::segmentName(segments().back())));
  group[0].deleteViews();
  group[0].start();
  EXPECT_EQ(&group.awaitMaster(1), &group[0]);
  EXPECT_TRUE(shows(group, group[0], sent));
}

TEST(LostTailTest, ASlaveKeepsWhatAMasterThatLedUncheckedHasLost) {
  for (const std::vector<Role>& roles : {std::vector<Role>(), {Role::kSyncMaster, Role::kSlave}}) {
    CrashedGroup group(1, roles, 2);
    group.crash();
    group.zeroLastRecord(*group.former);
    group.former->start();
    group.run(5s);
    ASSERT_EQ(promote(*group.former), "");
    const store::LogOffset end = group.former->broker().journal().log().end();
    group.slave().start();
    group.run(10s);
    EXPECT_TRUE(group.slave().describe().diverged());
    EXPECT_GT(group.slave().broker().journal().log().end(), end);
  }
}

TEST(LostTailTest, AFixedMasterLeadsAloneAfterACleanStopOrIfNoSlaveWasInSync) {
  SimulatedGroup group(1, {Role::kSyncMaster, Role::kSlave});
  group[0].options.role.reset();
  group.startAll();
  group.awaitMaster(1).stop();
  group[1].kill();
  group[0].start();
  EXPECT_EQ(send(group.awaitMaster(0), "a"), "");
  group[0].cutPower();
  group[0].start();
  EXPECT_THAT(group.awaitMaster(0).visible(), ElementsAre("a"));
}

}  // namespace
}  // namespace gantry::testing
