// A group remembers its members' filters, and what only an absent one matches waits for it.

#include <map>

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

/// A message's tag is the first letter of its id.
class RememberedFilterTest : public ::testing::Test {
 protected:
  using Consumer = SimulatedBroker::Stream;

  void SetUp() override {
    ASSERT_TRUE(sim_.start());
    sim_.createTopic(1);
  }

  [[nodiscard]] v1::Membership with(const std::string& filter, const std::string& name = "") const {
    v1::Membership made = membership("g", name.empty() ? filter : name, order_);
    if (filter.starts_with("TAGS")) {
      made.mutable_filter()->set_sql(filter);
    } else {
      made.mutable_filter()->set_tags(filter);
    }
    return made;
  }
  void visit(const std::string& filter) { Consumer(sim_, with(filter), 0).leave(); }

  static v1::Message lettered(const std::string& id, const std::string& key) {
    v1::Message made = message(id, key);
    made.set_tag(id.substr(0, 1));
    return made;
  }
  void send(const std::vector<std::string>& ids, const std::string& key = "") {
    for (const std::string& id : ids) sim_.send({lettered(id, key)});
  }
  /// Pairs of an A and a B. Each B has a key of its own.
  void sendPairs(int count) {
    std::vector<v1::Message> batch;
    for (int i = 0; i < count; ++i) {
      batch.push_back(lettered("A" + std::to_string(i), "A" + std::to_string(i % 1000)));
      batch.push_back(lettered("B" + std::to_string(i), "B" + std::to_string(i)));
      if (batch.size() == 1000 || i + 1 == count) sim_.send(std::exchange(batch, {}));
    }
  }

  /// Acknowledges all that the member gets, and returns the ids.
  static std::vector<std::string> consume(Consumer& member) {
    std::vector<std::string> ids;
    for (std::vector<Got> got = member.take(); !got.empty(); got = member.take()) {
      EXPECT_TRUE(member.acknowledge(got));
      for (const Got& one : got) ids.push_back(one.id);
    }
    return ids;
  }
  std::vector<std::string> consumeWith(const std::string& filter) {
    Consumer member(sim_, with(filter, "passing"), 10'000);
    std::vector<std::string> ids = consume(member);
    member.leave();
    return ids;
  }

  void rebuild() {
    sim_.cutPower();
    sim_.deleteViews();
    ASSERT_TRUE(sim_.start());
  }
  void resetToEnd() {
    v1::ResetGroupRequest request;
    request.set_group("g");
    request.set_topic("t");
    request.mutable_position()->set_last(true);
    ASSERT_FALSE(sim_.call(&Broker::resetGroup, request).has_error());
  }
  std::uint64_t lag() { return sim_.subscription("g").lag(); }
  broker::GroupCounts counts() {
    broker::MetricsSnapshot survey{broker::MetricsSnapshot::StoreTimes()};
    while (!sim_.broker().advance(survey)) sim_.settle();
    return survey.figures().totals.groups;
  }
  v1::GroupTrace traceOf(const std::string& id) {
    v1::QueryRequest request;
    request.set_topic("t");
    request.set_id(id);
    return sim_.call(&Broker::trace, request).messages().at(0).groups().at(0);
  }

  SimulatedBroker sim_;
  v1::Order order_ = v1::ORDER_NONE;
};

TEST_F(RememberedFilterTest, MessagesWaitForAMemberThatRestarts) {
  Consumer staying(sim_, with("A"), 10);
  visit("B");
  send({"A1", "B1", "C1", "A2", "B2"});
  EXPECT_THAT(consume(staying), ElementsAre("A1", "A2"));
  EXPECT_EQ(lag(), 2);
  EXPECT_EQ(counts().passedOver, 1);
  sim_.advance(10min - 1ms);
  EXPECT_EQ(counts().droppedFilters, 0);
  EXPECT_THAT(consumeWith("B"), ElementsAre("B1", "B2"));
  EXPECT_EQ(lag(), 0);
}

TEST_F(RememberedFilterTest, EveryMemberOfAFirstDeploymentGetsItsBacklog) {
  send({"A1", "B1", "C1", "D1"});
  EXPECT_THAT(consumeWith("mistyped"), IsEmpty());
  EXPECT_THAT(consumeWith("A"), ElementsAre("A1"));
  sim_.advance(24h);
  rebuild();
  Consumer first(sim_, with("A"), 10);
  send({"A2", "B2"});
  EXPECT_THAT(consume(first), ElementsAre("A2"));
  sim_.advance(10min - 1ms);
  EXPECT_THAT(consumeWith("B"), ElementsAre("B1", "B2"));
  EXPECT_THAT(consumeWith("TAGS IN ('A', 'C')"), ElementsAre("C1"));
  EXPECT_EQ(lag(), 0);
}

/// The parameter is the first member's filter, which matches the tag A.
class GatheringTest : public RememberedFilterTest,
                      public ::testing::WithParamInterface<std::string> {
 protected:
  GatheringTest() { order_ = v1::ORDER_KEY; }

  /// A member that may stay silent for longer than the group gathers.
  [[nodiscard]] v1::Membership patient() const {
    v1::Membership made = with(GetParam());
    made.set_timeout_ms(60'000);
    return made;
  }
};

TEST_P(GatheringTest, MembersThatStartTogetherKeepTheOrderOfAKeyThatTheyShare) {
  send({"A1", "B2", "A3", "C4", "A5"}, "k");
  send({"A6"}, "other");
  Consumer first(sim_, patient(), 10);
  EXPECT_THAT(consume(first), ElementsAre("A1", "A6"));
  sim_.advanceSteady(10s - 1ms);
  EXPECT_THAT(consume(first), IsEmpty());
  EXPECT_THAT(consumeWith("B"), ElementsAre("B2"));
  EXPECT_THAT(consume(first), ElementsAre("A3"));
  sim_.advanceSteady(10s - 1ms);
  EXPECT_THAT(consume(first), IsEmpty());
  EXPECT_THAT(consumeWith("C"), ElementsAre("C4"));
  EXPECT_THAT(consume(first), ElementsAre("A5"));
  EXPECT_EQ(counts().passedOver, 0);
}

TEST_P(GatheringTest, OnlyTimeWithMembersCountsAndACrashLosesNoOrder) {
  send({"A1", "B2", "A3", "B4"}, "k");
  EXPECT_THAT(consumeWith(GetParam()), ElementsAre("A1"));
  sim_.advanceSteady(1h);
  EXPECT_THAT(consumeWith(GetParam()), IsEmpty());
  rebuild();
  EXPECT_THAT(consumeWith(GetParam()), IsEmpty());
  EXPECT_THAT(consumeWith("B"), ElementsAre("B2"));
  EXPECT_THAT(consumeWith(GetParam()), ElementsAre("A3"));
  EXPECT_THAT(consumeWith("B"), ElementsAre("B4"));
}

TEST_P(GatheringTest, ALoneFilterWaitsOnlyOnce) {
  send({"A1", "B2", "A3"}, "k");
  Consumer only(sim_, patient(), 10);
  EXPECT_THAT(consume(only), ElementsAre("A1"));
  EXPECT_THAT(sim_.broker().testing().idleState().awaited, HasSubstr("group \"g\""));
  sim_.advanceSteady(10s);
  EXPECT_THAT(consume(only), ElementsAre("A3"));
  send({"B4", "A5"}, "k");
  EXPECT_THAT(consume(only), ElementsAre("A5"));
  EXPECT_EQ(sim_.broker().testing().idleState().awaited, "");
  EXPECT_EQ(counts().passedOver, 2);
  EXPECT_EQ(lag(), 0);
}

TEST_P(GatheringTest, ABroadcastMemberWaitsForNoOther) {
  send({"A1", "B2", "A3"}, "k");
  v1::Membership alone = with(GetParam());
  alone.mutable_broadcast()->set_name("cache");
  Consumer member(sim_, alone, 10);
  EXPECT_THAT(consume(member), ElementsAre("A1", "A3"));
}

INSTANTIATE_TEST_SUITE_P(Filters, GatheringTest, ::testing::Values("A", "TAGS = 'A'"));

/// The parameter is `maxWindowBytes` after a restart between the two joins, or 0 for no restart.
class OrderlyOpeningTest : public RememberedFilterTest,
                           public ::testing::WithParamInterface<std::uint64_t> {};

TEST_P(OrderlyOpeningTest, WhatWasPassedOverPrecedesWhatTheFirstMemberHasNotTested) {
  constexpr int kEach = 1500;
  constexpr int kKeys = 50;
  order_ = v1::ORDER_KEY;
  std::vector<v1::Message> backlog;
  for (int i = 0; i < kEach; ++i) {
    for (const std::string tag : {"A", "B"}) {
      backlog.push_back(lettered(tag + std::to_string(i), tag + std::to_string(i % kKeys)));
    }
  }
  sim_.send(backlog);
  std::map<std::pair<char, int>, int> finished;
  int total = 0;
  const auto finishSome = [&](Consumer& member) {
    const std::vector<Got> got = member.take();
    for (const Got& one : got) {
      const int number = std::stoi(one.id.substr(1));
      ASSERT_EQ(number / kKeys, (finished[{one.id[0], number % kKeys}]++)) << one.id;
      ++total;
    }
    ASSERT_TRUE(got.empty() || member.acknowledge(got));
  };
  {
    Consumer early(sim_, with("TAGS = 'A'"), 20);
    for (int round = 0; round < 5; ++round) finishSome(early);
    early.leave();
  }
  if (GetParam() != 0) {
    sim_.kill();
    sim_.options.maxWindowBytes = GetParam();
    ASSERT_TRUE(sim_.start());
  }
  Consumer first(sim_, with("TAGS = 'A'"), 20);
  Consumer second(sim_, with("TAGS = 'B'"), 20);
  for (int before = -1; total != before && !HasFatalFailure();) {
    before = total;
    finishSome(second);
    finishSome(first);
  }
  EXPECT_EQ(total, 2 * kEach);
}

INSTANTIATE_TEST_SUITE_P(Memory, OrderlyOpeningTest, ::testing::Values(0, 1, 256 << 20));

TEST_F(RememberedFilterTest, AFilterThatIsAddedToARunningGroupStartsWhereTheGroupIs) {
  Consumer first(sim_, with("A"), 10);
  send({"B1"});
  sim_.advance(10min);
  send({"B2"});
  Consumer added(sim_, with("B"), 10);
  send({"B3"});
  EXPECT_THAT(consume(added), ElementsAre("B3"));
}

TEST_F(RememberedFilterTest, ANarrowerMemberTakesNothingFromAGroupThatIsDown) {
  visit("*");
  send({"A1", "B1"});
  rebuild();
  EXPECT_THAT(consumeWith("A"), ElementsAre("A1"));
  sim_.advance(30 * 24h);
  rebuild();
  EXPECT_EQ(lag(), 1);
  EXPECT_THAT(consumeWith("*"), ElementsAre("B1"));
}

TEST_F(RememberedFilterTest, OnlyTimeWithMembersCountsAndARestartKeepsIt) {
  const OperatorLog log;
  visit("B");
  send({"B1"});
  for (int run = 0; run < 3; ++run) {
    Consumer member(sim_, with("A"), 10);
    sim_.advance(3min);
    member.leave();
    sim_.advance(1h);
  }
  rebuild();
  const Consumer member(sim_, with("A"), 10);
  sim_.advance(1min - 1ms);
  EXPECT_EQ(lag(), 1);
  sim_.advance(1ms);
  EXPECT_EQ(lag(), 0);
  EXPECT_EQ(counts().droppedFilters, 1);
  EXPECT_THAT(OperatorLog::warnings(), ::testing::HasSubstr("has dropped the tag filter"));
  EXPECT_EQ(counts().passedOver, 1);
}

TEST_F(RememberedFilterTest, ALateAcknowledgementOfWhatWaitsOrWasPassedOverIsRefused) {
  send({"B1"});
  const Got late = sim_.receive(with("B", "redeployed"), 1s).at(0);
  sim_.advance(2s);
  const Consumer member(sim_, with("A", "redeployed"), 10);
  for (const int waiting : {1, 0}) {
    sim_.advance(6min);
    ASSERT_EQ(lag(), waiting);
    EXPECT_EQ(sim_.settle("g", late, v1::OUTCOME_ACK), v1::CODE_STALE_LEASE);
  }
  EXPECT_THAT(consumeWith("B"), ElementsAre("B1"));
}

TEST_F(RememberedFilterTest, ADroppedFilterThatReturnsGetsWhatNoOtherHasConsumed) {
  visit("A || B");
  {
    Consumer member(sim_, with("A"), 10);
    send({"A1", "B1"});
    sim_.advance(10min);
    send({"A2", "B2", "C1"});
    EXPECT_THAT(consume(member), ElementsAre("A1", "A2"));
    EXPECT_EQ(lag(), 0);
    EXPECT_EQ(counts().passedOver, 3);
  }
  rebuild();
  EXPECT_THAT(consumeWith("C"), IsEmpty());  // The group had not asked for it.
  visit("A || B");
  rebuild();
  EXPECT_THAT(consumeWith("A || B"), ElementsAre("B1", "B2"));
  EXPECT_THAT(consumeWith("*"), IsEmpty());
}

TEST_F(RememberedFilterTest, RetentionKeepsWhatWaitsAndNotWhatWasPassedOver) {
  visit("B");
  send({"B1"});
  consumeWith("A");
  for (int day = 0; day < 5; ++day) sim_.advance(24h);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("B1"));
  const Consumer member(sim_, with("A"), 10);
  sim_.advance(10min);
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
  EXPECT_EQ(sim_.subscription("g").expired(), 0);
  send({"B2"});
  EXPECT_THAT(consumeWith("B"), ElementsAre("B2"));
}

TEST_F(RememberedFilterTest, WaitingMessagesThatMayExpireAreCounted) {
  sim_.kill();
  sim_.options.expireUnfinished = true;
  ASSERT_TRUE(sim_.start());
  visit("B");
  sendPairs(1500);
  consumeWith("A");
  sim_.advance(48h);
  send({"B-late"});
  consumeWith("A");
  sim_.advance(25h);
  EXPECT_EQ(sim_.subscription("g").expired(), 1500);
  EXPECT_EQ(lag(), 1);
  EXPECT_THAT(consumeWith("B"), ElementsAre("B-late"));
}

TEST_F(RememberedFilterTest, AWaitingMessageHoldsBackItsKeyUntilItsFilterIsDropped) {
  order_ = v1::ORDER_KEY;
  visit("B");
  send({"A1", "B1", "A2"}, "k");
  send({"A3"}, "other");
  EXPECT_THAT(consumeWith("A"), ElementsAre("A1", "A3"));
  rebuild();
  Consumer member(sim_, with("A"), 10);
  send({"A4"}, "k");
  EXPECT_THAT(consume(member), IsEmpty());
  EXPECT_THAT(traceOf("A4").reason(), HasSubstr("an earlier message with its key"));
  sim_.advance(10min);
  EXPECT_THAT(consume(member), ElementsAre("A2", "A4"));
  EXPECT_THAT(consumeWith("B"), ElementsAre("B1"));
}

/// More messages wait than a lane looks ahead.
class BusyTopicTest : public RememberedFilterTest,
                      public ::testing::WithParamInterface<std::pair<v1::Order, const char*>> {};

TEST_P(BusyTopicTest, NarrowingAFilterStallsNobodyAndLeavesNoGaps) {
  constexpr int kPairs = 70'000;
  order_ = GetParam().first;
  visit("*");
  sendPairs(kPairs);
  EXPECT_THAT(consumeWith(GetParam().second), SizeIs(kPairs));
  EXPECT_EQ(lag(), kPairs);
  EXPECT_LT(sim_.broker().journal().state().snapshot().ByteSizeLong(), 1000);
  ASSERT_TRUE(sim_.stop());
  ASSERT_TRUE(sim_.start());
  const std::vector<std::string> rest = consumeWith("*");
  ASSERT_THAT(rest, SizeIs(kPairs));
  EXPECT_THAT(rest, ::testing::Each(::testing::StartsWith("B")));
  EXPECT_EQ(lag(), 0);
}

INSTANTIATE_TEST_SUITE_P(Filters, BusyTopicTest,
                         ::testing::Values(std::pair(v1::ORDER_NONE, "A"),
                                           std::pair(v1::ORDER_KEY, "TAGS = 'A'")),
                         [](const auto& info) {
                           return info.index == 0 ? "ByTag" : "OrderedBySql";
                         });

TEST_F(RememberedFilterTest, EveryKeyStaysHeldBackHoweverManyThereAre) {
  constexpr int kPairs = 410'000;
  order_ = v1::ORDER_KEY;
  visit("B");
  sendPairs(kPairs);
  send({"A-behind-first"}, "B0");
  send({"A-behind-last"}, "B" + std::to_string(kPairs - 1));
  const std::vector<std::string> got = consumeWith("A");
  EXPECT_GE(got.size(), 400'000);
  const auto behind = [](const std::string& id) { return id.starts_with("A-behind"); };
  EXPECT_EQ(std::ranges::count_if(got, behind), 0);
}

TEST_F(RememberedFilterTest, AMemberThatLeavesAFullWindowBehindStallsNobody) {
  constexpr int kPairs = 70'000;
  Consumer staying(sim_, with("A"), 10'000);
  Consumer hung(sim_, with("B"), 100);
  sendPairs(kPairs);
  const std::size_t before = consume(staying).size();
  ASSERT_LT(before, kPairs);
  hung.leave();
  EXPECT_EQ(consume(staying).size(), kPairs - before);
  EXPECT_EQ(consumeWith("B").size(), kPairs);
}

TEST_F(RememberedFilterTest, SkippingAWaitingMessageFreesItsKeyInOrder) {
  order_ = v1::ORDER_KEY;
  visit("B");
  send({"B1", "A1"}, "k");
  EXPECT_THAT(consumeWith("A"), IsEmpty());
  send({"A2", "A3", "A4"}, "k");
  v1::SkipMessageRequest request;
  request.set_group("g");
  request.set_topic("t");
  for (const char* id : {"A3", "B1"}) {
    request.set_message_id(id);
    EXPECT_EQ(sim_.call(&Broker::skipMessage, request).error().message(), "");
  }
  EXPECT_THAT(sim_.storedIds("%DLQ%g"), ElementsAre("A3", "B1"));
  EXPECT_THAT(consumeWith("A"), ElementsAre("A1", "A2", "A4"));
  EXPECT_EQ(lag(), 0);
}

TEST_F(RememberedFilterTest, ADeadLetterThatAFilterLeavesStillAwaitsHandling) {
  send({"A1", "B1", "C1"});
  for (const Got& got : sim_.receive(membership("failing"), 1h)) {
    sim_.settle("failing", got, v1::OUTCOME_DEAD_LETTER);
  }
  const auto reader = [&](const std::string& filter) {
    v1::Membership made = with(filter);
    made.set_topic("%DLQ%failing");
    return made;
  };
  Consumer(sim_, reader("TAGS = 'B'"), 0).leave();
  Consumer member(sim_, reader("A"), 10);
  EXPECT_THAT(consume(member), ElementsAre("A1"));
  sim_.advance(10min);
  v1::NameRequest request;
  request.set_name("failing");
  EXPECT_EQ(sim_.call(&Broker::describeGroup, request).group().dead_letters(), 2);
}

TEST_F(RememberedFilterTest, ARetryWaitsForItsFilterToo) {
  Consumer staying(sim_, with("A"), 10);
  {
    Consumer failing(sim_, with("B"), 10);
    send({"B1"});
    failing.settle(failing.take().at(0), v1::OUTCOME_FAIL);
  }
  sim_.advance(1min);
  EXPECT_EQ(sim_.subscription("g").retrying(), 1);
  Consumer returned(sim_, with("B"), 10);
  EXPECT_EQ(returned.take().at(0).attempt, 2);
}

TEST_F(RememberedFilterTest, AMessageThatKillsItsFiltersOnlyMemberKeepsItsAttempts) {
  const Consumer staying(sim_, with("A"), 10);
  visit("B");
  send({"B1"});
  for (std::uint32_t life = 1; life <= 3; ++life) {
    EXPECT_EQ(Consumer(sim_, with("B"), 10).take().at(0).attempt, life);
    sim_.settle();
  }
}

TEST_F(RememberedFilterTest, APollingMemberThatChangesItsFilterLosesNothing) {
  sim_.receive(with("B", "m"), 1h);
  send({"A1", "B1"});
  EXPECT_THAT(idsOf(sim_.receive(with("A", "m"), 1h)), ElementsAre("A1"));
  EXPECT_THAT(idsOf(sim_.receive(with("B", "m"), 1h)), ElementsAre("B1"));
}

TEST_F(RememberedFilterTest, ABroadcastMemberRemembersItsOwnFilters) {
  const auto broadcast = [&](const std::string& filter) {
    v1::Membership made = with(filter, "m");
    made.mutable_broadcast()->set_name("host");
    return idsOf(Consumer(sim_, made, 10).take());
  };
  broadcast("B");
  send({"A1", "B1"});
  EXPECT_THAT(broadcast("A"), ElementsAre("A1"));
  EXPECT_THAT(broadcast("B"), ElementsAre("B1"));
}

TEST_F(RememberedFilterTest, ARefusedMemberLeavesNoFilterBehind) {
  const Consumer member(sim_, with("A"), 10);
  order_ = v1::ORDER_KEY;
  EXPECT_EQ(Consumer(sim_, with("B"), 1).error(), v1::CODE_CONFLICT);
  send({"B1"});
  EXPECT_EQ(lag(), 0);
}

TEST_F(RememberedFilterTest, AbsentFiltersNeverKeepANewOneOut) {
  visit("B");
  send({"B1"});
  const Consumer member(sim_, with("A"), 10);
  for (int i = 0; i < 100; ++i) {
    ASSERT_EQ(Consumer(sim_, with("tag" + std::to_string(i)), 1).error(), v1::CODE_UNSPECIFIED);
    sim_.advance(1ms);
  }
  EXPECT_EQ(counts().droppedFilters, 102 - 64);
  EXPECT_THAT(consumeWith("B"), ElementsAre("B1"));
}

TEST_F(RememberedFilterTest, TracesTellWaitingFromPassedOverAndConsumed) {
  Consumer member(sim_, with("A"), 10);
  visit("B");
  send({"A1", "B1", "C1"});
  consume(member);
  EXPECT_EQ(traceOf("B1").state(), v1::GroupTrace::STATE_WAITING);
  EXPECT_THAT(traceOf("B1").reason(), HasSubstr("a filter that no live member has"));
  sim_.advance(10min);
  EXPECT_EQ(traceOf("B1").state(), v1::GroupTrace::STATE_FILTERED);
  EXPECT_THAT(traceOf("B1").reason(), HasSubstr("has dropped the filter"));
  consumeWith("B");
  send({"B2"});
  member.leave();
  resetToEnd();
  EXPECT_EQ(traceOf("A1").state(), v1::GroupTrace::STATE_CONSUMED);
  EXPECT_EQ(traceOf("B1").state(), v1::GroupTrace::STATE_CONSUMED);
  EXPECT_THAT(traceOf("B2").reason(), HasSubstr("a reset moved the group past it"));
  EXPECT_THAT(traceOf("C1").reason(), HasSubstr("did not match it"));
  EXPECT_EQ(lag(), 0);
}

class OldFormatFilterTest : public RememberedFilterTest {
 protected:
  void SetUp() override {
    sim_.oldReplica = "10.0.0.2:8081";
    RememberedFilterTest::SetUp();
  }
};

TEST_F(OldFormatFilterTest, NothingIsDroppedOrShelvedWhileAnOldReplicaMayLead) {
  visit("B");
  send({"A1", "B1"});
  {
    Consumer member(sim_, with("A"), 10);
    EXPECT_THAT(consume(member), ElementsAre("A1"));
    for (int i = 0; i < 100; ++i) visit("tag" + std::to_string(i));
    sim_.advance(1h);
  }
  const record::Snapshot stored = sim_.broker().journal().state().snapshot();
  EXPECT_FALSE(stored.progress(0).has_shelf());
  EXPECT_THAT(stored.progress(0).ranges(), SizeIs(1));
  EXPECT_THAT(stored.subscriptions(0).absent_ms(), IsEmpty());
  EXPECT_THAT(stored.subscriptions(0).dropped_filters(), IsEmpty());
  EXPECT_LE(stored.subscriptions(0).filters_size(), 64);
  EXPECT_THAT(consumeWith("B"), ElementsAre("B1"));
}

}  // namespace
}  // namespace gantry::testing
