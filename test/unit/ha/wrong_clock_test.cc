#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/broker/journal/journal.h"
#include "test/support/group/simulated_group.h"
#include "test/unit/ha/requests.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using broker::Broker;

/// The slaves start with a calendar that is this many days off, and one of them takes over.
class SlaveClockTest : public ::testing::TestWithParam<int> {};

TEST_P(SlaveClockTest, ANewMasterWithAWrongClockThatIsPutRightKeepsDelays) {
  SimulatedGroup group(1);
  group.startAll();
  SimulatedGroup::Replica& first = group.awaitMaster(2);
  v1::SendRequest request = sendOf("delayed");
  request.mutable_messages(0)->set_delay_ms(std::chrono::milliseconds(1h).count());
  ASSERT_FALSE(first.call(&Broker::send, request).has_error());
  for (std::size_t i = 0; i < group.size(); ++i) {
    if (&group[i] == &first) continue;
    group[i].stop();
    group[i].calendarLead = GetParam() * 24h;
    group[i].start();
    group.run(5s);
    ASSERT_EQ(&group.awaitMaster(2), &first);
  }
  group.skipCalendar(30min);
  group.run(1s);

  first.kill();
  SimulatedGroup::Replica& second = group.awaitMaster(1);
  ASSERT_FALSE(second.call(&Broker::send, sendOf("plain")).has_error());
  group.skipCalendar(9min);
  group.run(1s);
  EXPECT_THAT(second.visible(), ::testing::ElementsAre("plain"));

  for (std::size_t i = 0; i < group.size(); ++i) group[i].calendarLead = 0ms;
  group.run(1s);
  group.skipCalendar(19min);
  group.run(1s);
  EXPECT_THAT(second.visible(), ::testing::ElementsAre("plain"));
  group.skipCalendar(2min);
  group.run(1s);
  EXPECT_THAT(second.visible(), ::testing::ElementsAre("plain", "delayed"));
  EXPECT_NEAR(second.broker().lastRecordTimeMs(), group.trueTimeMs(), 1000);
}

INSTANTIATE_TEST_SUITE_P(, SlaveClockTest, ::testing::Values(30, -30));

/// A lone master that can write nothing for a while, and then goes on in the same epoch.
class StalledMasterTest : public ::testing::Test {
 protected:
  StalledMasterTest() {
    group_.startAll();
    group_.awaitMaster(0);
    v1::SendRequest request = sendOf("delayed");
    request.mutable_messages(0)->set_delay_ms(std::chrono::milliseconds(1h).count());
    EXPECT_FALSE(master_.call(&Broker::send, request).has_error());
  }

  void setCalendarInAStall(std::chrono::milliseconds lead) {
    master_.files().leaveRoom(0);
    v1::PutTopicRequest request;
    request.set_name("t");
    request.set_mode(v1::PUT_MODE_UPDATE);
    for (int i = 0; i < 1000 && master_.broker().replica().mode() == broker::ServingMode::kMaster;
         ++i) {
      request.mutable_settings()->set_dedup_window_ms(60'000 + i);
      master_.begin(&Broker::putTopic, request);
      group_.run(10ms);
    }
    ASSERT_EQ(master_.broker().replica().mode(), broker::ServingMode::kReplica);
    master_.calendarLead = lead;
    group_.run(2s);
    group_.skipCalendar(30min);
    group_.run(2s);
    master_.files().leaveRoom(std::nullopt);
    group_.run(2s);
  }

  void expectThatTheDelayKeepsItsLength() {
    group_.skipCalendar(28min);
    group_.run(2s);
    EXPECT_THAT(master_.visible(), ::testing::IsEmpty());
    group_.skipCalendar(2min);
    group_.run(2s);
    EXPECT_THAT(master_.visible(), ::testing::ElementsAre("delayed"));
  }

  SimulatedGroup group_{1, {ha::Role::kAsyncMaster}};
  SimulatedGroup::Replica& master_ = group_[0];
};

TEST_F(StalledMasterTest, ACalendarThatReturnsFromAStepBackIsNoDowntime) {
  master_.calendarLead = -30 * 24h;
  group_.run(2s);
  setCalendarInAStall(0ms);
  expectThatTheDelayKeepsItsLength();
}

TEST_F(StalledMasterTest, ACalendarThatGoesBackStretchesNoDelay) {
  setCalendarInAStall(-30 * 24h);
  expectThatTheDelayKeepsItsLength();
}

TEST(PausedSlaveTest, AMastersTimeThatHasWaitedOutThePauseIsNoStep) {
  SimulatedGroup group(1);
  group.startAll();
  SimulatedGroup::Replica& master = group.awaitMaster(2);
  ASSERT_FALSE(master.call(&Broker::send, sendOf("plain")).has_error());
  group.run(1s);
  SimulatedGroup::Replica& slave = &group[0] == &master ? group[1] : group[0];
  const std::int64_t sentMs = master.broker().nowMs();
  group.skipCalendar(30min);
  slave.broker().replica().compareClock(sentMs);
  EXPECT_EQ(slave.broker().nowMs(), group.trueTimeMs());
}

}  // namespace
}  // namespace gantry::testing
