#include <gantry/log.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <map>
#include <random>
#include <set>

#include "sdk/src/producer/spool/spool_files.h"
#include "sdk/src/producer/spool/spooled_batch.h"
#include "test/support/clients/clients.h"
#include "test/support/process/etcd.h"
#include "test/support/process/proxy.h"
#include "wire/message_view.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using enum ErrorCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class SpoolTest : public ::testing::Test {
 protected:
  SpoolTest() {
    must(adminOf(broker).createTopic("t", {.queues = 1}));
    options.sendTimeout = 200ms;
    options.spool.directory = home.path() / "spool";
    options.spool.onRejected = [this](const RejectedSend& send) { rejected.push_back(send); };
  }

  static std::string spool(DefaultMQProducer& producer, const Message& message,
                           const QueueSelector& selector = {}) {
    const SendResult sent = must(producer.send(message, selector));
    EXPECT_TRUE(sent.spooled);
    EXPECT_EQ(sent.offset, std::nullopt);
    return sent.messageId;
  }
  /// On a loaded machine a send may be spooled while the broker is up. So this repeats it, on the
  /// topic "warm", until the producer has a stream.
  static void warmUp(DefaultMQProducer& producer) {
    ASSERT_TRUE(eventually([&] { return !must(producer.send(Message("warm", ""))).spooled; }));
  }
  void replayAll() { ASSERT_OK(startProducer(options).awaitSpool(kPatience)); }
  [[nodiscard]] std::filesystem::path rejectedFile() const {
    return home.path() / "spool" / "rejected" / "t.jsonl";
  }
  [[nodiscard]] std::string rejectedLines() const {
    std::ifstream file(rejectedFile());
    return {std::istreambuf_iterator<char>(file), {}};
  }
  [[nodiscard]] ChildOptions application() const {
    return {.environment = {{"NAMESRV_ADDR", broker.endpoint()}}, .directory = home.path()};
  }

  CapturedLog log;
  BrokerProcess broker;
  TemporaryDirectory home;
  ProducerOptions options = producerOptions(broker);
  std::vector<RejectedSend> rejected;
};

TEST_F(SpoolTest, SendsWaitOnDiskForTheBrokerAndNewOnesGoBehindThem) {
  DefaultMQProducer producer = startProducer(options);
  broker.kill();
  const std::string id = spool(producer, Message("t", "0").setTag("paid"));
  EXPECT_TRUE(must(producer.sendBatch({Message("t", "1"), Message("t", "2")}))[1].spooled);
  int next = 3;
  const auto sendNext = [&] { return producer.sendAsync(Message("t", std::to_string(next++))); };
  while (next < 2000) sendNext();
  ASSERT_OK(producer.flush());
  EXPECT_GT(producer.spooledBytes(), 0U);
  EXPECT_REFUSED(producer.awaitSpool(1ms), kUnavailable, "in the spool");

  broker.start();
  ASSERT_TRUE(eventually([&] {
    for (int i = 0; i < 20; ++i) sendNext();
    return !must(sendNext().get()).spooled;
  }));
  ASSERT_OK(producer.awaitSpool(kPatience));
  EXPECT_EQ(producer.spooledBytes(), 0U);
  const std::vector<ReceivedMessage> messages = stored(broker, "t");
  ASSERT_EQ(std::ssize(messages), next);
  for (int i = 0; i < next; ++i) ASSERT_EQ(messages[i].body(), std::to_string(i));
  EXPECT_EQ(messages[0].id(), id);
  EXPECT_EQ(messages[0].tag(), "paid");

  producer.shutdown();
  const std::vector<std::filesystem::path> files(
      std::filesystem::directory_iterator(options.spool.directory), {});
  EXPECT_THAT(files, ::testing::UnorderedElementsAre(home.path() / "spool" / "head",
                                                     home.path() / "spool" / "lock"));
}

TEST_F(SpoolTest, WhatTheBrokerStoredUnheardIsNotStoredAgainByAnyLaterRun) {
  Proxy link(broker.endpoint());
  const std::string direct = std::exchange(options.endpoint, link.endpoint());
  options.sendTimeout = kPatience;
  options.drainTimeout = 200ms;
  {
    DefaultMQProducer producer = startProducer(options);
    must(producer.send(Message("t", "heard")));
    link.blackholeAnswers();
    auto unheard = producer.sendAsync(Message("t", "unheard"));
    ASSERT_TRUE(eventually([&] { return storedBodies(broker, "t").size() == 2; }));
    producer.shutdown();
    EXPECT_TRUE(must(unheard.get()).spooled);
  }
  broker.restart();
  options.endpoint = direct;
  options.drainTimeout = kPatience;
  replayAll();
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("heard", "unheard"));
}

TEST_F(SpoolTest, AnApplicationThatIsKilledAgainAndAgainLosesAndRepeatsNothing) {
  const unsigned seed = ::testing::UnitTest::GetInstance()->random_seed();
  SCOPED_TRACE("--gtest_random_seed=" + std::to_string(seed));
  std::mt19937 random(seed);
  for (const char* topic : {"t0", "t1", "t2"})
    must(adminOf(broker).createTopic(topic, {.queues = 1}));
  std::set<long> acknowledged;
  int spooled = 0;
  for (int life = 0; life < 8; ++life) {
    ChildProcess program({PROBE_PROGRAM, "spool"}, application());
    program.write(std::to_string(life * 1'000'000) + "\n");
    const auto hear = [&](std::size_t outcomes) {
      while (outcomes-- > 0) {
        const std::optional<std::string> line = program.readLine();
        ASSERT_TRUE(line) << program.errors();
        acknowledged.insert(std::stol(*line));
        spooled += line->ends_with("spooled") ? 1 : 0;
      }
    };
    // The even lives end with the broker down, and the odd ones about when they replay.
    if (life % 2 == 0) {
      hear(random() % 300);
      broker.kill();
      hear(3000);
    } else {
      broker.start();
      hear(random() % 1000);
    }
  }
  replayAll();

  EXPECT_GT(spooled, 4 * 2000);
  for (const char* topic : {"t0", "t1", "t2"}) {
    long previous = -1;
    for (const std::string& body : storedBodies(broker, topic)) {
      ASSERT_GT(std::stol(body), std::exchange(previous, std::stol(body)));
      acknowledged.erase(previous);
    }
  }
  EXPECT_THAT(acknowledged, IsEmpty());
}

TEST_F(SpoolTest, ATornTailIsDroppedAndOtherDamageFailsTheStart) {
  broker.kill();
  options.requestTimeout = 200ms;
  const std::filesystem::path segment = home.path() / "spool" / "00000000000000000000.spool";
  std::uintmax_t beforeLast = 0;
  {
    DefaultMQProducer producer = startProducer(options);
    spool(producer, Message("t", "a"));
    // The replay has taken that one, and leaves the rest in the log until it is stored.
    ASSERT_TRUE(eventually([&] { return log.text().find("has to wait") != std::string::npos; }));
    for (const char* body : {"b", "c"}) spool(producer, Message("t", body));
    beforeLast = std::filesystem::file_size(segment);
    spool(producer, Message("t", std::string(2000, 'x')));
  }
  const auto flip = [&](std::uintmax_t at) {
    std::fstream file(segment, std::ios::in | std::ios::out | std::ios::binary);
    const char byte = static_cast<char>(file.seekg(at).get() ^ 1);
    file.seekp(at).put(byte);
  };
  flip(beforeLast - 1);
  EXPECT_REFUSED(DefaultMQProducer(options).start(), kCorruption, "is damaged at byte");
  flip(beforeLast - 1);

  std::filesystem::resize_file(segment, beforeLast + 1000);
  DefaultMQProducer producer = startProducer(options);
  EXPECT_THAT(log.text(), HasSubstr("whose writing was cut short"));
  spool(producer, Message("t", "d"));
  broker.start();
  ASSERT_OK(producer.awaitSpool(kPatience));
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("a", "b", "c", "d"));
}

TEST_F(SpoolTest, AFullSpoolRefusesUntilItHasRoomAgain) {
  options.spool.maxBytes = 3000;
  DefaultMQProducer producer = startProducer(options);
  broker.kill();
  const std::string body(1000, 'x');
  spool(producer, Message("t", body));
  spool(producer, Message("t", body));
  EXPECT_REFUSED(producer.send(Message("t", body)), kResourceExhausted, "the spool is full");
  EXPECT_LE(producer.spooledBytes(), options.spool.maxBytes);
  broker.start();
  ASSERT_OK(producer.awaitSpool(kPatience));
  broker.kill();
  spool(producer, Message("t", body));
  broker.start();
  ASSERT_OK(producer.awaitSpool(kPatience));
  EXPECT_EQ(storedBodies(broker, "t").size(), 3U);
}

TEST_F(SpoolTest, AFailedWriteFailsItsSendAndLeavesTheSpoolSound) {
  broker.kill();
  const RunResult result = run({PROBE_PROGRAM, "spool-on-a-full-disk"}, "", application());
  EXPECT_THAT(
      result.output,
      ::testing::MatchesRegex("ok\nkResourceExhausted: .*cannot write.*Nothing was stored.\nok\n"));
  broker.start();
  replayAll();
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("before", "after"));
}

TEST_F(SpoolTest, WhatTheBrokerRejectsForGoodGoesBackToTheApplication) {
  broker.kill();
  broker.set("autoCreateTopicEnable", "false");
  broker.set("maxMessageSize", "4096");
  options.compression = Compression::kZstd;
  options.spool.missingTopicGrace = 100ms;
  DefaultMQProducer producer = startProducer(options);
  const auto tooLate = broker.now() + 24h * 500;
  spool(producer, Message("t", "first"));
  const std::string id = spool(
      producer, Message("t", "late").setDeliveryTime(tooLate).setKey("k").setProperty("p", "v"));
  spool(producer, Message("t", "second"));
  must(producer.sendBatch({Message("t", "with"), Message("t", "late").setDeliveryTime(tooLate)}));
  spool(producer, Message("t", "third"));
  spool(producer, Message("missing", "lost"));
  spool(producer, Message("t", std::string(5000, 'x')));
  spool(producer, Message("t", "nowhere"), QueueSelector::byIndex(1));
  spool(producer, Message("t", "fourth"), QueueSelector::byHash("key"));
  broker.start();
  EXPECT_THAT(producer.awaitSpool(kPatience).error().message(), HasSubstr("were rejected"));

  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("first", "second", "third", "fourth"));
  std::multimap<std::string, ErrorCode> causes;
  for (const RejectedSend& send : rejected) causes.emplace(send.message.body(), send.error.code());
  using ::testing::Pair;
  EXPECT_THAT(causes, ElementsAre(Pair("late", kInvalidArgument), Pair("late", kInvalidArgument),
                                  Pair("lost", kTopicNotFound), Pair("nowhere", kInvalidArgument),
                                  Pair("with", kInvalidArgument),
                                  Pair(std::string(5000, 'x'), kMessageTooLarge)));
  const auto late = std::ranges::find(rejected, id, &RejectedSend::messageId);
  ASSERT_NE(late, rejected.end());
  EXPECT_EQ(late->message.key(), "k");
  EXPECT_EQ(late->message.property("p"), "v");
}

TEST_F(SpoolTest, ARejectedMessageIsKeptWithThoseBehindItAndCanBeSentAgain) {
  broker.kill();
  broker.set("maxMessageSize", "4096");
  options.spool.onRejected = nullptr;
  const auto step = [](std::string body) {
    return Message("t", std::move(body)).setMessageGroup("k");
  };
  const std::string large(5000, '\xff');
  DefaultMQProducer producer = startProducer(options);
  spool(producer, step("first"));
  spool(producer, step(large).setTag("paid").setKey("\"key\"").setProperty("p", "v\n"));
  // Enough to put the next step in a later round of the replay.
  for (int i = 0; i < 400; ++i)
    ASSERT_OK(producer.sendOneway(Message("u", std::string(4000, 'u'))));
  spool(producer, step("third"));
  spool(producer, Message("t", "other").setMessageGroup("other"));
  broker.start();
  EXPECT_REFUSED(producer.awaitSpool(kPatience), kMessageTooLarge, rejectedFile().parent_path());
  EXPECT_REFUSED(producer.flush(), kMessageTooLarge, "gantry send");
  EXPECT_OK(producer.flush());
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("first", "other"));

  producer.shutdown();
  producer = startProducer(options);
  EXPECT_REFUSED(producer.flush(), kFailedPrecondition, "were rejected");
  EXPECT_REFUSED(producer.awaitSpool(kPatience), kFailedPrecondition, "were rejected");
  broker.set("maxMessageSize", "8192");
  broker.restart();
  const RunResult resent = run(
      {gantryProgram(), "send", "-n", broker.endpoint(), "-t", "t", "--jsonl"}, rejectedLines());
  EXPECT_EQ(resent.exitCode, 0) << resent.errors;
  std::filesystem::remove(rejectedFile());
  EXPECT_OK(producer.awaitSpool(kPatience));
  ASSERT_THAT(storedBodies(broker, "t"), ElementsAre("first", "other", large, "third"));
  const ReceivedMessage again = stored(broker, "t")[2];
  EXPECT_EQ(again.tag(), "paid");
  EXPECT_EQ(again.key(), "\"key\"");
  EXPECT_EQ(again.property("p"), "v\n");
  EXPECT_EQ(again.messageGroup(), "k");
}

TEST_F(SpoolTest, ARefusalByTheBrokerTakesTheRestOfItsKeyAndTheCallbackMaySendThemAgain) {
  broker.kill();
  DefaultMQProducer producer;
  options.spool.onRejected = [&](const RejectedSend& send) {
    EXPECT_OK(producer.send(Message("t", send.message.body() + " again").setMessageGroup("k")));
  };
  producer = startProducer(options);
  spool(producer, Message("t", "1").setMessageGroup("k"));
  spool(producer, Message("t", "2").setMessageGroup("k").setDeliveryTime(broker.now() + 24h * 500));
  spool(producer, Message("t", "3").setMessageGroup("k"));
  broker.start();
  EXPECT_REFUSED(producer.awaitSpool(kPatience), kInvalidArgument, "400 days");
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("1", "2 again", "3 again"));
}

TEST_F(SpoolTest, AMessageInTheRejectedFolderIsNotAlsoSentAfterACrash) {
  broker.kill();
  broker.set("autoCreateTopicEnable", "false");
  options.requestTimeout = 200ms;
  options.spool.missingTopicGrace = 1ms;
  const std::filesystem::path crashed = home.path() / "crashed";
  options.spool.onRejected = [&](const RejectedSend& send) {
    if (send.message.body() != "second round") return;
    copy(home.path() / "spool", crashed, std::filesystem::copy_options::recursive);
  };
  {
    DefaultMQProducer producer = startProducer(options);
    spool(producer, Message("missing", "first round"));
    ASSERT_TRUE(eventually([&] { return log.text().find("has to wait") != std::string::npos; }));
    spool(producer, Message("missing", "second round"));
    broker.start();
    EXPECT_REFUSED(producer.awaitSpool(kPatience), kTopicNotFound, "were rejected");
  }
  must(adminOf(broker).createTopic("missing", {.queues = 1}));
  options.spool.directory = crashed;
  options.spool.onRejected = nullptr;
  options.requestTimeout = kPatience;
  EXPECT_REFUSED(startProducer(options).awaitSpool(kPatience), kTopicNotFound, "were rejected");
  EXPECT_THAT(storedBodies(broker, "missing"), IsEmpty());
  std::ifstream kept(crashed / "rejected" / "missing.jsonl");
  EXPECT_EQ(std::count(std::istreambuf_iterator<char>(kept), {}, '\n'), 2);
}

TEST_F(SpoolTest, WhatFollowsARejectedMessageIsFoundWhateverItsBornTime) {
  const auto encodedBatchOf = [](const wire::MessageView& message) {
    sdk::SpooledBatch spooled{.topic = "t", .items = {{.affinity = sdk::Affinity::of(message)}}};
    wire::appendToBatch(message, spooled.items[0].encoded);
    std::string bytes;
    sdk::appendSpooledBatch(spooled, bytes);
    return bytes;
  };
  const std::int64_t farAheadMs =
      std::chrono::floor<std::chrono::milliseconds>((broker.now() + 24h * 500).time_since_epoch())
          .count();
  const std::string aRound(1 << 20, 'x');
  wire::MessageView refused;
  wire::MessageView filler;
  wire::MessageView follower;
  refused.id = "refused";
  filler.id = "filler";
  follower.id = "follower";
  refused.messageGroup = follower.messageGroup = "k";
  refused.deliverTimeMs = follower.bornTimeMs = farAheadMs;
  filler.body = aRound;
  {
    sdk::SpoolFiles::Head head;
    const auto files = must(sdk::SpoolFiles::open(options.spool.directory, 16 << 20, head));
    ASSERT_OK(files->append(encodedBatchOf(refused) + encodedBatchOf(filler)));
    ASSERT_OK(files->append(encodedBatchOf(follower)));
  }
  EXPECT_REFUSED(startProducer(options).awaitSpool(kPatience), kInvalidArgument, "400 days");
  EXPECT_EQ(stored(broker, "t").size(), 1U);
  ASSERT_EQ(rejected.size(), 2U);
  EXPECT_EQ(rejected[1].messageId, "follower");
}

TEST_F(SpoolTest, UnansweredSendsOfLaterRoundsFollowTheirRejectedOneInOrder) {
  Proxy link(broker.endpoint());
  const std::string direct = std::exchange(options.endpoint, link.endpoint());
  options.sendTimeout = 1s;
  const auto step = [](std::string body) {
    return Message("t", std::move(body)).setMessageGroup("k");
  };
  std::vector<std::string> behind;  // Ids, from the refused message on.
  {
    DefaultMQProducer producer = startProducer(options);
    ASSERT_TRUE(eventually([&] { return !must(producer.send(Message("t", "warm"))).spooled; }));
    link.blackhole();
    auto ahead = producer.sendAsync(step("ahead"));
    std::vector<std::future<Result<SendResult>>> sends;
    sends.push_back(producer.sendAsync(step("late").setDeliveryTime(broker.now() + 24h * 500)));
    for (int i = 0; i < 14; ++i)
      sends.push_back(producer.sendAsync(step(std::string(256 << 10, 'x'))));
    EXPECT_TRUE(must(ahead.get()).spooled);
    for (auto& send : sends) behind.push_back(must(send.get()).messageId);
    behind.push_back(spool(producer, step("never sent")));
  }
  options.endpoint = direct;
  EXPECT_REFUSED(startProducer(options).awaitSpool(kPatience), kInvalidArgument, "400 days");

  std::vector<std::string> bodies = storedBodies(broker, "t");
  std::erase(bodies, "warm");
  ASSERT_EQ(bodies.size(), 1U);
  EXPECT_EQ(bodies[0], "ahead");
  std::vector<std::string> ids;
  ids.reserve(rejected.size());
  for (const RejectedSend& send : rejected) ids.push_back(send.messageId);
  EXPECT_EQ(ids, behind);
}

TEST_F(SpoolTest, ASendThatIsSpooledDuringARejectionFollowsIt) {
  broker.kill();
  DefaultMQProducer producer = startProducer(options);
  spool(producer,
        Message("t", "late").setMessageGroup("k").setDeliveryTime(broker.now() + 24h * 500));
  // A rejection is logged after its message is on disk, and before the sender hears of it.
  std::atomic<bool> sent = false;
  setLogSink(
      [&](LogLevel, std::string_view text) {
        if (text.find("were rejected") == std::string_view::npos || sent.exchange(true)) return;
        spool(producer, Message("t", "during").setMessageGroup("k"));
      },
      LogLevel::kError);
  broker.start();
  EXPECT_REFUSED(producer.awaitSpool(kPatience), kInvalidArgument, "400 days");
  setLogSink(nullptr, LogLevel::kError);
  EXPECT_THAT(storedBodies(broker, "t"), IsEmpty());
  EXPECT_THAT(rejectedLines(), HasSubstr("during"));
}

TEST_F(SpoolTest, AKeyStaysClosedUntilItsOwnCallbackBegins) {
  broker.kill();
  DefaultMQProducer producer;
  options.spool.onRejected = [&](const RejectedSend& send) {
    if (send.message.messageGroup() != "a") return;
    EXPECT_REFUSED(producer.send(Message("t", "past").setMessageGroup("b")), kOutOfSequence,
                   "400 days");
  };
  producer = startProducer(options);
  must(producer.sendBatch(
      {Message("t", "").setMessageGroup("a").setDeliveryTime(broker.now() + 24h * 500),
       Message("t", "").setMessageGroup("b")}));
  broker.start();
  EXPECT_REFUSED(producer.awaitSpool(kPatience), kInvalidArgument, "400 days");
  EXPECT_THAT(storedBodies(broker, "t"), IsEmpty());
}

TEST_F(SpoolTest, TheReplayWaitsWhileTheFolderOfRejectedMessagesIsFull) {
  broker.kill();
  options.spool.maxBytes = 3000;
  DefaultMQProducer producer = startProducer(options);
  std::filesystem::create_directory(rejectedFile().parent_path());
  std::ofstream(rejectedFile()) << std::string(3000, ' ') << '\n';
  spool(producer, Message("t", "nowhere"), QueueSelector::byIndex(1));
  broker.start();
  ASSERT_TRUE(eventually([&] { return log.text().find("is full") != std::string::npos; }));
  EXPECT_GT(producer.spooledBytes(), 0U);

  std::filesystem::remove(rejectedFile());
  EXPECT_REFUSED(producer.awaitSpool(kPatience), kInvalidArgument, "were rejected");
  EXPECT_THAT(rejectedLines(), HasSubstr(R"("selector":"index 1")"));
}

TEST_F(SpoolTest, ASpoolWithABacklogHasAMarkThatOlderVersionsRefuse) {
  const auto mark = [&] {
    std::string bytes(12, ' ');
    std::ifstream(home.path() / "spool" / "head").read(bytes.data(), std::ssize(bytes));
    return bytes;
  };
  DefaultMQProducer producer = startProducer(options);
  warmUp(producer);
  ASSERT_OK(producer.awaitSpool(kPatience));
  broker.kill();
  spool(producer, Message("warm", "waiting"));
  ASSERT_TRUE(eventually([&] { return exists(home.path() / "spool" / "backlogs"); }));
  producer.shutdown();
  EXPECT_EQ(mark(), "GANTRYSPOOL2");
  broker.start();
  replayAll();
  EXPECT_EQ(mark(), "GANTRYSPOOL1");
}

TEST_F(SpoolTest, AnEndpointThatIsNoBrokerCostsNoMessage) {
  broker.kill();
  {
    DefaultMQProducer producer = startProducer(options);
    spool(producer, Message("t", "kept"));
  }
  const Etcd stranger;
  ProducerOptions misdirected = options;
  misdirected.endpoint = stranger.endpoint();
  EXPECT_FALSE(startProducer(misdirected).awaitSpool(1s));
  EXPECT_THAT(rejected, IsEmpty());
  broker.start();
  replayAll();
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("kept"));
}

TEST_F(SpoolTest, TheCallbackMayDestroyItsProducer) {
  broker.kill();
  std::optional<DefaultMQProducer> producer;
  std::atomic<int> calls = 0;
  std::mutex mutex;
  ProducerOptions destroying = options;
  destroying.spool.onRejected = [&](const RejectedSend&) {
    const std::lock_guard lock(mutex);
    producer.reset();
    ++calls;
  };
  {
    const std::lock_guard lock(mutex);
    producer = startProducer(destroying);
    for (const char* body : {"one", "two"})
      spool(*producer, Message("t", body), QueueSelector::byIndex(5));
    spool(*producer, Message("t", "good"));
  }
  broker.start();
  ASSERT_TRUE(eventually([&] { return calls == 1; }));

  DefaultMQProducer next(options);
  ASSERT_TRUE(eventually([&] { return next.start().ok(); }));
  EXPECT_THAT(next.awaitSpool(kPatience).error().message(), HasSubstr("were rejected"));
  EXPECT_EQ(calls, 1);
  EXPECT_THAT(rejectedLines(),
              ::testing::MatchesRegex("[^\n]*\"one\"[^\n]*\n[^\n]*\"two\"[^\n]*\n"));
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("good"));
}

TEST_F(SpoolTest, ACustomSelectorIsSpooledOnlyOnceItHasSeenTheQueues) {
  const auto last = [](const auto& queues, const Message&) { return queues.size() - 1; };
  DefaultMQProducer producer = startProducer(options);
  warmUp(producer);
  broker.kill();
  spool(producer, Message("warm", "chosen"), last);
  EXPECT_REFUSED(producer.send(Message("t", "blind"), last), kUnavailable, "no broker");
  broker.start();
  ASSERT_OK(producer.awaitSpool(kPatience));
  const ReceivedMessage message = stored(broker, "warm").back();
  EXPECT_EQ(message.body(), "chosen");
  EXPECT_EQ(message.queue(), 7U);
}

TEST_F(SpoolTest, ATransactionIsNotSpooledAndDoesNotOvertakeTheSpool) {
  const auto rollBack = [](const auto&) { return TransactionState::kRollback; };
  options.group = "pay";
  TransactionMQProducer producer(options, TransactionChecker(rollBack));
  ASSERT_OK(producer.start());
  const LocalTransaction commit = [](const Message&) { return TransactionState::kCommit; };
  broker.kill();
  EXPECT_REFUSED(producer.sendMessageInTransaction(Message("t", "early"), commit), kUnavailable,
                 "no broker");
  spool(producer, Message("t", "spooled"));
  EXPECT_REFUSED(producer.sendMessageInTransaction(Message("t", "behind"), commit), kUnavailable,
                 "in the spool");
  broker.start();
  ASSERT_TRUE(eventually(
      [&] { return producer.sendMessageInTransaction(Message("t", "after"), commit).ok(); }));
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("spooled", "after"));
}

TEST_F(SpoolTest, NoSendOrTransactionPassesARejectionThatNobodyHasHeardOf) {
  broker.kill();
  options.group = "pay";
  options.spool.onRejected = nullptr;
  TransactionMQProducer producer(
      options, [](const ReceivedMessage&) { return TransactionState::kRollback; });
  ASSERT_OK(producer.start());
  for (const char* key : {"plain", "half"}) {
    spool(producer,
          Message("t", "").setMessageGroup(key).setDeliveryTime(broker.now() + 24h * 500));
  }
  broker.start();
  ASSERT_TRUE(eventually([&] { return producer.spooledBytes() == 0; }));
  EXPECT_REFUSED(producer.send(Message("t", "").setMessageGroup("plain")), kOutOfSequence,
                 "400 days");
  const LocalTransaction commit = [](const Message&) { return TransactionState::kCommit; };
  EXPECT_REFUSED(
      producer.sendMessageInTransaction(Message("t", "").setMessageGroup("half"), commit),
      kOutOfSequence, "400 days");
  EXPECT_THAT(storedBodies(broker, "t"), IsEmpty());
}

TEST_F(SpoolTest, AnUnusableDirectoryFailsTheStart) {
  DefaultMQProducer owner = startProducer(options);
  DefaultMQProducer rival(options);
  EXPECT_REFUSED(rival.start(), kConflict, "in use by another producer");
  owner.shutdown();
  EXPECT_OK(rival.start());

  options.spool.directory = home.path() / "spool" / "head" / "below";
  EXPECT_REFUSED(DefaultMQProducer(options).start(), kIoError, "cannot create the directory");
  options.spool.maxBytes = 0;
  EXPECT_REFUSED(DefaultMQProducer(options).start(), kInvalidArgument, "spool.maxBytes");
}

}  // namespace
}  // namespace gantry::testing
