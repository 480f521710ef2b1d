#include <algorithm>
#include <csignal>
#include <filesystem>

#include "test/integration/consumer/fixture.h"

namespace gantry::testing {
namespace {

using PushTest = ConsumerTest;
using ShutdownTest = ConsumerTest;

std::shared_ptr<MessageListenerConcurrently> blocking(const Seen& seen, const Door& door) {
  return concurrently([=](const ReceivedMessage& message) {
    seen.add(message);
    door.wait();
    return ConsumeStatus::kSuccess;
  });
}

bool allFirstAttempts(const Seen& seen) {
  return std::ranges::all_of(seen.messages(), [](const auto& one) { return one.attempt() == 1; });
}

std::ptrdiff_t threadCount() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST_F(PushTest, DeliversABacklogOnceEach) {
  const Bodies bodies = numbered(20'000);
  send(bodies);
  const Seen seen;
  auto consumer = start(options(), seen.listener());
  awaitNoLag();
  EXPECT_EQ(sorted(seen.bodies()), sorted(bodies));
  EXPECT_TRUE(allFirstAttempts(seen));
}

TEST(ManyCoresTest, PollersAndReadThreadsCarryABacklogAndStopCleanly) {
  BrokerProcess broker({.settings = {{"ioThreads", "3"}}});
  DefaultMQProducer producer = startProducer(broker);
  Bodies bodies = numbered(5000);
  for (std::string& body : bodies) {
    EXPECT_OK(producer.sendOneway(Message("orders", body.append(2000, ' '))));
  }
  EXPECT_OK(producer.flush());

  ConsumerOptions options;
  options.endpoint = broker.endpoint();
  options.group = "billing";
  options.startPosition = StartPosition::first();
  const Seen seen;
  DefaultMQPushConsumer consumer(options);
  consumer.subscribe("orders");
  consumer.registerMessageListener(seen.listener());
  EXPECT_OK(consumer.start());
  seen.await(bodies.size());
  EXPECT_TRUE(sorted(seen.bodies()) == sorted(bodies));
  EXPECT_EQ(broker.stop(), 0);
}

TEST_F(PushTest, OneConsumerTakesSeveralTopicsAndTheirMessagesOutliveIt) {
  const Seen seen;
  const SendResult sent = must(producer.send(
      Message("refunds", std::string("\0\xff", 2)).setTag("t").setKey("k").setProperty("p", "v")));
  {
    auto consumer = prepare(options(), seen.listener());
    consumer.subscribe("refunds");
    ASSERT_OK(consumer.start());
    seen.await(1);
    send({"order"});
    seen.await(2);
  }
  const ReceivedMessage refund = seen.messages()[0];
  EXPECT_EQ(refund.id(), sent.messageId);
  EXPECT_EQ(refund.topic(), "refunds");
  EXPECT_EQ(refund.body(), std::string("\0\xff", 2));
  EXPECT_EQ(refund.tag(), "t");
  EXPECT_EQ(refund.key(), "k");
  EXPECT_EQ(refund.property("p"), "v");
  EXPECT_EQ(seen.messages()[1].topic(), "orders");
}

TEST_F(PushTest, ASubclassGetsBatchesUpToItsSize) {
  struct Listener : MessageListenerConcurrently {
    Listener() : MessageListenerConcurrently(16) {}
    ConsumeStatus consumeMessage(const Messages& messages, ConsumeContext& /*context*/) override {
      for (const ReceivedMessage& message : messages) seen.add(message);
      largest = std::max(largest, messages.size());
      return ConsumeStatus::kSuccess;
    }
    Seen seen;
    std::size_t largest = 0;
  };
  createTopic(1);
  send(numbered(500));
  auto single = options();
  single.concurrency = 1;
  const auto listener = std::make_shared<Listener>();
  auto consumer = start(single, listener);
  EXPECT_EQ(listener->seen.await(500), numbered(500));
  consumer.shutdown();
  EXPECT_EQ(listener->largest, 16);
}

TEST_F(PushTest, RunsAsManyCallsAsItsConcurrencyAndHoldsLittleMore) {
  send(numbered(1000));
  auto five = options();
  five.concurrency = 5;
  const Seen stuck;
  const Door door;
  auto blocked = start(five, blocking(stuck, door));
  stuck.await(5);
  const Seen others;
  auto free = start(options(), others.listener());
  others.await(990);
  EXPECT_EQ(stuck.size(), 5);
  door.open();
  awaitNoLag();
  EXPECT_EQ(stuck.size() + others.size(), 1000);
}

TEST_F(PushTest, AFastListenerThatBlocksGivesItsPrefetchBack) {
  send(numbered(20'000));
  const Seen seen;
  const Door door;
  auto blocked = start(options(), concurrently([=](const ReceivedMessage& message) {
                         seen.add(message);
                         if (seen.size() > 5000) door.wait();
                         return ConsumeStatus::kSuccess;
                       }));
  seen.await(5001);
  auto free = start(options(), Seen().listener());
  EXPECT_TRUE(eventually([&] { return progress().lag <= 40; }));
  door.open();
}

TEST_F(PushTest, HoldsNoMoreBytesThanItsLimit) {
  send(Bodies(40, std::string(10'000, 'x')));
  auto small = options();
  small.prefetchBytes = 25'000;
  const Seen seen;
  const Door door;
  auto consumer = start(small, blocking(seen, door));
  seen.await(3);
  EXPECT_EQ(progress().inFlight, 3);
  door.open();
  seen.await(40);
}

TEST_F(PushTest, OneSlowMessageHoldsUpNoOther) {
  createTopic(1);
  send(numbered(2000));
  auto two = options();
  two.concurrency = 2;
  const Door door;
  auto consumer = start(two, concurrently([=](const ReceivedMessage& message) {
                          if (message.body() == "m1000") door.wait();
                          return ConsumeStatus::kSuccess;
                        }));
  EXPECT_TRUE(eventually([&] { return progress().lag == 1; }));
  door.open();
  awaitNoLag();
}

TEST_F(PushTest, ABlockedListenerStarvesNoOtherClient) {
  send(numbered(100));
  auto wide = options("stuck");
  wide.concurrency = 32;
  const Seen stuck;
  const Door door;
  auto blocked = start(wide, blocking(stuck, door));
  stuck.await(32);
  const Seen seen;
  auto free = start(options(), seen.listener());
  EXPECT_EQ(seen.await(100).size(), 100);
  door.open();
}

TEST_F(PushTest, ThreadsDoNotGrowWithClients) {
  const Seen seen;
  std::vector<DefaultMQPushConsumer> consumers;
  consumers.push_back(start(options("first"), seen.listener()));
  send({"a"});
  seen.await(1);
  const std::ptrdiff_t before = threadCount();
  for (const std::string& group : numbered(99, "g")) {
    consumers.push_back(start(options(group), seen.listener()));
  }
  send({"b"});
  seen.await(200);
  EXPECT_TRUE(eventually([&] { return threadCount() <= before + 4; })) << threadCount();
}

TEST_F(PushTest, SixteenMembersOnTwoQueuesAllGetWork) {
  createTopic(2);
  send(numbered(200));
  auto single = options();
  single.concurrency = 1;
  const Door door;
  std::vector<Seen> seen(16);
  std::vector<DefaultMQPushConsumer> members;
  for (const Seen& one : seen) members.push_back(start(single, blocking(one, door)));
  for (const Seen& one : seen) one.await(1);
  door.open();
  awaitNoLag();
  std::size_t total = 0;
  for (const Seen& one : seen) total += one.size();
  EXPECT_EQ(total, 200);
}

TEST_F(PushTest, AKilledMembersMessagesReachAnotherWithoutAnyTimeout) {
  send(numbered(4));
  const auto member = startMember("block");
  for (int i = 0; i < 4; ++i) ASSERT_TRUE(member->readLine());
  const Seen seen;
  auto survivor = start(options(), seen.listener());
  member->signal(SIGKILL);
  ASSERT_TRUE(eventually([&] { return seen.size() == 4; }, kPatience / 2));
  for (const ReceivedMessage& message : seen.messages()) EXPECT_EQ(message.attempt(), 2);
}

TEST_F(PushTest, AReleasedMessageComesAgainWithNoAttemptCounted) {
  send({"m"});
  const Seen seen;
  const auto consumer =
      start(options(), concurrently([=](const ReceivedMessage& message, ConsumeContext& context) {
              seen.add(message);
              context.setRelease();
              return seen.size() == 1 ? ConsumeStatus::kReconsumeLater : ConsumeStatus::kSuccess;
            }));
  EXPECT_THAT(seen.await(2), ElementsAre("m", "m"));
  EXPECT_EQ(seen.messages().back().attempt(), 1);
}

TEST_F(PushTest, MaxMessagesTakesThatManyAndLeavesTheRestUntried) {
  for (const std::string& key : numbered(5, "k")) send(numbered(20, key), key);
  for (const bool ordered : {false, true}) {
    auto limited = options(ordered ? "ordered" : "unordered");
    const auto run = [&](const Seen& seen) {
      return ordered ? start(limited, seen.orderlyListener()) : start(limited, seen.listener());
    };
    limited.maxMessages = 37;
    const Seen first;
    auto consumer = run(first);
    ASSERT_TRUE(eventually([&] {
      const SubscriptionInfo info = progress(limited.group);
      return info.lag == 63 && info.inFlight == 0;
    }));
    consumer.shutdown();
    EXPECT_EQ(first.size(), 37);

    limited.maxMessages.reset();
    const Seen rest;
    consumer = run(rest);
    awaitNoLag(limited.group);
    EXPECT_EQ(rest.size(), 63);
    EXPECT_TRUE(allFirstAttempts(rest));
  }
}

TEST_F(PushTest, StartsBeforeTheBrokerAndResumesAfterItsReturn) {
  broker.kill();
  auto impatient = options();
  impatient.requestTimeout = 300ms;
  const Seen seen;
  auto consumer = prepare(impatient, seen.listener());
  ASSERT_OK(consumer.start());
  EXPECT_REFUSED(consumer.waitUntilLive(10ms), ErrorCode::kDeadlineExceeded, "not live");
  EXPECT_OK(consumer.status());

  broker.start();
  send({"before"});
  seen.await(1);
  awaitNoLag();
  broker.stop();
  broker.start();
  send({"after"});
  EXPECT_THAT(seen.await(2), ElementsAre("before", "after"));
}

TEST_F(PushTest, ASilentBrokerCountsAsLostUntilItAnswers) {
  auto watchful = options();
  watchful.sessionTimeout = 1s;
  const Seen seen;
  auto consumer = start(watchful, seen.listener());
  broker.freeze();
  EXPECT_TRUE(eventually([&] { return !consumer.waitUntilLive(0ms); }));
  broker.thaw();
  send({"m"});
  EXPECT_EQ(seen.await(1)[0], "m");
}

TEST_F(PushTest, ARefusalAfterStartIsReported) {
  broker.kill();
  auto impatient = options();
  impatient.requestTimeout = 300ms;
  const Door told;
  impatient.onRefusal = [=](const Error& error) {
    if (error.code() == ErrorCode::kInvalidFilter) told.open();
  };
  auto consumer = prepare(impatient, Seen().listener(), MessageSelector::bySql("a >"));
  ASSERT_OK(consumer.start());
  broker.start();
  EXPECT_REFUSED(consumer.waitUntilLive(kPatience), ErrorCode::kInvalidFilter, "");
  EXPECT_REFUSED(consumer.status(), ErrorCode::kInvalidFilter, "");
  EXPECT_TRUE(eventually([&] { return told.isOpen(); }));
}

TEST_F(PushTest, WrongUseIsRefusedByName) {
  const auto startWith = [&](const std::function<void(ConsumerOptions&)>& change) {
    auto changed = options();
    change(changed);
    return prepare(changed, Seen().listener()).start();
  };
  constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
  EXPECT_REFUSED(startWith([](auto& o) { o.group = "a b"; }), kInvalid, "a b");
  EXPECT_REFUSED(startWith([](auto& o) { o.concurrency = 0; }), kInvalid, "concurrency is 0");
  EXPECT_REFUSED(startWith([](auto& o) { o.sessionTimeout = 5ms; }), kInvalid, "sessionTimeout");
  EXPECT_REFUSED(startWith([](auto& o) { o.broadcastName = "x"; }), kInvalid, "messageModel");
  EXPECT_REFUSED(prepare(options(), Seen().listener(), {}, "a/b").start(), kInvalid, "a/b");
  EXPECT_REFUSED(prepare(options(), Seen().listener(), MessageSelector::byTag("\xff")).start(),
                 ErrorCode::kInvalidFilter, "UTF-8");

  constexpr ErrorCode kState = ErrorCode::kFailedPrecondition;
  EXPECT_REFUSED(DefaultMQPushConsumer(options()).start(), kState, "subscribe()");
  auto consumer = start(options(), Seen().listener());
  EXPECT_REFUSED(consumer.start(), kState, "already started");
  consumer.subscribe("late");
  EXPECT_REFUSED(consumer.status(), kState, "after start()");
}

TEST_F(PushTest, AForkedChildGetsAnErrorAndLeavesTheParentUnharmed) {
  const auto member = startMember("fork");
  EXPECT_THAT(member->readLine().value_or(""), HasSubstr("fork"));
  EXPECT_EQ(member->readLine(), "child status 0");
  send({"m"});
  EXPECT_EQ(member->readLine(), "m");
}

TEST_F(ShutdownTest, WaitsForRunningCallsAndHandsTheRestOverUntried) {
  send(numbered(100));
  const Seen first;
  const Door door;
  auto leaving = start(options(), blocking(first, door));
  first.await(8);
  std::jthread stopper([&] { leaving.shutdown(); });
  // What it had not started is free at once, while its calls are still running.
  const Seen second;
  auto staying = start(options(), second.listener());
  second.await(92);
  door.open();
  stopper.join();
  EXPECT_EQ(progress().memberCount, 1);
  awaitNoLag();
  EXPECT_EQ(first.size(), 8);
  EXPECT_EQ(second.size(), 92);
  EXPECT_TRUE(allFirstAttempts(second));
}

TEST_F(ShutdownTest, GivesUpOnABlockedListenerWhichStaysAliveAndIsNotCalledAgain) {
  send(numbered(10));
  auto hasty = options();
  hasty.concurrency = 1;
  hasty.drainTimeout = 50ms;
  const Seen first;
  const Door door;
  auto listener = blocking(first, door);
  const std::weak_ptr<MessageListenerConcurrently> alive = listener;
  {
    auto consumer = start(hasty, std::move(listener));
    first.await(1);
  }
  EXPECT_FALSE(alive.expired());
  door.open();
  EXPECT_TRUE(eventually([&] { return alive.expired(); }));
  EXPECT_EQ(first.size(), 1);
  const Seen second;
  auto successor = start(options(), second.listener());
  EXPECT_THAT(second.await(10), UnorderedElementsAreArray(numbered(10)));
}

TEST_F(ShutdownTest, AListenerMayDestroyItsConsumerAndItsResultStillCounts) {
  auto single = options();
  single.concurrency = 1;
  const Seen seen;
  const Door mayDestroy;
  const Door destroyed;
  std::optional<DefaultMQPushConsumer> consumer;
  consumer = start(single, concurrently([=, &consumer](const ReceivedMessage& message) {
                     mayDestroy.wait();
                     consumer.reset();
                     seen.add(message);
                     destroyed.open();
                     return ConsumeStatus::kSuccess;
                   }));
  mayDestroy.open();
  send(numbered(10));
  destroyed.wait();
  ASSERT_TRUE(eventually([&] { return progress().memberCount == 0; }));
  EXPECT_EQ(progress().lag, 9);
  EXPECT_EQ(seen.size(), 1);
}

TEST_F(ShutdownTest, AllListenerCallsMayShutDownAtOnce) {
  auto four = options();
  four.concurrency = 4;
  four.drainTimeout = 10min;
  const Seen seen;
  const Door door;
  std::optional<DefaultMQPushConsumer> consumer;
  consumer = start(four, concurrently([=, &consumer](const ReceivedMessage& message) {
                     seen.add(message);
                     door.wait();
                     consumer->shutdown();
                     return ConsumeStatus::kSuccess;
                   }));
  send(numbered(20));
  seen.await(4);
  door.open();
  ASSERT_TRUE(eventually([&] { return progress().memberCount == 0; }));
  consumer->shutdown();
  consumer->shutdown();
  EXPECT_EQ(progress().lag, 16);
  EXPECT_REFUSED(consumer->start(), ErrorCode::kCancelled, "shut down");
}

TEST_F(ShutdownTest, AtAnyMomentOfABusyConsumerLosesAndRepeatsNothing) {
  const Bodies bodies = numbered(10'000);
  send(bodies);
  const Seen seen;
  for (std::size_t round = 0; round < 25; ++round) {
    const Door stopped;
    auto consumer = prepare(options(), concurrently([=](const ReceivedMessage& message) {
                              EXPECT_FALSE(stopped.isOpen());
                              seen.add(message);
                              return ConsumeStatus::kSuccess;
                            }));
    std::jthread starter([&] { static_cast<void>(consumer.start()); });
    std::this_thread::sleep_for(round * 400us);  // Varies the moment; nothing waits on it.
    consumer.shutdown();
    stopped.open();
  }
  auto last = start(options(), seen.listener());
  awaitNoLag();
  EXPECT_EQ(sorted(seen.bodies()), sorted(bodies));
  EXPECT_TRUE(allFirstAttempts(seen));
}

TEST_F(ShutdownTest, DoesNotWaitForASilentBroker) {
  auto impatient = options();
  impatient.requestTimeout = 300ms;
  impatient.sessionTimeout = 5 * kPatience;
  auto consumer = start(impatient, Seen().listener());
  broker.freeze();
  auto stopped = std::async(std::launch::async, [&] { consumer.shutdown(); });
  EXPECT_EQ(stopped.wait_for(kPatience), std::future_status::ready);
  broker.thaw();
}

TEST_F(ShutdownTest, AStaticConsumerWithABlockedListenerLetsTheProcessExit) {
  send({"m"});
  const auto member = startMember("block");
  ASSERT_EQ(member->readLine(), "m");
  member->closeInput();
  EXPECT_EQ(member->wait(), 0) << member->errors();
}

TEST_F(ShutdownTest, AListenerMayExitTheProcess) {
  send({"m"});
  EXPECT_EQ(startMember("exit")->wait(), 7);
}

}  // namespace
}  // namespace gantry::testing
