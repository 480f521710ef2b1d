#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

#include "test/support/clients/clients.h"
#include "test/support/clients/relay.h"
#include "test/support/clients/skipping_runtime.h"
#include "test/support/process/loopback.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using enum ErrorCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Clock = std::chrono::steady_clock;

/// Listens at the endpoint until that many connections have come, and closes each at once.
bool hangsUpOn(int connections, const std::string& endpoint) {
  const int listening = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  const int one = 1;
  setsockopt(listening, SOL_SOCKET, SO_REUSEADDR, &one, sizeof one);
  const sockaddr_in address = loopbackAddress(endpoint);
  EXPECT_EQ(bind(listening, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  EXPECT_EQ(listen(listening, 1), 0);
  const bool came = eventually([&] {
    const int accepted = accept(listening, nullptr, nullptr);
    return accepted >= 0 && close(accepted) == 0 && --connections == 0;
  });
  close(listening);
  return came;
}

class LifecycleTest : public ::testing::Test {
 protected:
  void SetUp() override { must(adminOf(broker).createTopic("t", {.queues = 1})); }

  /// A producer with a short deadline that has reached the broker once.
  DefaultMQProducer impatientProducer(std::chrono::milliseconds timeout = 200ms) {
    options.sendTimeout = options.requestTimeout = timeout;
    DefaultMQProducer producer = startProducer(options);
    EXPECT_TRUE(
        eventually([&] { return producer.send(Message(message).setDedupKey("warm")).ok(); }));
    return producer;
  }

  RunResult probe(const std::string& scenario) {
    const TemporaryDirectory directory;
    RunResult result = run({PROBE_PROGRAM, scenario}, {},
                           {.environment = {{"NAMESRV_ADDR", broker.endpoint()},
                                            {"HOME", directory.path()},
                                            {"TMPDIR", directory.path()}},
                            .directory = directory.path()});
    EXPECT_EQ(result.exitCode, 0) << result.errors;
    EXPECT_TRUE(std::filesystem::is_empty(directory.path()));
    return result;
  }

  SkippingRuntime& runtime = SkippingRuntime::create();
  BrokerProcess broker;
  ProducerOptions options = producerOptions(broker);
  const Message message{"t", "body"};
};

TEST_F(LifecycleTest, CallsInTheWrongStateAreErrors) {
  DefaultMQProducer producer(options);
  EXPECT_REFUSED(producer.send(message), kFailedPrecondition, "start()");
  ASSERT_OK(producer.start());
  ASSERT_OK(producer.start());
  DefaultMQProducer moved = std::move(producer);
  // NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  EXPECT_REFUSED(producer.send(message), kFailedPrecondition, "moved");
  EXPECT_OK(moved.send(message));
  moved.shutdown();
  moved.shutdown();
  EXPECT_REFUSED(moved.send(message), kCancelled, "shut down");
  EXPECT_REFUSED(moved.sendAsync(message, [](const auto&) { ADD_FAILURE(); }), kCancelled,
                 "shut down");
  EXPECT_REFUSED(moved.recall("t", "handle"), kCancelled, "shut down");
  EXPECT_REFUSED(moved.start(), kFailedPrecondition, "new one");
}

TEST_F(LifecycleTest, BadOptionsFailTheStart) {
  for (const char* endpoint :
       {"localhost", ":80", "127.0.0.1:0", "127.0.0.1:70000", ";", "a b:1"}) {
    ProducerOptions bad = options;
    bad.endpoint = endpoint;
    EXPECT_REFUSED(DefaultMQProducer(bad).start(), kInvalidArgument, "HOST:PORT");
  }
  options.group = "two words";
  EXPECT_REFUSED(DefaultMQProducer(options).start(), kInvalidArgument, "group");
  options.sendTimeout = 0ms;
  EXPECT_REFUSED(DefaultMQProducer(options).start(), kInvalidArgument, "sendTimeout");
}

TEST_F(LifecycleTest, TheLongestTimeoutsMeanNoLimit) {
  options.sendTimeout = options.requestTimeout = options.drainTimeout =
      std::chrono::milliseconds::max();
  EXPECT_OK(startProducer(options).send(message));
}

TEST_F(LifecycleTest, DestructionFinishesTheSendsAndTheirCallbacks) {
  std::vector<std::uint64_t> offsets;
  {
    DefaultMQProducer producer = startProducer(options);
    for (int i = 0; i < 2000; ++i) {
      ASSERT_OK(
          producer.sendAsync(message, [&](const auto& sent) { offsets.push_back(*sent->offset); }));
    }
  }
  EXPECT_EQ(offsets.size(), 2000U);
  EXPECT_TRUE(std::ranges::is_sorted(offsets));
}

TEST_F(LifecycleTest, ACallbackMaySendFlushAndThrow) {
  const CapturedLog log;
  DefaultMQProducer producer = startProducer(options);
  ASSERT_OK(producer.sendAsync(message, [&](const auto&) {
    EXPECT_OK(producer.send(Message("t", "nested")));
    EXPECT_OK(producer.flush());
    throw std::runtime_error("on purpose");
  }));
  ASSERT_OK(producer.flush());
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("body", "nested"));
  EXPECT_THAT(log.text(), HasSubstr("error: a send callback threw: on purpose"));
}

TEST_F(LifecycleTest, ACallbackMayDestroyItsProducerAndNoOtherStartsAfterwards) {
  auto producer = std::make_unique<DefaultMQProducer>(startProducer(options));
  std::latch allSent(1);
  std::atomic<int> calls = 0;
  auto token = std::make_shared<int>();
  const std::weak_ptr<int> anyCallbackAlive = token;
  for (int i = 0; i < 100; ++i) {
    ASSERT_OK(producer->sendAsync(message, [&, token](const auto&) {
      allSent.wait();
      ++calls;
      producer.reset();
    }));
  }
  token.reset();
  allSent.count_down();
  ASSERT_TRUE(eventually([&] { return anyCallbackAlive.expired(); }));
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(stored(broker, "t").size(), 100U);
}

TEST_F(LifecycleTest, ABlockedCallbackDelaysShutdownOnlyByTheDrainTimeout) {
  const CapturedLog log;
  options.drainTimeout = 100ms;
  std::latch release(1);
  std::atomic<int> calls = 0;
  auto token = std::make_shared<int>();
  const std::weak_ptr<int> anyCallbackAlive = token;
  {
    DefaultMQProducer producer = startProducer(options);
    for (int i = 0; i < 2; ++i) {
      ASSERT_OK(producer.sendAsync(message, [&, token](const auto&) {
        ++calls;
        release.wait();
      }));
    }
    ASSERT_TRUE(eventually([&] { return calls == 1; }));
    EXPECT_REFUSED(producer.flush(), kDeadlineExceeded, "callbacks");
  }
  token.reset();
  release.count_down();
  ASSERT_TRUE(eventually([&] { return anyCallbackAlive.expired(); }));
  EXPECT_EQ(calls, 1);
  EXPECT_THAT(log.text(), HasSubstr("still running"));
}

TEST_F(LifecycleTest, ShutdownAtAnyMomentGivesEveryAcceptedSendOneTrueOutcome) {
  std::atomic<std::size_t> acknowledged = 0;
  for (int round = 0; round < 30; ++round) {
    DefaultMQProducer producer = startProducer(options);
    std::atomic<int> accepted = 0;
    std::atomic<int> finished = 0;
    const auto count = [&](const Result<SendResult>& sent) {
      acknowledged += sent.ok() ? 1 : 0;
      ++finished;
    };
    {
      const std::jthread pipelined([&] {
        while (accepted < 2000 && producer.sendAsync(message, count)) ++accepted;
      });
      const std::jthread synchronous([&] {
        while (producer.send(message)) ++acknowledged;
      });
      while (accepted < round * round) std::this_thread::yield();
      const std::jthread rival([&] { producer.shutdown(); });
      producer.shutdown();
    }
    ASSERT_EQ(finished, accepted);
  }
  EXPECT_EQ(must(adminOf(broker).describeTopic("t")).messages, acknowledged);
}

TEST_F(LifecycleTest, ShutdownCancelsWhatASilentBrokerLeavesUnfinished) {
  options.drainTimeout = 100ms;
  options.sendTimeout = options.requestTimeout = 24h;
  DefaultMQProducer producer = startProducer(options);
  must(producer.send(message));
  broker.freeze();
  auto recall = std::async(std::launch::async, [&] { return producer.recall("t", "handle"); });
  auto written = producer.sendAsync(message);
  auto held = producer.sendAsync(Message("unrouted", ""));
  producer.shutdown();
  EXPECT_IN_DOUBT(written.get(), kCancelled, "may have been stored");
  EXPECT_REFUSED(held.get(), kCancelled, "Nothing was stored");
  EXPECT_EQ(recall.get().error().code(), kCancelled);
}

TEST_F(LifecycleTest, EveryCallKeepsItsDeadlineAgainstASilentBroker) {
  DefaultMQProducer producer = impatientProducer();
  AdminClient admin({options});
  ASSERT_TRUE(eventually([&] { return admin.listTopics().ok(); }));
  broker.freeze();
  const auto start = Clock::now();
  EXPECT_IN_DOUBT(producer.send(Message("t", "in doubt")), kDeadlineExceeded, "200ms");
  EXPECT_GE(Clock::now() - start, 200ms);
  EXPECT_REFUSED(producer.send(Message("t", "never left")), kUnavailable, broker.endpoint());
  EXPECT_REFUSED(producer.sendBatch({Message("t", "never left")}), kUnavailable,
                 "Nothing was stored");
  ASSERT_OK(producer.sendOneway(Message("t", "never left")));
  EXPECT_REFUSED(producer.flush(), kUnavailable, "200ms");
  EXPECT_REFUSED(producer.recall("t", "handle"), kDeadlineExceeded, broker.endpoint());
  EXPECT_REFUSED(admin.createTopic("new"), kDeadlineExceeded, broker.endpoint());
  EXPECT_REFUSED(admin.listTopics(), kDeadlineExceeded, broker.endpoint());

  broker.thaw();
  EXPECT_TRUE(eventually([&] { return producer.send(message).ok(); }));
  const std::vector<std::string> bodies = storedBodies(broker, "t");
  EXPECT_EQ(std::ranges::count(bodies, "never left"), 0);
  EXPECT_LE(std::ranges::count(bodies, "in doubt"), 1);
}

TEST_F(LifecycleTest, ASendInDoubtStaysInDoubtAfterItsBrokerDies) {
  DefaultMQProducer producer = impatientProducer(1s);
  broker.freeze();
  auto written = producer.sendAsync(message);
  broker.kill();
  EXPECT_IN_DOUBT(written.get(), kDeadlineExceeded, "may have been stored");
  EXPECT_REFUSED(producer.send(message), kUnavailable, "Nothing was stored");
}

TEST_F(LifecycleTest, ATimeoutFailsLaterSendsOfItsGroupAndSparesTheOthers) {
  options.runtime = &runtime;
  DefaultMQProducer producer = impatientProducer(60s);
  broker.freeze();
  auto first = producer.sendAsync(Message("t", "first").setMessageGroup("a"));
  runtime.skip(30s);
  auto neighbour = producer.sendAsync(Message("t", "neighbour").setMessageGroup("b"));
  auto behind = producer.sendAsync(Message("t", "behind").setMessageGroup("a"));
  runtime.skip(30s);
  EXPECT_IN_DOUBT(first.get(), kDeadlineExceeded, "60s");
  broker.thaw();
  EXPECT_REFUSED(behind.get(), kOutOfSequence, "earlier send");
  EXPECT_OK(neighbour.get());
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("body", "first", "neighbour"));
}

TEST_F(LifecycleTest, ASendThatWaitsForRoomFailsWithAnEarlierOneOfItsGroup) {
  options.maxBufferedBytes = 1;
  options.runtime = &runtime;
  DefaultMQProducer producer = impatientProducer(60s);
  broker.freeze();
  auto first = producer.sendAsync(Message("t", "first").setMessageGroup("a"));
  runtime.skip(30s);
  auto neighbour = std::async(std::launch::async, [&] {
    return producer.send(Message("t", "neighbour").setMessageGroup("b"));
  });
  auto behind = std::async(std::launch::async, [&] {
    return producer.send(Message("t", "behind").setMessageGroup("a"));
  });
  EXPECT_TRUE(eventually([&] { return runtime.blockedThreads() == 2; }));
  runtime.skip(30s);
  EXPECT_IN_DOUBT(first.get(), kDeadlineExceeded, "60s");
  broker.thaw();
  EXPECT_REFUSED(behind.get(), kOutOfSequence, "earlier send");
  EXPECT_OK(neighbour.get());
  EXPECT_EQ(std::ranges::count(storedBodies(broker, "t"), "behind"), 0);
}

TEST_F(LifecycleTest, ASelectorDoesNotStartOnceItsSendHasFailed) {
  DefaultMQProducer producer = impatientProducer(2s);
  std::latch release(1);
  std::atomic<bool> startedLate = false;
  auto token = std::make_shared<int>();
  const std::weak_ptr<int> anySelectorAlive = token;
  broker.freeze();
  auto slow = producer.sendAsync(Message("unrouted", ""), [&, token](const auto&, const auto&) {
    release.wait();
    return 0U;
  });
  auto behind = producer.sendAsync(Message("unrouted", ""), [&, token](const auto&, const auto&) {
    startedLate = true;
    return 0U;
  });
  token.reset();
  broker.thaw();
  EXPECT_REFUSED(slow.get(), kDeadlineExceeded, "selector");
  EXPECT_FALSE(behind.get().ok());
  release.count_down();
  ASSERT_TRUE(eventually([&] { return anySelectorAlive.expired(); }));
  EXPECT_FALSE(startedLate);
}

TEST_F(LifecycleTest, ARefusalAfterALostAnswerLeavesTheOutcomeUnknown) {
  must(adminOf(broker).createTopic("doomed", {.queues = 1}));
  Relay relay(broker, /*marker=*/"doomed");
  options.endpoint = relay.endpoint();
  AdminClient admin({options});
  auto updated =
      std::async(std::launch::async, [&] { return admin.updateTopic("doomed", {.queues = 2}); });
  ASSERT_TRUE(eventually([&] { return relay.holding(); }));
  ASSERT_OK(adminOf(broker).deleteTopic("doomed"));
  relay.cut();
  EXPECT_IN_DOUBT(updated.get(), kTopicNotFound, "may have taken effect");
  EXPECT_REFUSED(admin.updateTopic("doomed", {.queues = 2}), kTopicNotFound, "doomed");
}

TEST_F(LifecycleTest, AProducerMayStartBeforeItsBrokerAndResumesSoonAfterIt) {
  broker.kill();
  DefaultMQProducer producer = startProducer(options);
  auto plain = producer.sendAsync(Message("t", "1"));
  auto selected =
      producer.sendAsync(Message("t", "2"), [](const auto&, const auto&) { return 0U; });
  // A backoff without a bound would need minutes for so many attempts.
  EXPECT_TRUE(hangsUpOn(16, broker.endpoint()));
  broker.start();
  EXPECT_OK(plain.get());
  EXPECT_OK(selected.get());

  EXPECT_EQ(broker.stop(), 0);
  auto later = producer.sendAsync(Message("t", "3"));
  broker.start();
  EXPECT_OK(later.get());
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("1", "2", "3"));
}

TEST_F(LifecycleTest, DeadAndSilentEndpointsArePassedOver) {
  BrokerProcess dead;
  BrokerProcess silent;
  dead.kill();
  silent.freeze();
  options.endpoint = dead.endpoint() + ";" + silent.endpoint() + "; " + broker.endpoint();
  EXPECT_OK(startProducer(options).send(message));
  EXPECT_EQ(stored(broker, "t").size(), 1U);
}

TEST_F(LifecycleTest, AStalledBrokerHoldsTheSenderBackAtTheByteLimit) {
  constexpr int kKibibytes = 256;
  options.maxBufferedBytes = kKibibytes << 10;
  options.runtime = &runtime;
  DefaultMQProducer producer = startProducer(options);
  must(producer.send(message));
  broker.freeze();
  std::atomic<int> accepted = 0;
  std::jthread sender([&] {
    for (; accepted < 10 * kKibibytes; ++accepted) {
      EXPECT_OK(producer.sendOneway(Message("t", std::string(1024, 'x'))));
    }
  });
  EXPECT_TRUE(eventually([&] { return runtime.blockedThreads() == 1; }));
  EXPECT_GT(accepted, kKibibytes / 2);
  EXPECT_LE(accepted, kKibibytes);
  broker.thaw();
  sender.join();
  EXPECT_OK(producer.flush());
  EXPECT_EQ(stored(broker, "t").size(), 1U + 10 * kKibibytes);
}

TEST_F(LifecycleTest, CallbacksThatFallBehindHoldTheSenderBack) {
  options.maxBufferedBytes = 16 << 10;
  DefaultMQProducer producer = impatientProducer(1s);
  std::latch release(1);
  Status status;
  for (int i = 0; i < 1000 && status; ++i) {
    status = producer.sendAsync(message, [&](const auto&) { release.wait(); });
  }
  EXPECT_REFUSED(status, kResourceExhausted, "Nothing was stored");
  release.count_down();
  producer.shutdown();
}

TEST_F(LifecycleTest, BlockedCallbacksStarveNoOtherClient) {
  constexpr int kBlocked = 100;
  std::latch release(1);
  std::atomic<int> blocked = 0;
  std::vector<DefaultMQProducer> producers;
  for (int i = 0; i < kBlocked; ++i) {
    EXPECT_OK(producers.emplace_back(startProducer(options)).sendAsync(message, [&](const auto&) {
      ++blocked;
      release.wait();
    }));
  }
  EXPECT_TRUE(eventually([&] { return blocked == kBlocked; }));
  release.count_down();
}

TEST_F(LifecycleTest, AHundredClientsShareOneRuntime) {
  std::istringstream counts(probe("threads").output);
  int withOne = 0;
  int withHundred = 0;
  int whileBlocked = 0;
  int afterwards = 0;
  ASSERT_TRUE(counts >> withOne >> withHundred >> whileBlocked >> afterwards);
  EXPECT_EQ(withHundred, withOne);
  EXPECT_GE(whileBlocked, withOne + 100);
  EXPECT_EQ(afterwards, withOne);
}

TEST_F(LifecycleTest, TheSdkLeavesSignalsFilesAndTheTerminalAlone) {
  const RunResult result = probe("footprint");
  EXPECT_EQ(result.output, "changed signals: 0\nfiles open for writing: 0\n");
  EXPECT_EQ(result.errors, "");
}

TEST_F(LifecycleTest, AStaticProducerFinishesItsSendsAtExit) {
  probe("static");
  EXPECT_EQ(stored(broker, "t").size(), 1000U);
}

TEST_F(LifecycleTest, TheProcessMayExitAtAnyMoment) {
  for (int i = 0; i < 5; ++i) {
    probe("exit-while-sending");
    probe("exit-in-callback");
  }
}

TEST_F(LifecycleTest, AClientInheritedThroughForkFailsClearlyAndHarmsNoParent) {
  const std::string output = probe("fork").output;
  EXPECT_THAT(output, ::testing::MatchesRegex("(kFailedPrecondition: [^\n]*fork[^\n]*\n){4}"));
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("early child", "before", "after"));
}

}  // namespace
}  // namespace gantry::testing
