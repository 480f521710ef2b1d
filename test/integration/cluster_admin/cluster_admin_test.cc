// The admin client and the client commands, against name servers and several brokers.
#include <set>

#include "test/integration/cli/client_commands.h"
#include "test/support/clients/clients.h"
#include "test/support/process/cluster.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using enum ErrorCode;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

class ClusterAdminTest : public ClientCommandTest {
 protected:
  [[nodiscard]] std::string endpoint() const override { return cluster.endpoint(); }

  template <typename Options>
  Options options() {
    Options chosen;
    chosen.endpoint = endpoint();
    chosen.requestTimeout = kPatience;
    return chosen;
  }
  AdminClient admin() { return AdminClient(options<AdminOptions>()); }

  /// For a command that will wait out its timeout. What is up must answer within it.
  RunResult attemptBriefly(const Words& arguments) { return run(command(arguments, "2s")); }

  Cluster cluster;
};

/// Two broker groups of one master each.
class TwoGroupsTest : public ClusterAdminTest {
 protected:
  TwoGroupsTest() {
    cluster.addGroup("a");
    cluster.addGroup("b");
  }

  /// Bypasses the name server, and so reaches one group.
  Json on(const std::string& group, const Words& arguments) {
    const Words direct = {"-n", cluster.replica(group, 0).endpoint(), "--timeout", "1m", "--json"};
    const RunResult result = run(program(arguments + direct));
    EXPECT_EQ(result.exitCode, 0) << result.errors;
    return parseLines(result.output).at(0);
  }

  /// Topic "t", with one queue on each group. "a" holds a1 and a2, and "b" holds b1.
  void fill() {
    text({"topic", "create", "t", "--queues", "1"});
    for (const char* body : {"a1", "b1", "a2"}) {
      on(std::string(1, body[0]), {"send", "-t", "t", "--key", "k", body});
    }
  }

  void killB() {
    cluster.replica("b", 0).kill();
    ASSERT_TRUE(eventually([&] { return must(admin().describeCluster()).size() == 1; }));
  }

  void restartB() {
    cluster.replica("b", 0).start();
    cluster.awaitRouted("b");
  }
};

TEST_F(TwoGroupsTest, ATopicSpansAllGroupsOrThoseNamed) {
  EXPECT_EQ(object({"topic", "create", "t", "--queues", "2"})["brokers"], Json({"a", "b"}));
  EXPECT_EQ(object({"topic", "create", "small", "--broker", "b"})["brokers"], Json::array({"b"}));
  EXPECT_TRUE(failed(attempt({"topic", "create", "t", "--broker", "a"}), 1, "exists on a, b"));
  EXPECT_TRUE(failed(attempt({"topic", "create", "t", "--queues", "3"}), 1, "\"t\""));
  EXPECT_TRUE(failed(attempt({"topic", "create", "u", "--broker", "c"}), 1, "knows only a, b"));

  text({"topic", "update", "t", "--queues", "3"});
  EXPECT_THAT(column(object({"topic", "show", "t"})["offsets"], "broker"),
              ElementsAre("a", "a", "a", "b", "b", "b"));
  EXPECT_THAT(text({"topic", "list"}),
              ContainsRegex("BROKERS +QUOTA\nsmall .* b +-\nt .* a,b +-\n"));

  on("b", {"topic", "update", "t", "--ordered"});
  EXPECT_EQ(object({"topic", "show", "t"})["settings_differ"], true);
  on("b", {"topic", "delete", "t", "--yes"});
  EXPECT_EQ(object({"topic", "show", "t"})["absent_from"], Json::array({"b"}));
  EXPECT_THAT(object({"topic", "create", "t"})["absent_from"], IsEmpty());
  EXPECT_EQ(on("b", {"topic", "show", "t"})["queues"], 3);

  text({"topic", "delete", "t", "--yes"});
  EXPECT_THAT(column(objects({"topic", "list"}), "name"), ElementsAre("small"));
}

TEST_F(TwoGroupsTest, AnAddedBrokerGroupMovesNoKeyAndHidesNoMessage) {
  text({"topic", "create", "t", "--queues", "2", "--broker", "b"});
  text({"group", "create", "g", "--max-retries", "3"});
  text({"group", "reset", "g", "-t", "t", "--to", "last", "--yes"});
  EXPECT_EQ(object({"topic", "update", "t", "--broker", "a"})["brokers"], Json({"b", "a"}));

  std::string keyed;
  for (int key = 0; key < 20; ++key) {
    keyed += Json({{"body", "keyed"}, {"message_group", std::to_string(key)}}).dump() + "\n";
  }
  EXPECT_THAT(column(objects({"send", "-t", "t", "--jsonl"}, keyed), "broker"), Each("b"));
  on("a", {"send", "-t", "t", "early"});
  // Its member starts at the newest message, and joins after this one was stored.
  EXPECT_THAT(text({"consume", "-t", "t", "-g", "g", "--max", "21"}), HasSubstr("early"));
}

TEST_F(TwoGroupsTest, ANewTopicBringsConsumerGroupsToANewBrokerGroup) {
  text({"group", "create", "g", "--max-retries", "3"});
  cluster.addGroup("c");
  text({"topic", "create", "t"});
  EXPECT_EQ(on("c", {"group", "show", "g"}).at("max_retries"), 3);
}

TEST_F(TwoGroupsTest, LagIsSummedAndAResetReachesEveryGroupOrOne) {
  fill();
  text({"group", "create", "g", "--max-retries", "3"});
  EXPECT_EQ(on("b", {"group", "show", "g"})["max_retries"], 3);
  const Words reset = {"group", "reset", "g", "-t", "t", "--yes"};
  const auto lag = [&] { return object({"group", "show", "g"})["subscriptions"][0]["lag"]; };
  text(reset + Words{"--to", "first"});
  EXPECT_EQ(lag(), 3);
  EXPECT_THAT(text({"group", "show", "g"}), ContainsRegex("a +0 +0 +2 +2\n +b +0 +0 +1 +1\n"));

  EXPECT_TRUE(failed(attempt(reset + Words{"--offset", "0=1"}), 1, "one of a, b"));
  text(reset + Words{"--offset", "0=1", "--broker", "a"});
  EXPECT_EQ(lag(), 2);
  text(reset + Words{"--to", "last", "--broker", "b"});
  EXPECT_EQ(object({"group", "list"})["subscriptions"][0]["lag"], 1);

  text({"group", "delete", "g", "--yes"});
  EXPECT_THAT(objects({"group", "list"}), IsEmpty());
}

TEST_F(TwoGroupsTest, ARewindOnOneBrokerGroupKeepsTheRetriesOfAll) {
  fill();
  text({"group", "create", "g", "-t", "t", "--from", "first", "--retry-delays", "1h"});
  auto chosen = options<ConsumerOptions>();
  chosen.group = "g";
  DefaultMQPushConsumer consumer(chosen);
  consumer.subscribe("t");
  consumer.registerMessageListener(concurrently([](const ReceivedMessage& message) {
    return message.body() == "b1" ? ConsumeStatus::kReconsumeLater : ConsumeStatus::kSuccess;
  }));
  ASSERT_OK(consumer.start());
  const auto progress = [&] { return must(admin().describeGroup("g")).subscriptions.at(0); };
  ASSERT_TRUE(eventually([&] { return progress().lag == 0 && progress().retrying == 1; }));
  consumer.shutdown();

  const auto afterB1 = StartPosition::at(stored(cluster, "t").at(1).storeTime());
  const ResetPlan plan = must(admin().planReset("g", "t", {.position = afterB1}));
  EXPECT_EQ(plan.redelivered, 1U);
  EXPECT_FALSE(plan.dropsRetries);
  must(admin().resetGroup("g", "t", {.position = afterB1}));
  EXPECT_EQ(progress().lag, 1U);
  EXPECT_EQ(progress().retrying, 1U);

  const std::string id(stored(cluster, "t").at(2).id());
  EXPECT_EQ(must(admin().skipMessage("g", "t", id)).broker, "b");
  EXPECT_EQ(progress().retrying, 0U);
  EXPECT_REFUSED(admin().skipMessage("g", "t", id), kNotFound, "no unfinished message");
}

TEST_F(TwoGroupsTest, ListingsMergeThePagesOfAllGroupsInOrder) {
  constexpr std::size_t kCount = 2400;
  must(admin().createTopic("t"));
  for (const std::size_t group : {0, 1}) {
    DefaultMQProducer producer = startProducer(cluster.replica(group == 0 ? "a" : "b", 0));
    for (std::size_t i = group; i < kCount; i += 2) {
      ASSERT_OK(producer.sendOneway(Message("t", std::to_string(i))));
    }
    for (const int hours : {1, 3}) {
      must(producer.send(Message("t", "").setDelay(std::chrono::hours(hours + group))));
    }
    ASSERT_OK(producer.flush());
  }
  std::set<std::string> seen;
  std::vector<std::chrono::system_clock::time_point> times;
  EXPECT_OK(admin().queryMessages({.topic = "t"}, [&](const FoundMessage& found) {
    seen.emplace(found.message.body());
    times.push_back(found.message.storeTime());
    return true;
  }));
  EXPECT_EQ(seen.size(), kCount);
  EXPECT_EQ(times.size(), kCount);
  EXPECT_TRUE(std::ranges::is_sorted(times));

  const std::vector<Json> timers = objects({"timer", "list"});
  ASSERT_THAT(column(timers, "broker"), ElementsAre("a", "b", "a", "b"));
  text({"timer", "recall", timers[1]["recall_handle"], "-t", "t", "--yes"});
  EXPECT_THAT(column(objects({"timer", "list", "-t", "t"}), "broker"), ElementsAre("a", "a", "b"));
}

TEST_F(TwoGroupsTest, DeadLettersAreResentOnTheGroupThatHoldsThem) {
  fill();
  text({"group", "create", "g", "--max-retries", "0"});
  {
    auto chosen = options<ConsumerOptions>();
    chosen.group = "g";
    chosen.startPosition = StartPosition::first();
    DefaultMQPushConsumer consumer(chosen);
    consumer.subscribe("t");
    consumer.registerMessageListener(
        concurrently([](const ReceivedMessage&) { return ConsumeStatus::kReconsumeLater; }));
    ASSERT_OK(consumer.start());
    ASSERT_TRUE(eventually([&] { return must(admin().describeGroup("g")).deadLetters == 3; }));
  }
  EXPECT_THAT(column(objects({"dlq", "list", "-g", "g"}), "broker"),
              UnorderedElementsAre("a", "a", "b"));
  EXPECT_EQ(object({"dlq", "resend", "-g", "g", "--all", "--yes"})["resent"], 3);
  EXPECT_THAT(bodies(objects({"consume", "-t", "t", "-g", "g", "--max", "3"})),
              UnorderedElementsAre("a1", "a2", "b1"));
  EXPECT_REFUSED(admin().resend("t", {{0, 0}}, "g"), kInvalidArgument, "one of a, b");
}

TEST_F(TwoGroupsTest, AReportSaysWhichGroupItLacks) {
  fill();
  text({"group", "create", "g"});
  text({"group", "reset", "g", "-t", "t", "--to", "first", "--yes"});
  killB();

  const RunResult found = attemptBriefly({"query", "-t", "t", "-k", "k", "--json"});
  EXPECT_TRUE(failed(found, 1, "Broker group \"b\" is missing"));
  EXPECT_THAT(bodies(parseLines(found.output)), ElementsAre("a1", "a2"));
  for (const Words& report : {Words{"group", "show", "g"}, Words{"topic", "list"}}) {
    const RunResult partial = attempt(report + Words{"--json"});
    EXPECT_TRUE(failed(partial, 1, "Broker group \"b\" is missing"));
    EXPECT_EQ(parseLines(partial.output).at(0)["missing_brokers"], Json::array({"b"}));
  }
  EXPECT_TRUE(failed(attempt({"txn", "list"}), 1, "Broker group \"b\" is missing"));
  EXPECT_TRUE(failed(attempt({"cluster", "show"}), 0, "broker group \"b\" is down"));

  EXPECT_REFUSED(admin().listGroups(), kUnavailable, "broker group \"b\"");
  Coverage coverage;
  EXPECT_EQ(must(admin().describeGroup("g", &coverage)).subscriptions.at(0).lag, 2U);
  EXPECT_THAT(coverage.missing, ElementsAre(Field(&Coverage::Gap::broker, "b")));
}

TEST_F(TwoGroupsTest, AForgottenGroupIsNotMissedThoughATopicIsPlacedOnIt) {
  fill();
  killB();
  text({"cluster", "forget", "b", "--yes"});
  EXPECT_EQ(object({"topic", "list"})["messages"], 2);
  EXPECT_EQ(object({"topic", "show", "t"})["messages"], 2);
  EXPECT_THAT(bodies(objects({"query", "-t", "t", "-k", "k"})), ElementsAre("a1", "a2"));
  EXPECT_THAT(attempt({"cluster", "show"}).errors, IsEmpty());
  EXPECT_EQ(object({"topic", "create", "new"})["brokers"], Json::array({"a"}));

  restartB();
  EXPECT_EQ(object({"topic", "show", "t"})["messages"], 3);
  killB();
  EXPECT_TRUE(failed(attempt({"topic", "list"}), 1, "Broker group \"b\" is missing"));
}

TEST_F(TwoGroupsTest, AChangeThatMissedAGroupFailsAndIsCompletedByRepeatingIt) {
  fill();
  text({"topic", "create", "narrow", "--broker", "a"});
  killB();
  EXPECT_TRUE(failed(attempt({"topic", "create", "new"}), 1, "Nothing was created"));
  EXPECT_TRUE(failed(attempt({"topic", "create", "new", "--broker", "a"}), 1, "Nothing was"));
  const Words grow = {"topic", "update", "t", "--queues", "2"};
  EXPECT_TRUE(failed(attemptBriefly(grow), 1, "Repeat it to complete it"));
  EXPECT_IN_DOUBT(admin().createGroup("g", {.maxRetries = 3}), kUnavailable, "group \"b\"");

  restartB();
  EXPECT_EQ(object({"topic", "show", "t"})["settings_differ"], true);
  EXPECT_EQ(object(grow)["settings_differ"], false);
  must(admin().createGroup("g", {.maxRetries = 3}));
  EXPECT_EQ(on("b", {"group", "show", "g"})["max_retries"], 3);
  EXPECT_THAT(column(objects({"topic", "list"}), "name"), ElementsAre("narrow", "t"));
}

class ReplicasTest : public ClusterAdminTest {
 protected:
  /// What `cluster show` says of one replica, or null.
  Json shown(const ReplicaProcess& replica) {
    for (const Json& line : objects({"cluster", "show"})) {
      if (line["address"] == replica.address()) return line;
    }
    return {};
  }
  Words stored() { return bodies(objects({"query", "-t", "t", "--since", "0"})); }
};

TEST_F(ReplicasTest, ASlaveAnswersQueriesUntilItIsPromoted) {
  cluster.addGroup("a", {.layout = Layout::kSync, .replicas = 2});
  ReplicaProcess& master = cluster.replica("a", 0);
  ReplicaProcess& slave = cluster.replica("a", 1);
  text({"send", "-t", "t", "before"});
  EXPECT_EQ(shown(master)["role"], "master");
  EXPECT_EQ(shown(master)["in_sync"], true);
  EXPECT_EQ(shown(slave)["role"], "slave");
  EXPECT_EQ(shown(slave)["in_sync"], true);
  const Words promote = {"cluster", "promote", slave.address(), "--alone"};
  EXPECT_TRUE(failed(attempt(promote), 1, "its master " + master.address() + " is up"));
  EXPECT_TRUE(failed(attempt({"cluster", "promote", "nowhere"}), 1, "HOST:PORT"));
  const Words query = {"query", "-t", "t", "--since", "0"};
  // A slave serves a message once it has heard that it is committed.
  text({"send", "-t", "other", "later"});
  cluster.awaitCaughtUp("a");

  master.kill();
  const RunResult found = attempt(query);
  EXPECT_TRUE(failed(found, 0, "a slave answered for broker group \"a\""));
  EXPECT_THAT(found.output, HasSubstr("before"));
  EXPECT_TRUE(failed(attempt(query + Words{"--resend-to", "g", "--yes"}), 1, "Nothing was resent"));
  EXPECT_TRUE(failed(attempt({"cluster", "transfer"}), 1, "no master"));
  EXPECT_EQ(shown(slave)["in_sync"], false);

  EXPECT_EQ(object(promote)["role"], "master");
  text({"send", "-t", "t", "after"});
  EXPECT_THAT(stored(), ElementsAre("before", "after"));
}

TEST_F(ReplicasTest, ADivergedReplicaFollowsOnlyOnceItIsToldToRejoin) {
  cluster.addGroup("a", {.layout = Layout::kAsync, .replicas = 2});
  ReplicaProcess& first = cluster.replica("a", 0);
  ReplicaProcess& second = cluster.replica("a", 1);
  text({"send", "-t", "t", "shared"});
  cluster.awaitCaughtUp("a");
  second.stop();
  text({"send", "-t", "t", "only on the first"});
  first.stop();
  second.start();
  ASSERT_TRUE(eventually([&] {
    const auto replicas = admin().describeCluster();
    return replicas && replicas->size() == 1 && replicas->front().reachable;
  }));
  text({"cluster", "promote", second.address(), "--alone"});
  text({"send", "-t", "t", "only on the second"});

  first.set("brokerRole", "SLAVE");
  first.set("brokerId", "2");
  first.start();
  ASSERT_TRUE(eventually([&] { return shown(first)["diverged"] == true; }));
  EXPECT_EQ(shown(first)["in_sync"], false);
  EXPECT_TRUE(failed(attempt({"cluster", "rejoin", first.address()}), 2, "--yes"));
  text({"cluster", "rejoin", first.address(), "--yes"});
  ASSERT_TRUE(eventually([&] { return shown(first)["in_sync"] == true; }));
  EXPECT_THAT(stored(), ElementsAre("shared", "only on the second"));
}

TEST_F(ReplicasTest, AReplicaThatIsGoneIsShownUntilItIsForgotten) {
  cluster.addGroup("a", {.layout = Layout::kNoRole, .replicas = 2});
  ReplicaProcess& slave = cluster.replica("a", 1);
  const Words forget = {"cluster", "forget", slave.address(), "--yes"};
  EXPECT_TRUE(failed(attempt({"cluster", "forget", slave.address()}), 2, "--yes"));
  EXPECT_TRUE(failed(attempt(forget), 1, "it is up"));
  slave.kill();
  cluster.awaitRouted("a");
  ASSERT_TRUE(eventually([&] { return shown(slave)["in_sync"] == false; }));
  EXPECT_EQ(object(forget)["forgotten"], true);
  EXPECT_TRUE(eventually([&] { return shown(slave).is_null(); }));
  EXPECT_TRUE(failed(attempt(forget), 1, "no master knows"));
}

TEST_F(ReplicasTest, AMasterWithoutItsSlaveServesOnlyWithANameServerOrAnOperatorsWord) {
  cluster.addGroup("a", {.layout = Layout::kNoRole, .replicas = 2});
  ReplicaProcess& master = cluster.replica("a", 0);
  const auto takesSends = [&] { return master.send("t", "body").ok(); };
  const auto doubts = [&] {
    const auto report = master.describe();
    return report && report->trouble().find("may have been replaced") != std::string::npos;
  };
  cluster.replica("a", 1).kill();
  ASSERT_TRUE(eventually(takesSends));
  cluster.nameServer().freeze();
  ASSERT_TRUE(eventually(doubts));
  EXPECT_FALSE(takesSends());
  cluster.nameServer().kill();
  cluster.nameServer().start();
  ASSERT_TRUE(eventually(takesSends));

  cluster.nameServer().kill();
  ASSERT_TRUE(eventually(doubts));
  const RunResult promoted = attemptBriefly({"cluster", "promote", "--force", master.address()});
  EXPECT_EQ(promoted.exitCode, 0) << promoted.errors;
  EXPECT_TRUE(takesSends());
}

TEST_F(ReplicasTest, AnElectedMasterHandsOverToTheSlaveNamedOrToAny) {
  cluster.addGroup("a", {.layout = Layout::kElected, .replicas = 3});
  text({"send", "-t", "t", "before"});
  const std::vector<Json> replicas = objects({"cluster", "show"});
  ASSERT_THAT(column(replicas, "role"), ElementsAre("master", "slave", "slave"));
  const std::string heir = replicas[2]["address"];
  EXPECT_TRUE(failed(attempt({"cluster", "transfer", "b"}), 1, "knows only a"));
  EXPECT_TRUE(failed(attempt({"cluster", "transfer", "b", "--to", heir}), 1, "belongs to"));

  const Json named = object({"cluster", "transfer", "--to", heir});
  EXPECT_EQ(named["address"], heir);
  EXPECT_GT(named["epoch"], replicas[0]["epoch"]);
  EXPECT_EQ(cluster.master("a").address(), heir);
  EXPECT_EQ(object({"cluster", "transfer", "--to", heir})["epoch"], named["epoch"]);

  cluster.awaitInSync("a");
  EXPECT_NE(object({"cluster", "transfer", "a"})["address"], heir);
  cluster.awaitInSync("a");

  // Name servers still list a frozen master, and it has not learnt that it is replaced.
  ReplicaProcess& frozen = cluster.master("a");
  frozen.freeze();
  text({"send", "-t", "t", "after"});
  const Json first = object({"cluster", "show"});
  EXPECT_EQ(first["address"], cluster.master("a").address());
  EXPECT_THAT(column(objects({"cluster", "show"}), "role"), ::testing::Contains("master").Times(1));
  EXPECT_THAT(stored(), ElementsAre("before", "after"));
}

}  // namespace
}  // namespace gantry::testing
