#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "server/base/slice.h"
#include "server/broker/admin/metrics_snapshot.h"
#include "server/broker/journal/journal.h"
#include "test/unit/broker/operator_log.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr Milliseconds kClockDay = 24h;

class WrongClockTest : public ::testing::Test {
 protected:
  /// Topic "t" has a dedup window of an hour.
  void start(Milliseconds error = 0ms) {
    sim_.setClockError(error);
    ASSERT_TRUE(sim_.start());
    v1::PutTopicRequest request;
    request.set_name("t");
    request.mutable_settings()->set_queues(1);
    request.mutable_settings()->set_dedup_window_ms(Milliseconds(1h).count());
    ASSERT_EQ(sim_.call(&Broker::putTopic, request).error().message(), "");
  }
  void restart(Milliseconds error) {
    ASSERT_TRUE(sim_.stop());
    sim_.setClockError(error);
    ASSERT_TRUE(sim_.start());
  }
  void rebuild() {
    sim_.kill();
    sim_.deleteViews();
    ASSERT_TRUE(sim_.start());
  }

  bool isDuplicate(const std::string& key) {
    v1::Message keyed = message(key);
    keyed.set_dedup_key(key);
    return sim_.send({keyed}).receipts(0).duplicate();
  }
  bool isDuplicateById(const std::string& id) {
    v1::SendRequest request = sendRequest({message(id)});
    request.set_dedup_by_id(true);
    return sim_.call(&Broker::send, request).receipts(0).duplicate();
  }
  static v1::Message delayed(const std::string& id, Milliseconds delay) {
    v1::Message made = message(id);
    made.set_delay_ms(delay.count());
    return made;
  }
  void sendFor(const std::string& id, std::int64_t timeMs) {
    v1::Message made = message(id);
    made.set_deliver_time_ms(timeMs);
    sim_.send({made});
  }
  /// Expects that exactly this long from now `id` joins the queue.
  void expectDueIn(Milliseconds wait, const std::string& id) {
    sim_.advance(wait - 1s);
    EXPECT_THAT(sim_.storedIds(), ::testing::Not(::testing::Contains(id)));
    sim_.advance(1s);
    EXPECT_THAT(sim_.storedIds(), ::testing::Contains(id));
  }

  std::vector<std::string> storedBetween(std::int64_t sinceMs, std::int64_t untilMs,
                                         const std::string& id = "") {
    v1::QueryRequest request;
    request.set_topic("t");
    request.set_since_time_ms(sinceMs);
    request.set_until_time_ms(untilMs);
    if (!id.empty()) request.set_id(id);
    const v1::QueryResponse page = sim_.call(&Broker::query, request);
    std::vector<std::string> ids;
    for (const auto& found : page.messages()) ids.push_back(found.stored().message().id());
    return ids;
  }
  std::vector<std::string> receivedFrom(std::int64_t timeMs) {
    v1::Membership member = membership("from" + std::to_string(++groups_));
    member.mutable_start()->set_time_ms(timeMs);
    return idsOf(sim_.receive(member, 1min));
  }

  /// "before", "during" and "after" are sent a minute apart, the second under a wrong clock.
  void expectTrueTimes(std::int64_t beforeMs) {
    EXPECT_THAT(storedBetween(beforeMs - 1000, beforeMs + 1000), ElementsAre("before"));
    EXPECT_THAT(storedBetween(beforeMs + 59'000, beforeMs + 61'000), ElementsAre("during"));
    EXPECT_THAT(storedBetween(beforeMs + 59'000, beforeMs + 61'000, "during"), SizeIs(1));
    EXPECT_THAT(storedBetween(beforeMs + 119'000, beforeMs + 121'000), ElementsAre("after"));
    EXPECT_THAT(receivedFrom(beforeMs + 30'000), ElementsAre("during", "after"));
    EXPECT_THAT(receivedFrom(beforeMs + 90'000), ElementsAre("after"));
  }

  broker::Meters::Calendar meters() {
    broker::MetricsSnapshot survey({});
    while (!sim_.broker().advance(survey)) continue;
    return survey.figures().totals.calendar;
  }
  const broker::State& state() { return sim_.broker().journal().state(); }

  OperatorLog log_;
  SimulatedBroker sim_;
  int groups_ = 0;
};

TEST_F(WrongClockTest, AStepAheadThatIsUndoneWithinTenMinutesChangesNothing) {
  start();
  const std::int64_t beganMs = sim_.nowMs();
  EXPECT_FALSE(isDuplicate("key"));
  sendFor("timer", beganMs + Milliseconds(1h).count());
  sim_.setClockError(30 * kClockDay);
  EXPECT_THAT(log_.warnings(), HasSubstr("2592000 s ahead of the time by the boot clock"));
  EXPECT_EQ(meters().doubted, 30 * kClockDay);
  sim_.advance(9min);
  sim_.send({message("during")});
  EXPECT_TRUE(isDuplicate("key"));
  sim_.setClockError(0ms);

  EXPECT_EQ(meters().steps, 1);
  EXPECT_EQ(meters().doubted, 0ms);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("key", "during"));
  EXPECT_EQ(sim_.stored().back().store_time_ms(), beganMs + Milliseconds(9min).count());
  expectDueIn(51min, "timer");
}

TEST_F(WrongClockTest, AStepAheadIsBelievedAfterTenMinutes) {
  start();
  sendFor("timer", sim_.nowMs() + Milliseconds(1h).count());
  sim_.setClockError(kClockDay);
  expectDueIn(10min, "timer");
  EXPECT_EQ(sim_.stored().back().store_time_ms(), sim_.nowMs());
  EXPECT_EQ(meters().doubted, 0ms);
}

TEST_F(WrongClockTest, WhatIsSentWhileAStepAheadIsDoubtedKeepsItsLengthsOnceItIsBelieved) {
  start();
  sim_.advance(1h);
  sim_.send({delayed("before", 1h)});
  sim_.setClockError(kClockDay);
  sim_.advance(9min);
  const std::int64_t sentMs = sim_.nowMs();
  sim_.send({delayed("during", 30min)});
  EXPECT_FALSE(isDuplicate("key"));
  sim_.advance(1min);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("key", "before"));
  rebuild();
  EXPECT_TRUE(isDuplicate("key"));
  EXPECT_THAT(storedBetween(sentMs - 1000, sentMs + 1000), ElementsAre("key"));
  expectDueIn(29min, "during");
}

TEST_F(WrongClockTest, AStepAheadThatIsBelievedAndThenUndoneKeepsDelays) {
  start();
  sim_.send({delayed("before", 2 * kClockDay)});
  sim_.advance(1h);
  sim_.setClockError(kClockDay);
  sim_.send({delayed("doubted", 1h)});
  sim_.advance(10min);
  sim_.send({delayed("believed", 1h)});
  sim_.setClockError(0ms);
  EXPECT_EQ(state().timeMs(), sim_.nowMs());
  expectDueIn(50min, "doubted");
  expectDueIn(10min, "believed");
  expectDueIn(2 * kClockDay - 130min, "before");
}

TEST_F(WrongClockTest, ACalendarThatIsMovedOnPurposeNeverSteps) {
  ASSERT_TRUE(sim_.start());
  sim_.send({delayed("timer", 1h)});
  sim_.advance(kClockDay);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("timer"));
  sim_.advance(-kClockDay);
  EXPECT_EQ(meters().steps, 0);
  EXPECT_EQ(state().logTime().totalMs(), 0);
}

TEST_F(WrongClockTest, ACalendarThatFlapsIsFollowedOnce) {
  start();
  for (int flap = 0; flap < 50; ++flap) {
    sim_.setClockError(-1h);
    sim_.advance(1s);
    sim_.setClockError(0ms);
    sim_.advance(1s);
  }
  EXPECT_THAT(state().logTime().saved().corrections(), SizeIs(2));
  EXPECT_EQ(sim_.broker().nowMs(), sim_.nowMs());
}

TEST_F(WrongClockTest, WhatWasSentBeforeAStartUnderAFastClockKeepsItsTimes) {
  start();
  EXPECT_FALSE(isDuplicate("key"));
  sim_.send({delayed("month", 30 * kClockDay)});
  restart(kClockDay);
  EXPECT_FALSE(isDuplicate("other"));
  sim_.advance(20min);
  sim_.setClockError(0ms);
  EXPECT_TRUE(isDuplicate("key"));
  sim_.advance(40min);
  EXPECT_FALSE(isDuplicate("key"));
  expectDueIn(30 * kClockDay - 1h, "month");
}

TEST_F(WrongClockTest, ASlowClockThatEndsWithARestartAfterAnIdleSpellKeepsDelays) {
  start();
  sim_.send({delayed("day", kClockDay)});
  sim_.setClockError(-1h);
  sim_.advance(3h);
  restart(0ms);
  expectDueIn(21h, "day");
}

TEST_F(WrongClockTest, ADelayKeepsItsLengthIfDowntimeHidAPartOfTheStepBack) {
  start();
  ASSERT_TRUE(sim_.stop());
  sim_.advance(30s);
  sim_.setClockError(-1h);
  ASSERT_TRUE(sim_.start());
  sim_.send({delayed("during", 5min)});
  sim_.setClockError(0ms);
  expectDueIn(5min, "during");
}

TEST_F(WrongClockTest, AStartUnderAFastClockOnTheSameBootIsDoubted) {
  sim_.boot = 1;
  start();
  sim_.send({message("kept"), delayed("delay", 1h)});
  restart(30 * kClockDay);
  EXPECT_EQ(meters().doubted, 30 * kClockDay);
  sim_.advance(9min);
  restart(0ms);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("kept"));
  EXPECT_EQ(state().logTime().totalMs(), 0);
  expectDueIn(51min, "delay");
}

TEST_F(WrongClockTest, DowntimeOnTheSameBootIsNoReturnFromAStepBack) {
  sim_.boot = 1;
  start(1h);
  sim_.send({delayed("delay", 2h)});
  sim_.setClockError(0ms);
  ASSERT_TRUE(sim_.stop());
  sim_.advance(1h);
  ASSERT_TRUE(sim_.start());
  expectDueIn(1h, "delay");
}

TEST_F(WrongClockTest, ASlowClockThatEndsInALongDowntimeOnTheSameBootKeepsDelays) {
  sim_.boot = 1;
  start();
  sim_.setClockError(-1h);
  sim_.send({delayed("delay", 5h)});
  ASSERT_TRUE(sim_.stop());
  sim_.advance(3h);
  sim_.setClockError(0ms);
  ASSERT_TRUE(sim_.start());
  sim_.advance(10min);
  expectDueIn(110min, "delay");
}

TEST_F(WrongClockTest, ASlowClockThatANewBootPutsNearlyRightKeepsDelays) {
  start();
  sim_.setClockError(-1h);
  sim_.send({delayed("delay", 30min)});
  restart(-5min);
  expectDueIn(30min, "delay");
}

TEST_F(WrongClockTest, ABootUnderASlowClockAfterALongDowntimeKeepsOldAndNewDelays) {
  start();
  sim_.send({delayed("before", 5h)});
  ASSERT_TRUE(sim_.stop());
  sim_.advance(3h);
  sim_.setClockError(-30 * kClockDay);
  ASSERT_TRUE(sim_.start());
  sim_.send({delayed("during", 1h)});
  sim_.advance(20min);
  sim_.setClockError(0ms);
  sim_.advance(10min);
  rebuild();
  expectDueIn(30min, "during");
  expectDueIn(1h, "before");
}

TEST_F(WrongClockTest, ASlowClockThatDowntimeHasHiddenKeepsDelaysIfItIsSoonPutRight) {
  start();
  sim_.send({delayed("before", 5h)});
  ASSERT_TRUE(sim_.stop());
  sim_.advance(3h);
  sim_.setClockError(-1h);
  ASSERT_TRUE(sim_.start());
  sim_.send({delayed("during", 1h)});
  sim_.advance(5min);
  sim_.setClockError(0ms);
  sim_.advance(10min);
  expectDueIn(45min, "during");
  expectDueIn(1h, "before");
}

TEST_F(WrongClockTest, AStepThatOneMasterDoubtsAndTheNextBelievesKeepsDelays) {
  start();
  sim_.setClockError(kClockDay);
  sim_.send({delayed("doubted", 3h)});
  ASSERT_TRUE(sim_.stop());
  sim_.advance(1h);
  ASSERT_TRUE(sim_.start());
  expectDueIn(2h, "doubted");
}

TEST_F(WrongClockTest, ADoubtOutlastsARestartOnTheSameBoot) {
  sim_.boot = 1;
  start();
  sim_.setClockError(kClockDay);
  sim_.send({delayed("doubted", 3h)});
  ASSERT_TRUE(sim_.stop());
  sim_.advance(1h);
  ASSERT_TRUE(sim_.start());
  sim_.advance(10min);
  expectDueIn(110min, "doubted");
}

TEST_F(WrongClockTest, WhatAgedBetweenTwoBootsExpiresOnlyAfterTenMinutes) {
  start();
  sim_.send({message("m")});
  restart(30 * kClockDay);
  sim_.advance(9min);
  sim_.setClockError(0ms);
  sim_.advance(1h);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("m"));

  restart(30 * kClockDay);
  sim_.advance(10min);
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
}

TEST(SystemClockTest, ItKnowsItsBoot) {
  EXPECT_NE(SystemClock().bootId(), 0);
  EXPECT_EQ(SystemClock().bootId(), SystemClock().bootId());
}

TEST_F(WrongClockTest, ACheckThatIsOverdueWhenTheClockReturnsIsStillMade) {
  start();
  sim_.setClockError(-1h);
  v1::SendRequest request = sendRequest({message("half")});
  request.mutable_transaction()->set_producer_group("payments");
  ASSERT_EQ(sim_.call(&Broker::send, request).error().message(), "");
  sim_.advance(1min);
  sim_.setClockError(0ms);
  int checks = 0;
  const broker::Enlistment enlistment =
      sim_.broker().enlist({.group = "payments",
                            .producer = "p",
                            .ready = [] { return true; },
                            .ask = [&checks](const v1::Check&) { ++checks; }});
  sim_.advance(1s);
  EXPECT_EQ(checks, 1);
}

TEST_F(WrongClockTest, ASmallJumpDuringAStepBackDoesNotLeaveTheLogAhead) {
  start();
  sim_.setClockError(-1h);
  sim_.setClockError(-55min);
  sim_.send({message("during")});
  sim_.setClockError(0ms);
  EXPECT_EQ(state().timeMs(), sim_.broker().nowMs());
}

TEST_F(WrongClockTest, ALogThatBeganUnderAFastClockExpiresAtItsTrueAge) {
  sim_.options.retention = 2 * kClockDay;
  start(365 * kClockDay);
  sim_.send({message("old")});
  restart(0ms);
  EXPECT_THAT(log_.warnings(), HasSubstr("behind the time by the commit log"));
  sim_.advance(2 * kClockDay - 1min);
  sim_.send({message("new")});
  EXPECT_THAT(sim_.storedIds(), ElementsAre("old", "new"));
  sim_.advance(1min);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("new"));
  rebuild();
  EXPECT_THAT(storedBetween(sim_.nowMs() - 60'000, sim_.nowMs()), ElementsAre("new"));
}

TEST_F(WrongClockTest, ALogThatWasLeftAheadComesBackOnceEveryReplicaCanReadThat) {
  sim_.oldReplica = "old:1";
  start();
  const std::int64_t beganMs = sim_.nowMs();
  sim_.send({message("before")});
  restart(kClockDay);
  sim_.send({message("during")});
  restart(0ms);
  sim_.advance(1min);
  const v1::Membership member = membership("g");
  ASSERT_THAT(sim_.receive(member, 1h), SizeIs(2));
  EXPECT_EQ(state().timeMs(), beganMs + kClockDay.count());

  sim_.oldReplica = "";
  restart(0ms);
  EXPECT_EQ(state().timeMs(), sim_.nowMs());
  EXPECT_THAT(storedBetween(beganMs, beganMs + 1000), ElementsAre("before"));
  EXPECT_THAT(storedBetween(beganMs + 1000, sim_.nowMs()), ElementsAre("during"));
  sim_.advance(59min);
  EXPECT_THAT(sim_.receive(member, 1h), IsEmpty());
  sim_.advance(1min);
  EXPECT_THAT(sim_.receive(member, 1h), SizeIs(2));
}

TEST_F(WrongClockTest, ALeaseThatEndedDuringDowntimeIsNotRenewedByAStepBack) {
  sim_.boot = 1;
  start();
  sim_.send({message("leased")});
  const v1::Membership member = membership("g");
  ASSERT_THAT(sim_.receive(member, 1min), SizeIs(1));
  ASSERT_TRUE(sim_.stop());
  sim_.advance(3h);
  sim_.setClockError(-25 * kClockDay);
  ASSERT_TRUE(sim_.start());
  sim_.setClockError(0ms);
  EXPECT_THAT(idsOf(sim_.receive(member, 1min)), ElementsAre("leased"));
}

TEST_F(WrongClockTest, ADelayThatIsSentWhileTheLogStaysAheadDoesNotGoBackWithIt) {
  sim_.oldReplica = "old:1";
  start(kClockDay);
  restart(0ms);
  sim_.send({delayed("delay", 1h)});
  sim_.oldReplica = "";
  restart(0ms);
  ASSERT_EQ(state().timeMs(), sim_.nowMs());
  expectDueIn(1h, "delay");
}

TEST_F(WrongClockTest, ATransactionThatAwaitsAProducerIsStillCheckedAfterAStepBack) {
  start(kClockDay);
  v1::SendRequest request = sendRequest({message("half")});
  request.mutable_transaction()->set_producer_group("payments");
  ASSERT_THAT(sim_.call(&Broker::send, request).receipts(), SizeIs(1));
  sim_.advance(1min);
  sim_.setClockError(0ms);
  int checks = 0;
  const broker::Enlistment enlistment =
      sim_.broker().enlist({.group = "payments",
                            .producer = "p",
                            .ready = [] { return true; },
                            .ask = [&checks](const v1::Check&) { ++checks; }});
  sim_.settle();
  EXPECT_EQ(checks, 1);
}

TEST_F(WrongClockTest, ManyTimersAreRedatedInStepsThatOutliveACrash) {
  start(kClockDay);
  sim_.send(std::vector<v1::Message>(1000, delayed("timer", 1h)));
  ASSERT_TRUE(sim_.stop());
  sim_.setClockError(0ms);
  ASSERT_TRUE(sim_.start());
  // The calendar returns for good, and the broker dies with a part of the timers moved.
  sim_.setClockError(kClockDay, /*settles=*/false);
  while (state().logTime().unfinished() == nullptr) sim_.step();
  while (state().logTime().unfinished()->next_hold() < 500) sim_.step();
  sim_.kill();
  ASSERT_TRUE(sim_.start());
  sim_.advance(59min);
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
  sim_.advance(1min);
  EXPECT_THAT(sim_.storedIds(), SizeIs(1000));
}

TEST_F(WrongClockTest, TheAnswersOfOneCommitAreGivenInSlices) {
  start();
  std::size_t answered = 0;
  sim_.broker().send(sendRequest({message("m")}), [](const v1::SendResponse&) {});
  for (std::size_t i = 0; i < Slice::kSteps; ++i) {
    sim_.broker().afterAnswers([&answered, i] { EXPECT_EQ(answered++, i); });
  }
  while (answered == 0) sim_.step();
  EXPECT_LT(answered, Slice::kSteps);
  sim_.settle();
  EXPECT_EQ(answered, Slice::kSteps);
}

/// How a clock goes wrong for long enough to be used, and is put right.
struct Excursion {
  const char* name;
  Milliseconds error;
  bool beginsWithRestart;
  bool endsWithRestart;
  std::uint64_t boot = 0;
};

class ExcursionTest : public WrongClockTest, public ::testing::WithParamInterface<Excursion> {
 protected:
  ExcursionTest() { sim_.boot = GetParam().boot; }
  void goWrong() { set(GetParam().error, GetParam().beginsWithRestart); }
  void putRight() { set(0ms, GetParam().endsWithRestart); }

 private:
  void set(Milliseconds error, bool restarts) {
    if (restarts) return restart(error);
    sim_.setClockError(error);
  }
};

TEST_P(ExcursionTest, MessagesAreFoundAtTheirTrueTimes) {
  sim_.options.retention = 90 * kClockDay;
  start();
  const std::int64_t beforeMs = sim_.nowMs();
  sim_.send({message("before")});
  goWrong();
  sim_.advance(1min);
  sim_.send({message("during")});
  putRight();
  sim_.advance(1min);
  sim_.send({message("after")});
  EXPECT_EQ(state().timeMs(), sim_.nowMs());
  expectTrueTimes(beforeMs);
  restart(0ms);
  expectTrueTimes(beforeMs);
  rebuild();
  expectTrueTimes(beforeMs);
}

TEST_P(ExcursionTest, DedupWindowsKeepTheirLength) {
  start();
  goWrong();
  EXPECT_FALSE(isDuplicate("during"));
  EXPECT_FALSE(isDuplicateById("id"));
  putRight();
  EXPECT_FALSE(isDuplicate("after"));
  EXPECT_TRUE(isDuplicateById("id"));
  EXPECT_FALSE(isDuplicateById("later"));
  EXPECT_TRUE(isDuplicateById("later"));
  sim_.advance(1h - 1s);
  rebuild();
  EXPECT_FALSE(isDuplicateById("id"));
  EXPECT_TRUE(isDuplicate("during"));
  EXPECT_TRUE(isDuplicate("after"));
  sim_.advance(2s);
  EXPECT_FALSE(isDuplicate("during"));
  EXPECT_FALSE(isDuplicate("after"));
}

TEST_P(ExcursionTest, ADelayKeepsItsLengthAndADateStays) {
  start();
  const std::int64_t dateMs = sim_.nowMs() + (40 * kClockDay).count();
  sendFor("date", dateMs);
  goWrong();
  const v1::Receipt recalled =
      sim_.send({delayed("recalled", 30min), delayed("delay", 30min)}).receipts(0);
  sim_.advance(5min);
  sim_.createTopic(1, "other");  // A start knows only of the time up to the last record.
  putRight();
  EXPECT_TRUE(sim_.recall(recalled).recalled());
  sim_.advance(25min - 1s);
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
  sim_.advance(2s);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("delay"));
  expectDueIn(Milliseconds(dateMs - sim_.nowMs()), "date");
}

TEST_P(ExcursionTest, LeasesAndRetriesKeepTheirLength) {
  start();
  goWrong();
  sim_.send({message("failed"), message("leased")});
  const v1::Membership member = membership("g");
  const std::vector<Got> got = sim_.receive(member, 1min);
  ASSERT_THAT(got, SizeIs(2));
  ASSERT_EQ(sim_.settle("g", got[0], v1::OUTCOME_FAIL), v1::CODE_UNSPECIFIED);
  putRight();
  sim_.advance(9s);
  EXPECT_THAT(sim_.receive(member, 1h), IsEmpty());
  sim_.advance(2s);
  EXPECT_THAT(idsOf(sim_.receive(member, 1h)), ElementsAre("failed"));
  sim_.advance(48s);
  EXPECT_THAT(sim_.receive(member, 1h), IsEmpty());
  sim_.advance(2s);
  EXPECT_THAT(idsOf(sim_.receive(member, 1h)), ElementsAre("leased"));
}

TEST_P(ExcursionTest, ATransactionIsCheckedAndItsDelayEndsOnTime) {
  start();
  goWrong();
  v1::SendRequest request = sendRequest({delayed("half", 1h)});
  request.mutable_transaction()->set_producer_group("payments");
  const v1::Receipt half = sim_.call(&Broker::send, request).receipts(0);
  putRight();
  int checks = 0;
  const broker::Enlistment enlistment =
      sim_.broker().enlist({.group = "payments",
                            .producer = "p",
                            .ready = [] { return true; },
                            .ask = [&checks](const v1::Check&) { ++checks; }});
  sim_.advance(5s);
  EXPECT_EQ(checks, 0);
  sim_.advance(2s);
  EXPECT_EQ(checks, 1);
  ASSERT_EQ(sim_.decide(half, v1::DECISION_COMMIT), v1::CODE_UNSPECIFIED);
  expectDueIn(1h - 7s + 500ms, "half");
}

TEST_P(ExcursionTest, MessagesAndDecisionsExpireAtTheirTrueAge) {
  sim_.options.retention = 12h;
  start();
  goWrong();
  v1::SendRequest request = sendRequest({message("m")});
  request.mutable_transaction()->set_producer_group("payments");
  const v1::Receipt half = sim_.call(&Broker::send, request).receipts(0);
  ASSERT_EQ(sim_.decide(half, v1::DECISION_COMMIT), v1::CODE_UNSPECIFIED);
  putRight();
  sim_.advance(12h - 1s);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("m"));
  sim_.advance(2s);
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
  rebuild();
  sim_.advance(11h);
  EXPECT_EQ(sim_.decide(half, v1::DECISION_ROLLBACK), v1::CODE_CONFLICT);
  sim_.advance(2h);
  EXPECT_EQ(sim_.decide(half, v1::DECISION_ROLLBACK), v1::CODE_NOT_FOUND);
}

INSTANTIATE_TEST_SUITE_P(
    , ExcursionTest,
    ::testing::Values(Excursion{"FastFromStartToStart", 30 * kClockDay, true, true},
                      Excursion{"FastFromAStart", 30 * kClockDay, true, false},
                      Excursion{"FastByAnHour", 1h, true, false},
                      Excursion{"FastAndNeverBelieved", 30 * kClockDay, false, false},
                      Excursion{"Slow", -30 * kClockDay, false, false},
                      Excursion{"SlowUntilAStart", -30 * kClockDay, false, true},
                      Excursion{"SlowFromStartToStart", -1h, true, true},
                      Excursion{"FastOnOneBoot", 30 * kClockDay, true, true, 1},
                      Excursion{"SlowFromAStartOnOneBoot", -1h, true, false, 1},
                      Excursion{"StartedIn1970", Milliseconds(60'000 - 1'800'000'000'000), true,
                                false}),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace gantry::testing
