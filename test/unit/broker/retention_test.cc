// Retention waits for groups, and keeps dead letters until they are handled.

#include "server/broker/admin/metrics_snapshot.h"
#include "server/broker/journal/journal.h"
#include "test/unit/broker/operator_log.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

class RetentionTest : public ::testing::Test {
 protected:
  void start() {
    ASSERT_TRUE(sim_.start());
    sim_.createTopic(1);
  }

  void passDays(int days) {
    for (int day = 0; day < days; ++day) sim_.advance(24h);
  }

  void rebuild() {
    sim_.kill();
    sim_.deleteViews();
    ASSERT_TRUE(sim_.start());
  }

  /// The member has left by the time that this returns.
  std::vector<std::string> finishAll(const v1::Membership& member,
                                     v1::Outcome outcome = v1::OUTCOME_ACK) {
    SimulatedBroker::Stream stream(sim_, member, 1000);
    std::vector<std::string> ids;
    for (auto batch = stream.take(); !batch.empty(); batch = stream.take()) {
      for (const Got& got : batch) {
        EXPECT_TRUE(stream.settle(got, outcome));
        ids.push_back(got.id);
      }
    }
    stream.leave();
    return ids;
  }

  void setExpireUnfinished(bool expires) {
    v1::PutTopicRequest request;
    request.set_name("t");
    request.set_mode(v1::PUT_MODE_UPDATE);
    request.mutable_settings()->set_expire_unfinished(expires);
    ASSERT_EQ(sim_.call(&Broker::putTopic, request).error().message(), "");
  }

  broker::MetricsSnapshot::Figures figures() {
    broker::MetricsSnapshot survey({});
    while (!sim_.broker().advance(survey)) continue;
    return survey.figures();
  }

  OperatorLog log_;
  SimulatedBroker sim_;
};

TEST_F(RetentionTest, UnreadMessagesWaitForTheirGroupAndThenExpire) {
  start();
  finishAll(membership("away"));
  sim_.send({message("a"), message("b")});
  passDays(30);
  rebuild();
  EXPECT_TRUE(sim_.subscription("away").holds_log());
  EXPECT_EQ(figures().groups.at(0).backlog.logHolds, 1);
  EXPECT_THAT(OperatorLog::warnings(), HasSubstr(R"(unfinished by group "away" in topic "t")"));

  EXPECT_THAT(finishAll(membership("away")), ElementsAre("a", "b"));
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
  EXPECT_FALSE(sim_.subscription("away").holds_log());
  EXPECT_EQ(sim_.subscription("away").expired(), 0);
}

TEST_F(RetentionTest, WhatEveryGroupHasFinishedExpiresAtItsAge) {
  start();
  sim_.send({message("old")});
  finishAll(membership("g"));
  passDays(2);
  sim_.send({message("new")});
  EXPECT_THAT(sim_.storedIds(), ElementsAre("old", "new"));
  passDays(1);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("new"));
  EXPECT_FALSE(sim_.subscription("g").holds_log());
}

TEST_F(RetentionTest, ABlockedMessageKeepsHoldingBackItsSuccessor) {
  start();
  const v1::Membership ordered = membership("g", "m", v1::ORDER_KEY);
  sim_.send({message("debit", "order")});
  sim_.settle("g", sim_.receive(ordered, 1min).at(0), v1::OUTCOME_FAIL);
  passDays(2);
  sim_.send({message("ship", "order")});
  passDays(2);
  EXPECT_THAT(finishAll(ordered), ElementsAre("debit", "ship"));
}

TEST_F(RetentionTest, ARetryThatHasFallenDueWaitsForAMember) {
  start();
  sim_.send({message("a")});
  finishAll(membership("g"), v1::OUTCOME_FAIL);
  passDays(10);
  EXPECT_THAT(finishAll(membership("g")), ElementsAre("a"));
}

TEST_F(RetentionTest, AGroupThatReadsByOffsetHoldsFromItsCommit) {
  start();
  sim_.send({message("read")});
  passDays(1);
  sim_.send({message("unread")});
  v1::ResetGroupRequest commit;
  commit.set_group("g");
  commit.set_topic("t");
  commit.set_create(true);
  commit.add_offsets()->set_offset(1);
  ASSERT_EQ(sim_.call(&Broker::resetGroup, commit).error().message(), "");
  passDays(10);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("unread"));
}

TEST_F(RetentionTest, OnlyANamedBroadcastMemberHolds) {
  start();
  v1::Membership named = membership("caches");
  named.mutable_broadcast()->set_name("named");
  v1::Membership unnamed = membership("caches");
  unnamed.mutable_broadcast()->set_name("unnamed");
  unnamed.mutable_broadcast()->set_temporary(true);
  finishAll(named);
  const SimulatedBroker::Stream paused(sim_, unnamed, /*credit=*/0);
  sim_.send({message("a")});
  passDays(5);
  EXPECT_THAT(finishAll(named), ElementsAre("a"));
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
}

TEST_F(RetentionTest, AResetOrADeletionLetsGoAtOnce) {
  start();
  finishAll(membership("reset"));
  finishAll(membership("deleted"));
  sim_.send({message("a")});
  passDays(5);
  v1::ResetGroupRequest reset;
  reset.set_group("reset");
  reset.set_topic("t");
  ASSERT_EQ(sim_.call(&Broker::resetGroup, reset).error().message(), "");
  EXPECT_THAT(sim_.storedIds(), ElementsAre("a"));
  v1::NameRequest deleted;
  deleted.set_name("deleted");
  ASSERT_EQ(sim_.call(&Broker::deleteGroup, deleted).error().message(), "");
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
}

TEST_F(RetentionTest, AGroupThatStartsWhileTheSegmentIsSweptStillGetsIt) {
  for (int steps = 0;; ++steps) {
    SimulatedBroker sim(steps + 1);
    ASSERT_TRUE(sim.start());
    v1::Message keyed = message("a");
    keyed.set_dedup_key("a memo to sweep");
    sim.send({keyed});
    sim.advance(48h);
    sim.skip(48h);
    for (int step = 0; step < steps; ++step) sim.step();
    const broker::State& state = sim.broker().journal().state();
    if (state.topic("t")->messages() == 0) {
      ASSERT_GT(steps, 3);
      break;
    }
    ASSERT_THAT(idsOf(sim.receive(membership("g"), 1min)), ElementsAre("a")) << steps;
  }
}

TEST_F(RetentionTest, ATopicMayOptInToDroppingAndEachDropIsCounted) {
  start();
  sim_.send({message("dead")});
  finishAll(membership("g"), v1::OUTCOME_DEAD_LETTER);
  sim_.send({message("a"), message("b")});
  passDays(5);
  setExpireUnfinished(true);
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
  EXPECT_THAT(sim_.storedIds("%DLQ%g"), IsEmpty());
  EXPECT_EQ(sim_.subscription("g").expired(), 2);
  EXPECT_EQ(figures().groups.at(0).counts.expired, 3);
  EXPECT_THAT(OperatorLog::warnings(),
              AllOf(HasSubstr(R"(dropped 2 unfinished messages of topic "t" for group "g")"),
                    HasSubstr("dropped 1 unhandled dead letters")));
}

TEST_F(RetentionTest, ATopicsSettingOverrulesTheBrokers) {
  sim_.options.expireUnfinished = true;
  start();
  finishAll(membership("g"));
  sim_.send({message("dropped")});
  passDays(5);
  setExpireUnfinished(false);
  sim_.send({message("kept")});
  passDays(5);
  EXPECT_THAT(finishAll(membership("g")), ElementsAre("kept"));
}

TEST_F(RetentionTest, AShortDiskRefusesSendsAndNamesWhoHoldsTheSpace) {
  sim_.options.diskReservedBytes = 1 << 20;
  start();
  finishAll(membership("stale"));
  sim_.send({message("a")});
  finishAll(membership("current"));
  passDays(5);
  sim_.send({message("b")});
  sim_.files.setFreeBytes(1000);
  sim_.advanceSteady(1s);
  const v1::Error refusal = sim_.call(&Broker::send, sendRequest({message("c")})).error();
  EXPECT_EQ(refusal.code(), v1::CODE_RESOURCE_EXHAUSTED);
  EXPECT_THAT(refusal.message(),
              AllOf(HasSubstr(R"(group "stale" in topic "t")"), Not(HasSubstr("current")),
                    HasSubstr("group reset"), HasSubstr("--expire-unfinished")));
  EXPECT_THAT(OperatorLog::warnings(), HasSubstr("the disk is too full for sends"));
  EXPECT_THAT(finishAll(membership("stale")), ElementsAre("a", "b"));
}

TEST_F(RetentionTest, AHeldMessageReservesRoomForItsSecondCopy) {
  start();
  v1::Message timer = message("timer");
  timer.set_body(std::string(1 << 20, 'x'));
  timer.set_delay_ms(60'000);
  sim_.send({timer});
  ASSERT_TRUE(sim_.stop());
  sim_.files.setFreeBytes((1 << 20) + 100'000);
  ASSERT_TRUE(sim_.start());
  v1::Message plain = message("plain");
  plain.set_body(std::string(200'000, 'x'));
  EXPECT_THAT(sim_.call(&Broker::send, sendRequest({plain})).error().message(),
              HasSubstr("held messages will need"));
  sim_.advance(1min);
  sim_.advanceSteady(1s);
  sim_.send({plain});
  EXPECT_THAT(sim_.storedIds(), ElementsAre("timer", "plain"));
}

/// Group "g" has the dead letters "0" to "3", at those offsets.
class DeadLetterTest : public RetentionTest {
 protected:
  void SetUp() override {
    start();
    sim_.send({message("0"), message("1"), message("2"), message("3")});
    finishAll(membership("g"), v1::OUTCOME_DEAD_LETTER);
  }

  static v1::ResendRequest resending(const std::vector<std::uint64_t>& offsets) {
    v1::ResendRequest request;
    request.set_topic("%DLQ%g");
    request.set_group("g");
    for (const std::uint64_t offset : offsets) request.add_messages()->set_offset(offset);
    return request;
  }

  v1::HandledResponse dismiss(const std::vector<std::uint64_t>& offsets) {
    v1::DismissRequest request;
    request.set_group("g");
    *request.mutable_messages() = resending(offsets).messages();
    return sim_.call(&Broker::dismiss, request);
  }

  /// Also checks the group's count of them.
  std::vector<std::string> awaiting() {
    v1::QueryRequest query;
    query.set_topic("%DLQ%g");
    query.set_awaiting_only(true);
    query.set_max_messages(2);
    std::vector<std::string> ids;
    do {
      const v1::QueryResponse page = sim_.call(&Broker::query, query);
      for (const auto& found : page.messages()) ids.push_back(found.stored().message().id());
      query.set_page_token(page.next_page_token());
    } while (!query.page_token().empty());
    v1::NameRequest group;
    group.set_name("g");
    EXPECT_EQ(sim_.call(&Broker::describeGroup, group).group().dead_letters(), ids.size());
    return ids;
  }
};

TEST_F(DeadLetterTest, ThoseThatAwaitHandlingOutliveRetentionAndHoldNoSegment) {
  const std::int64_t diedMs = sim_.nowMs();
  sim_.call(&Broker::resend, resending({0}));
  EXPECT_THAT(finishAll(membership("g")), ElementsAre("0"));
  EXPECT_EQ(dismiss({2}).handled(), 1);
  passDays(30);
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
  EXPECT_THAT(awaiting(), ElementsAre("1", "3"));
  rebuild();
  EXPECT_THAT(awaiting(), ElementsAre("1", "3"));

  const std::vector<v1::StoredMessage> letters = sim_.stored("%DLQ%g");
  ASSERT_EQ(letters.size(), 2);
  EXPECT_EQ(letters[0].origin().dead_time_ms(), diedMs);
  EXPECT_EQ(letters[0].origin().last_error(), "could not handle 1");
  EXPECT_EQ(sim_.call(&Broker::resend, resending({letters[0].offset()})).handled(), 1);
  EXPECT_THAT(finishAll(membership("g")), ElementsAre("1"));
}

TEST_F(DeadLetterTest, APowerCutWhileTheyAreCarriedNeitherLosesNorDoublesOne) {
  for (int steps = 0; steps < 40; ++steps) {
    sim_.advance(48h);
    sim_.skip(48h);
    for (int step = 0; step < steps; ++step) sim_.step();
    sim_.cutPower();
    ASSERT_TRUE(sim_.start());
    ASSERT_THAT(awaiting(), ElementsAre("0", "1", "2", "3")) << steps;
    ASSERT_THAT(sim_.storedIds("%DLQ%g"), ElementsAre("0", "1", "2", "3")) << steps;
  }
}

TEST_F(DeadLetterTest, OneThatIsCarriedWhileItIsNamedIsNotReportedAsHandled) {
  sim_.advance(48h);
  sim_.skip(48h);
  const broker::Topic& letters = *sim_.broker().journal().state().topic("%DLQ%g");
  while (letters.queues.front().end() == 4) ASSERT_TRUE(sim_.step());
  v1::DismissRequest dismissal;
  dismissal.set_group("g");
  dismissal.add_messages()->set_offset(0);
  std::vector<v1::Code> codes;
  const auto note = [&](const v1::HandledResponse& answer) {
    codes.push_back(answer.error().code());
  };
  sim_.broker().dismiss(dismissal, note);
  sim_.broker().resend(resending({1}), note);
  sim_.settle();
  EXPECT_THAT(codes, ElementsAre(v1::CODE_CONFLICT, v1::CODE_CONFLICT));
  EXPECT_THAT(awaiting(), ElementsAre("0", "1", "2", "3"));
}

TEST_F(DeadLetterTest, OverlappingResendsDeliverEachOnce) {
  std::uint32_t resent = 0;
  std::uint32_t passedOver = 0;
  for (int call = 0; call < 3; ++call) {
    sim_.broker().resend(resending({0, 1, 1, 2}), [&](const v1::HandledResponse& response) {
      resent += response.handled();
      passedOver += response.passed_over();
    });
  }
  sim_.settle();
  EXPECT_EQ(resent, 3);
  EXPECT_EQ(passedOver, 9);
  EXPECT_THAT(finishAll(membership("g")), ElementsAre("0", "1", "2"));
  ASSERT_TRUE(sim_.stop());
  ASSERT_TRUE(sim_.start());
  EXPECT_THAT(awaiting(), ElementsAre("3"));

  v1::ResendRequest again = resending({1});
  again.set_again(true);
  EXPECT_EQ(sim_.call(&Broker::resend, again).handled(), 1);
  EXPECT_THAT(finishAll(membership("g")), ElementsAre("1"));
}

TEST_F(DeadLetterTest, OneOfADeletedTopicDoesNotKeepTheOthersBack) {
  v1::SendRequest other = sendRequest({message("stranded")});
  other.set_topic("other");
  sim_.call(&Broker::send, other);
  v1::Membership member = membership("g");
  member.set_topic("other");
  finishAll(member, v1::OUTCOME_DEAD_LETTER);
  v1::NameRequest topic;
  topic.set_name("other");
  ASSERT_EQ(sim_.call(&Broker::deleteTopic, topic).error().message(), "");

  const v1::HandledResponse response = sim_.call(&Broker::resend, resending({4, 0, 1, 2, 3}));
  EXPECT_EQ(response.handled(), 4);
  EXPECT_EQ(response.stranded(), 1);
  EXPECT_THAT(awaiting(), ElementsAre("stranded"));
}

TEST_F(DeadLetterTest, ADismissalCanBeRepeatedAndItsLetterCanStillBeResent) {
  EXPECT_EQ(dismiss({0, 1, 1}).handled(), 2);
  EXPECT_EQ(dismiss({0, 1, 2}).passed_over(), 2);
  EXPECT_EQ(dismiss({3, 4}).error().code(), v1::CODE_NOT_FOUND);
  EXPECT_THAT(awaiting(), ElementsAre("3"));
  EXPECT_THAT(finishAll(membership("g")), IsEmpty());
  EXPECT_EQ(sim_.call(&Broker::resend, resending({1})).handled(), 1);
  EXPECT_THAT(finishAll(membership("g")), ElementsAre("1"));
}

TEST_F(DeadLetterTest, OnlyWhatAConsumerOfTheirTopicHasTakenAndFinishedIsHandled) {
  v1::Membership late = membership("late");
  late.set_topic("%DLQ%g");
  late.mutable_start()->set_last(true);
  EXPECT_THAT(finishAll(late), IsEmpty());
  v1::Membership choosy = membership("choosy");
  choosy.set_topic("%DLQ%g");
  choosy.mutable_filter()->set_sql("absent = 1");
  EXPECT_THAT(finishAll(choosy), IsEmpty());
  v1::ResetGroupRequest commit;
  commit.set_group("seeker");
  commit.set_topic("%DLQ%g");
  commit.set_create(true);
  for (const int offset : {0, 3}) {
    commit.clear_offsets();
    commit.add_offsets()->set_offset(offset);
    ASSERT_EQ(sim_.call(&Broker::resetGroup, commit).error().message(), "");
  }
  EXPECT_THAT(awaiting(), ElementsAre("0", "1", "2", "3"));

  v1::Membership handler = membership("handler");
  handler.set_topic("%DLQ%g");
  {
    SimulatedBroker::Stream stream(sim_, handler, 10);
    ASSERT_TRUE(stream.settle(stream.take().at(1), v1::OUTCOME_ACK));
    stream.leave();
  }
  EXPECT_THAT(awaiting(), ElementsAre("0", "2", "3"));
  rebuild();
  EXPECT_THAT(awaiting(), ElementsAre("0", "2", "3"));
}

}  // namespace
}  // namespace gantry::testing
