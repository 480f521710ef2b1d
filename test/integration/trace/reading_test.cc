#include <fstream>

#include "gantry/v1/trace.pb.h"
#include "test/integration/trace/fixture.h"
#include "test/support/process/raw_call.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using enum TransactionState;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

constexpr const char* kLongAgo = "2020-01-01T00:00:00Z";

class ReadingTest : public TracingTest {
 protected:
  explicit ReadingTest(BrokerOptions options = {.settings = {{"traceTopicEnable", "true"}}})
      : broker(std::move(options)) {}

  [[nodiscard]] std::string endpoint() const override { return broker.endpoint(); }

  template <typename Response>
  Result<Response> call(const char* method, const google::protobuf::MessageLite& request) {
    return newCaller()->call<Response>(
        plainChannel(endpoint()), method, request,
        {sdk::Runtime::system().deadlineAfter(kPatience), sdk::CallKind::kOnce});
  }
  Result<v1::TraceResponse> page(const v1::QueryRequest& request) {
    return call<v1::TraceResponse>("/gantry.v1.TraceService/Trace", request);
  }
  Result<v1::Done> report(const v1::ReportRequest& request) {
    return call<v1::Done>("/gantry.v1.TraceService/Report", request);
  }

  static v1::ClientEvent& addAttempt(const SendResult& sent, v1::ReportRequest& request) {
    v1::ClientEvent& event = *request.add_events();
    event.set_kind(v1::ClientEvent::KIND_CONSUME);
    event.set_topic("orders");
    event.set_message_id(sent.messageId);
    return event;
  }

  BrokerProcess broker;
};

TEST_F(ReadingTest, AnObjectHasTheMessageItsGroupsAndItsTimeline) {
  const SendResult sent = send(order("a").setProperty("region", "eu"));
  consumeOne("billing");
  const Json found = trace("a");
  const Json& born = found.at("born_time_ms");
  const Json& stored = found.at("store_time_ms");
  const Json timeline = {{{"time_ms", born}, {"source", "broker"}, {"event", "born"}},
                         {{"time_ms", stored}, {"source", "broker"}, {"event", "stored"}}};
  EXPECT_EQ(found, (Json{{"id", sent.messageId},
                         {"topic", "orders"},
                         {"broker", "broker-a"},
                         {"queue", sent.queue},
                         {"offset", 0},
                         {"tag", "paid"},
                         {"keys", Json::array({"a"})},
                         {"properties", {{"region", "eu"}}},
                         {"body", "body of a"},
                         {"born_time_ms", born},
                         {"born_host", found.at("born_host")},
                         {"store_time_ms", stored},
                         {"state", "stored"},
                         {"groups", {{"billing", {{"state", "consumed"}}}}},
                         {"timeline", timeline}}));
  EXPECT_THAT(traces({"-t", "orders", "--id", sent.messageId}), ElementsAre(found));
  EXPECT_THAT(traces({"-t", "orders", "--since", kLongAgo}), ElementsAre(found));
  EXPECT_THAT(traces({"-k", "a", "--until", kLongAgo}), IsEmpty());

  send(order("a").setTopic("parcels").setDelay(1h));
  EXPECT_THAT(column(traces({"-k", "a"}), "topic"), ElementsAre("orders", "parcels"));
  EXPECT_THAT(traces({"-k", "a", "-t", "orders"}), ElementsAre(found));
  EXPECT_THAT(traces({"-k", "a", "--max", "1"}), ElementsAre(found));
  ASSERT_OK(admin().deleteTopic("parcels"));
  EXPECT_THAT(traces({"-k", "a"}), ElementsAre(found));
}

TEST_F(ReadingTest, WrongQuestionsAreRefusedAndNoMatchIsNoFailure) {
  send(order("a"));
  EXPECT_TRUE(failed(attempt({"trace", "-k", "b"}), 0, "no message matches"));
  EXPECT_TRUE(failed(attempt({"trace", "-t", "orders"}), 2, "one of --key, --id, --since"));
  EXPECT_TRUE(failed(attempt({"trace", "-k", ""}), 2, "--key is empty"));
  EXPECT_TRUE(failed(attempt({"trace", "--since", kLongAgo}), 2, "needs --topic"));
  EXPECT_TRUE(failed(attempt({"trace", "-t", "missing", "-k", "a"}), 1, "\"missing\""));

  v1::QueryRequest request;
  EXPECT_REFUSED(page(request), ErrorCode::kInvalidArgument, "needs a topic");
  request.set_key("a");
  request.set_page_token("short");
  EXPECT_REFUSED(page(request), ErrorCode::kInvalidArgument, "page token");
  request.set_page_token(std::string(8, '\xff'));
  EXPECT_EQ(must(page(request)).messages_size(), 0);
}

TEST_F(ReadingTest, TheTableKeepsMessageTextAsText) {
  const std::string wipe = "\x1b[2J\nforged";
  const SendResult sent =
      send(Message("orders", "body" + wipe + "\xff").setKeys({"a", "key" + wipe}).setTag("paid"));
  giveUpOne("billing", "error" + wipe);
  v1::ReportRequest request;
  for (const std::int64_t timeMs : {INT64_MIN, INT64_MAX}) {
    v1::ClientEvent& event = addAttempt(sent, request);
    event.set_time_ms(timeMs);
    event.set_duration_us(timeMs);
    event.set_group("group" + wipe);
    event.set_client("client" + wipe);
    event.set_result("result" + wipe);
  }
  ASSERT_OK(report(request));

  const std::string table = text({"trace", "-k", "a"});
  EXPECT_THAT(table, AllOf(Not(HasSubstr("\x1b")), Not(HasSubstr("\nforged")),
                           Not(HasSubstr("\xff")), HasSubstr(sent.messageId + "  stored  topic"),
                           ContainsRegex("billing +dead +attempts 1, dead-lettered at")));
  for (const std::string field : {"body", "key", "error", "group", "client", "result"}) {
    EXPECT_THAT(table, HasSubstr(field + "\\u001b[2J\\nforged"));
  }
  EXPECT_EQ(inGroup("a", "billing").at("last_error"), "error" + wipe);
  EXPECT_TRUE(trace("a").contains("body_base64"));
}

TEST_F(ReadingTest, PagesGiveEveryMessageOnceAndInOrder) {
  must(admin().createTopic("orders", {.queues = 70}));
  constexpr int kCount = 2400;
  Words sent;
  DefaultMQProducer producer = startProducer(broker);
  for (int i = 0; i < kCount; ++i) {
    Message message = Message("orders", sent.emplace_back(std::to_string(i))).setKey("same");
    // Held messages come between stored ones, and then in a run longer than any page.
    if (i % 3 == 0 || i >= 600) message.setDelay(1h);
    ASSERT_OK(producer.sendOneway(message));
    if (i == kCount / 2) {  // So that a part is in the views on disk, and a part in memory.
      ASSERT_OK(producer.flush());
      broker.stop();
      broker.start();
    }
  }
  for (int i = 0; i < 5; ++i) {
    ASSERT_OK(producer.sendOneway(
        Message("orders", sent.emplace_back(1 << 20, static_cast<char>('a' + i))).setKey("same")));
  }
  ASSERT_OK(producer.flush());

  for (const char* key : {"same", ""}) {
    Words found;
    ASSERT_OK(admin().traceMessages({.topic = "orders", .key = key}, [&](const MessageTrace& one) {
      found.emplace_back(one.message.body());
      return true;
    }));
    EXPECT_EQ(found.size(), sent.size());
    EXPECT_TRUE(found == sent) << "by key \"" << key << '"';
  }

  v1::QueryRequest request;
  request.set_topic("orders");
  request.set_max_messages(2);
  for (const char* first : {"0", "2", "4"}) {
    const v1::TraceResponse response = must(page(request));
    ASSERT_EQ(response.messages_size(), 2);
    EXPECT_EQ(response.messages(0).stored().message().body(), first);
    request.set_page_token(response.next_page_token());
  }
}

TEST_F(ReadingTest, ClientsEventsJoinTheBrokersInOneTimeline) {
  reporting = true;
  sendInTransaction(order("a"), kCommit);
  failOne("billing", "no bank", 1ms);
  consumeOne("billing");
  const Json found = trace("a");
  EXPECT_EQ(events(found),
            "send checkout ok, half, end_transaction checkout commit, stored, "
            "consume billing #1 failed, retry billing #1, consume billing #2 ok");
  const Json& last = found.at("timeline").back();
  EXPECT_EQ(last.at("source"), "client");
  EXPECT_TRUE(last.contains("client") && last.contains("duration_us"));
  undergo(broker, Upheaval::kRebuild);
  EXPECT_EQ(trace("a"), found);
}

TEST_F(ReadingTest, ReportsAreCheckedAndALongTimelineLosesItsMiddle) {
  const SendResult sent = send(order("a"));
  v1::ReportRequest request;
  addAttempt(sent, request).set_topic("parcels");
  addAttempt(sent, request).mutable_position()->set_offset(7);
  ASSERT_OK(report(request));
  addAttempt(sent, request).set_error(std::string(1025, 'e'));
  EXPECT_REFUSED(report(request), ErrorCode::kInvalidArgument, "event 2 is refused: its error");
  EXPECT_EQ(events(trace("a")), "stored");

  const std::int64_t laterMs = epochMs(broker.now() + 1h);
  for (int attempt = 1; attempt <= 3000; ++attempt) {
    if (attempt % 1000 == 1) request.Clear();
    v1::ClientEvent& event = addAttempt(sent, request);
    event.set_attempt(attempt);
    event.set_time_ms(laterMs + attempt);
    if (attempt % 1000 == 0) {
      ASSERT_OK(report(request));
    }
  }
  const Json found = trace("a");
  EXPECT_EQ(found.at("truncated"), true);
  EXPECT_EQ(found.at("timeline").size(), 2000U);
  EXPECT_EQ(found.at("timeline").at(2).at("attempt"), 1);
  EXPECT_EQ(found.at("timeline").back().at("attempt"), 3000);
}

class RemnantTest : public ReadingTest {
 protected:
  RemnantTest() : ReadingTest(shortLivedLog()) {}
};

// Rights cut groups out of a trace, so the rest of it must say nothing of them.
TEST_F(RemnantTest, AGroupsCopyShowsItsErrorOnlyUnderThatGroup) {
  send(order("a"));
  failOne("billing", "no bank");
  passRetention(broker);
  v1::QueryRequest request;
  request.set_key("a");
  const v1::TraceResponse response = must(page(request));
  ASSERT_EQ(response.messages_size(), 1);
  EXPECT_EQ(response.messages(0).groups(0).last_error(), "no bank");
  EXPECT_THAT(response.messages(0).stored().SerializeAsString(), Not(HasSubstr("no bank")));
}

class TraceRightsTest : public ReadingTest {
 protected:
  TraceRightsTest() : ReadingTest({.settings = {{"traceTopicEnable", "true"}}, .start = false}) {
    const std::string path = directory_.path() / "plain_acl.yml";
    std::ofstream(path) << R"(accounts:
- {accessKey: operator, secretKey: secret-of-operator, admin: true}
- {accessKey: checkout, secretKey: secret-of-checkout, topicPerms: [orders=PUB]}
- {accessKey: support, secretKey: secret-of-support, topicPerms: [orders=PUB|SUB]}
- {accessKey: billing, secretKey: secret-of-billing, topicPerms: [orders=SUB], groupPerms: [billing=SUB]}
- {accessKey: shipping, secretKey: secret-of-shipping, topicPerms: [parcels=SUB], defaultGroupPerm: SUB}
)";
    broker.set("aclEnable", "true");
    broker.set("aclFile", path);
    broker.start();
    become("operator");
  }

  void become(const std::string& account) { credentials = {account, "secret-of-" + account}; }
  Status refusalOf(const std::string& topic) {
    return admin().traceMessages({.topic = topic, .key = "a"}, [](const auto&) { return true; });
  }

 private:
  TemporaryDirectory directory_;
};

TEST_F(TraceRightsTest, AnAccountSeesOnlyItsOwnTopicsAndGroups) {
  reporting = true;
  send(order("a"));
  send(order("a").setTopic("parcels"));
  giveUpOne("fraud", "a suspect");
  failOne("billing", "no bank");
  const std::vector<Json> all = traces({"-k", "a"});
  ASSERT_THAT(column(all, "topic"), ElementsAre("orders", "parcels"));
  EXPECT_EQ(states(all[0]), "stored billing=retrying fraud=dead");
  EXPECT_THAT(all[0].dump(), HasSubstr("\"account\":\"operator\""));

  become("billing");
  const Json own = trace("a");
  EXPECT_EQ(states(own), "stored billing=retrying");
  EXPECT_EQ(events(own), "send checkout ok, stored, consume billing #1 failed, retry billing #1");
  for (const char* secret : {"fraud", "suspect", "operator", "parcels"}) {
    EXPECT_THAT(own.dump(), Not(HasSubstr(secret)));
  }
  for (const char* topic : {"parcels", "missing", "%DLQ%fraud", "RMQ_SYS_TRACE_TOPIC"}) {
    EXPECT_REFUSED(refusalOf(topic), ErrorCode::kPermissionDenied, "") << topic;
  }

  become("shipping");
  EXPECT_EQ(trace("a").at("topic"), "parcels");
  EXPECT_REFUSED(refusalOf("%DLQ%fraud"), ErrorCode::kPermissionDenied, "");
  become("checkout");
  EXPECT_THAT(traces({"-k", "a"}), IsEmpty());
  EXPECT_REFUSED(refusalOf("orders"), ErrorCode::kPermissionDenied, "");
  credentials = {};
  EXPECT_TRUE(failed(attempt({"trace", "-k", "a"}), 1, "no credentials"));
}

TEST_F(TraceRightsTest, OnlyAPublisherSeesTheHandlesAndContentOfAHeldMessage) {
  const std::string compressible(10'000, 'x');
  const SendResult sent = sendInTransaction(
      order("a").setBody(compressible).setProperty("card", "1234").setDelay(1h), kUnknown);

  become("support");
  const Json whole = trace("a");
  EXPECT_EQ(whole.at("body"), compressible);
  EXPECT_EQ(whole.at("transaction_id"), sent.transactionId);
  EXPECT_EQ(whole.at("recall_handle"), sent.recallHandle);

  become("billing");
  const Json cut = trace("a");
  EXPECT_EQ(cut.at("state"), "half");
  EXPECT_EQ(cut.at("body"), "");
  EXPECT_EQ(cut.at("properties"), Json::object());
  EXPECT_FALSE(cut.contains("transaction_id") || cut.contains("recall_handle"));
}

}  // namespace
}  // namespace gantry::testing
