#include <thread>

#include "test/support/clients/clients.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using enum ErrorCode;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::FieldsAre;
using ::testing::IsEmpty;

constexpr const char* kBroker = "broker-a";

class AdminTest : public ::testing::Test {
 protected:
  std::vector<FoundMessage> find(const MessageQuery& query) {
    std::vector<FoundMessage> found;
    EXPECT_OK(admin.queryMessages(query, [&](const FoundMessage& message) {
      found.push_back(message);
      return true;
    }));
    return found;
  }

  std::vector<std::string> findBodies(const MessageQuery& query) {
    std::vector<std::string> bodies;
    for (const FoundMessage& found : find(query)) bodies.emplace_back(found.message.body());
    return bodies;
  }

  SimpleConsumer startConsumer(const std::string& group) {
    SimpleConsumerOptions options;
    options.endpoint = broker.endpoint();
    options.requestTimeout = options.awaitDuration = kPatience;
    options.group = group;
    options.startPosition = StartPosition::first();
    SimpleConsumer consumer(options);
    consumer.subscribe("t");
    EXPECT_OK(consumer.start());
    return consumer;
  }

  SubscriptionInfo progressOf(const std::string& group) {
    return must(admin.describeGroup(group)).subscriptions.at(0);
  }

  BrokerProcess broker{shortLivedLog()};
  AdminClient admin = adminOf(broker);
  DefaultMQProducer producer = startProducer(broker);
};

class AdminUpheavalTest : public AdminTest, public ::testing::WithParamInterface<Upheaval> {};
INSTANTIATE_TEST_SUITE_P(Across, AdminUpheavalTest, allUpheavals());

TEST_F(AdminTest, TopicsAreCreatedGrownListedAndDeleted) {
  const TopicSettings settings{.queues = 2, .ordered = true, .dedupWindow = 1h};
  EXPECT_THAT(must(admin.createTopic("t", settings)).settings,
              FieldsAre(2U, true, ::testing::_, 1h, ElementsAre(kBroker), ::testing::_,
                        ::testing::_, ::testing::_));
  EXPECT_OK(admin.createTopic("t", settings));
  EXPECT_REFUSED(admin.createTopic("t", {.queues = 3}), kAlreadyExists, "\"t\"");
  EXPECT_REFUSED(admin.updateTopic("t", {.queues = 1}), kInvalidArgument, "");
  EXPECT_REFUSED(admin.updateTopic("missing", {}), kTopicNotFound, "missing");
  EXPECT_REFUSED(admin.createTopic("a b"), kInvalidArgument, "letters");
  EXPECT_REFUSED(admin.createTopic("wide", {.queues = 65537}), kInvalidArgument, "65");
  EXPECT_REFUSED(admin.describeTopic("\xff"), kInvalidArgument, "UTF-8");
  EXPECT_EQ(must(admin.createTopic("jobs", {.priorityLevels = 4})).settings.queues, 4U);

  must(producer.send(Message("t", ""), QueueSelector::byIndex(1)));
  must(producer.send(Message("t", "").setDelay(1s)));
  const TopicInfo grown = must(admin.updateTopic("t", {.queues = 3}));
  EXPECT_THAT(grown.queues,
              ElementsAre(FieldsAre(0U, 0U, 0U, kBroker), FieldsAre(0U, 1U, 1U, kBroker),
                          FieldsAre(0U, 0U, 2U, kBroker)));
  EXPECT_EQ(grown.messages, 1U);
  EXPECT_EQ(grown.timers, 1U);
  EXPECT_EQ(grown.settings.ordered, true);
  EXPECT_THAT(must(admin.listTopics()),
              ElementsAre(Field(&TopicInfo::name, "jobs"), Field(&TopicInfo::name, "t")));

  ASSERT_OK(admin.deleteTopic("t"));
  EXPECT_REFUSED(admin.describeTopic("t"), kTopicNotFound, "\"t\"");
  EXPECT_EQ(must(producer.send(Message("t", "reborn"))).offset, 0U);
  broker.advanceClock(1s);
  EXPECT_THAT(findBodies({.topic = "t"}), ElementsAre("reborn"));
}

TEST(AdminListTest, AListOfSeveralPagesComesWhole) {
  BrokerProcess broker({.settings = {{"flushDiskType", "ASYNC_FLUSH"}}});
  AdminClient admin = adminOf(broker);
  constexpr int kThreads = 50;
  constexpr int kGroups = 2500;
  const GroupSettings bulky{.retryDelays = std::vector<std::chrono::milliseconds>(64, 240h)};
  std::vector<std::jthread> creators;
  for (int first = 0; first < kThreads; ++first) {
    creators.emplace_back([&, first] {
      for (int i = first; i < kGroups; i += kThreads) {
        EXPECT_OK(admin.createGroup(std::to_string(i) + std::string(100, 'x'), bulky));
      }
    });
  }
  creators.clear();
  EXPECT_EQ(must(admin.listGroups()).size(), kGroups);
}

TEST_F(AdminTest, ALoneBrokerIsAClusterOfOneMaster) {
  EXPECT_EQ(must(admin.endpointKind()), EndpointKind::kBroker);
  const std::vector<ReplicaInfo> replicas = must(admin.describeCluster());
  ASSERT_EQ(replicas.size(), 1U);
  EXPECT_EQ(replicas[0].address, broker.endpoint());
  EXPECT_TRUE(replicas[0].master && replicas[0].inSync && replicas[0].reachable);
  EXPECT_REFUSED(admin.createTopic("t", {.brokers = {"other"}}), kNotFound, "\"other\"");
}

TEST_P(AdminUpheavalTest, GroupsKeepTheirSettings) {
  must(admin.createGroup("g", {.orderly = true, .maxRetries = 3, .retryDelays = {1s, 1min}}));
  must(admin.updateGroup("g", {.queueOrder = true, .deadLetterOrdered = true}));
  must(admin.createGroup("gone"));
  ASSERT_OK(admin.deleteGroup("gone"));
  undergo(broker, GetParam());

  EXPECT_THAT(must(admin.describeGroup("g")).settings,
              FieldsAre(true, true, 3U, ElementsAre(1s, 1min), true));
  EXPECT_THAT(must(admin.listGroups()), ElementsAre(Field(&GroupInfo::name, "g")));
  EXPECT_REFUSED(admin.createGroup("g", {.maxRetries = 4}), kAlreadyExists, "\"g\"");
  EXPECT_REFUSED(admin.describeGroup("gone"), kGroupNotFound, "gone");
  EXPECT_REFUSED(admin.createGroup("a b"), kInvalidArgument, "letters");
}

TEST_F(AdminTest, AGroupIsResetToAPositionOrToOffsets) {
  must(admin.createTopic("t", {.queues = 1}));
  const auto start = broker.now();
  for (int i = 0; i < 5; ++i) {
    must(producer.send(Message("t", std::to_string(i))));
    broker.advanceClock(1s);
  }
  const auto reset = [&](const GroupReset& to) { return admin.resetGroup("g", "t", to); };
  EXPECT_REFUSED(reset({}), kGroupNotFound, "\"g\"");
  must(reset({.position = StartPosition::first(), .createGroup = true}));
  EXPECT_THAT(must(reset({.dryRun = true})), ElementsAre(FieldsAre(0U, 0U, 5U, kBroker)));
  EXPECT_EQ(progressOf("g").lag, 5U);
  EXPECT_THAT(must(reset({.position = StartPosition::at(start + 2s)})),
              ElementsAre(FieldsAre(0U, 0U, 2U, kBroker)));
  EXPECT_EQ(progressOf("g").oldestTime, start + 2s);
  EXPECT_THAT(must(reset({.offsets = {{0, 4}}})), ElementsAre(FieldsAre(0U, 2U, 4U, kBroker)));
  EXPECT_THAT(progressOf("g").queues, ElementsAre(FieldsAre(4U, 5U, 1U, 0U, kBroker)));
  EXPECT_EQ(must(startConsumer("g").receive(10, 1min)).at(0).body(), "4");
}

TEST_P(AdminUpheavalTest, MessagesAreFoundByIdKeyAndTime) {
  const auto start = broker.now();
  const SendResult old = must(producer.send(Message("t", "old").setKey("order-1")));
  broker.advanceClock(1s);
  must(producer.send(Message("t", "unrelated").setKey("order-2")));
  must(producer.send(Message("other", "other topic").setKey("order-1")));
  undergo(broker, GetParam());
  broker.advanceClock(1s);
  const SendResult recent = must(producer.send(Message("t", "recent").setKeys({"x", "order-1"})));

  const bool expired = GetParam() == Upheaval::kRetention;
  const auto ifKept = [&](std::vector<std::string> earlier, const std::vector<std::string>& later) {
    if (expired) earlier.clear();
    earlier.insert(earlier.end(), later.begin(), later.end());
    return earlier;
  };
  EXPECT_EQ(findBodies({.topic = "t", .id = old.messageId}), ifKept({"old"}, {}));
  EXPECT_EQ(findBodies({.topic = "t", .key = "order-1"}), ifKept({"old"}, {"recent"}));
  EXPECT_EQ(findBodies({.topic = "t", .since = start + 1s}), ifKept({"unrelated"}, {"recent"}));
  EXPECT_EQ(findBodies({.topic = "t", .until = start + 1s}), ifKept({"old", "unrelated"}, {}));
  EXPECT_THAT(findBodies({.topic = "t", .key = "order-1", .since = start + 1s}),
              ElementsAre("recent"));
  EXPECT_THAT(findBodies({.topic = "t", .key = "order"}), IsEmpty());
  const ReceivedMessage found = find({.topic = "t", .id = recent.messageId}).at(0).message;
  EXPECT_EQ(found.queue(), recent.queue);
  EXPECT_EQ(found.offset(), recent.offset);
}

TEST_F(AdminTest, ListingsSpanPagesAndStopWhenTold) {
  constexpr std::size_t kCount = 2500;
  for (std::size_t i = 0; i < kCount; ++i) {
    ASSERT_OK(producer.sendOneway(Message("t", std::to_string(i)).setKey("same")));
    ASSERT_OK(producer.sendOneway(Message("later", "").setDelay(std::chrono::seconds(kCount - i))));
  }
  ASSERT_OK(producer.flush());
  for (const char* key : {"same", ""}) {
    std::vector<std::string> bodies = findBodies({.topic = "t", .key = key});
    std::ranges::sort(bodies);
    EXPECT_EQ(bodies.size(), kCount);
    EXPECT_EQ(std::ranges::adjacent_find(bodies), bodies.end());
  }

  std::size_t timers = 0;
  EXPECT_OK(admin.listTimers("", [&](const HeldMessage& timer) {
    EXPECT_EQ(timer.dueTime, broker.now() + std::chrono::seconds(++timers));
    EXPECT_EQ(timer.message.topic(), "later");
    return !HasFailure();
  }));
  EXPECT_EQ(timers, kCount);

  int visits = 0;
  EXPECT_OK(admin.queryMessages({.topic = "t"}, [&](const auto&) { return ++visits < 3; }));
  EXPECT_EQ(visits, 3);
  const auto any = [](const auto&) { return true; };
  EXPECT_REFUSED(admin.queryMessages({.topic = "missing"}, any), kTopicNotFound, "missing");
  EXPECT_REFUSED(admin.queryMessages({.topic = "t", .id = "i", .key = "k"}, any), kInvalidArgument,
                 "not both");
}

TEST_P(AdminUpheavalTest, AResendReachesOneGroupOnly) {
  const SendResult sent = must(producer.send(Message("t", "body")));
  for (const char* group : {"chosen", "other"}) {
    SimpleConsumer consumer = startConsumer(group);
    ASSERT_OK(consumer.ack(must(consumer.receive(1, 1min))));
  }
  ASSERT_OK(admin.resend("t", {{sent.queue, *sent.offset}}, "chosen"));
  EXPECT_REFUSED(admin.resend("t", {{sent.queue, 99}}, "chosen"), kNotFound, "");
  if (GetParam() == Upheaval::kRetention) must(admin.updateTopic("t", {.expireUnfinished = true}));
  undergo(broker, GetParam());

  EXPECT_EQ(progressOf("other").retrying + progressOf("other").lag, 0U);
  if (GetParam() == Upheaval::kRetention) {
    // It was ready and left unread, so it has expired as any message of its topic would.
    EXPECT_EQ(progressOf("chosen").expired, 1U);
    EXPECT_EQ(progressOf("other").expired, 0U);
    return;
  }
  const ReceivedMessage again = must(startConsumer("chosen").receive(10, 1min)).at(0);
  EXPECT_EQ(again.id(), sent.messageId);
  EXPECT_EQ(again.topic(), "t");
  EXPECT_EQ(again.queue(), sent.queue);
  EXPECT_EQ(again.offset(), sent.offset);
  EXPECT_EQ(again.attempt(), 1U);
}

TEST_F(AdminTest, ADeadLetterShowsItsOriginAndThatItWasResent) {
  must(admin.createGroup("g", {.maxRetries = 0}));
  const SendResult sent = must(producer.send(Message("t", "poison").setKey("k")));
  SimpleConsumer consumer = startConsumer("g");
  ASSERT_OK(consumer.fail(must(consumer.receive(1, 1min)).at(0), "no such account"));
  EXPECT_EQ(must(admin.describeGroup("g")).deadLetters, 1U);

  const MessageQuery query{.topic = deadLetterTopic("g"), .key = "k"};
  const FoundMessage dead = find(query).at(0);
  EXPECT_FALSE(dead.resent);
  EXPECT_EQ(dead.message.id(), sent.messageId);
  EXPECT_THAT(dead.message.origin(),
              ::testing::Optional(FieldsAre("t", sent.queue, 0U, 1U, "no such account")));

  ASSERT_OK(admin.resend(query.topic, {{dead.message.queue(), dead.message.offset()}}, "g"));
  EXPECT_TRUE(find(query).at(0).resent);
  EXPECT_EQ(must(consumer.receive(1, 1min)).at(0).body(), "poison");
}

}  // namespace
}  // namespace gantry::testing
