#include <atomic>
#include <map>
#include <set>
#include <thread>

#include "test/support/clients/clients.h"
#include "test/support/clients/skipping_runtime.h"
#include "test/support/process/cluster.h"
#include "wire/rules.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using enum ErrorCode;
using enum TransactionState;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

/// Of a topic that its first send creates.
constexpr std::uint32_t kQueues = 8;

std::vector<std::string> bodiesOn(const BrokerProcess& broker) {
  std::vector<std::string> bodies;
  for (const ReceivedMessage& message : storedOn(broker, "t")) bodies.emplace_back(message.body());
  return bodies;
}

LocalTransaction returning(TransactionState state) {
  return [state](const Message&) { return state; };
}

/// Masters without slaves, named from "a" on, and the topic "t" on all of them.
class MastersTest : public ::testing::Test {
 protected:
  void startGroups(int count, const BrokerGroupOptions& group = {}) {
    for (int i = 0; i < count; ++i) {
      cluster.addGroup(names.emplace_back(1, static_cast<char>('a' + i)), group);
    }
    options = producerOptions(cluster);
    DefaultMQProducer creator = startProducer(options);
    must(creator.send(Message("t", "").setDelay(24h * 100)));
  }
  ReplicaProcess& broker(const std::string& name) { return cluster.replica(name, 0); }
  std::string keyOf(const std::string& name) {
    for (int i = 0;; ++i) {
      std::string key = "key" + std::to_string(i);
      if (names[wire::brokerOfKey(wire::stableHash(key), kQueues, names.size())] == name)
        return key;
    }
  }
  /// Sends until each of `groups` has stored a plain message.
  static void reach(DefaultMQProducer& producer, std::set<std::string> groups) {
    ASSERT_TRUE(eventually([&] {
      groups.erase(must(producer.send(Message("t", "reach"))).broker);
      return groups.empty();
    }));
  }
  /// Returns the outcome of a plain send that "a" has stored, and whose answer is lost.
  std::future<Result<SendResult>> sendUnheard(DefaultMQProducer& producer) {
    reach(producer, {"a"});
    broker("a").front().blackholeAnswers();
    std::future<Result<SendResult>> outcome;
    for (int i = 0;; ++i) {
      unheard = "unheard" + std::to_string(i);
      outcome = producer.sendAsync(Message("t", unheard));
      bool onA = false;
      const bool placed = eventually([&] {
        onA = std::ranges::count(bodiesOn(broker("a")), unheard) == 1;
        return onA || outcome.wait_for(0s) == std::future_status::ready;
      });
      if (onA) return outcome;
      if (!placed || i == 1000) throw std::runtime_error("no send reached group a");
    }
  }

  CapturedLog log;
  Cluster cluster;
  std::vector<std::string> names;
  ProducerOptions options;
  std::string unheard;
};

TEST_F(MastersTest, PlainSendsSpreadAndKeysAndSelectorsHaveTheirGroup) {
  startGroups(2);
  DefaultMQProducer producer = startProducer(options);
  reach(producer, {"a", "b"});
  for (const std::string& name : names) {
    const std::string key = keyOf(name);
    for (const SendResult& sent :
         {must(producer.send(Message("t", "").setMessageGroup(key))),
          must(producer.send(Message("t", ""), QueueSelector::byHash(key)))}) {
      EXPECT_EQ(sent.broker, name);
      EXPECT_EQ(sent.queue, wire::stableHash(key) % kQueues);
    }
    EXPECT_EQ(must(producer.send(Message("t", "").setDedupKey(key))).broker, name);
    EXPECT_TRUE(must(startProducer(options).send(Message("t", "").setDedupKey(key))).duplicate);
  }
  const auto both = Message("t", "").setMessageGroup(keyOf("b")).setDedupKey("other" + keyOf("a"));
  EXPECT_EQ(must(producer.send(both)).broker, "b");
  EXPECT_REFUSED(producer.sendBatch({Message("t", "").setMessageGroup(keyOf("a")),
                                     Message("t", "").setMessageGroup(keyOf("b"))}),
                 kInvalidArgument, "a batch is stored by one");

  // A selector sees the same list with a group down, also in a producer that starts only then.
  broker("a").kill();
  const auto selectOnB = [](const std::vector<MessageQueue>& queues, const Message&) {
    return queues.size() == 2 * kQueues && queues[4].broker == "a" ? std::size_t{5} : SIZE_MAX;
  };
  const SendResult selected = must(startProducer(options).send(Message("t", ""), selectOnB));
  EXPECT_EQ(selected.broker, "b");
  EXPECT_EQ(selected.queue, 2U);
}

TEST_F(MastersTest, PlainSendsLeaveADeadGroupAndKeyedOnesWaitForIt) {
  startGroups(2);
  options.moveSendsInDoubt = true;  // The first may leave before the kill is noticed.
  DefaultMQProducer producer = startProducer(options);
  reach(producer, {"a", "b"});
  const auto keyed = Message("t", "keyed").setMessageGroup(keyOf("a"));
  cluster.nameServer().kill();
  broker("a").kill();
  auto waiting = producer.sendAsync(keyed);
  for (int i = 0; i < 20; ++i) EXPECT_EQ(must(producer.send(Message("t", ""))).broker, "b");
  EXPECT_EQ(must(producer.sendBatch({Message("t", ""), Message("t", "")}))[1].broker, "b");
  EXPECT_EQ(waiting.wait_for(0s), std::future_status::timeout);

  broker("a").start();
  EXPECT_EQ(must(waiting.get()).broker, "a");
  reach(producer, {"a", "b"});
}

TEST_F(MastersTest, AKeyedSendToADeadGroupFailsAtItsDeadlineAndIsKnownNotToBeStored) {
  startGroups(2);
  broker("a").kill();
  options.sendTimeout = 300ms;
  DefaultMQProducer producer = startProducer(options);
  const auto keyed = Message("t", "keyed").setMessageGroup(keyOf("a"));
  EXPECT_REFUSED(producer.send(keyed), kUnavailable, "Nothing was stored");
  EXPECT_THAT(bodiesOn(broker("b")), IsEmpty());
}

TEST_F(MastersTest, ASendGetsThreeTriesEachOnAnotherGroup) {
  startGroups(4);
  const auto fillDisk = [&](const std::string& name) {
    broker(name).set("diskReservedBytes", "1000000000000000");
    broker(name).restart();
    cluster.awaitRouted(name);
  };
  fillDisk("a");
  fillDisk("b");
  options.sendLatencyFaultEnable = false;
  for (int i = 0; i < 12; ++i)
    EXPECT_GE(must(startProducer(options).send(Message("t", ""))).broker, "c");

  // A new producer starts at any group. From "a" on, its three tries end before "d".
  fillDisk("c");
  options.sendTimeout = 500ms;
  std::set<std::string> outcomes;
  ASSERT_TRUE(eventually([&] {
    const Result<SendResult> sent = startProducer(options).send(Message("t", ""));
    outcomes.insert(sent ? sent->broker : std::string(toString(sent.error().code())));
    return outcomes.contains("d") && outcomes.contains("kResourceExhausted");
  }));
}

TEST_F(MastersTest, AnOptionMovesAPlainSendInDoubtOnUnderItsId) {
  startGroups(2, {.proxied = true});
  options.moveSendsInDoubt = true;
  DefaultMQProducer producer = startProducer(options);
  auto outcome = sendUnheard(producer);
  broker("a").kill();
  broker("a").front().cut();
  const SendResult sent = must(outcome.get());
  EXPECT_EQ(sent.broker, "b");

  broker("a").start();
  for (const std::string& name : names) {
    const std::vector<ReceivedMessage> messages = storedOn(broker(name), "t");
    EXPECT_EQ(std::ranges::count(messages, sent.messageId, &ReceivedMessage::id), 1) << name;
  }
}

TEST_F(MastersTest, ASendInDoubtStaysWithItsGroupAndIsStoredOnce) {
  startGroups(2, {.proxied = true});
  DefaultMQProducer producer = startProducer(options);
  auto outcome = sendUnheard(producer);
  const CapturedLog details(LogLevel::kInfo);
  broker("a").kill();
  broker("a").front().cut();
  // Until the producer sees its stream end, another send may go to "a" and be in doubt too.
  ASSERT_TRUE(eventually([&] {
    return details.text().find(broker("a").front().endpoint()) != std::string::npos;
  })) << details.text();
  for (int i = 0; i < 20; ++i) EXPECT_EQ(must(producer.send(Message("t", ""))).broker, "b");
  broker("a").start();
  broker("a").front().heal();
  EXPECT_EQ(must(outcome.get()).broker, "a");
  EXPECT_THAT(storedBodies(cluster, "t"), Contains(unheard).Times(1));
}

TEST_F(MastersTest, SendsLeaveAFrozenGroupAndAProbeReadmitsIt) {
  startGroups(2);
  options.sendTimeout = 4500ms;
  options.moveSendsInDoubt = true;
  DefaultMQProducer producer = startProducer(options);
  reach(producer, {"a", "b"});
  broker("a").freeze();
  for (int i = 0; i < 20; ++i) EXPECT_EQ(must(producer.send(Message("t", ""))).broker, "b");
  broker("a").thaw();
  reach(producer, {"a"});
}

TEST_F(MastersTest, ASlowGroupIsAvoidedUnlessThatIsOffAndKeysStayWithIt) {
  startGroups(2);
  SkippingRuntime& runtime = SkippingRuntime::create();
  options.runtime = &runtime;
  DefaultMQProducer avoiding = startProducer(options);
  options.sendLatencyFaultEnable = false;
  DefaultMQProducer indifferent = startProducer(options);
  const auto keyed = Message("t", "").setMessageGroup(keyOf("a"));
  must(avoiding.send(keyed));
  must(indifferent.send(keyed));

  broker("a").freeze();
  auto slow = avoiding.sendAsync(keyed);
  auto alsoSlow = indifferent.sendAsync(keyed);
  runtime.skip(800ms);
  const auto readmission = runtime.now() + 2s;
  broker("a").thaw();
  must(slow.get());
  must(alsoSlow.get());

  EXPECT_EQ(must(avoiding.send(keyed)).broker, "a");
  const auto nextTwo = [](DefaultMQProducer& producer) {
    return std::set{must(producer.send(Message("t", ""))).broker,
                    must(producer.send(Message("t", ""))).broker};
  };
  EXPECT_THAT(nextTwo(indifferent), ElementsAre("a", "b"));
  reach(avoiding, {"a"});
  EXPECT_GE(runtime.now(), readmission);
}

TEST_F(MastersTest, DecisionsChecksAndRecallsFindTheirGroup) {
  startGroups(2, {.manualClock = true});
  options.group = "pay";
  TransactionMQProducer producer(options, [](const ReceivedMessage&) { return kCommit; });
  ASSERT_OK(producer.start());
  // A group that joins later is asked for checks too.
  cluster.addGroup("c", {.manualClock = true});
  std::set<std::string> open;
  ASSERT_TRUE(eventually([&] {
    open.insert(
        must(producer.sendMessageInTransaction(Message("wide", ""), returning(kUnknown))).broker);
    return open.size() == 3;
  }));
  for (const std::string& name : names) {
    const auto keyed = [&](const char* body) {
      return Message("t", body).setMessageGroup(keyOf(name));
    };
    EXPECT_TRUE(
        must(producer.sendMessageInTransaction(keyed("yes"), returning(kCommit))).confirmed);
    EXPECT_TRUE(
        must(producer.sendMessageInTransaction(keyed("no"), returning(kRollback))).confirmed);
    const SendResult timer = must(producer.send(keyed("recalled").setDelay(1s)));
    EXPECT_EQ(must(startProducer(options).recall("t", timer.recallHandle)),
              RecallOutcome::kRecalled);
  }
  for (const std::string& name : open) {
    EXPECT_TRUE(eventually([&] {
      broker(name).advanceClock(30s);
      return eventually([&] { return !storedOn(broker(name), "wide").empty(); }, 100ms);
    })) << name;
  }
  EXPECT_THAT(storedBodies(cluster, "t"), ElementsAre("yes", "yes"));
}

TEST_F(MastersTest, ASpoolIsReplayedOverTheGroupsThatAreBack) {
  startGroups(2);
  const TemporaryDirectory directory;
  options.sendTimeout = 200ms;
  options.spool.directory = directory.path();
  for (const std::string& name : names) broker(name).kill();
  DefaultMQProducer producer = startProducer(options);
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(must(producer.send(Message("t", "plain"))).spooled);
  broker("b").start();
  ASSERT_OK(producer.awaitSpool(kPatience));
  EXPECT_THAT(bodiesOn(broker("b")), SizeIs(3));

  std::map<std::string, std::vector<std::string>> expected;
  for (int i = 0; i < 40; ++i) {
    const std::string& name = names[i % 2];
    const auto message = Message("t", std::to_string(i)).setMessageGroup(keyOf(name));
    EXPECT_TRUE(must(producer.send(message)).spooled || name == "b");
    expected[name].push_back(message.body());
  }
  producer.shutdown();
  broker("a").start();
  ASSERT_OK(startProducer(options).awaitSpool(kPatience));
  for (const std::string& name : names) {
    std::vector<std::string> bodies = bodiesOn(broker(name));
    std::erase(bodies, "plain");
    EXPECT_EQ(bodies, expected[name]);
  }
}

TEST_F(MastersTest, TheBacklogOfADeadGroupHoldsUpNoOtherGroupOrTopic) {
  startGroups(2);
  must(adminOf(cluster).createTopic("near", {.brokers = {"b"}}));
  const TemporaryDirectory directory;
  options.group = "payments";
  options.sendTimeout = 500ms;
  options.spool.directory = directory.path();
  const auto keyed = [&](const std::string& name, int number) {
    return Message("t", name + std::to_string(number)).setMessageGroup(keyOf(name));
  };
  // With no name server either, the first sends are spooled without a route.
  cluster.nameServer().kill();
  for (const std::string& name : names) broker(name).kill();
  {
    DefaultMQProducer stranded = startProducer(options);
    for (const Message& message :
         {keyed("a", 0), keyed("b", 0), Message("t", "plain"), keyed("a", 1)}) {
      EXPECT_TRUE(must(stranded.send(message)).spooled);
    }
  }
  cluster.nameServer().start();
  broker("b").start();
  cluster.awaitRouted("b");

  TransactionMQProducer producer(options, [](const ReceivedMessage&) { return kCommit; });
  ASSERT_OK(producer.start());
  ASSERT_TRUE(eventually([&] { return bodiesOn(broker("b")).size() == 2; }));
  EXPECT_THAT(bodiesOn(broker("b")), UnorderedElementsAre("b0", "plain"));
  EXPECT_TRUE(must(producer.send(keyed("a", 2))).spooled);
  for (const Message& message : {keyed("b", 1), Message("t", ""), Message("near", "")}) {
    EXPECT_TRUE(eventually([&] { return must(producer.send(message)).broker == "b"; }));
  }
  EXPECT_TRUE(eventually(
      [&] { return producer.sendMessageInTransaction(keyed("b", 2), returning(kCommit)).ok(); }));
  EXPECT_REFUSED(producer.sendMessageInTransaction(keyed("a", 9), returning(kCommit)), kUnavailable,
                 "in the spool");

  broker("a").start();
  must(producer.send(keyed("a", 3)));
  ASSERT_OK(producer.awaitSpool(kPatience));
  EXPECT_THAT(bodiesOn(broker("a")), ElementsAre("a0", "a1", "a2", "a3"));
}

TEST(ElectionTest, SendsShowNoErrorThroughATransferAStopAKillAndAFreeze) {
  const CapturedLog log;
  Cluster cluster;
  cluster.addGroup("a", {.layout = Layout::kElected, .replicas = 3});
  cluster.addGroup("b");
  DefaultMQProducer producer = startProducer(cluster);
  constexpr int kKeys = 16;
  std::atomic<int> acknowledged = 0;
  int sent = 0;
  std::jthread load([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (int key = 0; key <= kKeys; ++key, ++sent) {
        Message message("t", std::to_string(sent));
        if (key < kKeys) message.setMessageGroup(std::to_string(key * 7919));
        EXPECT_OK(producer.sendOneway(message));
      }
      EXPECT_OK(producer.flush());
      ++acknowledged;
    }
  });
  const auto goesOn = [&] {
    const int target = acknowledged + 3;
    return eventually([&] { return acknowledged >= target; });
  };
  const auto recover = [&](ReplicaProcess& replica) {
    ASSERT_TRUE(goesOn());
    replica.frozen() ? replica.thaw() : replica.start();
    cluster.awaitInSync("a");
  };

  ASSERT_TRUE(goesOn());
  ASSERT_OK(cluster.master("a").transfer());
  ASSERT_TRUE(goesOn());
  cluster.awaitInSync("a");
  ReplicaProcess& stopped = cluster.master("a");
  EXPECT_EQ(stopped.stop(), 0);
  recover(stopped);
  ReplicaProcess& killed = cluster.master("a");
  killed.kill();
  recover(killed);
  ReplicaProcess& frozen = cluster.master("a");
  frozen.freeze();
  recover(frozen);
  load.request_stop();
  load.join();

  cluster.awaitRouted("a");
  std::set<int> found;
  std::map<std::string, int> lastOfKey;
  std::set<std::string> keyedGroups;
  forEachStored(cluster, "t", [&](const ReceivedMessage& message) {
    const int number = std::stoi(std::string(message.body()));
    EXPECT_TRUE(found.insert(number).second) << number;
    if (message.messageGroup().empty()) return;
    keyedGroups.emplace(message.broker());
    int& last = lastOfKey.try_emplace(std::string(message.messageGroup()), -1).first->second;
    EXPECT_LT(std::exchange(last, number), number);
  });
  EXPECT_EQ(std::ssize(found), sent);
  EXPECT_THAT(keyedGroups, UnorderedElementsAre("a", "b"));
}

TEST(ElectionTest, DecisionsChecksAndRecallsFollowTheMaster) {
  const CapturedLog log;
  Cluster cluster;
  cluster.addGroup("a", {.layout = Layout::kElected, .replicas = 3});
  TransactionMQProducer producer(producerOptions(cluster, "pay"),
                                 [](const ReceivedMessage&) { return kCommit; });
  ASSERT_OK(producer.start());
  const SendResult timer = must(producer.send(Message("t", "recalled").setDelay(1h)));

  // With no name server, the replicas tell of their new master.
  const auto killMaster = [&](const Message&) {
    ReplicaProcess& master = cluster.master("a");
    cluster.nameServer().kill();
    master.kill();
    return kCommit;
  };
  EXPECT_TRUE(
      must(producer.sendMessageInTransaction(Message("t", "decided"), killMaster)).confirmed);
  EXPECT_EQ(must(producer.recall("t", timer.recallHandle)), RecallOutcome::kRecalled);

  must(producer.sendMessageInTransaction(Message("t", "checked"), returning(kUnknown),
                                         {.firstCheckAfter = 500ms}));
  ReplicaProcess& master = cluster.master("a");
  EXPECT_TRUE(eventually([&] { return bodiesOn(master).size() == 2; }));
  EXPECT_THAT(bodiesOn(master), UnorderedElementsAre("decided", "checked"));
}

}  // namespace
}  // namespace gantry::testing
