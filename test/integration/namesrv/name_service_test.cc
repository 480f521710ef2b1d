// Name servers and brokers as real processes, asked in both protocols.
#include "gantry/v1/route.pb.h"
#include "test/integration/cli/program.h"
#include "test/integration/rocketmq/raw_client.h"
#include "test/support/process/cluster.h"
#include "test/support/process/raw_call.h"

namespace gantry::testing {
namespace {

using ::testing::HasSubstr;

/// As in "a=HOST:PORT b=-", or the error.
std::string routesAt(const ServerProcess& server, const std::string& request = "") {
  const auto response = newCaller()->call<v1::GetRouteResponse>(
      plainChannel(server.endpoint()), "/gantry.v1.RouteService/GetRoute",
      parse<v1::GetRouteRequest>(request),
      {sdk::Runtime::system().deadlineAfter(2s), sdk::CallKind::kReadOnly});
  if (!response) return response.error().message();
  std::string text;
  for (const v1::Route& route : response->routes()) {
    text += (text.empty() ? "" : " ") + route.broker() + "=" +
            (route.masterless() ? "-" : route.address());
  }
  return text;
}

::testing::AssertionResult comesToRoute(const ServerProcess& server, const std::string& request,
                                        const std::string& expected) {
  std::string seen;
  if (eventually([&] { return (seen = routesAt(server, request)) == expected; })) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "the routes are " << seen << ", and not " << expected;
}

const std::string kOrders = "topic: 'orders'";
const std::string kNewOrders = "topic: 'orders' create: true";

BrokerOptions memberOf(const std::string& nameServers, const std::string& name,
                       Settings settings = {}) {
  settings["brokerName"] = name;
  return {.settings = std::move(settings), .nameServers = nameServers};
}

TEST(NameServiceTest, EachNameServerLearnsAllByItselfAlsoAfterARestart) {
  NameServerProcess first;
  NameServerProcess second;
  const std::string both = first.endpoint() + ";" + second.endpoint();
  BrokerProcess a(memberOf(both, "a"));
  BrokerProcess b(memberOf(both, "b"));
  const std::string whole = "a=" + a.endpoint() + " b=" + b.endpoint();
  ASSERT_TRUE(comesToRoute(first, "", whole));

  second.kill();
  EXPECT_TRUE(comesToRoute(first, kNewOrders, whole));
  second.start();
  EXPECT_TRUE(comesToRoute(second, kOrders, whole));

  b.kill();
  EXPECT_TRUE(comesToRoute(first, kOrders, "a=" + a.endpoint() + " b=-"));
  EXPECT_EQ(first.stop(), 0);
  first.start();
  EXPECT_TRUE(comesToRoute(first, kOrders, "a=" + a.endpoint() + " b=-"));
  b.start();
  EXPECT_TRUE(comesToRoute(first, kOrders, whole));
  EXPECT_TRUE(comesToRoute(second, kOrders, whole));
}

TEST(NameServiceTest, NoTopicIsCreatedAnewWhileAGroupThatMayHaveItIsYetToStart) {
  NameServerProcess names;
  BrokerProcess b(memberOf(names.endpoint(), "b"));
  ASSERT_TRUE(comesToRoute(names, kNewOrders, "b=" + b.endpoint()));
  BrokerProcess a(memberOf(names.endpoint(), "a"));
  const auto gantry = [&](const Words& words) {
    return run(program(words + Words{"-n", names.endpoint()}));
  };
  b.kill();
  ASSERT_TRUE(eventually([&] { return gantry({"topic", "list"}).exitCode != 0; }));
  ASSERT_EQ(a.stop(), 0);
  a.deleteViews();
  names.restart();
  a.start();

  ASSERT_TRUE(comesToRoute(names, "", "a=" + a.endpoint()));
  EXPECT_THAT(routesAt(names, kNewOrders), HasSubstr("is not created"));
  EXPECT_THAT(gantry({"send", "-t", "orders", "body"}).errors, HasSubstr("is not created"));
  EXPECT_EQ(gantry({"cluster", "forget", "b"}).exitCode, 2);
  EXPECT_THAT(gantry({"topic", "create", "orders"}).errors, HasSubstr("gantry cluster forget b"));
  EXPECT_THAT(gantry({"topic", "create", "orders", "--broker", "a"}).errors,
              HasSubstr("gantry cluster forget b"));
  b.start();
  EXPECT_TRUE(comesToRoute(names, kNewOrders, "b=" + b.endpoint()));
  EXPECT_THAT(gantry({"cluster", "forget", "b", "--yes"}).errors, HasSubstr("is registered"));

  b.kill();
  names.restart();
  ASSERT_TRUE(comesToRoute(names, "", "a=" + a.endpoint()));
  EXPECT_THAT(routesAt(names, kNewOrders), HasSubstr("gantry cluster forget b"));
  EXPECT_EQ(gantry({"cluster", "forget", "b", "--yes"}).exitCode, 0);
  EXPECT_TRUE(comesToRoute(names, kNewOrders, "a=" + a.endpoint()));
  EXPECT_THAT(gantry({"cluster", "forget", "b", "--yes"}).errors, HasSubstr("no master knows"));
}

TEST(NameServiceTest, ABrokerStartsWithNoNameServerInReachAndRegistersLater) {
  NameServerProcess names;
  EXPECT_THAT(routesAt(names), HasSubstr("no broker is registered"));
  names.kill();
  const BrokerProcess a(memberOf(names.endpoint(), "a"));
  EXPECT_THAT(a.log(), HasSubstr(names.endpoint() + " cannot be reached"));
  names.start();
  EXPECT_TRUE(comesToRoute(names, "", "a=" + a.endpoint()));
}

TEST(NameServiceTest, RoutesGiveTheAdvertisedAddress) {
  const NameServerProcess names;
  const ReservedPort front;
  const BrokerProcess a(memberOf(names.endpoint(), "a", {{"advertiseAddress", front.endpoint()}}));
  const BrokerProcess b(memberOf(names.endpoint(), "b", {{"brokerIP1", "localhost"}}));
  const std::string port = b.endpoint().substr(b.endpoint().rfind(':'));
  EXPECT_TRUE(comesToRoute(names, "", "a=" + front.endpoint() + " b=localhost" + port));
}

TEST(NameServiceTest, WrongSettingsAreRefusedWithTheirCause) {
  const ReservedPort names;
  const Words broker = program({"broker", "-n", names.endpoint()});
  const std::vector<std::pair<Words, std::string>> cases = {
      {Words{"/usr/bin/env", "-u", "NAMESRV_ADDR"} + program({"broker"}), "needs its name servers"},
      {program({"broker", "-n", "no-port"}), "HOST:PORT"},
      {broker + Words{"--listen", "0.0.0.0:0"}, "Set advertiseAddress"},
      {broker + Words{"--set", "advertiseAddress=0.0.0.0:1"}, "names no machine"},
      {broker + Words{"--set", "brokerIP1=localhost:1"}, "no IP address or host name"},
      {program({"namesrv", "--set", "brokerName=a"}), "only the settings"}};
  for (const auto& [command, cause] : cases) EXPECT_TRUE(failed(run(command), 2, cause));
}

TEST(NameServiceTest, ASingleNodeBecomesTheNameServerOfBrokersThatRegisterWithIt) {
  BrokerProcess a({.settings = {{"brokerName", "a"}}});
  EXPECT_EQ(routesAt(a, "topic: 'early' create: true"), "a=");

  BrokerProcess b(memberOf(a.endpoint(), "b"));
  const std::string whole = "a=" + a.endpoint() + " b=" + b.endpoint();
  ASSERT_TRUE(comesToRoute(a, "", whole));
  EXPECT_TRUE(comesToRoute(a, kNewOrders, whole));
  EXPECT_EQ(routesAt(a, "topic: 'early'"), "a=" + a.endpoint());

  // It must not take its own share of a topic for the whole.
  b.kill();
  a.restart();
  EXPECT_TRUE(comesToRoute(a, kOrders, "a=" + a.endpoint() + " b=-"));
}

class RocketMqClusterTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(comesToRoute(names, "", "a=" + a.endpoint() + " b=" + b.endpoint()));
  }

  static std::string wordOf(const mq::MessageQueue& queue) {
    const mq::Address& address = queue.broker().endpoints().addresses(0);
    return queue.broker().name() + std::to_string(queue.id()) + ":" +
           mq::Permission_Name(queue.permission()) + "@" + address.host() + ":" +
           std::to_string(address.port());
  }
  /// The queues of "orders", or the refusal.
  static Words routeFrom(const ServerProcess& server) {
    const auto response = RawClient(server).call(&Stub::QueryRoute, "topic {name: 'orders'}");
    if (response.status().code() != mq::OK) return {response.status().message()};
    Words queues;
    for (const mq::MessageQueue& queue : response.message_queues()) queues.push_back(wordOf(queue));
    return queues;
  }
  static Words assignmentFrom(const ServerProcess& server) {
    Words queues;
    const auto response = RawClient(server).call(&Stub::QueryAssignment, RawClient::kSubscription);
    for (const auto& entry : response.assignments())
      queues.push_back(wordOf(entry.message_queue()));
    return queues;
  }
  void command(const Words& words) const {
    const RunResult result = run(program(words + Words{"-n", names.endpoint()}));
    ASSERT_EQ(result.exitCode, 0) << result.errors;
  }

  NameServerProcess names;
  BrokerProcess a{memberOf(names.endpoint(), "a", {{"defaultTopicQueueNums", "1"}})};
  BrokerProcess b{memberOf(names.endpoint(), "b", {{"defaultTopicQueueNums", "1"}})};
  const std::string atA = ":READ_WRITE@" + a.endpoint();
  const std::string atB = ":READ_WRITE@" + b.endpoint();
};

TEST(RocketMqPromotionTest, APullPastTheNewEndGoesBackToWhereTheSlaveTookOver) {
  Cluster cluster;
  cluster.addGroup("a", {.replicas = 2, .settings = {{"defaultTopicQueueNums", "1"}}});
  ReplicaProcess& master = cluster.replica("a", 0);
  ReplicaProcess& slave = cluster.replica("a", 1);
  ASSERT_TRUE(master.send("orders", "shared"));
  cluster.awaitCaughtUp("a");
  slave.stop();
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(master.send("orders", "lost"));
  master.kill();
  slave.start();
  ASSERT_TRUE(slave.promote());
  ASSERT_TRUE(slave.send("orders", "new"));

  const auto pulled =
      RawClient(slave).pull("group {name: 'g'} message_queue {topic {name: 'orders'}} offset: 3");
  EXPECT_THAT(pulled.bodies(), ::testing::ElementsAre("new"));
  EXPECT_EQ(pulled.nextOffset, 2);
}

TEST_F(RocketMqClusterTest, NameServerAndBrokersAnswerAlikeForTheWholeCluster) {
  ASSERT_TRUE(eventually([&] { return routeFrom(b) == Words{"a0" + atA, "b0" + atB}; }));
  const auto due = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now() + 1h);
  for (const ServerProcess* server : std::vector<const ServerProcess*>{&names, &a, &b}) {
    EXPECT_EQ(routeFrom(*server), (Words{"a0" + atA, "b0" + atB}));
    EXPECT_EQ(assignmentFrom(*server), (Words{"a-1" + atA, "b-1" + atB}));

    const mq::SendResultEntry sent = RawClient(b).send(order(
        "via " + server->endpoint(), "delivery_timestamp {seconds: " + std::to_string(due) + "}"));
    const auto recalled =
        RawClient(*server).call(&Stub::RecallMessage, "topic {name: 'orders'} recall_handle: '" +
                                                          sent.recall_handle() + "'");
    EXPECT_EQ(recalled.message_id(), sent.message_id()) << recalled.status().message();
  }
}

TEST_F(RocketMqClusterTest, ADecisionReachesItsTransactionFromAnyServer) {
  ASSERT_TRUE(eventually([&] { return routeFrom(a) == Words{"a0" + atA, "b0" + atB}; }));
  for (const ServerProcess* server : std::vector<const ServerProcess*>{&names, &a, &b}) {
    const auto half = RawClient(b).send(order(server->endpoint(), "message_type: TRANSACTION"));
    EXPECT_EQ(RawClient(*server).end(half.transaction_id(), "COMMIT"), mq::OK);
  }
  EXPECT_EQ(storedBodies(names, "orders"), (Words{names.endpoint(), a.endpoint(), b.endpoint()}));
}

TEST_F(RocketMqClusterTest, TheWritableQueuesStayTheSameSoThatNoMessageGroupMoves) {
  command({"topic", "create", "orders", "--ordered"});
  command({"topic", "update", "orders", "--queues", "2"});
  const Words grown = {"a0" + atA, "a1:READ@" + a.endpoint(), "b0" + atB,
                       "b1:READ@" + b.endpoint()};
  ASSERT_TRUE(eventually([&] { return routeFrom(names) == grown; }));

  b.kill();
  ASSERT_TRUE(comesToRoute(names, kOrders, "a=" + a.endpoint() + " b=-"));
  EXPECT_EQ(routeFrom(names), (Words{grown[0], grown[1], "b0:WRITE@" + names.endpoint()}));
  EXPECT_THAT(RawClient(names).sendAll({order("1")}).status().message(), HasSubstr("name server"));
  EXPECT_EQ(routeFrom(a), Words{"INTERNAL_SERVER_ERROR: broker group b has no master"});
  EXPECT_EQ(assignmentFrom(a), Words{"a-1" + atA});
}

TEST_F(RocketMqClusterTest, ANameServerAnswersAHandshakeAsTheBrokersWould) {
  command({"topic", "create", "orders", "--ordered"});
  command({"group", "create", "made", "--max-retries", "2"});
  const auto consumer = [](const std::string& group) {
    return "client_type: PUSH_CONSUMER subscription {group {name: '" + group +
           "'} subscriptions {topic {name: 'orders'}}}";
  };
  for (const std::string& settings :
       {consumer("made"), consumer("new"), std::string("client_type: PRODUCER publishing {}")}) {
    const Handshake atNames(RawClient(names), settings);
    EXPECT_EQ(atNames.answer.status().code(), mq::OK);
    EXPECT_EQ(atNames.answer.DebugString(), Handshake(RawClient(a), settings).answer.DebugString());
  }
  EXPECT_EQ(RawClient(names).code(&Stub::Heartbeat, "group {name: 'made'}"), mq::OK);
}

}  // namespace
}  // namespace gantry::testing
