#include <gmock/gmock.h>

#include <string>
#include <thread>
#include <vector>

#include "sdk/src/consumer/credit_window.h"
#include "sdk/src/consumer/leased_batch.h"
#include "sdk/src/consumer/worklist.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Keys = std::vector<std::string_view>;
using Lines = std::vector<std::string>;
constexpr Worklist::Index kEnd = Worklist::kEnd;

std::shared_ptr<const Failure> failure(bool deadLetter = false) {
  return std::make_shared<Failure>(Failure{"no", std::nullopt, deadLetter});
}

Lines collect(Worklist& work) {
  std::vector<Worklist::Outcome> outcomes;
  work.collect(outcomes);
  Lines lines;
  for (const auto& [index, fate, why] : outcomes) {
    const char* verb = fate == Worklist::Fate::kConsumed ? "consumed "
                       : fate == Worklist::Fate::kFailed ? "failed "
                                                         : "released ";
    lines.push_back(verb + std::to_string(index));
  }
  return lines;
}

TEST(WorklistTest, ASlowMessageHoldsUpNeitherOthersNorTheirOutcomes) {
  Worklist work(3, 1);
  EXPECT_EQ(work.claim(), 0);
  EXPECT_EQ(work.consume(work.claim()), kEnd);
  EXPECT_EQ(work.consume(work.claim()), kEnd);
  EXPECT_EQ(work.claim(), kEnd);
  EXPECT_THAT(collect(work), ElementsAre("consumed 1", "consumed 2"));
  EXPECT_THAT(collect(work), IsEmpty());
  EXPECT_FALSE(work.finished());
  work.consume(0);
  EXPECT_THAT(collect(work), ElementsAre("consumed 0"));
  EXPECT_TRUE(work.finished());
}

TEST(WorklistTest, AnUnorderedChainGoesOnAfterAFailure) {
  Worklist work(5, 3);
  EXPECT_EQ(work.startable(), 5);
  EXPECT_EQ(work.fail(work.claim(), failure()), 1);
  EXPECT_EQ(work.startable(), 2);
  work.release(1);
  EXPECT_EQ(work.claim(), 3);
  EXPECT_THAT(collect(work), ElementsAre("failed 0", "released 1", "released 2"));
}

TEST(WorklistTest, AFailedKeyDropsOnlyItsOwnFollowers) {
  Worklist work(Keys{"a", "b", "a", "b", "a"});
  EXPECT_EQ(work.unclaimedChains(), 2);
  EXPECT_EQ(work.waitingInChains(), 3);
  EXPECT_EQ(work.consume(work.claim()), 2);
  EXPECT_EQ(work.fail(2, failure()), kEnd);
  EXPECT_THAT(collect(work), ElementsAre("consumed 0", "failed 2"));
  EXPECT_EQ(work.waitingInChains(), 1);
  EXPECT_EQ(work.consume(work.consume(work.claim())), kEnd);
  EXPECT_THAT(collect(work), ElementsAre("consumed 1", "consumed 3"));
  EXPECT_TRUE(work.finished());
}

TEST(WorklistTest, AKeyGoesOnPastADeadLetter) {
  Worklist work(Keys{"a", "a"});
  EXPECT_EQ(work.fail(work.claim(), failure(/*deadLetter=*/true)), 1);
}

TEST(WorklistTest, ReleasingLeavesClaimedChainsAloneAndNamesOnlyHeads) {
  Worklist work(Keys{"a", "b", "a", "b"});
  EXPECT_EQ(work.claim(), 0);
  work.releaseUnclaimed();
  EXPECT_THAT(collect(work), ElementsAre("released 1"));
  EXPECT_TRUE(work.isOpen(2));
  EXPECT_FALSE(work.isOpen(3));
}

TEST(WorklistTest, RacingWorkersGiveEachMessageOneOutcomeInTheOrderOfItsKey) {
  constexpr std::size_t kSize = 50'000;
  const Keys names{"a", "b", "c", "d", "e", "f", "g"};
  Keys keys;
  for (std::size_t i = 0; i < kSize; ++i) keys.push_back(names[i % names.size()]);
  Worklist work(keys);
  std::vector<std::jthread> workers(3);
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (auto next = work.claim(); next != kEnd; next = work.claim()) {
        while (next != kEnd) next = work.consume(next);
      }
    });
  }
  std::vector<std::size_t> seen(names.size());
  std::size_t total = 0;
  for (std::vector<Worklist::Outcome> outcomes; !work.finished(); total += outcomes.size()) {
    work.collect(outcomes);
    for (const auto& outcome : outcomes) {
      ASSERT_EQ(outcome.index / names.size(), seen[outcome.index % names.size()]++);
    }
  }
  EXPECT_EQ(total, kSize);
}

struct Stored {
  std::uint64_t offset = 0;
  std::string messageGroup;
};

LeasedBatch lease(const std::vector<Stored>& messages, v1::Order order,
                  std::shared_ptr<const LeaseTerm> term = std::make_shared<LeaseTerm>()) {
  v1::StoredBatch batch;
  for (const Stored& message : messages) {
    v1::StoredMessage& stored = *batch.add_messages();
    stored.set_offset(message.offset);
    stored.mutable_message()->set_message_group(message.messageGroup);
  }
  return {v1::Delivery(), *ReceivedBatch::parse("t", batch.SerializeAsString()), std::move(term),
          order, 1};
}

TEST(LeasedBatchTest, OutcomesBecomeRangesThatNeverSpanAGap) {
  LeasedBatch batch = lease({{10}, {11}, {12}, {20}, {21}, {22}, {23}}, v1::ORDER_NONE);
  for (int i = 0; i < 4; ++i) batch.work().consume(batch.work().claim());
  batch.work().fail(batch.work().claim(), failure());
  batch.work().releaseUnclaimed();
  std::vector<v1::Settlement> settlements;
  EXPECT_EQ(batch.collect(settlements), 5);
  Lines lines;
  for (const v1::Settlement& settlement : settlements) {
    lines.push_back(v1::Outcome_Name(settlement.outcome()) + " " +
                    std::to_string(settlement.offset()) + "+" + std::to_string(settlement.count()) +
                    settlement.error());
  }
  EXPECT_THAT(lines, ElementsAre("OUTCOME_ACK 10+3", "OUTCOME_ACK 20+1", "OUTCOME_FAIL 21+1no",
                                 "OUTCOME_RELEASE 22+2"));
}

TEST(LeasedBatchTest, TheOrderDecidesWhatAKeyIs) {
  const std::vector<Stored> messages{{0, "a"}, {1, ""}, {2, "b"}, {3, "a"}, {4, ""}};
  EXPECT_EQ(lease(messages, v1::ORDER_NONE).work().unclaimedChains(), 5);
  EXPECT_EQ(lease(messages, v1::ORDER_KEY).work().unclaimedChains(), 3);
  EXPECT_EQ(lease(messages, v1::ORDER_QUEUE).work().unclaimedChains(), 1);
}

TEST(LeasedBatchTest, OnlyOrderedMessagesNeedAnUnexpiredTerm) {
  const auto term = std::make_shared<LeaseTerm>();
  const LeasedBatch ordered = lease({{0}}, v1::ORDER_KEY, term);
  const LeasedBatch unordered = lease({{0}}, v1::ORDER_NONE, term);
  term->extendTo(Clock::now() + 1h);
  EXPECT_TRUE(ordered.held(Runtime::system()));
  term->extendTo(Clock::now());
  EXPECT_FALSE(ordered.held(Runtime::system()));
  EXPECT_TRUE(unordered.held(Runtime::system()));
  term->revoke();
  EXPECT_FALSE(unordered.held(Runtime::system()));
}

TEST(LeasedBatchTest, AnyBytesMakeAValidReason) {
  std::string euros;
  for (int i = 0; i < 1000; ++i) euros += "€";
  EXPECT_EQ(reasonForWire(euros), euros.substr(0, 1023));
  EXPECT_TRUE(wire::isUtf8(reasonForWire("bad \xff\xfe")));
  EXPECT_THAT(reasonForWire("bad \xff\xfe"), ::testing::HasSubstr("bad"));
}

/// A consumer that finishes all it may hold in each round trip.
int roundsToReach(CreditWindow& window, std::size_t credit, Deadline& now, Clock::duration trip) {
  int rounds = 0;
  for (; window.credit() < credit && rounds < 100; ++rounds) {
    window.advance(now += trip, window.credit());
  }
  return rounds;
}

TEST(CreditWindowTest, ASlowListenerHoldsLittleMoreThanItsConcurrency) {
  CreditWindow window(8, 10'000);
  Deadline now;
  for (int i = 0; i < 1000; ++i) window.advance(now += 125ms, 1);
  EXPECT_GT(window.credit(), 8);
  EXPECT_LE(window.credit(), 12);
  EXPECT_EQ(window.credit(/*unstartable=*/30), window.credit() + 30);
}

TEST(CreditWindowTest, AFastListenerSoonReachesTheLimitNearOrFar) {
  for (const Clock::duration trip : {1ms, 200ms}) {
    CreditWindow window(8, 10'000);
    window.setRoundTrip(trip);
    Deadline now;
    EXPECT_LT(roundsToReach(window, 10'000, now, trip), 20);
    EXPECT_EQ(window.credit(/*unstartable=*/30), 10'000);
  }
}

TEST(CreditWindowTest, AListenerThatStallsGivesBackButNotAfterOneHiccup) {
  CreditWindow window(8, 10'000);
  Deadline now;
  roundsToReach(window, 10'000, now, 1ms);
  EXPECT_FALSE(window.checkHoarding(10'000));
  window.advance(now += 250ms, 0);
  EXPECT_FALSE(window.checkHoarding(10'000));
  window.advance(now += 250ms, 0);
  EXPECT_TRUE(window.checkHoarding(10'000));
  EXPECT_FALSE(window.checkHoarding(window.credit()));
}

TEST(CreditWindowTest, StoppingAndStartingAreAlwaysWorthSending) {
  EXPECT_TRUE(CreditWindow::worthSending(1, 0));
  EXPECT_TRUE(CreditWindow::worthSending(0, 1));
  EXPECT_FALSE(CreditWindow::worthSending(1000, 1100));
}

}  // namespace
}  // namespace gantry::sdk
