// Replicas whose disks fill.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/broker/journal/journal.h"
#include "test/support/group/simulated_group.h"
#include "test/unit/ha/requests.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

class FullGroupTest : public ::testing::Test {
 protected:
  using Member = SimulatedGroup::Replica;

  FullGroupTest() {
    for (std::size_t i = 0; i < group_.size(); ++i) {
      broker::Options& options = group_[i].brokerOptions;
      options.diskReservedBytes = 1 << 20;
      options.segmentBytes = 128 << 10;
      options.checkpointBytes = 256 << 20;
      options.retention = 1h;
      group_[i].files().leaveRoom(3 << 20);
    }
    group_.startAll();
    master_ = &group_.awaitMaster(2);
    for (std::size_t i = 0; i < group_.size(); ++i) {
      if (&group_[i] != master_) slaves_.push_back(&group_[i]);
    }
  }

  /// Returns the text of the refusal, or nothing.
  std::string store() {
    v1::SendRequest request = sendOf("m");
    request.mutable_messages(0)->set_body(std::string(16 << 10, 'x'));
    return master_->call(&broker::Broker::send, request).error().message();
  }

  std::string storeUntilRefused() {
    for (int i = 0; i < 1000; ++i) {
      if (std::string refusal = store(); !refusal.empty()) return refusal;
    }
    return "";
  }

  void expectThatExpiryResumesSends() {
    group_.skipCalendar(3h);
    group_.run(10s);
    EXPECT_EQ(store(), "");
    EXPECT_EQ(&group_.awaitMaster(2), master_);
  }

  SimulatedGroup group_{1};
  Member* master_ = nullptr;
  std::vector<Member*> slaves_;
};

TEST_F(FullGroupTest, SlavesWithNoByteFreeTakeTheTrimsThatFreeThem) {
  EXPECT_THAT(storeUntilRefused(), HasSubstr("disk is full"));
  for (std::size_t i = 0; i < group_.size(); ++i) group_[i].files().leaveRoom(0);
  group_.run(2s);
  expectThatExpiryResumesSends();
}

TEST_F(FullGroupTest, AMasterKeepsWithinTheDiskOfASlaveThatItNeeds) {
  master_->files().leaveRoom(std::nullopt);
  EXPECT_THAT(storeUntilRefused(), HasSubstr("disk is full at its slave"));
  expectThatExpiryResumesSends();
}

TEST_F(FullGroupTest, AMasterGoesOnWithoutAFullSlaveThatItDoesNotNeed) {
  slaves_[0]->files().leaveRoom(0);
  for (int i = 0; i < 40; ++i) ASSERT_EQ(store(), "");
  EXPECT_EQ(&group_.awaitMaster(1), master_);
  slaves_[0]->kill();
  slaves_[0]->start();
  group_.run(2s);
  slaves_[0]->files().leaveRoom(3 << 20);
  EXPECT_EQ(&group_.awaitMaster(2), master_);
}

TEST_F(FullGroupTest, ASlaveWithNoReserveWaitsForRoomToStartAfresh) {
  ASSERT_TRUE(slaves_[0]->files().remove("/data/reserve"));
  slaves_[0]->files().leaveRoom(0);
  for (int i = 0; i < 40; ++i) ASSERT_EQ(store(), "");
  group_.skipCalendar(3h);
  group_.run(10s);
  EXPECT_THAT(slaves_[0]->describe().trouble(), HasSubstr("disk is full"));
  slaves_[0]->files().leaveRoom(std::nullopt);
  EXPECT_EQ(&group_.awaitMaster(2), master_);
}

TEST_F(FullGroupTest, AnAsyncFlushReplicaWithNoByteFreeStopsAndStartsUnderItsId) {
  Member& slave = *slaves_[0];
  slave.brokerOptions.flushMode = broker::FlushMode::kAsync;
  slave.stop();
  slave.start();
  group_.awaitMaster(2);
  const std::uint64_t id = slave.node().replica().id();
  for (const auto end : {&Member::kill, &Member::stop}) {
    (slave.*end)();
    static_cast<void>(slave.files().remove("/data/reserve"));
    slave.files().leaveRoom(0);
    slave.start();
    ASSERT_TRUE(slave.up());
    EXPECT_EQ(slave.node().replica().id(), id);
  }
}

TEST(FullMasterTest, WithNoReserveItRefusesCallsAndStopsAndResumes) {
  SimulatedGroup group(1, {ha::Role::kAsyncMaster});
  group.startAll();
  SimulatedGroup::Replica& master = group.awaitMaster(0);
  const auto store = [&](const std::string& id) {
    return master.call(&broker::Broker::send, sendOf(id)).error().message();
  };
  const auto fillDisk = [&] {
    master.files().leaveRoom(0);
    v1::PutTopicRequest request;
    request.set_name("t");
    request.set_mode(v1::PUT_MODE_UPDATE);
    // More than the log has set aside.
    for (int i = 0; i < 1000 && master.broker().replica().mode() == broker::ServingMode::kMaster;
         ++i) {
      request.mutable_settings()->set_dedup_window_ms(60'000 + i);
      master.begin(&broker::Broker::putTopic, request);
      group.run(10ms);
    }
  };
  ASSERT_EQ(store("a"), "");
  fillDisk();
  EXPECT_THAT(store("refused"), HasSubstr("its reserve is used up"));
  master.files().leaveRoom(std::nullopt);
  group.run(1s);
  EXPECT_EQ(store("b"), "");

  fillDisk();
  master.stop();
  master.files().leaveRoom(std::nullopt);
  master.start();
  group.awaitMaster(0);
  EXPECT_TRUE(group.runUntil([&] {
    return master.visible() == std::vector<std::string>{"a", "b"};
  }));
}

}  // namespace
}  // namespace gantry::testing
