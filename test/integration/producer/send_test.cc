#include <map>
#include <thread>

#include "gantry/v1/producer.pb.h"
#include "test/support/clients/clients.h"
#include "test/support/process/raw_call.h"
#include "wire/rules.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using enum ErrorCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;
using ::testing::UnorderedElementsAre;

class SendTest : public ::testing::Test {
 protected:
  void SetUp() override { must(admin.createTopic("single", {.queues = 1})); }

  /// Passes the SDK's checks, and the broker refuses it.
  static Message refusedByBroker(const std::string& topic) {
    return Message(topic, "refused").setDeliveryTime(std::chrono::system_clock::now() + 24h * 500);
  }

  BrokerProcess broker;
  AdminClient admin = adminOf(broker);
  DefaultMQProducer producer = startProducer(broker);
};

TEST_F(SendTest, EveryFieldArrives) {
  const std::string body("\0\xff binary", 9);
  const auto before = std::chrono::floor<std::chrono::milliseconds>(broker.now());
  const SendResult sent = must(producer.send(Message("orders", body)
                                                 .setTag("paid")
                                                 .setKey("order-1")
                                                 .addKey("客户-7")
                                                 .setProperty("amount", "1")
                                                 .setProperty("region", "")
                                                 .setProperty("amount", "120")
                                                 .setMessageGroup("g")
                                                 .setDedupKey("d")
                                                 .setTraceContext("00-ab-cd-01")));
  EXPECT_THAT(sent.messageId, ::testing::MatchesRegex("[0-9A-F]{32}"));
  EXPECT_EQ(sent.queue, wire::stableHash("g") % 8);
  EXPECT_EQ(sent.offset, 0U);

  const ReceivedMessage message = stored(broker, "orders").at(0);
  EXPECT_EQ(message.id(), sent.messageId);
  EXPECT_EQ(message.topic(), "orders");
  EXPECT_EQ(message.queue(), sent.queue);
  EXPECT_EQ(message.body(), body);
  EXPECT_EQ(message.tag(), "paid");
  EXPECT_EQ(message.key(), "order-1");
  EXPECT_THAT(message.keys(), ElementsAre("order-1", "客户-7"));
  EXPECT_THAT(message.properties(), ElementsAre(Pair("amount", "120"), Pair("region", "")));
  EXPECT_EQ(message.property("missing"), std::nullopt);
  EXPECT_EQ(message.messageGroup(), "g");
  EXPECT_EQ(message.dedupKey(), "d");
  EXPECT_EQ(message.traceContext(), "00-ab-cd-01");
  EXPECT_NE(message.bornHost(), "");
  EXPECT_GE(message.bornTime(), before);
  EXPECT_LE(message.storeTime(), broker.now());
  EXPECT_FALSE(message.origin() || message.dueTime() || message.priority());
}

TEST_F(SendTest, AllWaysToSendKeepTheOrderOfTheCalls) {
  std::optional<std::uint64_t> calledBackWith;
  auto future = producer.sendAsync(Message("single", "future"));
  ASSERT_OK(producer.sendAsync(Message("single", "callback"), [&](const Result<SendResult>& sent) {
    calledBackWith = sent->offset;
  }));
  ASSERT_OK(producer.sendOneway(Message("single", "oneway")));
  const auto batch = must(producer.sendBatch({Message("single", "b1"), Message("single", "")}));
  EXPECT_EQ(must(producer.send(Message("single", "sync"))).offset, 5U);
  ASSERT_OK(producer.flush());

  EXPECT_EQ(must(future.get()).offset, 0U);
  EXPECT_EQ(calledBackWith, 1U);
  EXPECT_EQ(batch.at(0).offset, 3U);
  EXPECT_EQ(batch.at(1).offset, 4U);
  EXPECT_THAT(storedBodies(broker, "single"),
              ElementsAre("future", "callback", "oneway", "b1", "", "sync"));
}

TEST_F(SendTest, ThreadsThatShareAProducerEachGetTheirOwnReceipt) {
  constexpr int kThreads = 16;
  constexpr int kEach = 100;
  std::mutex mutex;
  std::map<std::string, SendResult> receipts;
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        for (int i = 0; i < kEach; ++i) {
          const std::string body = std::to_string(thread * kEach + i);
          const Result<SendResult> sent = producer.send(Message(i % 2 ? "odd" : "even", body));
          ASSERT_OK(sent);
          const std::lock_guard lock(mutex);
          receipts[body] = *sent;
        }
      });
    }
  }
  for (const char* topic : {"odd", "even"}) {
    for (const ReceivedMessage& message : stored(broker, topic)) {
      const auto receipt = receipts.extract(std::string(message.body()));
      ASSERT_TRUE(receipt);
      EXPECT_EQ(receipt.mapped().messageId, message.id());
      EXPECT_EQ(receipt.mapped().queue, message.queue());
      EXPECT_EQ(receipt.mapped().offset, message.offset());
    }
  }
  EXPECT_EQ(receipts.size(), 0U);
}

TEST_F(SendTest, CompressionIsInvisibleToReadersAndSavesDisk) {
  ProducerOptions options = producerOptions(broker);
  options.compression = Compression::kZstd;
  DefaultMQProducer compressing = startProducer(options);
  const std::string large(4 << 20, 'z');
  for (int i = 0; i < 8; ++i) must(compressing.send(Message("single", large)));
  must(compressing.send(Message("single", "small")));

  const std::vector<std::string> bodies = storedBodies(broker, "single");
  EXPECT_EQ(std::ranges::count(bodies, large), 8);
  EXPECT_EQ(bodies.back(), "small");
  // Uncompressed, they would have needed four segments.
  EXPECT_LE(
      std::distance(std::filesystem::directory_iterator(broker.dataDirectory() / "commitlog"), {}),
      3);
}

TEST_F(SendTest, BadInputNamesItsLimitAndStoresNothing) {
  const auto send = [&](const Message& message) { return producer.send(message); };
  Message crowded("single", "");
  for (int i = 0; i < 129; ++i) crowded.setProperty(std::to_string(i), "");
  EXPECT_REFUSED(send(crowded), kMessageTooLarge, "128");
  EXPECT_REFUSED(send(Message("single", std::string((4 << 20) + 1, 'x'))), kMessageTooLarge,
                 "4194304");
  EXPECT_REFUSED(send(Message("single", std::string(20 << 20, 'x'))), kMessageTooLarge, "4194304");
  EXPECT_REFUSED(send(Message("single", std::string(65 << 20, 'x'))), kMessageTooLarge, "4194304");
  EXPECT_REFUSED(send(Message("single", "").setProperty("p", std::string(16 << 10, 'x'))),
                 kMessageTooLarge, "16384");
  EXPECT_REFUSED(send(Message("no spaces", "")), kInvalidArgument, "letters");
  EXPECT_REFUSED(send(Message()), kInvalidArgument, "empty");
  EXPECT_REFUSED(send(Message("%DLQ%g", "")), kInvalidArgument, "%DLQ%g");
  EXPECT_REFUSED(send(Message("single", "").setTag("a|b")), kInvalidArgument, "|");
  EXPECT_REFUSED(send(Message("single", "").setKey("\xff")), kInvalidArgument, "UTF-8");
  EXPECT_REFUSED(send(Message("single", "").setDelay(24h * 401)), kInvalidArgument, "400");
  EXPECT_REFUSED(send(Message("single", "").setPriority(1)), kInvalidArgument, "priorit");

  must(send(Message("single", std::string(4 << 20, 'x'))));
  EXPECT_EQ(stored(broker, "single").size(), 1U);
}

TEST_F(SendTest, ARaisedLimitIsNoticed) {
  const Message large("single", std::string(5 << 20, 'x'));
  EXPECT_REFUSED(producer.send(large), kMessageTooLarge, "maxMessageSize");
  broker.set("maxMessageSize", std::to_string(6 << 20));
  broker.restart();
  EXPECT_OK(producer.send(large));
}

TEST_F(SendTest, ABatchIsStoredWholeOrNotAtAll) {
  const Message good("single", "good");
  EXPECT_REFUSED(producer.sendBatch({good, refusedByBroker("single")}), kInvalidArgument,
                 "400 days");
  EXPECT_REFUSED(producer.sendBatch({good, Message(good).setTag("|")}), kInvalidArgument,
                 "index 1");
  EXPECT_REFUSED(producer.sendBatch({good, Message("other", "")}), kInvalidArgument, "one topic");
  EXPECT_REFUSED(producer.sendBatch(std::vector(16385, good)), kMessageTooLarge, "16384");
  EXPECT_REFUSED(producer.sendBatch(std::vector(3, Message("single", std::string(3 << 20, 'x')))),
                 kMessageTooLarge, "8388608");
  EXPECT_THAT(stored(broker, "single"), IsEmpty());

  EXPECT_THAT(must(producer.sendBatch({})), IsEmpty());
  EXPECT_EQ(must(producer.sendBatch(std::vector(16384, good))).back().offset, 16383U);
}

TEST_F(SendTest, AMalformedBatchFromAnotherClientHarmsNoOne) {
  const auto sendRaw = [&](const std::string& topic, const std::string& batch) {
    v1::SendRequest request;
    request.set_topic(topic);
    request.set_batch(batch);
    return newCaller()->call<v1::SendResponse>(plainChannel(broker.endpoint()),
                                               "/gantry.v1.ProducerService/Send", request,
                                               {sdk::Runtime::system().deadlineAfter(kPatience)});
  };
  std::string good;
  wire::appendToBatch({.id = "1", .body = "good"}, good);
  std::string nameless;
  wire::appendToBatch({.body = "no id"}, nameless);
  const std::string brokenMessage = "\x0a\x02\x12\x7f";
  for (const char* topic : {"single", "unborn"}) {
    EXPECT_REFUSED(sendRaw(topic, brokenMessage), kInvalidArgument, "malformed");
    EXPECT_REFUSED(sendRaw(topic, good + brokenMessage), kInvalidArgument, "malformed");
    EXPECT_REFUSED(sendRaw(topic, good.substr(0, good.size() - 1)), kInvalidArgument, "malformed");
    EXPECT_REFUSED(sendRaw(topic, "\xff\xff\xff"), kInvalidArgument, "malformed");
    EXPECT_REFUSED(sendRaw(topic, good + nameless), kInvalidArgument, "id");
    EXPECT_REFUSED(sendRaw(topic, ""), kInvalidArgument, "batch");
  }
  EXPECT_OK(sendRaw("single", good));
  EXPECT_OK(producer.send(Message("single", "after")));
  EXPECT_THAT(storedBodies(broker, "single"), ElementsAre("good", "after"));
}

TEST_F(SendTest, ARefusedMessageFailsAloneAndIsReportedByFlush) {
  const CapturedLog log;
  must(producer.send(Message("single", "first")));
  std::vector<std::string> expected = {"first"};
  broker.freeze();
  for (int i = 0; i < 3000; ++i) {
    if (i % 500 == 7) {
      ASSERT_OK(producer.sendOneway(refusedByBroker("single")));
    }
    ASSERT_OK(producer.sendOneway(
        Message("single", expected.emplace_back(std::to_string(i) + std::string(300, ' ')))));
  }
  broker.thaw();
  EXPECT_REFUSED(producer.flush(), kInvalidArgument, "400 days");
  EXPECT_OK(producer.flush());
  EXPECT_TRUE(storedBodies(broker, "single") == expected);
  EXPECT_THAT(log.text(), HasSubstr("warning: 1 oneway send(s) failed"));
}

TEST_F(SendTest, AFailedSendFailsThoseBehindItInItsOrderOnly) {
  must(producer.send(Message("orders", "first")));
  const auto inGroup = [&](Message message, const char* group) {
    return producer.sendAsync(message.setMessageGroup(group));
  };
  const auto inQueue = [&](const Message& message, std::uint32_t queue) {
    return producer.sendAsync(message, QueueSelector::byIndex(queue));
  };
  broker.freeze();
  auto a1 = inGroup(Message("orders", "a1"), "a");
  auto a2 = inGroup(refusedByBroker("orders"), "a");
  auto b1 = inGroup(Message("orders", "b1"), "b");
  auto a3 = inGroup(Message("orders", "a3"), "a");
  auto elsewhere = inGroup(Message("single", "a"), "a");
  auto q1 = inQueue(refusedByBroker("orders"), 3);
  auto q2 = inQueue(Message("orders", "q2"), 3);
  auto r1 = inQueue(Message("orders", "r1"), 4);
  broker.thaw();

  EXPECT_REFUSED(a2.get(), kInvalidArgument, "400 days");
  EXPECT_REFUSED(a3.get(), kOutOfSequence, "earlier send");
  EXPECT_REFUSED(q1.get(), kInvalidArgument, "400 days");
  EXPECT_REFUSED(q2.get(), kOutOfSequence, "earlier send");
  for (auto* innocent : {&a1, &b1, &elsewhere, &r1}) EXPECT_OK(innocent->get());
  EXPECT_OK(inGroup(Message("orders", "a4"), "a").get());
  EXPECT_THAT(storedBodies(broker, "orders"),
              UnorderedElementsAre("first", "a1", "b1", "r1", "a4"));
}

TEST_F(SendTest, AMissingTopicIsAnErrorWhenTopicsAreNotCreatedOnUse) {
  broker.set("autoCreateTopicEnable", "false");
  broker.restart();
  EXPECT_REFUSED(producer.send(Message("orders", "")), kTopicNotFound, "orders");
  must(admin.createTopic("orders"));
  EXPECT_OK(producer.send(Message("orders", "")));
  ASSERT_OK(admin.deleteTopic("orders"));
  EXPECT_REFUSED(producer.send(Message("orders", "")), kTopicNotFound, "orders");
  EXPECT_OK(producer.send(Message("single", "")));
}

TEST_F(SendTest, AFullDiskRefusesSends) {
  broker.set("diskReservedBytes", std::to_string(std::uint64_t{1} << 50));
  broker.restart();
  ProducerOptions hasty = producerOptions(broker);
  hasty.sendTimeout = 300ms;  // It tries until then.
  DefaultMQProducer fresh = startProducer(hasty);
  EXPECT_TRUE(eventually([&] {
    const Result<SendResult> sent = fresh.send(Message("single", ""));
    EXPECT_FALSE(sent);
    return sent || (sent.error().code() == kResourceExhausted &&
                    sent.error().message().find("disk") != std::string::npos);
  }));
}

TEST_F(SendTest, TheHashSelectorIsFnv1aOverTheQueues) {
  must(admin.createTopic("seven", {.queues = 7}));
  // The published FNV-1a test vectors.
  EXPECT_EQ(must(producer.send(Message("seven", ""), QueueSelector::byHash("a"))).queue,
            0xaf63dc4c8601ec8cULL % 7);
  EXPECT_EQ(must(producer.send(Message("seven", ""), QueueSelector::byHash("foobar"))).queue,
            0x85944171f73967e8ULL % 7);
}

TEST_F(SendTest, CustomSelectorsChooseAndTheirMistakesFailOneSend) {
  struct Last : MessageQueueSelector {
    std::size_t select(const std::vector<MessageQueue>& queues, const Message&) override {
      EXPECT_EQ(queues.back().topic, "orders");
      return queues.back().id;
    }
  };
  const auto byBody = [](const auto&, const Message& message) {
    return std::stoul(message.body());
  };
  EXPECT_EQ(must(producer.send(Message("orders", ""), std::make_shared<Last>())).queue, 7U);
  EXPECT_EQ(must(producer.send(Message("orders", "5"), byBody)).queue, 5U);
  EXPECT_REFUSED(producer.send(Message("orders", "8"), byBody), kInvalidArgument, "0 to 7");
  EXPECT_REFUSED(producer.send(Message("orders", "x"), byBody), kInvalidArgument, "threw");
  EXPECT_REFUSED(producer.send(Message("orders", ""), QueueSelector::byIndex(8)), kInvalidArgument,
                 "0 to 7");
  const auto batch =
      must(producer.sendBatch({Message("orders", "2"), Message("orders", "3")}, byBody));
  EXPECT_EQ(batch.at(1).queue, 2U);

  must(admin.updateTopic("orders", {.queues = 9}));
  EXPECT_EQ(must(producer.send(Message("orders", "8"), byBody)).queue, 8U);
}

TEST_F(SendTest, PipelinedSendsAreSelectedAgainInOrderWhenTheTopicHasGrown) {
  must(admin.createTopic("orders", {.queues = 2}));
  must(producer.send(Message("orders", "0").setKey("0"), QueueSelector::byHash("0")));
  must(admin.updateTopic("orders", {.queues = 5}));

  constexpr int kCount = 3000;
  const auto custom = [](const std::vector<MessageQueue>& queues, const Message& message) {
    return wire::stableHash(message.key()) % queues.size();
  };
  for (int i = 1; i <= kCount; ++i) {
    const std::string key = std::to_string(i % 11);
    const Message message =
        Message("orders", std::to_string(i) + std::string(200, ' ')).setKey(key);
    ASSERT_OK(producer.sendOneway(message,
                                  i % 3 == 0 ? QueueSelector(custom) : QueueSelector::byHash(key)));
  }
  ASSERT_OK(producer.flush());

  std::map<std::uint32_t, int> lastInQueue;
  int count = 0;
  forEachStored(broker, "orders", [&](const ReceivedMessage& message) {
    const int number = std::stoi(std::string(message.body()));
    if (number == 0) return;
    ++count;
    EXPECT_EQ(message.queue(), wire::stableHash(message.key()) % 5);
    EXPECT_LT(std::exchange(lastInQueue[message.queue()], number), number);
  });
  EXPECT_EQ(count, kCount);
}

TEST_F(SendTest, AMessageGroupStaysInItsQueueWhenTheTopicGrows) {
  const Message message = Message("orders", "").setMessageGroup("order-17");
  const std::uint32_t queue = must(producer.send(message)).queue;
  must(admin.updateTopic("orders", {.queues = 61}));
  EXPECT_EQ(must(startProducer(broker).send(message)).queue, queue);
}

TEST_F(SendTest, AFirstMessageWithAPriorityMakesAPriorityTopic) {
  const SendResult urgent = must(producer.send(Message("jobs", "").setPriority(3)));
  EXPECT_EQ(urgent.queue, 3U);
  EXPECT_EQ(must(producer.send(Message("jobs", ""))).queue, 0U);
  EXPECT_GE(must(admin.describeTopic("jobs")).settings.priorityLevels, 4U);
  EXPECT_EQ(stored(broker, "jobs").back().priority(), 3U);
}

}  // namespace
}  // namespace gantry::testing
