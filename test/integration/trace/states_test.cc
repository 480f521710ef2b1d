#include <future>

#include "gantry/v1/consumer.pb.h"
#include "test/integration/trace/fixture.h"
#include "test/support/process/cluster.h"
#include "test/support/process/raw_call.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using enum TransactionState;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr const char* kEveryGroupState =
    "stored busy=in_flight done=consumed given-up=dead idle=waiting late=filtered picky=filtered "
    "unlucky=retrying";

class StagedTest : public TracingTest {
 protected:
  /// Leaves the message "order" in kEveryGroupState.
  void stageGroups() {
    must(admin().createTopic("orders", {.queues = 1}));
    send(order("order"));
    send(order("refund").setTag("refunded"));
    SimpleConsumer busy = join("busy");
    take(busy);
    consumeOne("done");
    giveUpOne("given-up", "no such account");
    join("idle");
    join("late", {}, [](GroupOptions& options) { options.startPosition = StartPosition::last(); });
    consumeOne("picky", MessageSelector::byTag("refunded"));
    failOne("unlucky", "no bank");
  }
};

class StatesTest : public StagedTest {
 protected:
  [[nodiscard]] std::string endpoint() const override { return broker.endpoint(); }

  void useOneQueue() { must(admin().createTopic("orders", {.queues = 1})); }
  void reset(const std::string& group, StartPosition to) {
    must(admin().resetGroup(group, "orders", {.position = to}));
  }
  std::int64_t nowMs(std::chrono::milliseconds later = 0ms) {
    return epochMs(broker.now() + later);
  }

  BrokerProcess broker{shortLivedLog()};
};

class TraceUpheavalTest : public StatesTest, public ::testing::WithParamInterface<Upheaval> {};
INSTANTIATE_TEST_SUITE_P(Across, TraceUpheavalTest, allUpheavals());

TEST_P(TraceUpheavalTest, EveryStateOfAMessageIsTold) {
  sendInTransaction(order("half"), kUnknown);
  sendInTransaction(order("rolled back"), kRollback);
  sendInTransaction(order("committed"), kCommit);
  sendInTransaction(order("committed early").setDelay(240h), kCommit);
  const SendResult scheduled = send(order("scheduled").setDelay(240h));
  const SendResult recalled = send(order("recalled").setDelay(240h));
  send(order("fired").setDelay(1s));
  send(order("plain"));
  broker.advanceClock(1s);
  must(admin().recall("orders", recalled.recallHandle));

  const auto tell = [&](const char* key) { return states(trace(key)) + ": " + events(trace(key)); };
  EXPECT_EQ(tell("half"), "half: half");
  EXPECT_EQ(tell("rolled back"), "rolled_back: half, rolled_back");
  EXPECT_EQ(tell("committed"), "stored: half, stored");
  EXPECT_EQ(tell("committed early"), "scheduled: half, scheduled");
  EXPECT_EQ(tell("scheduled"), "scheduled: scheduled");
  EXPECT_EQ(tell("recalled"), "recalled: scheduled, recalled");
  EXPECT_EQ(tell("fired"), "stored: scheduled, stored");
  EXPECT_EQ(tell("plain"), "stored: stored");
  EXPECT_EQ(trace("scheduled").at("recall_handle"), scheduled.recallHandle);
  EXPECT_EQ(trace("scheduled").at("due_time_ms"), epochMs(*scheduled.dueTime));
  EXPECT_FALSE(trace("recalled").contains("recall_handle"));
  EXPECT_THAT(traces({"--id", scheduled.messageId}), ElementsAre(trace("scheduled")));

  const Words byTime = {"-t", "orders", "--since", "2020-01-01T00:00:00Z"};
  std::vector<Json> kept = traces(byTime);
  EXPECT_EQ(kept.size(), 8U);
  undergo(broker, GetParam());
  if (GetParam() == Upheaval::kRetention) {
    std::erase_if(kept, [](const Json& one) {
      return one.at("state") != "half" && one.at("state") != "scheduled";
    });
    EXPECT_THAT(traces({"-k", "plain"}), IsEmpty());
  }
  EXPECT_EQ(traces(byTime), kept);
  for (const Json& one : kept) EXPECT_EQ(trace(one.at("keys").at(0)), one);

  ASSERT_OK(admin().commitTransaction(trace("half").at("transaction_id").get<std::string>()));
  EXPECT_EQ(tell("half"), "stored: half, stored");
}

TEST_P(TraceUpheavalTest, EveryStateInAGroupIsTold) {
  stageGroups();
  const Json before = trace("order");
  EXPECT_EQ(states(before), kEveryGroupState);
  EXPECT_EQ(events(before), "stored, dead given-up #1, retry unlucky #1");
  const Json& groups = before.at("groups");
  EXPECT_EQ(groups.at("busy"), (Json{{"state", "in_flight"}, {"attempts", 1}}));
  EXPECT_EQ(groups.at("done"), (Json{{"state", "consumed"}}));
  EXPECT_EQ(groups.at("given-up"), (Json{{"state", "dead"},
                                         {"attempts", 1},
                                         {"last_error", "no such account"},
                                         {"dead_time_ms", nowMs()},
                                         {"resent", false}}));
  EXPECT_EQ(groups.at("idle").at("reason"), "the group has no live member");
  EXPECT_EQ(groups.at("late").at("reason"), "it lies before the group's start position");
  EXPECT_EQ(groups.at("picky").at("reason"), "the group's filter did not match it");
  EXPECT_EQ(groups.at("unlucky"), (Json{{"state", "retrying"},
                                        {"attempts", 1},
                                        {"last_error", "no bank"},
                                        {"next_attempt_time_ms", nowMs(24h)}}));

  must(admin().updateTopic("orders", {.expireUnfinished = true}));
  undergo(broker, GetParam());
  if (GetParam() == Upheaval::kRetention) {  // Only the waiting retry is left.
    EXPECT_EQ(states(trace("order")), "stored unlucky=retrying");
    EXPECT_THAT(trace("order").value("reason", ""), HasSubstr("retention has removed it"));
    EXPECT_EQ(trace("order").at("body"), "body of order");
  } else {
    EXPECT_EQ(trace("order"), before);
  }
  EXPECT_EQ(inGroup("order", "unlucky"), groups.at("unlucky"));
}

TEST_F(StatesTest, AMessageIsFollowedThroughRetriesIntoTheDeadLettersAndBack) {
  must(admin().createGroup("billing", {.maxRetries = 1}));
  send(order("a"));
  SimpleConsumer billing = join("billing");
  const auto now = [&] {
    const Json group = inGroup("a", "billing");
    return group.value("state", "") + " #" + std::to_string(group.value("attempts", 0)) + " " +
           group.value("last_error", "") + (group.value("resent", false) ? " resent" : "");
  };
  EXPECT_EQ(now(), "waiting #0 ");
  ASSERT_OK(billing.fail(take(billing), "first", 10s));
  EXPECT_EQ(now(), "retrying #1 first");
  broker.advanceClock(10s);
  EXPECT_EQ(now(), "retrying #1 first");
  EXPECT_FALSE(inGroup("a", "billing").contains("next_attempt_time_ms"));
  const ReceivedMessage second = take(billing);
  EXPECT_EQ(now(), "in_flight #2 first");
  ASSERT_OK(billing.fail(second, "second"));
  EXPECT_EQ(now(), "dead #2 second");

  ASSERT_OK(admin().resend(deadLetterTopic("billing"), {{0, 0}}, "billing"));
  EXPECT_EQ(now(), "waiting #0 second resent");
  const ReceivedMessage resent = take(billing);
  EXPECT_EQ(now(), "in_flight #1 second resent");
  ASSERT_OK(billing.fail(resent, "third", 10s));
  broker.advanceClock(10s);
  ASSERT_OK(billing.ack(take(billing)));
  EXPECT_EQ(now(), "consumed #2 third resent");
  const Json whole = trace("a");
  EXPECT_EQ(events(whole),
            "stored, retry billing #1, dead billing #2, resent billing, retry billing #1");

  const Json letter = traces({"-t", deadLetterTopic("billing"), "-k", "a"}).at(0);
  EXPECT_EQ(letter.at("origin").at("last_error"), "second");
  undergo(broker, Upheaval::kRebuild);
  EXPECT_EQ(trace("a"), whole);
}

TEST_F(StatesTest, ADeadLetterOutlivesItsMessageAndAnotherGroupsDeletion) {
  const SendResult sent = send(order("a"));
  must(admin().createGroup("billing", {.maxRetries = 0}));
  SimpleConsumer billing = join("billing");
  SimpleConsumer gone = join("gone");
  const ReceivedMessage forBilling = take(billing);
  const ReceivedMessage forGone = take(gone);
  for (int i = 0; i < 3; ++i) send(Message("filler", std::string(64 << 10, 'f')));
  broker.advanceClock(50min);
  ASSERT_OK(gone.fail(forGone, "no stock", 24h));
  ASSERT_OK(billing.fail(forBilling, "no bank"));
  broker.advanceClock(20min);
  ASSERT_TRUE(eventually([&] { return must(admin().describeTopic("orders")).messages == 0; }));
  EXPECT_EQ(states(trace("a")), "stored billing=dead gone=retrying");

  gone.shutdown();
  ASSERT_OK(admin().deleteGroup("gone"));
  const Json left = trace("a");
  EXPECT_EQ(states(left), "stored billing=dead");
  EXPECT_EQ(left.at("topic"), "orders");
  EXPECT_EQ(left.at("queue"), sent.queue);
  ASSERT_OK(admin().resend(deadLetterTopic("billing"), {{0, 0}}, "billing"));
  ASSERT_OK(billing.ack(take(billing)));
  EXPECT_EQ(states(trace("a")), "stored billing=consumed");
}

TEST_F(StatesTest, ResetsAndNewFiltersDoNotRewriteWhatHappened) {
  useOneQueue();
  send(order("paid"));
  send(order("refund").setTag("refunded"));
  send(order("skipped"));
  consumeOne("g", MessageSelector::byTag("refunded"));
  const auto all = [&] {
    Words told;
    for (const char* key : {"paid", "refund", "skipped"}) {
      told.push_back(inGroup(key, "g").at("state"));
    }
    return told;
  };
  EXPECT_THAT(all(), ElementsAre("filtered", "consumed", "filtered"));
  join("g", MessageSelector::byTag("paid"));
  // It has joined in the group's opening, and so is owed what was passed over.
  EXPECT_EQ(inGroup("paid", "g").at("state"), "waiting");
  EXPECT_EQ(inGroup("refund", "g").at("state"), "consumed");

  reset("g", StartPosition::first());
  // The reset has dropped the filters, so the next member decides.
  EXPECT_THAT(all(), ElementsAre("waiting", "waiting", "waiting"));
  consumeOne("g", MessageSelector::byTag("paid"));
  reset("g", StartPosition::last());
  EXPECT_THAT(all(), ElementsAre("consumed", "consumed", "filtered"));
  undergo(broker, Upheaval::kRebuild);
  EXPECT_THAT(all(), ElementsAre("consumed", "consumed", "filtered"));
  EXPECT_EQ(inGroup("skipped", "g").at("reason"), "a reset moved the group past it");
}

TEST_F(StatesTest, AnOrderedKeyWaitsBehindItsFailedMessage) {
  useOneQueue();
  for (const char* key : {"first", "second"}) send(order(key).setMessageGroup("customer"));
  send(order("free").setMessageGroup("another"));
  DefaultMQPushConsumer consumer(optionsOf<ConsumerOptions>("g"));
  consumer.subscribe("orders");
  consumer.registerMessageListener(orderly([](const ReceivedMessage& message, ConsumeContext& why) {
    why.setFailureReason("no bank");
    why.setRetryDelay(10s);
    return message.key() == "first" && message.attempt() == 1 ? OrderlyStatus::kSuspendQueue
                                                              : OrderlyStatus::kSuccess;
  }));
  ASSERT_OK(consumer.start());
  ASSERT_TRUE(eventually([&] {
    return inGroup("first", "g").at("state") == "retrying" &&
           inGroup("free", "g").at("state") == "consumed";
  }));
  const Json blocked = {{"state", "retrying"},
                        {"attempts", 1},
                        {"last_error", "no bank"},
                        {"next_attempt_time_ms", nowMs(10s)}};
  EXPECT_EQ(inGroup("first", "g"), blocked);
  EXPECT_EQ(
      inGroup("second", "g"),
      (Json{{"state", "waiting"}, {"reason", "an earlier message with its key is unfinished"}}));
  undergo(broker, Upheaval::kRebuild);
  EXPECT_EQ(inGroup("first", "g"), blocked);

  broker.advanceClock(10s);
  ASSERT_TRUE(eventually([&] { return inGroup("second", "g").at("state") == "consumed"; }));
  EXPECT_EQ(inGroup("first", "g"), (Json{{"state", "consumed"}}));
}

TEST_F(StatesTest, AnOrderedMessageWhoseLeasesRunOutDiesAndIsResent) {
  must(admin().createGroup("g", {.orderly = true, .maxRetries = 1, .deadLetterOrdered = true}));
  send(order("a").setMessageGroup("customer").setProperty("amount", "5"));
  send(order("b").setMessageGroup("customer").setProperty("amount", "0"));
  SimpleConsumer consumer = join("g", MessageSelector::bySql("amount > 0"));
  EXPECT_EQ(states(trace("b")), "stored g=filtered");
  for (const char* state : {"stored g=retrying", "stored g=dead"}) {
    ASSERT_EQ(must(consumer.receive(1, 1min)).size(), 1U);
    broker.advanceClock(1min);
    EXPECT_EQ(states(trace("a")), state);
  }
  EXPECT_EQ(inGroup("a", "g").at("last_error"), "its invisible time ran out");
  ASSERT_OK(admin().resend(deadLetterTopic("g"), {{0, 0}}, "g"));
  ASSERT_OK(consumer.ack(take(consumer)));
  EXPECT_EQ(states(trace("a")), "stored g=consumed");
  EXPECT_EQ(events(trace("a")), "stored, dead g #2, resent g");
}

TEST_F(StatesTest, AMessageWhoseLeaseARestartEndedWaitsForNoTime) {
  useOneQueue();
  join("g");
  send(order("a"));
  v1::ReceiveRequest request;  // With no invisible time, the lease lasts while the member lives.
  v1::Membership& membership = *request.mutable_membership();
  membership.set_group("g");
  membership.set_topic("orders");
  membership.set_member("m");
  membership.set_timeout_ms(600'000);
  request.set_max_messages(1);
  must(newCaller()->call<v1::ReceiveResponse>(plainChannel(endpoint()),
                                              "/gantry.v1.ConsumerService/Receive", request,
                                              {sdk::Runtime::system().deadlineAfter(kPatience)}));
  ASSERT_EQ(states(trace("a")), "stored g=in_flight");
  ASSERT_EQ(broker.stop(), 0);
  broker.start();

  const Json traced = inGroup("a", "g");
  EXPECT_EQ(traced.at("state"), "retrying");
  EXPECT_FALSE(traced.contains("next_attempt_time_ms")) << traced;
  consumeOne("g");
}

TEST_F(StatesTest, AMessageInFlightNamesItsMember) {
  send(order("a"));
  DefaultMQPushConsumer consumer(optionsOf<ConsumerOptions>("g"));
  std::promise<void> release;  // Its end frees the listener, before the consumer waits for that.
  consumer.subscribe("orders");
  consumer.registerMessageListener(
      concurrently([released = release.get_future().share()](const ReceivedMessage&) {
        released.wait();
        return ConsumeStatus::kSuccess;
      }));
  ASSERT_OK(consumer.start());
  ASSERT_TRUE(eventually([&] { return inGroup("a", "g").at("state") == "in_flight"; }));
  EXPECT_EQ(inGroup("a", "g").at("member"),
            must(admin().describeGroup("g")).subscriptions.at(0).members.at(0).name);
}

TEST_F(StatesTest, EachBroadcastMemberHasItsOwnState) {
  must(admin().createGroup("caches", {.maxRetries = 0}));
  send(order("a"));
  const auto member = [&](const char* name) {
    return join("caches", {}, [&](GroupOptions& options) {
      options.messageModel = MessageModel::kBroadcasting;
      options.broadcastName = name;
    });
  };
  SimpleConsumer east = member("east");
  SimpleConsumer west = member("west");
  member("north");
  ASSERT_OK(east.ack(take(east)));
  ASSERT_OK(west.fail(take(west), "full"));
  const Json before = trace("a");
  EXPECT_EQ(states(before), "stored caches@east=consumed caches@north=waiting caches@west=dead");
  EXPECT_EQ(events(before), "stored, dead caches@west #1");
  undergo(broker, Upheaval::kRebuild);
  EXPECT_EQ(trace("a"), before);
}

TEST_F(StatesTest, AReaderByOffsetIsJudgedByItsCommit) {
  useOneQueue();
  send(order("read"));
  DefaultLitePullConsumer reader(optionsOf<PullConsumerOptions>("g"));
  ASSERT_OK(reader.start());
  ASSERT_OK(reader.assign(must(reader.fetchMessageQueues("orders"))));
  ASSERT_EQ(must(reader.poll(kPatience)).size(), 1U);
  ASSERT_OK(reader.commit());
  send(order("unread"));
  EXPECT_EQ(inGroup("read", "g").at("state"), "consumed");
  EXPECT_THAT(inGroup("read", "g").value("reason", ""), HasSubstr("reads by offset"));
  EXPECT_EQ(inGroup("unread", "g"), (Json{{"state", "waiting"}}));
}

TEST_F(StatesTest, ATransactionWhoseChecksRanOutStillAwaitsItsDecision) {
  broker.set("transactionCheckMax", "1");
  undergo(broker, Upheaval::kKill);
  TransactionMQProducer producer(optionsOf<ProducerOptions>("checkout"),
                                 [](const auto&) { return kUnknown; });
  ASSERT_OK(producer.start());
  must(producer.sendMessageInTransaction(order("a"), [](const auto&) { return kUnknown; }));
  EXPECT_EQ(trace("a").at("reason"), "producer group checkout has yet to decide. Checks so far: 0");
  ASSERT_TRUE(eventually([&] {
    broker.advanceClock(30s);
    return trace("a").value("reason", "").starts_with("it is abandoned");
  }));
  EXPECT_EQ(trace("a").at("state"), "half");
  EXPECT_EQ(events(trace("a")), "half");
}

class ClusterTraceTest : public StagedTest {
 protected:
  [[nodiscard]] std::string endpoint() const override { return cluster.endpoint(); }

  Cluster cluster;
};

TEST_F(ClusterTraceTest, AKeyIsFoundOnEveryBrokerGroup) {
  cluster.addGroup("a");
  cluster.addGroup("b");
  must(admin().createTopic("orders", {.brokers = {"b"}}));
  must(admin().createTopic("parcels", {.brokers = {"a"}}));
  send(order("order"));
  consumeOne("billing");
  send(order("order").setTopic("parcels").setDelay(1h));
  Words told;
  for (const Json& one : traces({"-k", "order"})) {
    told.push_back(one.value("broker", "") + ": " + states(one));
  }
  EXPECT_THAT(told, ElementsAre("b: stored billing=consumed", "a: scheduled"));
}

TEST_F(ClusterTraceTest, ASlaveTellsWhatItsLostMasterDid) {
  cluster.addGroup("a", {.layout = Layout::kSync, .replicas = 2});
  stageGroups();
  sendInTransaction(order("half"), kUnknown);
  const Json stored = trace("order");
  const Json half = trace("half");
  cluster.awaitCaughtUp("a");
  cluster.master("a").kill();

  // A command that waited for the master would outlast the test.
  const auto patiently = [&](const Words& scope) {
    return parseLines(run(command(Words{"trace", "--json", "-k", "order"} + scope, "1h")).output);
  };
  const Json fromSlave = patiently({}).at(0);
  EXPECT_EQ(patiently({"-t", deadLetterTopic("given-up")}).size(), 1U);
  EXPECT_EQ(states(fromSlave), kEveryGroupState);
  EXPECT_EQ(fromSlave.at("timeline"), stored.at("timeline"));
  for (const char* group : {"busy", "given-up", "late", "picky", "unlucky"}) {
    EXPECT_EQ(fromSlave.at("groups").at(group), stored.at("groups").at(group));
  }
  EXPECT_EQ(trace("half"), half);
  EXPECT_THAT(attempt({"trace", "-t", "orders", "--since", "2020-01-01T00:00:00Z"}).errors,
              HasSubstr("a slave answered for broker group \"a\""));
}

}  // namespace
}  // namespace gantry::testing
