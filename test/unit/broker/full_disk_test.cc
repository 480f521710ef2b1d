// A disk of a fixed size that fills, and frees itself.

#include "server/broker/journal/journal.h"
#include "test/unit/broker/operator_log.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class FillingDiskTest : public ::testing::Test {
 protected:
  static constexpr std::uint64_t kKept = 1 << 20;
  static constexpr std::uint64_t kReserve = kKept / 4;
  static constexpr std::size_t kBody = 16 << 10;

  FillingDiskTest() {
    sim_.options.diskReservedBytes = kKept;
    sim_.options.segmentBytes = 128 << 10;
    sim_.options.retention = 1h;
  }

  void start() {
    sim_.files.leaveRoom(4 << 20);
    ASSERT_TRUE(sim_.start());
    sim_.createTopic(1);
  }

  /// On both clocks.
  void pass(Milliseconds time) {
    sim_.skip(time);
    sim_.advanceSteady(time);
  }

  /// Lets retention take several turns.
  void age() {
    for (int hour = 0; hour < 3; ++hour) {
      pass(1h);
      for (int second = 0; second < 40; ++second) pass(1s);
    }
  }

  /// As another program would.
  void leave(std::uint64_t bytes) {
    sim_.files.leaveRoom(bytes);
    pass(1s);
  }

  /// Returns the text of the refusal, or nothing.
  std::string send(std::optional<Milliseconds> delay = std::nullopt) {
    v1::Message made = message(std::to_string(sent_));
    made.set_body(std::string(kBody, 'x'));
    if (delay) made.set_delay_ms(delay->count());
    std::string refusal = sim_.call(&Broker::send, sendRequest({made})).error().message();
    if (refusal.empty()) ++sent_;
    return refusal;
  }

  void fill(std::optional<Milliseconds> delay = std::nullopt) {
    while (send(delay).empty()) sim_.advanceSteady(100ms);
    ASSERT_THAT(send(delay), HasSubstr("disk is full"));
  }

  /// Settles all that the group is given now, and returns the ids.
  std::vector<std::string> settleAll(v1::Outcome outcome, const std::string& group = "g") {
    const std::vector<Got> all = sim_.receive(membership(group), 1min);
    for (const Got& got : all) EXPECT_EQ(sim_.settle(group, got, outcome), v1::CODE_UNSPECIFIED);
    return idsOf(all);
  }

  broker::Journal& journal() { return sim_.broker().journal(); }
  std::uint64_t freeBytes() { return *sim_.files.freeBytes("/data"); }

  OperatorLog log_;
  SimulatedBroker sim_;
  std::size_t sent_ = 0;
};

TEST_F(FillingDiskTest, FailedMessagesThatDoNotFitStayUnfinishedAndComeAgain) {
  start();
  fill();
  ASSERT_THAT(settleAll(v1::OUTCOME_FAIL), SizeIs(sent_));
  pass(1min);
  ASSERT_THAT(settleAll(v1::OUTCOME_DEAD_LETTER), SizeIs(sent_));
  pass(1s);
  EXPECT_GE(freeBytes(), kKept / 2);
  EXPECT_THAT(OperatorLog::warnings(), HasSubstr("failed messages stay where they are"));

  sim_.kill();
  ASSERT_TRUE(sim_.start());
  pass(2min);
  EXPECT_EQ(settleAll(v1::OUTCOME_ACK).size() + sim_.storedIds("%DLQ%g").size(), sent_);
  age();
  EXPECT_EQ(send(), "");
  EXPECT_EQ(journal().space().shortage(), 0);
}

TEST_F(FillingDiskTest, AListenerThatAlwaysFailsSlowsDownAndLeavesTheReserveToOthers) {
  start();
  sim_.send({message("poison", "key")});
  leave(0);
  SimulatedBroker::Stream failing(sim_, membership("failing", "m", v1::ORDER_KEY), 1);
  std::size_t deliveries = 0;
  for (int second = 0; second < 3600; ++second) {
    for (const Got& got : failing.take()) {
      ++deliveries;
      failing.settle(got, v1::OUTCOME_FAIL);
    }
    failing.setCredit(1);  // A sign of life.
    pass(1s);
  }
  EXPECT_GT(deliveries, 5);
  EXPECT_LT(deliveries, 20);
  EXPECT_THAT(settleAll(v1::OUTCOME_ACK), ElementsAre("poison"));

  leave(4 << 20);
  pass(1s);
  EXPECT_THAT(failing.take(), SizeIs(1));
}

TEST_F(FillingDiskTest, OnlyTheFirstCheckOfATransactionDrawsOnTheReserve) {
  start();
  v1::SendRequest request = sendRequest({message("half")});
  request.mutable_transaction()->set_producer_group("p");
  const v1::Receipt half = sim_.call(&Broker::send, request).receipts(0);
  std::size_t checks = 0;
  const broker::Enlistment checker = sim_.broker().enlist(
      {.group = "p", .ready = [] { return true; }, .ask = [&](const v1::Check&) { ++checks; }});
  leave(0);
  for (int minute = 0; minute < 30; ++minute) pass(1min);
  EXPECT_EQ(checks, 1);
  leave(4 << 20);
  pass(1min);
  EXPECT_GT(checks, 1);
  EXPECT_EQ(sim_.decide(half, v1::DECISION_COMMIT), v1::CODE_UNSPECIFIED);
}

TEST_F(FillingDiskTest, APoisonMessageThatKeepsTheOldestSegmentBecomesADeadLetter) {
  start();
  fill();
  const std::vector<Got> all = sim_.receive(membership("g"), 12h);
  leave(0);
  for (std::size_t i = 1; i < all.size(); ++i) sim_.settle("g", all[i], v1::OUTCOME_ACK);
  age();
  ASSERT_THAT(send(), HasSubstr(R"(group "g")"));
  sim_.settle("g", all[0], v1::OUTCOME_DEAD_LETTER);
  age();
  EXPECT_EQ(send(), "");
  EXPECT_THAT(sim_.storedIds("%DLQ%g"), ElementsAre("0"));
}

TEST_F(FillingDiskTest, DueTimersAndRetentionDoNotWaitForEachOther) {
  sim_.options.diskReservedBytes = 64 << 20;  // The reserve is 16 MiB.
  sim_.options.segmentBytes = 1 << 30;
  ASSERT_TRUE(sim_.start());
  v1::Message large = message("large");
  large.set_body(std::string(1 << 20, 'x'));
  v1::Message timer = large;
  timer.set_id("timer");
  timer.set_delay_ms(60'000);
  for (int i = 0; i < 6; ++i) sim_.send({timer});
  for (int i = 0; i < 50; ++i) sim_.send({large});
  pass(30s);
  sim_.files.leaveRoom(0);
  pass(1min);
  ASSERT_EQ(journal().state().holds().total(record::Hold::TIMER), 6);
  pass(1h);
  for (int second = 0; second < 3; ++second) pass(1s);
  EXPECT_THAT(sim_.storedIds(), AllOf(SizeIs(6), Each("timer")));
}

TEST_F(FillingDiskTest, SendsLeaveRoomToCarryABurstOfDeadLettersForward) {
  sim_.options.segmentBytes = 1 << 30;
  sim_.files.leaveRoom(6 << 20);
  ASSERT_TRUE(sim_.start());
  sim_.createTopic(1);
  for (int i = 0; i < 90; ++i) ASSERT_EQ(send(), "");
  settleAll(v1::OUTCOME_DEAD_LETTER);
  fill();
  settleAll(v1::OUTCOME_ACK);
  age();
  EXPECT_EQ(send(), "");
  EXPECT_THAT(sim_.storedIds("%DLQ%g"), SizeIs(90));
}

TEST_F(FillingDiskTest, WhatIsOwedToDeadLettersOutlastsARestartAndEndsWithThem) {
  start();
  send();
  settleAll(v1::OUTCOME_DEAD_LETTER);
  const std::uint64_t owed = journal().space().owedBytes();
  EXPECT_GT(owed, kBody);
  ASSERT_TRUE(sim_.stop());
  ASSERT_TRUE(sim_.start());
  EXPECT_EQ(journal().space().owedBytes(), owed);

  leave(0);
  v1::DismissRequest dismissal;
  dismissal.set_group("g");
  dismissal.add_messages()->set_offset(0);
  EXPECT_EQ(sim_.call(&Broker::dismiss, dismissal).handled(), 1);
  age();
  EXPECT_EQ(journal().space().owedBytes(), 0);
}

TEST_F(FillingDiskTest, ACarryThatCannotFitWritesNothingAndStartsOnceItCan) {
  sim_.options.segmentBytes = 1 << 30;
  ASSERT_TRUE(sim_.start());
  for (int i = 0; i < 80; ++i) ASSERT_EQ(send(30 * 24h), "");
  pass(30min);
  ASSERT_EQ(send(), "");
  pass(40min);  // The segment is closed, and has yet to reach its age.
  leave(900 << 10);
  const store::LogOffset end = journal().log().end();
  age();
  EXPECT_LT(journal().log().end() - end, 4096);
  EXPECT_THAT(OperatorLog::warnings(), HasSubstr("must be carried forward first"));

  sim_.files.leaveRoom(2 << 20);
  sim_.advanceSteady(1s);
  EXPECT_GT(raw(journal().log().begin()), 80 * kBody);
  EXPECT_EQ(journal().state().holds().total(record::Hold::TIMER), 80);
}

TEST_F(FillingDiskTest, WhenLendingHasStoppedAResetStillFreesTheDisk) {
  start();
  ASSERT_THAT(settleAll(v1::OUTCOME_ACK), IsEmpty());
  fill();
  ASSERT_TRUE((*sim_.files.open("/data/reserve", store::FileSystem::OpenMode::kExisting))
                  ->truncate(kReserve / 10));
  leave(0);
  v1::ReceiveRequest request;
  *request.mutable_membership() = membership("other");
  EXPECT_THAT(sim_.call(&Broker::send, sendRequest({message("m")})).error().message(),
              HasSubstr("disk is full"));
  std::optional<v1::Code> refusal;
  sim_.broker().receive(
      request, [] { return false; }, [&](const auto& answer) { refusal = answer.error().code(); });
  sim_.settle();
  EXPECT_EQ(refusal, v1::CODE_RESOURCE_EXHAUSTED);

  pass(10min);  // The member is gone.
  v1::ResetGroupRequest reset;
  reset.set_group("g");
  reset.set_topic("t");
  ASSERT_EQ(sim_.call(&Broker::resetGroup, reset).error().message(), "");
  age();
  EXPECT_EQ(send(), "");
  EXPECT_EQ(journal().space().reserve().held(), kReserve);
}

TEST_F(FillingDiskTest, AWriteThatTheDiskRefusesIsMadeOnceThereIsRoom) {
  sim_.options.diskReservedBytes = 0;
  sim_.options.segmentBytes = 4096;
  start();
  ASSERT_EQ(send(), "");
  for (const std::uint64_t room : {0, 10, 1000}) {  // A segment's file, its header, a record.
    sim_.files.leaveRoom(room);                     // Too recently for the broker to know.
    std::optional<v1::SendResponse> answer;
    v1::Message late = message("after " + std::to_string(room));
    late.set_body(std::string(kBody, 'x'));
    sim_.broker().send(sendRequest({late}), [&](auto given) { answer = std::move(given); });
    sim_.settle();
    pass(1min);
    ASSERT_TRUE(sim_.broker().health());
    EXPECT_FALSE(answer);
    EXPECT_EQ(journal().space().shortage(), 7);
    leave(1 << 20);
    pass(1s);
    ASSERT_TRUE(answer);
    EXPECT_FALSE(answer->has_error());
  }
  sim_.cutPower();
  ASSERT_TRUE(sim_.start());
  EXPECT_THAT(sim_.storedIds(), ElementsAre("0", "after 0", "after 10", "after 1000"));
}

TEST_F(FillingDiskTest, ManyHoldsAreCarriedInSlices) {
  sim_.options.segmentBytes = 1 << 30;
  ASSERT_TRUE(sim_.start());
  v1::Message timer = message("timer");
  timer.set_delay_ms(Milliseconds(30 * 24h).count());
  sim_.send(std::vector(3000, timer));
  const std::uint64_t all = raw(journal().log().end());
  sim_.skip(3h);
  std::uint64_t largest = 0;
  for (bool more = true; more;) {
    const store::LogOffset before = journal().log().end();
    more = sim_.step();
    largest = std::max(largest, journal().log().end() - before);
  }
  EXPECT_GE(raw(journal().log().begin()), all);
  EXPECT_LT(largest, all / 2);
}

}  // namespace
}  // namespace gantry::testing
