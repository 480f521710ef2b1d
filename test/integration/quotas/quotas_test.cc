// Quotas, limits and a full disk, with the SDK against a real broker.

#include <zlib.h>

#include <atomic>
#include <fstream>
#include <future>

#include "gantry/v1/producer.pb.h"
#include "test/support/clients/clients.h"
#include "test/support/clients/relay.h"
#include "test/support/process/raw_call.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using enum ErrorCode;
using std::chrono::steady_clock;
using ::testing::HasSubstr;
using ::testing::SizeIs;

std::vector<Message> batchOf(const std::string& topic, std::size_t count) {
  std::vector<Message> batch(count, Message(topic, "x"));
  return batch;
}

SimpleConsumer consumerOf(const BrokerProcess& broker, const std::string& group,
                          const std::string& topic) {
  SimpleConsumerOptions options;
  options.endpoint = broker.endpoint();
  options.requestTimeout = options.awaitDuration = kPatience;
  options.group = group;
  options.startPosition = StartPosition::first();
  SimpleConsumer consumer(options);
  consumer.subscribe(topic);
  return consumer;
}

TransactionMQProducer startTransactional(const BrokerProcess& broker,
                                         const std::atomic<TransactionState>& answer) {
  TransactionMQProducer producer(producerOptions(broker, "pay"),
                                 [&answer](const ReceivedMessage&) { return answer.load(); });
  EXPECT_OK(producer.start());
  return producer;
}

TransactionState undecided(const Message& /*message*/) { return TransactionState::kUnknown; }

TEST(QuotaTest, AFloodIsSlowedToItsQuotaAndKeepsItsOrder) {
  const BrokerProcess broker;
  must(adminOf(broker).createTopic("t", {.queues = 1, .messagesPerSecond = 1000}));
  DefaultMQProducer producer = startProducer(broker);
  const auto began = steady_clock::now();
  must(producer.sendBatch(batchOf("t", 1500)));
  std::vector<std::string> bodies(1500, "x");
  for (int i = 0; i < 2000; ++i) {
    ASSERT_OK(producer.sendOneway(Message("t", bodies.emplace_back(std::to_string(i)))));
  }
  ASSERT_OK(producer.flush());
  // All but a second's allowance and the last request has been waited for.
  EXPECT_GE(steady_clock::now() - began, 450ms);
  EXPECT_TRUE(storedBodies(broker, "t") == bodies);
}

TEST(QuotaTest, ASendThatCannotWaitFailsWithTheWaitAndIsNotSpooled) {
  const BrokerProcess broker({.settings = {{"topicBytesPerSecond", "100"}}});
  const TemporaryDirectory spool;
  ProducerOptions options = producerOptions(broker);
  options.spool.directory = spool.path();
  DefaultMQProducer producer = startProducer(options);
  must(producer.send(Message("t", std::string(360'000, 'x'))));
  for (int i = 0; i < 2; ++i) {
    const Result<SendResult> sent = producer.send(Message("t", "refused"));
    EXPECT_REFUSED(sent, kResourceExhausted, "over its quota of 100 bytes a second");
    EXPECT_GT(sent.error().retryAfter(), 50min);
  }
  EXPECT_FALSE(must(producer.send(Message("other", ""))).spooled);

  const RunResult raised = run({gantryProgram(), "topic", "update", "t", "-n", broker.endpoint(),
                                "--bytes-per-second", "9000000", "--messages-per-second", "70"});
  EXPECT_THAT(raised.output, HasSubstr("70 msg/s, 9000000 B/s"));
  EXPECT_THAT(
      run({gantryProgram(), "topic", "show", "t", "-n", broker.endpoint(), "--json"}).output,
      HasSubstr("\"messages_per_second\":70"));
  EXPECT_TRUE(eventually([&] { return producer.send(Message("t", "taken")).ok(); }));
  EXPECT_THAT(storedBodies(broker, "t"), SizeIs(2));
}

TEST(QuotaTest, AThrottledTopicThatFillsTheBufferHoldsUpNoOther) {
  const BrokerProcess broker;
  AdminClient admin = adminOf(broker);
  must(admin.createTopic("flooded", {.messagesPerSecond = 1}));
  ProducerOptions options = producerOptions(broker);
  options.sendTimeout = 2h;
  options.maxBufferedBytes = 1 << 20;
  DefaultMQProducer producer = startProducer(options);
  must(producer.sendBatch(batchOf("flooded", 3600)));
  auto waiting = producer.sendAsync(Message("flooded", std::string(1 << 20, 'x')));
  for (int i = 0; i < 100; ++i) must(producer.send(Message("quiet", "")));
  EXPECT_EQ(waiting.wait_for(0s), std::future_status::timeout);
  must(admin.updateTopic("flooded", {.messagesPerSecond = 0}));
  EXPECT_OK(waiting.get());
}

TEST(QuotaTest, SendsWhoseAnswersWereLostAreStoredOnceUnderAQuota) {
  const BrokerProcess broker;
  must(adminOf(broker).createTopic("t", {.queues = 1, .messagesPerSecond = 100}));
  Relay relay(broker, "over its quota");
  DefaultMQProducer producer = startProducer(relay);
  must(producer.sendBatch(batchOf("t", 300)));
  for (int i = 0; i < 50; ++i) ASSERT_OK(producer.sendOneway(Message("t", "late")));
  ASSERT_TRUE(eventually([&] { return relay.holding(); }));
  relay.cut();
  EXPECT_OK(producer.flush());
  EXPECT_THAT(storedBodies(broker, "t"), SizeIs(350));
}

TEST(QuotaTest, TheSpoolIsReplayedWithinTheQuota) {
  BrokerProcess broker({.settings = {{"topicMessagesPerSecond", "20"}}, .start = false});
  const TemporaryDirectory spool;
  ProducerOptions options = producerOptions(broker);
  options.spool.directory = spool.path();
  options.sendTimeout = 100ms;
  {
    DefaultMQProducer stranded = startProducer(options);
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(must(stranded.sendBatch(batchOf("t", 25)))[0].spooled);
  }
  broker.start();
  const CapturedLog log;
  options.sendTimeout = kPatience;
  EXPECT_OK(startProducer(options).awaitSpool(kPatience));
  EXPECT_THAT(log.text(), HasSubstr("over its quota"));
  EXPECT_THAT(storedBodies(broker, "t"), SizeIs(75));
}

/// A broker that dies if it takes more than 768 MiB, its threads' stacks included.
class LimitTest : public ::testing::Test {
 protected:
  void start(const Settings& settings) {
    for (const auto& [key, value] : settings) broker.set(key, value);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // Their shadow would count.
    broker.launchThrough({"/usr/bin/env", "prlimit", "--data=" + std::to_string(768 << 20)});
#endif
    broker.start();
  }
  void TearDown() override { EXPECT_EQ(broker.stop(), 0); }

  BrokerProcess broker{{.start = false}};
  AdminClient admin = adminOf(broker);
};

TEST_F(LimitTest, FiftyThousandQueuesFitAndTheNextTopicOrGroupIsRefused) {
  start({{"maxTopics", "51"}, {"maxQueues", "50008"}, {"maxGroups", "2"}});
  DefaultMQProducer producer = startProducer(broker);
  for (int i = 0; i < 50; ++i) {
    must(admin.createTopic("t" + std::to_string(i), {.queues = 1000}));
    must(producer.send(Message("t" + std::to_string(i), "x")));
  }
  EXPECT_REFUSED(admin.createTopic("wide", {.queues = 65536}), kResourceExhausted, "maxQueues");
  must(producer.send(Message("last", "")));
  for (int i = 0; i < 1000; ++i) {
    EXPECT_REFUSED(producer.send(Message("more" + std::to_string(i), "")), kResourceExhausted,
                   "maxTopics");
  }
  must(admin.createGroup("a"));
  SimpleConsumer consumer = consumerOf(broker, "b", "t0");
  for (int i = 1; i < 50; ++i) consumer.subscribe("t" + std::to_string(i));
  ASSERT_OK(consumer.start());
  EXPECT_FALSE(must(consumer.receive(1, 1min)).empty());
  EXPECT_REFUSED(admin.createGroup("c"), kResourceExhausted, "maxGroups");
  EXPECT_THAT(must(admin.listTopics()), SizeIs(51));
}

TEST_F(LimitTest, ATransactionTooManyIsRefusedAndPlainSendsGoOn) {
  start({{"maxOpenTransactions", "3"},
         {"transactionCheckInterval", "50"},
         {"transactionCheckMax", "1000"}});
  std::atomic answer = TransactionState::kUnknown;
  TransactionMQProducer producer = startTransactional(broker, answer);
  const auto open = [&] {
    return producer.sendMessageInTransaction(Message("t", ""), undecided, {.firstCheckAfter = 1ms});
  };
  for (int i = 0; i < 3; ++i) must(open());
  EXPECT_REFUSED(open(), kResourceExhausted, "maxOpenTransactions");
  EXPECT_OK(producer.send(Message("t", "")));
  answer = TransactionState::kCommit;
  EXPECT_TRUE(eventually([&] { return open().ok(); }));
}

TEST_F(LimitTest, BodiesAndBatchesAreLimitedOnceExpanded) {
  start({});
  const auto send = [&](std::size_t count, std::size_t expandedBytes) {
    const std::string zeros(expandedBytes, '\0');
    uLongf size = compressBound(zeros.size());
    std::string body(size, '\0');
    compress(reinterpret_cast<Bytef*>(body.data()), &size,
             reinterpret_cast<const Bytef*>(zeros.data()), zeros.size());
    v1::SendRequest request;
    request.set_topic("t");
    for (std::size_t i = 0; i < count; ++i) {
      request.add_messages()->set_body(body.substr(0, size));
      request.mutable_messages()->rbegin()->set_compression(v1::COMPRESSION_GZIP);
    }
    return newCaller()->call<v1::SendResponse>(plainChannel(broker.endpoint()),
                                               "/gantry.v1.ProducerService/Send", request,
                                               {sdk::Runtime::system().deadlineAfter(kPatience)});
  };
  EXPECT_REFUSED(send(1, (4 << 20) + 1), kMessageTooLarge, "maxMessageSize");
  EXPECT_REFUSED(send(1000, 4 << 20), kMessageTooLarge, "Split the batch");
  EXPECT_REFUSED(send(16385, 1), kMessageTooLarge, "16384 messages");
  EXPECT_OK(send(2, 4 << 20));
  EXPECT_THAT(storedBodies(broker, "t"), SizeIs(2));
}

/// A broker with a disk of 160 MiB to itself: a tmpfs in namespaces that outlast its restarts.
class FullDiskTest : public ::testing::Test {
 protected:
  FullDiskTest() {
    std::filesystem::create_directory(broker.dataDirectory());
    mountEmptyDisk();
    broker.start();
  }

  void mountEmptyDisk() {
    diskHolder.emplace(std::vector<std::string>{
        "/usr/bin/env", "unshare", "--map-root-user", "--mount", "sh", "-c",
        R"(mount -t tmpfs -o size=160m tmpfs "$0" && echo mounted && exec cat)",
        broker.dataDirectory()});
    EXPECT_EQ(diskHolder->readLine(), "mounted") << diskHolder->errors();
    broker.launchThrough({"/usr/bin/env", "nsenter", "--target", std::to_string(diskHolder->pid()),
                          "--user", "--mount", "--preserve-credentials", "setpriv",
                          "--pdeathsig=KILL"});
  }
  [[nodiscard]] std::filesystem::path onDisk(const std::string& name) const {
    return "/proc/" + std::to_string(diskHolder->pid()) + "/root" +
           (broker.dataDirectory() / name).string();
  }
  /// As another program would, to the last byte.
  void fillDisk() {
    const std::string page(4096, 'x');
    std::ofstream ballast(onDisk("ballast"), std::ios::app);
    for (int i = 0; i < 160 * 256 && ballast << page << std::flush; ++i) {
    }
    EXPECT_EQ(std::filesystem::space(onDisk("")).available, 0);
  }
  Status sendHastily() {
    ProducerOptions options = producerOptions(broker);
    options.sendTimeout = 500ms;
    return startProducer(options).send(Message("probe", "")).status();
  }
  void awaitRefusal() {
    EXPECT_TRUE(eventually([&] {
      const Status sent = sendHastily();
      return !sent && sent.error().message().find("disk is full") != std::string::npos;
    }));
  }
  void awaitWholeReserve() {
    std::error_code absent;
    EXPECT_TRUE(eventually([&] {
      return std::filesystem::file_size(onDisk("reserve"), absent) == kReserveFileBytes;
    }));
  }
  void awaitResumption() {
    EXPECT_TRUE(eventually([&] { return sendHastily().ok(); }));
  }

  static constexpr std::uint64_t kReserveFileBytes = 8 << 20;
  std::optional<ChildProcess> diskHolder;
  BrokerProcess broker{{.settings = {{"diskReservedBytes", std::to_string(4 * kReserveFileBytes)},
                                     {"fileReservedTime", "1"}},
                        .manualClock = true,
                        .start = false}};
};

TEST_F(FullDiskTest, ConsumersAndDecisionsGoOnAndSendsResume) {
  std::atomic answer = TransactionState::kCommit;
  TransactionMQProducer producer = startTransactional(broker, answer);
  const std::string body(1 << 20, 'x');
  must(producer.send(Message("t", "plain")));
  for (int i = 0; i < 4; ++i)
    must(producer.sendMessageInTransaction(Message("t", body), undecided));
  awaitWholeReserve();
  fillDisk();
  awaitRefusal();

  broker.advanceClock(10s);  // The checks, whose commits write each message again.
  SimpleConsumer consumer = consumerOf(broker, "g", "t");
  ASSERT_OK(consumer.start());
  for (int i = 0; i < 5; ++i) ASSERT_OK(consumer.ack(must(consumer.receive(1, 1min)).at(0)));
  EXPECT_EQ(must(adminOf(broker).describeGroup("g")).subscriptions.at(0).lag, 0);
  awaitRefusal();

  std::filesystem::remove(onDisk("ballast"));
  awaitResumption();
  awaitWholeReserve();
  EXPECT_EQ(broker.stop(), 0);
}

TEST_F(FullDiskTest, FailedMessagesStayWhereTheyAreAndComeAgain) {
  constexpr int kMessages = 20;  // More than the reserve takes.
  DefaultMQProducer producer = startProducer(broker);
  for (int i = 0; i < kMessages; ++i) must(producer.send(Message("t", std::string(1 << 20, 'x'))));
  must(adminOf(broker).createGroup("g", {.maxRetries = 0}));
  awaitWholeReserve();
  fillDisk();
  awaitRefusal();

  SimpleConsumer consumer = consumerOf(broker, "g", "t");
  ASSERT_OK(consumer.start());
  for (int i = 0; i < kMessages; ++i)
    ASSERT_THAT(must(consumer.receive(1, 1min)), ::testing::SizeIs(1));
  broker.advanceClock(2min);  // Each is now due to be a dead letter.
  broker.advanceClock(2min);
  for (int i = 0; i < kMessages; ++i)
    ASSERT_OK(consumer.ack(must(consumer.receive(1, 1min)).at(0)));
  EXPECT_GT(std::filesystem::file_size(onDisk("reserve")), kReserveFileBytes / 2);
  EXPECT_EQ(broker.stop(), 0);
}

TEST_F(FullDiskTest, RetentionFreesADiskThatHasNoRoomForACheckpoint) {
  DefaultMQProducer producer = startProducer(broker);
  must(producer.send(Message("t", "carried").setDelay(24h)));
  for (int i = 0; i < 80; ++i) must(producer.send(Message("t", std::string(1 << 20, 'x'))));
  fillDisk();
  awaitRefusal();
  broker.advanceClock(2h);
  awaitResumption();
  broker.advanceClock(23h);
  EXPECT_THAT(storedBodies(broker, "t"), ::testing::ElementsAre("carried"));
  EXPECT_EQ(broker.stop(), 0);
}

TEST_F(FullDiskTest, ASlaveWaitsForRoomAndThenCatchesUp) {
  broker.kill();
  mountEmptyDisk();
  const NameServerProcess names;
  const BrokerProcess master({.nameServers = names.endpoint()});
  broker.set("namesrvAddr", names.endpoint());
  broker.set("brokerRole", "SLAVE");
  broker.set("brokerId", "1");
  broker.start();
  fillDisk();
  DefaultMQProducer producer = startProducer(names);
  for (int i = 0; i < 30; ++i) must(producer.send(Message("t", std::string(1 << 20, 'x'))));
  ASSERT_TRUE(eventually([&] { return broker.log().find("disk is full") != std::string::npos; }));
  std::filesystem::remove(onDisk("ballast"));
  const auto logEnds = [&] {
    std::set<std::uint64_t> ends;
    for (const ReplicaInfo& replica : must(adminOf(names).describeCluster()))
      ends.insert(replica.logEnd);
    return ends;
  };
  ASSERT_TRUE(eventually([&] { return logEnds().size() == 1; }));
  EXPECT_EQ(broker.stop(), 0);
}

TEST_F(FullDiskTest, ItStartsOnItsReserveAndConsumersGoOn) {
  must(startProducer(broker).sendBatch(batchOf("t", 2)));
  awaitWholeReserve();
  for (const bool crashes : {false, true}) {
    if (crashes) {
      broker.kill();
    } else {
      ASSERT_EQ(broker.stop(), 0);
    }
    fillDisk();
    broker.start();
    EXPECT_GT(std::filesystem::file_size(onDisk("reserve")), kReserveFileBytes / 2);
    SimpleConsumer consumer = consumerOf(broker, "g", "t");
    ASSERT_OK(consumer.start());
    ASSERT_OK(consumer.ack(must(consumer.receive(1, 1min)).at(0)));
    awaitRefusal();
  }
  EXPECT_EQ(must(adminOf(broker).describeGroup("g")).subscriptions.at(0).lag, 0);

  std::filesystem::remove(onDisk("ballast"));
  awaitResumption();
  awaitWholeReserve();
}

TEST_F(FullDiskTest, AStartWithNoReserveLeftServesReadsAndResumes) {
  must(startProducer(broker).send(Message("t", "kept")));
  ASSERT_EQ(broker.stop(), 0);
  std::filesystem::remove(onDisk("reserve"));
  fillDisk();
  broker.start();
  EXPECT_THAT(storedBodies(broker, "t"), ::testing::ElementsAre("kept"));

  std::filesystem::remove(onDisk("ballast"));
  awaitResumption();
}

TEST_F(FullDiskTest, ItStopsCleanly) {
  EXPECT_FALSE(std::filesystem::exists(onDisk("views/LOG")))
      << "RocksDB aborts if it cannot write it";
  must(startProducer(broker).send(Message("t", "")));
  fillDisk();
  EXPECT_EQ(broker.stop(), 0);
  EXPECT_THAT(broker.log(), HasSubstr("checkpoints wait until the disk has room"));
}

}  // namespace
}  // namespace gantry::testing
