#include <atomic>
#include <set>

#include "test/integration/access/teams.h"
#include "test/support/process/proto_text.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;

// These keep the schemas, which are otherwise looked up by name alone, in the program.
const std::array kSchemas = {apache::rocketmq::v2::Status::descriptor(),
                             grpc::health::v1::HealthCheckRequest::descriptor(),
                             grpc::reflection::v1::ServerReflectionRequest::descriptor(),
                             v1::ChallengeRequest::descriptor(),
                             v1::RegisterRequest::descriptor(),
                             v1::FollowRequest::descriptor()};

const std::string kSend = "topic: 'orders' messages {body: 'paid'}";
const std::string kMembership =
    "membership {group: 'billing' topic: 'orders' member: 'm' start {first: true} "
    "timeout_ms: 600000} ";

class AclTest : public ::testing::Test {
 protected:
  RawCaller as(const std::string& name) { return {broker.endpoint(), name}; }

  /// Of all services that the server itself lists.
  std::vector<const MethodDescriptor*> allMethods() {
    std::vector<const MethodDescriptor*> methods;
    std::string listed = as("").call("grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
                                     "list_services: '*'");
    for (std::size_t at = 0; (at = listed.find("service { name", at + 1)) != std::string::npos;) {
      const std::string name = fieldIn(listed.substr(at), "name");
      const auto* service = kSchemas[0]->file()->pool()->FindServiceByName(name);
      if (service == nullptr) throw std::runtime_error("add the schema of " + name);
      for (int i = 0; i < service->method_count(); ++i) methods.push_back(service->method(i));
    }
    return methods;
  }

  Teams teams;
  BrokerProcess broker{{.settings = teams.settings()}};
};

/// A request that names "orders" and "billing" wherever it can.
void aimAtOrders(google::protobuf::Message& request, const std::string& parent = "") {
  const auto* type = request.GetDescriptor();
  const auto* fields = request.GetReflection();
  static const std::set<std::string> kParts = {"topic",      "group",        "join",
                                               "membership", "messages",     "message_queue",
                                               "settings",   "subscription", "events"};
  for (int i = 0; i < type->field_count(); ++i) {
    const auto* field = type->field(i);
    const std::string name(field->name());
    if (field->message_type() != nullptr && kParts.contains(name)) {
      aimAtOrders(field->is_repeated() ? *fields->AddMessage(&request, field)
                                       : *fields->MutableMessage(&request, field),
                  name);
    } else if (name == "topic" || name == "group" || name == "name") {
      fields->SetString(&request, field,
                        name == "group" || parent == "group" ? "billing" : "orders");
    }
  }
}

TEST_F(AclTest, EveryMethodHasARuleThatKeepsOutStrangers) {
  const std::set<std::string> open = {"Health/Check", "Health/Watch", "AuthService/Challenge",
                                      "ServerReflection/ServerReflectionInfo"};
  // They name nothing. Their answers are cut down to the account's own, as other tests show.
  const std::set<std::string> forAnyAccount = {
      "AdminService/ListTopics",        "AdminService/ListGroups",
      "ClusterService/DescribeReplica", "RouteService/WatchRoutes",
      "TransactionService/Checks",      "TransactionService/EndTransactions"};
  const std::vector<const MethodDescriptor*> methods = allMethods();
  ASSERT_GE(methods.size(), 55);
  RawCaller impostor = as("operator");
  impostor.secretKey = "a-wrong-secret";
  for (const MethodDescriptor* method : methods) {
    const std::string name = absl::StrCat(method->service()->name(), "/", method->name());
    const std::string rpc(method->full_name());
    SCOPED_TRACE(name);
    const std::unique_ptr<google::protobuf::Message> aimed(
        google::protobuf::MessageFactory::generated_factory()
            ->GetPrototype(method->input_type())
            ->New());
    aimAtOrders(*aimed);
    const std::string request = protoText(*aimed);
    if (open.contains(name)) {
      EXPECT_THAT(as("").call(rpc, request), succeeds());
      continue;
    }
    EXPECT_THAT(as("").call(rpc, request), isUnproven());
    EXPECT_THAT(impostor.call(rpc, request), isUnproven());
    if (!forAnyAccount.contains(name)) {
      EXPECT_THAT(as("powerless").call(rpc, request), AllOf(isDenied(), HasSubstr("lacks")));
    }
  }
  EXPECT_THAT(as("operator").call("AdminService/ListTopics"), "");
  EXPECT_THAT(broker.log(), AllOf(HasSubstr("denied Send from 127.0.0.1"),
                                  Not(HasSubstr("secret-of")), Not(HasSubstr("a-wrong-secret"))));
}

TEST_F(AclTest, OnlyAnAdminHasAReplicaOrABrokerGroupForgotten) {
  teams.accounts["everywhere"] = "defaultTopicPerm: PUB|SUB, defaultGroupPerm: SUB";
  teams.reload(broker);
  AdminClient user(optionsOf<AdminOptions>(broker, "everywhere"));
  AdminClient admin(optionsOf<AdminOptions>(broker, "operator"));
  EXPECT_REFUSED(user.forgetBroker("gone"), ErrorCode::kPermissionDenied, "admin");
  EXPECT_REFUSED(admin.forgetBroker("gone"), ErrorCode::kNotFound, "no master knows");
  const std::string replica = "address: '127.0.0.1:1'";
  EXPECT_THAT(as("everywhere").call("ClusterService/Forget", replica),
              AllOf(isDenied(), HasSubstr("admin")));
  EXPECT_THAT(as("operator").call("ClusterService/Forget", replica), HasSubstr("no such slave"));
}

TEST_F(AclTest, ARecordedProofIsOfNoUse) {
  RawCaller checkout = as("checkout");
  const MethodDescriptor& send = methodNamed("ProducerService/Send");
  const Headers used = checkout.headersFor(send);
  const Headers unused = checkout.headersFor(send);
  EXPECT_THAT(checkout.open(send, kSend, used)->read(), succeeds());
  EXPECT_THAT(checkout.open(send, kSend, used)->read(), StartsWith("gRPC 16 stale"));
  EXPECT_THAT(as("").open(methodNamed("ProducerService/SendStream"), kSend, unused)->read(),
              isUnproven());
  // RocketMQ's signature can be replayed, so it opens no door of gantry.v1.
  const Headers foreign = checkout.headersFor(methodNamed("MessagingService/SendMessage"));
  EXPECT_THAT(as("").open(send, kSend, foreign)->read(), isUnproven());

  const BrokerProcess other({.settings = teams.settings()});
  EXPECT_THAT(RawCaller(other.endpoint(), "").open(send, kSend, unused)->read(),
              StartsWith("gRPC 16 stale"));
  broker.restart();
  EXPECT_THAT(as("").open(send, kSend, unused)->read(), StartsWith("gRPC 16 stale"));
  EXPECT_THAT(as("operator").call("AdminService/DescribeTopic", "name: 'orders'"),
              HasSubstr(" messages: 1 "));
}

TEST_F(AclTest, ASubscriberRetriesAndDeadLettersWithNoFurtherGrant) {
  DefaultMQProducer producer = startProducer(optionsOf<ProducerOptions>(broker, "checkout"));
  ASSERT_OK(producer.send(Message("orders", "paid")));
  EXPECT_REFUSED(producer.send(Message("other", "x")), ErrorCode::kPermissionDenied, "other");

  auto options = optionsOf<SimpleConsumerOptions>(broker, "billing");
  options.group = "billing";
  options.startPosition = StartPosition::first();
  SimpleConsumer consumer(options);
  consumer.subscribe("orders");
  ASSERT_OK(consumer.start());
  for (int attempts = 0; attempts < 17;) {
    for (const ReceivedMessage& message : must(consumer.receive(1, 1min))) {
      ASSERT_OK(consumer.fail(message, "no", 0ms));
      ++attempts;
    }
  }
  const std::string query = "topic: '%DLQ%billing'";
  EXPECT_TRUE(eventually([&] {
    return as("billing").call("AdminService/Query", query).find("paid") != std::string::npos;
  }));
  EXPECT_THAT(as("billing").call("AdminService/Resend", query + " group: 'billing' messages {}"),
              "handled: 1");
  EXPECT_THAT(as("billing").call("ProducerService/Send", kSend), isDenied());

  // It may use any group, but that shows it nothing of "orders".
  RawCaller stranger = as("stranger");
  stranger.call("ConsumerService/Receive",
                "membership {group: 'billing' topic: 'other' member: 'x'}");
  EXPECT_THAT(stranger.call("AdminService/Query", query), "");
  EXPECT_THAT(stranger.call("ConsumerService/Read", query + " from {}"), isDenied());
  EXPECT_THAT(stranger.call("ConsumerService/Read", "topic: '%RETRY%billing' from {}"), isDenied());
  EXPECT_THAT(stranger.call("AdminService/DescribeGroup", "name: 'billing'"),
              AllOf(succeeds(), Not(HasSubstr("orders"))));
  EXPECT_THAT(stranger.call("AdminService/ListGroups"), Not(HasSubstr("orders")));
  EXPECT_THAT(stranger.call("AdminService/ListTopics"), Not(HasSubstr("orders")));
  EXPECT_THAT(as("billing").call("AdminService/ListGroups"), HasSubstr("orders"));
  EXPECT_THAT(as("checkout").call("AdminService/ListTopics"), HasSubstr("orders"));
  EXPECT_THAT(as("checkout").call("AdminService/ListGroups"), "");
}

TEST_F(AclTest, ADenialOfTheDeadLetterTopicCoversDismissing) {
  teams.accounts["trainee"] = "topicPerms: ['%DLQ%billing=DENY'], groupPerms: [billing=SUB]";
  teams.reload(broker);
  EXPECT_THAT(as("trainee").call("AdminService/DescribeGroup", "name: 'billing'"), Not(isDenied()));
  EXPECT_THAT(as("trainee").call("AdminService/Dismiss", "group: 'billing'"),
              AllOf(isDenied(), HasSubstr("%DLQ%billing")));
  EXPECT_THAT(as("billing").call("AdminService/Dismiss", "group: 'billing'"), Not(isDenied()));
}

TEST_F(AclTest, AHandleServesOnlyItsOwner) {
  RawCaller checkout = as("checkout");
  const std::string recall =
      " recall_handle: '" +
      fieldIn(checkout.call("ProducerService/Send", "topic: 'orders' messages {delay_ms: 600000}"),
              "recall_handle") +
      "'";
  const std::string commit =
      " decision: DECISION_COMMIT transaction_id: '" +
      fieldIn(checkout.call("ProducerService/Send", kSend + " transaction {producer_group: 'p'}"),
              "transaction_id") +
      "'";
  EXPECT_THAT(as("stranger").call("ProducerService/Send", "topic: 'other' messages {}"),
              succeeds());
  EXPECT_THAT(as("stranger").call("ProducerService/Recall", "topic: 'other'" + recall),
              Not(succeeds()));
  EXPECT_THAT(as("webshop").call("ProducerService/Recall", "topic: 'orders'" + recall), isDenied());
  for (const char* name : {"stranger", "webshop", "billing"}) {
    EXPECT_THAT(as(name).call("TransactionService/EndTransaction", commit), isDenied());
    EXPECT_THAT(as(name).call("TransactionService/EndTransactions", "decisions {" + commit + "}"),
                isDenied());
  }
  EXPECT_THAT(as("stranger").call("AdminService/ListTimers"), "");
  EXPECT_THAT(as("stranger").call("AdminService/ListTransactions"), Not(HasSubstr("orders")));
  EXPECT_THAT(checkout.call("AdminService/ListTimers"), HasSubstr("orders"));
  EXPECT_THAT(checkout.call("ProducerService/Recall", "topic: 'orders'" + recall),
              HasSubstr("recalled: true"));
  EXPECT_THAT(checkout.call("TransactionService/EndTransaction", commit), "");

  const std::string entry =
      " entries {receipt: '" +
      fieldIn(as("billing").call("ConsumerService/Receive", kMembership + "wait_ms: 50000"),
              "receipt") +
      "'}";
  RawCaller stranger = as("stranger");
  EXPECT_THAT(stranger.call("ConsumerService/Settle", "group: 'billing' topic: 'orders'" + entry),
              isDenied());
  stranger.call("ConsumerService/Receive",
                "membership {group: 'billing' topic: 'other' member: 'x'}");
  EXPECT_THAT(stranger.call("ConsumerService/Settle", "group: 'billing' topic: 'other'" + entry),
              HasSubstr("error {"));
  EXPECT_THAT(as("billing").call("AdminService/DescribeGroup", "name: 'billing'"),
              HasSubstr("in_flight: 1"));
}

TEST_F(AclTest, OpenCallsLoseRevokedRights) {
  RawCaller billing = as("billing");
  RawCaller checkout = as("checkout");
  const auto sending = checkout.open("ProducerService/SendStream", kSend);
  EXPECT_THAT(sending->read(), succeeds());
  const auto reading = billing.open("ConsumerService/Read",
                                    "topic: 'orders' from {queue: 7 offset: 0} wait_ms: 50000 "
                                    "filter {tags: 'none'}");
  const auto joined = billing.open("ConsumerService/Subscribe", "join {" + kMembership + "}");
  EXPECT_THAT(joined->read(), StartsWith("joined"));
  const auto bystander = as("stranger")
                             .open("ConsumerService/Subscribe",
                                   "join {membership {group: 'g' topic: 'other' member: 'm' "
                                   "timeout_ms: 600000}}");
  EXPECT_THAT(bystander->read(), StartsWith("joined"));

  const auto granted = teams.accounts;
  teams.accounts["billing"] = "groupPerms: [billing=SUB]";
  teams.accounts["checkout"] = "topicPerms: [other=PUB]";
  teams.reload(broker);
  EXPECT_THAT(joined->read(), AllOf(isDenied(), HasSubstr("SUB on topic")));
  EXPECT_THAT(reading->read(), isDenied());
  sending->write(kSend);
  sending->write("topic: 'other' messages {}");
  EXPECT_THAT(sending->read(), isDenied());
  EXPECT_THAT(sending->read(), succeeds());
  bystander->write("ping: 1");
  EXPECT_THAT(bystander->read(), "pong: 1");

  teams.accounts = granted;
  teams.accounts.erase("checkout");
  teams.reload(broker);
  EXPECT_THAT(sending->read(), StartsWith("gRPC 14"));
  EXPECT_THAT(billing.call("ConsumerService/Receive", kMembership + "wait_ms: 50000"),
              HasSubstr("paid"));
}

TEST_F(AclTest, ABadEditKeepsTheOldRules) {
  std::ofstream(teams.path()) << "accounts:\n" + account("operator", "admin: true") +
                                     account("checkout", "defaultTopicPerm: PUBLISH");
  ASSERT_TRUE(
      eventually([&] { return broker.log().find("stays as it was") != std::string::npos; }));
  EXPECT_THAT(broker.log(), AllOf(HasSubstr("plain_acl.yml:3"), Not(HasSubstr("secret-of"))));
  EXPECT_THAT(as("webshop").call("ProducerService/Send", kSend), succeeds());

  std::filesystem::remove(teams.path());
  ASSERT_TRUE(eventually([&] { return broker.log().find("cannot read") != std::string::npos; }));
  EXPECT_THAT(as("").call("ProducerService/Send", kSend), isUnproven());
  broker.kill();
  EXPECT_THROW(broker.start(), std::runtime_error);
}

TEST_F(AclTest, AnAddressListBypassesCredentialsWithAWarning) {
  teams.head = "globalWhiteRemoteAddresses: [10.0.0.0/8]\n";
  teams.accounts["powerless"] = "whiteRemoteAddress: 127.0.0.0/8";
  teams.reload(broker);
  RawCaller careless = as("powerless");
  careless.secretKey = "anything";
  EXPECT_THAT(careless.call("ProducerService/Send", kSend), succeeds());
  EXPECT_THAT(as("").call("ProducerService/Send", kSend), isUnproven());

  teams.head = "globalWhiteRemoteAddresses: [127.0.*.*]\n";
  teams.write();
  const BrokerProcess trusting({.settings = teams.settings()});
  EXPECT_THAT(RawCaller(trusting.endpoint(), "").call("ProducerService/Send", kSend), succeeds());
  EXPECT_THAT(trusting.log(), AllOf(HasSubstr("warning"), HasSubstr("plain_acl.yml:1")));
}

TEST_F(AclTest, CallsThatNeedNoAccountStaySmall) {
  const std::string name = "'" + std::string(2000, 'x') + "'";
  EXPECT_THAT(as("").call("grpc.health.v1.Health/Watch", "service: " + name), HasSubstr("1 KiB"));
  EXPECT_THAT(
      as("").call("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "host: " + name),
      HasSubstr("1 KiB"));
}

TEST(ClusterAclTest, ServersProveThemselvesToEachOther) {
  const Teams teams;
  Teams trusting;  // The master trusts the slave's address, but not the clients behind it.
  trusting.head = "globalWhiteRemoteAddresses: [127.0.0.1]\n";
  trusting.write();
  const NameServerProcess names(teams.settings());
  const BrokerProcess master({.settings = trusting.settings({{"brokerRole", "SYNC_MASTER"}}),
                              .nameServers = names.endpoint()});
  const BrokerProcess slave(
      {.settings = teams.settings({{"brokerRole", "SLAVE"}, {"brokerId", "1"}}),
       .nameServers = names.endpoint()});
  DefaultMQProducer producer = startProducer(optionsOf<ProducerOptions>(names, "checkout"));
  ASSERT_OK(producer.send(Message("orders", "paid")));  // It needs the slave.

  // A slave passes a send on to its master, and a recall through the name server, as the client.
  const std::string due = std::to_string(SystemClock().nowMs() / 1000 + 600);
  const std::string send =
      "messages {topic {name: 'orders'} body: 'x' system_properties {"
      "message_id: 'a' message_type: DELAY delivery_timestamp {seconds: " +
      due + "}}}";
  const auto atSlave = [&](const char* name) { return RawCaller(slave.endpoint(), name); };
  EXPECT_THAT(atSlave("billing").call("MessagingService/SendMessage", send), isDenied());
  const std::string recall =
      "topic {name: 'orders'} recall_handle: '" +
      fieldIn(atSlave("checkout").call("MessagingService/SendMessage", send), "recall_handle") +
      "'";
  EXPECT_THAT(atSlave("webshop").call("MessagingService/RecallMessage", recall), isDenied());
  EXPECT_THAT(RawCaller(names.endpoint(), "webshop").call("MessagingService/RecallMessage", recall),
              isDenied());
  EXPECT_THAT(atSlave("checkout").call("MessagingService/RecallMessage", recall),
              HasSubstr("code: OK"));

  const BrokerProcess rogue(
      {.settings = {{"brokerName", "rogue"}}, .nameServers = names.endpoint()});
  EXPECT_TRUE(eventually([&] { return rogue.log().find("no credentials") != std::string::npos; }));
  EXPECT_THAT(RawCaller(names.endpoint(), "powerless").call("RouteService/GetRoute"),
              AllOf(HasSubstr("broker-a"), Not(HasSubstr("rogue"))));
}

TEST(ClusterAclTest, ANameServerWithoutAnAclCannotWrite) {
  const Teams teams;
  const NameServerProcess names;
  const BrokerProcess broker({.settings = teams.settings(), .nameServers = names.endpoint()});
  EXPECT_THAT(broker.log(), HasSubstr("has no ACL"));
  EXPECT_THAT(
      RawCaller(names.endpoint(), "").call("RouteService/GetRoute", "topic: 'orders' create: true"),
      AllOf(isDenied(), HasSubstr("Give it aclEnable too")));
  ASSERT_OK(AdminClient(optionsOf<AdminOptions>(names, "operator")).createTopic("orders"));
  ASSERT_OK(startProducer(optionsOf<ProducerOptions>(names, "checkout")).send({"orders", "paid"}));
}

}  // namespace
}  // namespace gantry::testing
