#include <gantry/admin.h>
#include <gantry/producer.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "server/cli/bench/number_set.h"
#include "test/support/process/broker_process.h"

namespace gantry::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

class BenchTest : public ::testing::Test {
 protected:
  [[nodiscard]] std::vector<std::string> command(std::vector<std::string> words) const {
    words.insert(words.begin(), {gantryProgram(), "bench"});
    words.insert(words.end(), {"-n", broker.endpoint()});
    return words;
  }

  [[nodiscard]] std::string bench(const std::vector<std::string>& words) const {
    const RunResult result = run(command(words));
    EXPECT_EQ(result.exitCode, 0) << result.errors;
    return result.output;
  }

  [[nodiscard]] AdminClient admin() const {
    AdminOptions options;
    options.endpoint = broker.endpoint();
    options.requestTimeout = kPatience;
    return AdminClient(options);
  }

  [[nodiscard]] TopicInfo topic() const { return admin().describeTopic("gantry-bench").value(); }

  BrokerProcess broker;
};

TEST_F(BenchTest, DrainReceivesWhatStreamsStoredAndLeavesNoGroup) {
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(bench({"stream", "--messages=3000", "--duration=1h", "--json"}),
                AllOf(StartsWith(R"({"workload":"stream","messages":3000,)"),
                      HasSubstr(R"("messages_per_second":)"), HasSubstr(R"("latency_p99_ms":)")));
  }
  EXPECT_EQ(topic().messages, 6000);
  EXPECT_THAT(bench({"drain"}), StartsWith("drain: 6000 messages in "));
  EXPECT_THAT(admin().listGroups().value(), IsEmpty());
}

TEST_F(BenchTest, ARunSubscribesOnlyAsABroadcastMemberWhichHoldsNothingIfKilled) {
  ChildProcess load(command({"latency", "--rate=10", "--duration=1h"}));
  std::vector<std::string> subscribed;
  ASSERT_TRUE(eventually([&] {
    const std::vector<GroupInfo> groups = admin().listGroups().value();
    for (const GroupInfo& group : groups) {
      if (!group.subscriptions.empty()) subscribed.push_back(group.name);
    }
    return !subscribed.empty();
  }));
  EXPECT_THAT(subscribed, ::testing::ElementsAre(::testing::MatchesRegex("gantry-bench-.*@.*")));
}

TEST_F(BenchTest, ThreadsShareTheCount) {
  EXPECT_THAT(bench({"durable", "--messages=203", "--threads=7", "--duration=1h"}),
              StartsWith("durable: 203 messages in "));
  EXPECT_THAT(bench({"transaction", "--messages=101", "--threads=7", "--duration=1h"}),
              StartsWith("transaction: 101 messages in "));
  EXPECT_EQ(topic().messages, 304);
  EXPECT_EQ(topic().openTransactions, 0);
}

TEST_F(BenchTest, TheDurationEndsARun) {
  const std::string output = bench({"stream", "--messages=10000000000", "--duration=20ms"});
  EXPECT_THAT(output, StartsWith("stream: " + std::to_string(topic().messages) + " messages in "));
}

TEST_F(BenchTest, TimersLeaveThePendingOnesAndDeliverTheRest) {
  EXPECT_THAT(bench({"timers", "--pending=500", "--rate=1000", "--duration=200ms"}),
              StartsWith("timers: 200 messages in "));
  EXPECT_EQ(topic().timers, 500);
  EXPECT_EQ(topic().messages, 200);
}

TEST_F(BenchTest, AKeyFindsOneMessageWhoseAmountAndQueueFollowFromIt) {
  EXPECT_THAT(bench({"stream", "--messages=2500", "--queues=7", "--amounts", "--spread"}),
              StartsWith("stream: 2500 messages in "));
  for (const int number : {0, 256, 1024, 1399, 2499}) {
    std::vector<ReceivedMessage> found;
    ASSERT_TRUE(admin().queryMessages({.topic = "gantry-bench", .key = std::to_string(number)},
                                      [&](const FoundMessage& one) {
                                        found.push_back(one.message);
                                        return true;
                                      }));
    ASSERT_EQ(found.size(), 1) << number;
    EXPECT_EQ(found[0].property("amount"), std::to_string(number % 100));
    EXPECT_EQ(found[0].queue(), number % 7);
  }
}

TEST_F(BenchTest, FilteredCountsTheMatchesWhereverTheStreamEnded) {
  for (const auto& [sent, matches] : {std::pair(1020, 500), {1075, 525}, {51, 1}}) {
    const std::string name = "--topic=t" + std::to_string(sent);
    ASSERT_THAT(bench({"stream", name, "--amounts", "--messages=" + std::to_string(sent)}),
                StartsWith("stream: "));
    EXPECT_THAT(bench({"filtered", name}),
                StartsWith("filtered: " + std::to_string(matches) + " messages in "));
  }
  EXPECT_THAT(admin().listGroups().value(), IsEmpty());
}

TEST_F(BenchTest, FilteredIsVoidWithoutAmounts) {
  ASSERT_THAT(bench({"stream", "--messages=200"}), StartsWith("stream: "));
  const RunResult result = run(command({"filtered"}));
  EXPECT_EQ(result.exitCode, 1);
  EXPECT_THAT(result.errors, HasSubstr("0 of 100 matching messages came"));
}

TEST_F(BenchTest, LatencyKeepsToItsScheduleAndIgnoresWhatWasStoredBefore) {
  ASSERT_THAT(bench({"stream", "--messages=500"}), StartsWith("stream: "));
  const auto report =
      nlohmann::json::parse(bench({"latency", "--rate=1000", "--duration=200ms", "--json"}));
  EXPECT_EQ(report["messages"], 200);
  EXPECT_GE(report["seconds"], 0.199);
  EXPECT_GT(report["latency_p50_ms"], 0);
  EXPECT_EQ(topic().messages, 700);
}

TEST_F(BenchTest, LatencyCountsFromWhenASendWasDue) {
  ASSERT_TRUE(admin().createTopic("gantry-bench", {.messagesPerSecond = 40}));
  // The producer's buffer holds a few of these, and the quota admits the last after a second.
  const auto report = nlohmann::json::parse(
      bench({"latency", "--rate=80000", "--duration=1ms", "--body-bytes=1000000", "--json"}));
  EXPECT_EQ(report["messages"], 80);
  EXPECT_GT(report["latency_p999_ms"], 800);
}

TEST_F(BenchTest, AnotherSendersMessageVoidsTheRun) {
  ProducerOptions options;
  options.endpoint = broker.endpoint();
  options.sendTimeout = kPatience;
  DefaultMQProducer stranger(options);
  ASSERT_TRUE(stranger.start());
  ChildProcess load(command({"durable", "--threads=1", "--duration=1s"}));
  ASSERT_TRUE(eventually([&] {
    EXPECT_TRUE(stranger.send(Message("gantry-bench", "stray")));
    return load.wait(std::chrono::milliseconds(1)).has_value();
  }));
  EXPECT_EQ(load.wait(), 1);
  EXPECT_THAT(load.errors(), HasSubstr("the run is void"));
  EXPECT_THAT(load.output(), IsEmpty());
}

TEST_F(BenchTest, AnEmptyTopicAndBadNumbersAreRefused) {
  ASSERT_TRUE(admin().createTopic("gantry-bench"));
  const RunResult empty = run(command({"drain"}));
  EXPECT_EQ(empty.exitCode, 1);
  EXPECT_THAT(empty.errors, HasSubstr("is empty"));
  for (const std::string flag : {"--threads", "--messages", "--queues"}) {
    const RunResult refused = run(command({"durable", flag, "0"}));
    EXPECT_EQ(refused.exitCode, 2);
    EXPECT_THAT(refused.errors, HasSubstr(flag));
  }
  EXPECT_EQ(run(command({"latency", "--rate=0"})).exitCode, 2);
  EXPECT_EQ(run(command({"latency", "--rate=1000000", "--duration=1h"})).exitCode, 2);
  EXPECT_EQ(topic().messages, 0);
}

TEST(NumberSetTest, KnowsRepeatsAndKeepsOnlyRuns) {
  cli::bench::NumberSet numbers;
  for (const int number : {5, 6, 7, 0, 1, 9, 3}) EXPECT_TRUE(numbers.insert(number)) << number;
  EXPECT_EQ(numbers.runs(), 4);
  for (const int number : {3, 5, 7, 0, 9, 1}) EXPECT_FALSE(numbers.insert(number)) << number;
  EXPECT_TRUE(numbers.insert(2));
  EXPECT_FALSE(numbers.insert(3));
  for (const int number : {4, 8, 10}) EXPECT_TRUE(numbers.insert(number)) << number;
  EXPECT_EQ(numbers.size(), 11);
  EXPECT_EQ(numbers.runs(), 1);
}

}  // namespace
}  // namespace gantry::testing
