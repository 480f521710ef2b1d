#include <gmock/gmock.h>

#include "server/access/challenges.h"
#include "server/access/guess_limits.h"
#include "server/access/request_budget.h"
#include "server/access/rocketmq_signature.h"
#include "server/access/signed_dates.h"
#include "wire/proof.h"

namespace gantry {
namespace {

TEST(ChallengesTest, TakesEachCountOnceAndInAnyOrderWithinTheWindow) {
  access::Challenges challenges("secret");
  const std::string challenge = challenges.issue();
  for (const std::uint64_t count : {3, 1, 2, 1026}) EXPECT_TRUE(challenges.take(challenge, count));
  for (const std::uint64_t count : {3, 1, 2, 1026}) EXPECT_FALSE(challenges.take(challenge, count));
  EXPECT_TRUE(challenges.take(challenge, 4));
  EXPECT_TRUE(challenges.take(challenge, UINT64_MAX));
  EXPECT_FALSE(challenges.take(challenge, 5));
  EXPECT_FALSE(challenges.take("0" + challenge, UINT64_MAX - 1));
  EXPECT_FALSE(challenges.take(access::Challenges("other").issue(), UINT64_MAX - 1));
  EXPECT_FALSE(challenges.take("", 1));
}

TEST(ChallengesTest, AForgottenChallengeStaysUnusable) {
  access::Challenges challenges("secret", /*capacity=*/2);
  const std::array all = {challenges.issue(), challenges.issue(), challenges.issue()};
  for (const std::string& challenge : all) EXPECT_TRUE(challenges.take(challenge, 1));
  for (const std::string& challenge : all) EXPECT_FALSE(challenges.take(challenge, 1));
  EXPECT_FALSE(challenges.take(all[0], 2));
  EXPECT_TRUE(challenges.take(all[1], 2));
}

TEST(SignatureTest, ReadsWhatEachOfficialClientWrites) {
  using Signature = access::RocketMqSignature;
  const std::string hex = "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79";  // RFC 2202's second case.
  for (const std::string& header :
       {"MQv2-HMAC-SHA1 Credential=key, SignedHeaders=x-mq-date-time, Signature=" + hex,
        std::string("MQv2-HMAC-SHA1 Credential=key//Rocketmq, SignedHeaders=x-mq-date-time, "
                    "Signature=EFFCDF6AE5EB2FA2D27416D5F184DF9C259A7C79")}) {
    const Signature parsed = Signature::parse(header).value_or(Signature());
    EXPECT_EQ(parsed.accessKey, "key");
    EXPECT_TRUE(parsed.isSignedWith("Jefe", "what do ya want for nothing?"));
    EXPECT_FALSE(parsed.isSignedWith("jefe", "what do ya want for nothing?"));
  }
  EXPECT_FALSE(Signature::parse("MQv2-HMAC-SHA1 Credential=, Signature=" + hex));
  EXPECT_FALSE(wire::isSameSignature("", ""));
}

constexpr std::int64_t kNoonMs = 1'767'268'800'000;  // Of 1 January 2026.

TEST(SignedDatesTest, ADateMustBeNowInSomeTimeZone) {
  for (const char* date :
       {"20260102T020000Z", "20260101T000000Z", "20260101T174900Z", "20260101T115500Z",
        "2026-01-01T19:59:00+08:00", "2026-01-01T12:00:00.123456789Z"}) {
    EXPECT_TRUE(access::SignedDates().take("key", "10.0.0.1", date, kNoonMs).ok()) << date;
  }
  for (const char* date :
       {"20251231T230000Z", "20260101T115459Z", "20260101T113000Z", "20260101T120501Z",
        "2026-01-01T11:00:00Z", "20260101T9", "infinite-future", ""}) {
    EXPECT_FALSE(access::SignedDates().take("key", "10.0.0.1", date, kNoonMs).ok()) << date;
  }
}

TEST(SignedDatesTest, ARecordedDateDoesNotComeBackAsATimeZoneFurtherWest) {
  constexpr std::int64_t kLaterMs = kNoonMs + 11 * 3'600'000;
  constexpr const char* kNoon = "20260101T120000Z";
  access::SignedDates dates;
  ASSERT_TRUE(dates.take("key", "10.0.0.1", kNoon, kNoonMs).ok());
  EXPECT_TRUE(dates.take("key", "10.0.0.2", kNoon, kNoonMs).ok());  // Its neighbours sign the same.
  EXPECT_FALSE(dates.take("key", "10.6.6.6", kNoon, kLaterMs).ok());
  EXPECT_TRUE(dates.take("other", "10.6.6.6", kNoon, kLaterMs).ok());
  // A client that really is there signs seconds that no one has.
  EXPECT_TRUE(dates.take("key", "10.0.0.3", "20260101T120001Z", kLaterMs).ok());
  EXPECT_TRUE(dates.take("key", "10.0.0.4", kNoon, kLaterMs).ok());
}

TEST(SignedDatesTest, AClientGoesOnWhenItsClocksGoBack) {
  access::SignedDates dates;
  for (std::int64_t minute = 0; minute < 120; ++minute) {
    const std::int64_t nowMs = kNoonMs + minute * 60'000;
    const std::int64_t localMs = nowMs - (minute < 60 ? 9 : 10) * 3'600'000;
    ASSERT_TRUE(
        dates.take("key", "10.0.0.1", access::RocketMqSignature::dateAt(localMs), nowMs).ok());
  }
}

TEST(GuessLimitsTest, AnAddressIsLimitedOverAllKeysButForTheAccountsThatItHasProved) {
  using enum access::GuessLimits::Verdict;
  access::GuessLimits limits;
  limits.noteRight({"2001:db8::1", "", "regular"});
  int checked = 0;
  for (int i = 0; i < 1000; ++i) {
    const std::string address = "2001:db8::" + std::to_string(i);
    const std::string key = std::to_string(i);
    if (limits.judge({address, "", key}, 0) != kCheck) continue;
    limits.noteWrong({address, "", key}, 0);
    ++checked;
  }
  EXPECT_EQ(checked, 100);
  EXPECT_EQ(limits.judge({"2001:db8::1", "", "regular"}, 0), kCheck);
  EXPECT_EQ(limits.judge({"2001:db8:1::1", "", "new"}, 0), kCheck);
  EXPECT_EQ(limits.judge({"2001:db8::1", "", "new"}, 0), kPostpone);
  EXPECT_EQ(limits.judge({"2001:db8::1", "", "new"}, 1000), kCheck);
}

TEST(RecentKeysTest, ForgetsTheKeyThatWasUsedLongestAgo) {
  wire::RecentKeys<int> keys(2);
  keys.put("a", 1);
  keys.put("b", 2);
  ASSERT_NE(keys.find("a"), nullptr);
  keys.put("c", 3);
  EXPECT_EQ(keys.find("b"), nullptr);
  EXPECT_THAT(keys.find("a"), ::testing::Pointee(1));
}

struct SteppedClock : SystemClock {
  [[nodiscard]] std::int64_t steadyMs() const override { return ms; }
  std::int64_t ms = 0;
};

struct FakeCall : access::RequestBudget::Share {
  using Share::hold;
  using Share::mustWait;
  using Share::setUnread;
  void evict() override { evicted = true; }
  void resume() override { resumed = true; }
  bool evicted = false;
  bool resumed = false;
};

class BudgetTest : public ::testing::Test {
 protected:
  void SetUp() override {
    for (FakeCall* call : {&first, &second, &third}) ASSERT_TRUE(budget.admit(*call, "big"));
    ASSERT_TRUE(budget.admit(modest, "small"));
  }

  SteppedClock clock;
  access::RequestBudget budget{{.streams = 10, .streamsOfAccount = 5, .bytes = 100'000}, clock};
  FakeCall first, second, third, modest;
};

TEST_F(BudgetTest, ScarcityHoldsBackOnlyTheAccountThatCausesIt) {
  first.setUnread(60'000);
  EXPECT_TRUE(second.mustWait());
  EXPECT_FALSE(modest.mustWait());
  EXPECT_FALSE(second.hold(5000));
  EXPECT_TRUE(third.hold(100));
  EXPECT_TRUE(modest.hold(5000));

  first.setUnread(0);
  budget.poll();
  EXPECT_TRUE(second.resumed);
  EXPECT_EQ(budget.bytes(), 5100);
}

TEST_F(BudgetTest, AStalledReaderIsEvictedOnlyWhileBytesAreScarce) {
  first.setUnread(30'000);
  clock.ms += 60'000;
  EXPECT_EQ(budget.poll(), kNever);
  second.setUnread(30'000);
  budget.poll();
  EXPECT_TRUE(first.evicted);
  EXPECT_FALSE(second.evicted);
}

TEST_F(BudgetTest, AtTheLimitTheHeaviestAccountLosesItsLongestUnread) {
  modest.setUnread(5000);
  first.setUnread(40'000);
  second.setUnread(40'000);
  first.setUnread(40'000, /*read=*/true);
  third.setUnread(40'000);
  EXPECT_THAT((std::array{first.evicted, second.evicted, third.evicted}),
              ::testing::ElementsAre(false, true, false));
  EXPECT_EQ(budget.bytes(), 85'000);
  EXPECT_FALSE(modest.evicted);
}

}  // namespace
}  // namespace gantry
