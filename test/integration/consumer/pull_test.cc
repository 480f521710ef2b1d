#include <future>
#include <thread>

#include "test/integration/consumer/fixture.h"
#include "test/support/clients/relay.h"
#include "test/support/clients/skipping_runtime.h"
#include "test/support/process/proxy.h"

namespace gantry::testing {
namespace {

const MessageQueue& queue(std::uint32_t id) {
  static const std::vector<MessageQueue> queues{{"orders", 0}, {"orders", 1}, {"orders", 2}};
  return queues.at(id);
}

PullConsumerOptions manual(PullConsumerOptions options) {
  options.autoCommit = false;
  return options;
}

DefaultLitePullConsumer subscribed(const PullConsumerOptions& options) {
  DefaultLitePullConsumer consumer(options);
  consumer.subscribe("orders");
  EXPECT_OK(consumer.start());
  return consumer;
}

DefaultLitePullConsumer assigned(const PullConsumerOptions& options,
                                 const std::vector<MessageQueue>& queues) {
  DefaultLitePullConsumer consumer(options);
  EXPECT_OK(consumer.start());
  EXPECT_OK(consumer.assign(queues));
  return consumer;
}

/// Polls until at least `count` messages have come.
Messages pollFor(DefaultLitePullConsumer& consumer, std::size_t count) {
  Messages all;
  while (all.size() < count) {
    const Messages messages = must(consumer.poll(kPatience));
    if (messages.empty()) throw std::runtime_error("only " + std::to_string(all.size()) + " came");
    all.insert(all.end(), messages.begin(), messages.end());
  }
  return all;
}

SimpleConsumer simple(SimpleConsumerOptions options, const Bodies& topics = {"orders"},
                      std::chrono::milliseconds await = kPatience) {
  options.awaitDuration = await;
  SimpleConsumer consumer(options);
  for (const std::string& topic : topics) consumer.subscribe(topic);
  EXPECT_OK(consumer.start());
  return consumer;
}

ReceivedMessage receiveOne(SimpleConsumer& consumer, std::chrono::milliseconds invisible = 30s) {
  return must(consumer.receive(1, invisible)).at(0);
}

class PullTest : public ConsumerTest {
 protected:
  /// Each mode has a group of its own.
  DefaultLitePullConsumer inMode(bool assigning) {
    automatic.group = assigning ? "reader" : "member";
    return assigning ? assigned(automatic, {queue(0)}) : subscribed(automatic);
  }

  PullConsumerOptions automatic = options<PullConsumerOptions>();
};

class SimpleTest : public ConsumerTest {
 protected:
  SimpleConsumerOptions plain = options<SimpleConsumerOptions>();
};

TEST_F(PullTest, WhatIsNotCommittedGoesToTheNextMember) {
  createTopic(1);
  send(numbered(10));
  automatic.maxPollMessages = 4;
  auto first = subscribed(manual(automatic));
  EXPECT_EQ(bodiesOf(must(first.poll(kPatience))), numbered(4));
  ASSERT_OK(first.commit());
  EXPECT_EQ(must(first.committed(queue(0))), 4);
  pollFor(first, 2);
  first.shutdown();

  auto second = subscribed(automatic);
  EXPECT_EQ(bodiesOf(pollFor(second, 6)), numbered(6, "m", 4));
  second.shutdown();
  EXPECT_EQ(progress().lag, 0);
}

TEST_F(PullTest, AnExceptionThatUnwindsTheConsumerDoesNotCommitItsLastPoll) {
  createTopic(1);
  send({"m"});
  const auto readerOptions = options<PullConsumerOptions>("reader");
  const auto failWhileWorking = [](const auto& makeConsumer) {
    auto consumer = makeConsumer();
    pollFor(consumer, 1);
    throw std::logic_error("on purpose");
  };
  EXPECT_THROW(failWhileWorking([&] { return subscribed(automatic); }), std::logic_error);
  EXPECT_THROW(failWhileWorking([&] { return assigned(readerOptions, {queue(0)}); }),
               std::logic_error);

  auto member = subscribed(automatic);
  EXPECT_THAT(bodiesOf(pollFor(member, 1)), ElementsAre("m"));
  auto reader = assigned(readerOptions, {queue(0)});
  EXPECT_THAT(bodiesOf(pollFor(reader, 1)), ElementsAre("m"));
}

TEST_F(PullTest, DestructionAndAssignmentCommitAllButTheLastPoll) {
  createTopic(1);
  send(numbered(4));
  automatic.maxPollMessages = 1;
  for (const bool assigning : {false, true}) {
    {
      auto destroyed = inMode(assigning);
      EXPECT_THAT(bodiesOf(pollFor(destroyed, 2)), ElementsAre("m0", "m1"));
    }
    auto consumer = inMode(assigning);
    EXPECT_THAT(bodiesOf(pollFor(consumer, 2)), ElementsAre("m1", "m2"));
    consumer = DefaultLitePullConsumer(automatic);
    consumer = inMode(assigning);
    EXPECT_THAT(bodiesOf(pollFor(consumer, 1)), ElementsAre("m2"));
  }
}

TEST_F(PullTest, AutoCommitLeavesWhatAnotherThreadIsWorkingOn) {
  createTopic(1);
  send(numbered(4));
  automatic.maxPollMessages = 1;
  for (const bool assigning : {false, true}) {
    auto shared = inMode(assigning);
    EXPECT_THAT(bodiesOf(pollFor(shared, 2)), ElementsAre("m0", "m1"));
    std::thread([&] {
      EXPECT_THAT(bodiesOf(pollFor(shared, 2)), ElementsAre("m2", "m3"));
      shared.shutdown();
    }).join();
    EXPECT_EQ(shared.counters().consumed, 3);
    auto next = inMode(assigning);
    EXPECT_THAT(bodiesOf(pollFor(next, 1)), ElementsAre("m1"));
  }
}

TEST_F(PullTest, AutoCommitCoversWhatAThreadThatHasEndedPolled) {
  createTopic(1);
  send(numbered(3));
  automatic.maxPollMessages = 1;
  for (const bool assigning : {false, true}) {
    auto shared = inMode(assigning);
    for (int i = 0; i < 2; ++i) std::thread([&] { pollFor(shared, 1); }).join();
    shared.shutdown();
    auto next = inMode(assigning);
    EXPECT_THAT(bodiesOf(pollFor(next, 1)), ElementsAre("m2"));
  }
}

TEST_F(PullTest, AssignAndSeekDoNotCommitTheLastPoll) {
  createTopic(2);
  send({"m"}, "", QueueSelector::byIndex(0));
  auto reader = assigned(options<PullConsumerOptions>("reader"), {queue(0)});
  pollFor(reader, 1);
  ASSERT_OK(reader.assign({queue(1)}));
  EXPECT_EQ(must(reader.committed(queue(0))), 0);

  auto member = subscribed(automatic);
  pollFor(member, 1);
  ASSERT_OK(member.seek(queue(1), 0));
  EXPECT_EQ(must(member.committed(queue(0))), 0);
}

TEST_F(PullTest, AnAssignedReaderNeedsNoGroupUnlessItCommits) {
  createTopic(1);
  send({"m"});
  automatic.group.clear();
  EXPECT_REFUSED(DefaultLitePullConsumer(automatic).start(), ErrorCode::kInvalidArgument, "group");
  auto reader = assigned(manual(automatic), {queue(0)});
  EXPECT_THAT(bodiesOf(pollFor(reader, 1)), ElementsAre("m"));
  EXPECT_REFUSED(reader.commit(), ErrorCode::kFailedPrecondition, "needs a group");
  reader.shutdown();
  EXPECT_THAT(must(admin.listGroups()), IsEmpty());
}

TEST_F(PullTest, PollsFarAheadOfItsCommitUpToAStatedLimit) {
  send(numbered(17'000));
  automatic.maxPollMessages = 1024;
  auto consumer = subscribed(manual(automatic));
  const std::size_t polled = pollFor(consumer, 16'384).size();
  EXPECT_REFUSED(consumer.poll(kPatience), ErrorCode::kResourceExhausted, "commit()");
  ASSERT_OK(consumer.commit());
  pollFor(consumer, 17'000 - polled);
  ASSERT_OK(consumer.commit());
  EXPECT_EQ(progress().lag, 0);
}

TEST_F(PullTest, SeekMovesTheGroupAndNothingEarlierIsPolledAfterIt) {
  createTopic(1);
  send(numbered(200));
  auto consumer = subscribed(automatic);
  pollFor(consumer, 10);
  ASSERT_OK(consumer.seek(queue(0), 190));
  EXPECT_EQ(bodiesOf(pollFor(consumer, 10)), numbered(10, "m", 190));
  ASSERT_OK(consumer.seek(queue(0), StartPosition::first()));
  EXPECT_EQ(bodiesOf(pollFor(consumer, 200)), numbered(200));
  EXPECT_OK(consumer.commit());
}

TEST_F(PullTest, APausedMemberLeavesItsMessagesToOthers) {
  send(numbered(20));
  auto paused = subscribed(automatic);
  ASSERT_OK(paused.pause());
  EXPECT_THAT(must(paused.poll(20ms)), IsEmpty());
  auto other = subscribed(automatic);
  for (const ReceivedMessage& message : pollFor(other, 20)) EXPECT_EQ(message.attempt(), 1);
  other.shutdown();
  send({"later"});
  ASSERT_OK(paused.resume());
  EXPECT_THAT(bodiesOf(pollFor(paused, 1)), ElementsAre("later"));
}

TEST_F(PullTest, ACommitThatComesTooLateSaysSo) {
  send({"m"});
  auto consumer = subscribed(manual(automatic));
  pollFor(consumer, 1);
  must(admin.resetGroup("billing", "orders", {.position = StartPosition::first()}));
  EXPECT_REFUSED(consumer.commit(), ErrorCode::kStaleLease, "delivered again");
  EXPECT_THAT(bodiesOf(pollFor(consumer, 1)), ElementsAre("m"));
  EXPECT_OK(consumer.commit());
}

TEST_F(PullTest, AssignedQueuesAreReadInOrderWithSeekAndPause) {
  createTopic(3);
  for (std::uint32_t id = 0; id < 3; ++id) {
    send(numbered(50, std::string(1, "abc"[id])), "", QueueSelector::byIndex(id));
  }
  auto consumer = assigned(manual(automatic), {queue(0), queue(1)});
  EXPECT_EQ(must(consumer.fetchMessageQueues("orders")).size(), 3);
  ASSERT_OK(consumer.pause({queue(0)}));
  EXPECT_EQ(bodiesOf(pollFor(consumer, 50)), numbered(50, "b"));
  EXPECT_THAT(must(consumer.poll(20ms)), IsEmpty());
  ASSERT_OK(consumer.resume({queue(0)}));
  EXPECT_EQ(bodiesOf(pollFor(consumer, 50)), numbered(50, "a"));
  EXPECT_REFUSED(consumer.committed(queue(0)), ErrorCode::kNotFound, "billing");

  auto waiting = std::async(std::launch::async, [&] { return pollFor(consumer, 2); });
  ASSERT_OK(consumer.seek(queue(1), 48));
  EXPECT_THAT(bodiesOf(waiting.get()), ElementsAre("b48", "b49"));
  ASSERT_OK(consumer.seek(queue(1), 1'000'000));
  send({"new"}, "", QueueSelector::byIndex(1));
  EXPECT_THAT(bodiesOf(pollFor(consumer, 1)), ElementsAre("new"));

  ASSERT_OK(consumer.assign({queue(1), queue(2)}));
  EXPECT_EQ(bodiesOf(pollFor(consumer, 50)), numbered(50, "c"));
  ASSERT_OK(consumer.commit());
  EXPECT_EQ(must(consumer.committed(queue(1))), 51);
}

TEST_F(PullTest, AFailedCommitDoesNotRewindAQueueThatWasHandedOver) {
  const CapturedLog captured;
  createTopic(2);
  send({"a"}, "", QueueSelector::byIndex(0));
  Proxy cable(broker.endpoint());
  auto distant = manual(automatic);
  distant.endpoint = cable.endpoint();
  distant.requestTimeout = 2s;
  auto giver = assigned(distant, {queue(0), queue(1)});
  pollFor(giver, 1);
  cable.cut();
  EXPECT_FALSE(giver.commit());
  ASSERT_TRUE(
      eventually([&] { return captured.text().find("were not committed") != std::string::npos; }));
  cable.heal();
  ASSERT_TRUE(eventually([&] { return giver.assign({queue(1)}).ok(); }));

  send({"b"}, "", QueueSelector::byIndex(0));
  auto taker = assigned(manual(automatic), {queue(0)});
  pollFor(taker, 2);
  ASSERT_OK(taker.commit());
  ASSERT_OK(giver.commit());
  EXPECT_EQ(must(taker.committed(queue(0))), 2);
}

TEST_F(PullTest, AnAssignedConsumerFiltersAndCountsWhatExpired) {
  createTopic(1);
  auto consumer = assigned(automatic, {});
  EXPECT_REFUSED(consumer.assign({queue(0)}, MessageSelector::bySql("a >")),
                 ErrorCode::kInvalidFilter, "");
  ASSERT_OK(consumer.assign({queue(0)}, MessageSelector::byTag("wanted")));
  send(numbered(7));
  passRetention(broker);
  send({"untagged"});
  must(producer.send(Message("orders", "tagged").setTag("wanted")));
  EXPECT_THAT(bodiesOf(pollFor(consumer, 1)), ElementsAre("tagged"));
  EXPECT_EQ(consumer.expiredCount(), 7);
}

TEST_P(UpheavalTest, AssignedOffsetsAreKept) {
  createTopic(1);
  send(numbered(5, "old"));
  auto earlier = assigned(options<PullConsumerOptions>(), {queue(0)});
  pollFor(earlier, 5);
  earlier.shutdown();
  undergo(broker, GetParam());
  send(numbered(5));
  auto consumer = assigned(options<PullConsumerOptions>(), {queue(0)});
  EXPECT_EQ(bodiesOf(pollFor(consumer, 5)), numbered(5));
  EXPECT_EQ(consumer.expiredCount(), 0);
}

TEST_F(PullTest, BothModesGoOnAfterABrokerRestart) {
  createTopic(1);
  auto member = subscribed(automatic);
  auto reader = assigned(options<PullConsumerOptions>("reader"), {queue(0)});
  EXPECT_THAT(must(reader.poll(10ms)), IsEmpty());
  broker.restart();
  send({"m"});
  EXPECT_THAT(bodiesOf(pollFor(member, 1)), ElementsAre("m"));
  EXPECT_THAT(bodiesOf(pollFor(reader, 1)), ElementsAre("m"));
}

TEST_F(PullTest, AnUndecodableBodyCostsOnlyItselfInEveryKindOfConsumer) {
  createTopic(1);
  send({"before"});
  sendUndecodable();
  send({"after"});
  auto member = subscribed(automatic);
  EXPECT_THAT(bodiesOf(pollFor(member, 2)), ElementsAre("before", "after"));
  EXPECT_TRUE(eventually([&] { return progress().retrying == 1; }));

  auto reader = assigned(options<PullConsumerOptions>("reader"), {queue(0)});
  EXPECT_THAT(bodiesOf(pollFor(reader, 1)), ElementsAre("before"));
  EXPECT_REFUSED(reader.poll(kPatience), ErrorCode::kCorruption, "undecodable");
  EXPECT_THAT(bodiesOf(pollFor(reader, 1)), ElementsAre("after"));

  auto receiver = simple(options<SimpleConsumerOptions>("receiver"));
  EXPECT_THAT(bodiesOf(must(receiver.receive(8, 30s))), ElementsAre("before"));
  EXPECT_THAT(bodiesOf(must(receiver.receive(8, 30s))), ElementsAre("after"));
}

TEST_F(PullTest, ShutdownEndsAWaitingCallInEveryKindOfConsumer) {
  createTopic(1);
  SkippingRuntime& runtime = SkippingRuntime::create();
  const auto observed = [&](auto options) {
    options.runtime = &runtime;
    return options;
  };
  auto member = subscribed(observed(automatic));
  auto reader = assigned(observed(options<PullConsumerOptions>("reader")), {queue(0)});
  auto receiver = simple(observed(options<SimpleConsumerOptions>("receiver")), {"orders"}, 5min);
  std::vector<std::future<Result<Messages>>> calls;
  calls.push_back(std::async(std::launch::async, [&] { return member.poll(1h); }));
  calls.push_back(std::async(std::launch::async, [&] { return reader.poll(1h); }));
  calls.push_back(std::async(std::launch::async, [&] { return receiver.receive(1, 1s); }));
  EXPECT_TRUE(eventually([&] { return runtime.blockedThreads() == 3; }));
  member.shutdown();
  reader.shutdown();
  receiver.shutdown();
  for (auto& call : calls) EXPECT_EQ(call.get().error().code(), ErrorCode::kCancelled);
  EXPECT_EQ(progress().memberCount, 0);
  EXPECT_EQ(progress("receiver").memberCount, 0);
}

TEST_F(PullTest, CallsKeepTheirDeadlineAgainstASilentBroker) {
  createTopic(1);
  send({"m"});
  automatic.requestTimeout = 500ms;
  auto member = subscribed(manual(automatic));
  pollFor(member, 1);
  broker.freeze();
  EXPECT_THAT(must(member.poll(20ms)), IsEmpty());
  EXPECT_IN_DOUBT(member.commit(), ErrorCode::kDeadlineExceeded, "commit");
  EXPECT_EQ(member.seek(queue(0), 0).error().code(), ErrorCode::kDeadlineExceeded);
  broker.thaw();
  awaitNoLag();
}

TEST_F(PullTest, AssignedAndSimpleConsumersKeepTheirDeadlineAgainstASilentBroker) {
  createTopic(1);
  send({"m"});
  auto simpleOptions = options<SimpleConsumerOptions>("receiver");
  automatic.requestTimeout = simpleOptions.requestTimeout = 1s;
  auto reader = assigned(manual(automatic), {queue(0)});
  pollFor(reader, 1);
  auto receiver = simple(simpleOptions, {"orders"}, 0ms);
  const ReceivedMessage message = receiveOne(receiver);
  broker.freeze();
  constexpr ErrorCode kLate = ErrorCode::kDeadlineExceeded;
  EXPECT_THAT(must(reader.poll(20ms)), IsEmpty());
  EXPECT_IN_DOUBT(reader.commit(), kLate, broker.endpoint());
  EXPECT_IN_DOUBT(receiver.ack(message), kLate, broker.endpoint());
  // The failure has put the route in doubt, so this request never leaves.
  EXPECT_REFUSED(receiver.receive(1, 30s), kLate, broker.endpoint());
  broker.thaw();
}

TEST_F(PullTest, WrongUseIsRefusedByName) {
  createTopic(1);
  constexpr ErrorCode kState = ErrorCode::kFailedPrecondition;
  EXPECT_REFUSED(DefaultLitePullConsumer(automatic).poll(0ms), kState, "start()");
  auto member = subscribed(automatic);
  EXPECT_REFUSED(member.assign({queue(0)}), kState, "subscribe()");
  EXPECT_REFUSED(member.pause({queue(0)}), kState, "subscribe()");
  auto reader = assigned(options<PullConsumerOptions>("reader"), {});
  EXPECT_REFUSED(reader.assign({queue(1)}), ErrorCode::kInvalidArgument, "no queue 1");
  EXPECT_REFUSED(reader.assign({{"absent", 0}}), ErrorCode::kTopicNotFound, "absent");
  EXPECT_REFUSED(reader.seek(queue(0), 0), ErrorCode::kInvalidArgument, "not assigned");
  ASSERT_OK(admin.deleteTopic("orders"));
  EXPECT_REFUSED(member.poll(kPatience), ErrorCode::kTopicNotFound, "orders");
}

TEST_F(SimpleTest, AGroupThatStatesNoOrderGetsAnOrderedTopicsKeysOneStepAtATime) {
  ASSERT_OK(admin.createTopic("orders", {.queues = 1, .ordered = true}));
  ASSERT_OK(admin.createGroup(plain.group, {.maxRetries = 5}));
  ASSERT_OK(admin.subscribeGroup(plain.group, "orders"));
  send({"created", "paid"}, "order-1");
  send({"other"}, "order-2");
  auto consumer = simple(plain);
  const Messages first = must(consumer.receive(16, 30s));
  ASSERT_THAT(bodiesOf(first), ElementsAre("created", "other"));
  ASSERT_OK(consumer.ack(first));
  EXPECT_THAT(bodiesOf(must(consumer.receive(16, 30s))), ElementsAre("paid"));
}

TEST_F(SimpleTest, AnOrderedTopicKeepsItsOrderInAGroupThatTakesAnotherConcurrently) {
  ASSERT_OK(admin.createTopic("notes", {.queues = 1}));
  ASSERT_OK(admin.createTopic("orders", {.queues = 1, .ordered = true}));
  auto concurrent = simple(plain, {"notes"}, 0ms);
  ASSERT_OK(concurrent.receive(1, 30s));
  send({"created", "paid"}, "order-1");
  auto consumer = simple(plain);
  EXPECT_THAT(bodiesOf(must(consumer.receive(16, 30s))), ElementsAre("created"));
  EXPECT_EQ(must(admin.describeGroup(plain.group)).settings.orderly, false);
}

TEST_F(SimpleTest, AGroupThatDeclinesOrderTakesAnOrderedTopicConcurrently) {
  ASSERT_OK(admin.createTopic("orders", {.queues = 1, .ordered = true}));
  ASSERT_OK(admin.createGroup(plain.group));
  ASSERT_OK(admin.createGroup(plain.group, {.orderly = false}));
  send({"created", "paid"}, "order-1");
  auto consumer = simple(plain);
  EXPECT_THAT(bodiesOf(must(consumer.receive(16, 30s))), ElementsAre("created", "paid"));
}

TEST_F(SimpleTest, AMessageReturnsWhenItsInvisibleTimeEnds) {
  send({"m"});
  auto consumer = simple(plain);
  const ReceivedMessage first = receiveOne(consumer);
  EXPECT_EQ(first.attempt(), 1);
  ASSERT_OK(consumer.changeInvisibleTime(first, 1min));
  broker.advanceClock(1min - 1ms);
  EXPECT_THAT(must(simple(plain, {"orders"}, 0ms).receive(1, 30s)), IsEmpty());
  broker.advanceClock(1ms);
  const ReceivedMessage second = receiveOne(consumer);
  EXPECT_EQ(second.attempt(), 2);
  EXPECT_REFUSED(consumer.ack(first), ErrorCode::kStaleLease, "");
  EXPECT_OK(consumer.ack(second));
  EXPECT_OK(consumer.ack(second));
  EXPECT_EQ(progress().lag, 0);
}

TEST_F(SimpleTest, AStartWhoseAnswerIsLostHidesNoMessageForLong) {
  send({"the-only-message"});
  Relay relay(broker, /*marker=*/"the-only-message");
  plain.endpoint = relay.endpoint();
  plain.requestTimeout = 2s;
  auto consumer = simple(plain);
  ASSERT_TRUE(eventually([&] { return relay.holding(); }));
  relay.release();
  broker.advanceClock(plain.sessionTimeout);
  EXPECT_EQ(receiveOne(consumer).body(), "the-only-message");
}

TEST_F(SimpleTest, AFailureIsRetriedAndThenDeadLettered) {
  must(admin.createGroup("billing", {.maxRetries = 1}));
  const SendResult sent = must(producer.send(Message("orders", "m"), QueueSelector::byIndex(3)));
  auto consumer = simple(plain);
  ASSERT_OK(consumer.fail(receiveOne(consumer), "once", 3s));
  broker.advanceClock(3s);
  const ReceivedMessage retry = receiveOne(consumer);
  EXPECT_EQ(retry.attempt(), 2);
  EXPECT_EQ(retry.queue(), sent.queue);
  ASSERT_OK(consumer.fail(retry, "twice"));

  auto undertaker = simple(options<SimpleConsumerOptions>("dead"), {deadLetterTopic("billing")});
  const ReceivedMessage letter = receiveOne(undertaker);
  EXPECT_EQ(letter.origin().value_or(ReceivedMessage::Origin()).lastError, "twice");
  ASSERT_OK(undertaker.fail(letter, "not now", 1s));
  broker.advanceClock(1s);
  EXPECT_OK(undertaker.ack(receiveOne(undertaker)));
}

TEST_F(SimpleTest, ReceivesAndAcknowledgesAcrossTopicsWhileBroadcasting) {
  plain.messageModel = MessageModel::kBroadcasting;
  plain.broadcastName = "one";
  plain.startPosition = StartPosition::last();
  auto consumer = simple(plain, {"orders", "refunds"});
  send(numbered(1500));
  must(producer.send(Message("refunds", "refund")));
  Messages all;
  while (all.size() < 1501) {
    const Messages messages = must(consumer.receive(1024, 30s));
    ASSERT_THAT(messages, ::testing::Not(IsEmpty()));
    all.insert(all.end(), messages.begin(), messages.end());
  }
  ASSERT_OK(consumer.ack(all));
  for (const auto& topic : must(admin.describeGroup("billing@one")).subscriptions) {
    EXPECT_EQ(topic.lag, 0) << topic.topic;
  }
}

TEST_F(SimpleTest, WrongUseIsRefusedByName) {
  SimpleConsumer broken(plain);
  broken.subscribe("orders", MessageSelector::bySql("a >"));
  EXPECT_REFUSED(broken.start(), ErrorCode::kInvalidFilter, "");
  send({"m"});
  auto consumer = simple(plain);
  constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
  EXPECT_REFUSED(consumer.receive(1025, 1s), kInvalid, "1024");
  EXPECT_REFUSED(consumer.receive(1, 13h), kInvalid, "invisibleTime");
  EXPECT_REFUSED(consumer.ack(stored(broker, "orders").at(0)), kInvalid, "receive()");
}

TEST_F(SimpleTest, AnInvisibleTimeAndItsReceiptOutlastTheBrokersViews) {
  send({"a", "b"});
  auto consumer = simple(plain);
  const ReceivedMessage settled = receiveOne(consumer);
  const ReceivedMessage forgotten = receiveOne(consumer);
  undergo(broker, Upheaval::kRebuild);
  EXPECT_THAT(must(simple(plain, {"orders"}, 0ms).receive(1, 30s)), IsEmpty());
  ASSERT_OK(consumer.ack(settled));
  broker.advanceClock(30s);
  EXPECT_THAT(bodiesOf(must(consumer.receive(8, 30s))), ElementsAre(forgotten.body()));
}

}  // namespace
}  // namespace gantry::testing
