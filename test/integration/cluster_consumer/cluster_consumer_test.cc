#include <array>
#include <map>
#include <set>

#include "test/integration/consumer/seen.h"
#include "test/support/process/cluster.h"

namespace gantry::testing {
namespace {

using ::testing::IsSupersetOf;
using ::testing::Not;

Bodies operator+(Bodies one, const Bodies& other) {
  one.insert(one.end(), other.begin(), other.end());
  return one;
}

/// Calls `fetch` until all of `wanted` have come, and returns all that came.
Messages gather(const Bodies& wanted, const std::function<Messages()>& fetch) {
  Messages all;
  std::set<std::string> missing(wanted.begin(), wanted.end());
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!missing.empty()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("these never came: " + ::testing::PrintToString(missing));
    }
    for (const ReceivedMessage& message : fetch()) {
      missing.erase(std::string(message.body()));
      all.push_back(message);
    }
  }
  return all;
}

Messages gather(const Bodies& wanted, DefaultLitePullConsumer& consumer) {
  return gather(wanted, [&] { return must(consumer.poll(100ms)); });
}

Messages gather(const Bodies& wanted, SimpleConsumer& consumer) {
  return gather(wanted, [&] { return must(consumer.receive(32, 10min)); });
}

/// Waits until all of `wanted` have come, and returns all that came.
Bodies gather(const Bodies& wanted, const Seen& seen) {
  const Bodies needed = sorted(wanted);
  EXPECT_TRUE(eventually([&] { return std::ranges::includes(sorted(seen.bodies()), needed); }))
      << "only these came: " << ::testing::PrintToString(seen.bodies());
  return seen.bodies();
}

/// Each consumer has a group of its own, and takes the topic "orders" from its first message.
class ClusterConsumerTest : public ::testing::Test {
 protected:
  template <typename Options = ConsumerOptions>
  [[nodiscard]] Options options(const std::string& group) const {
    Options options;
    options.endpoint = cluster.endpoint();
    options.group = group;
    options.startPosition = start;
    options.requestTimeout = kPatience;
    options.sessionTimeout = sessionTimeout;
    return options;
  }

  template <typename Listener>
  static DefaultMQPushConsumer pushed(const ConsumerOptions& options, Listener listener) {
    DefaultMQPushConsumer consumer(options);
    consumer.subscribe("orders");
    consumer.registerMessageListener(std::move(listener));
    EXPECT_OK(consumer.start());
    return consumer;
  }

  [[nodiscard]] DefaultLitePullConsumer subscribed() const {
    auto manual = options<PullConsumerOptions>("subscribed");
    manual.autoCommit = false;
    DefaultLitePullConsumer consumer(manual);
    consumer.subscribe("orders");
    EXPECT_OK(consumer.start());
    return consumer;
  }

  [[nodiscard]] DefaultLitePullConsumer assigned() const {
    auto manual = options<PullConsumerOptions>("assigned");
    manual.autoCommit = false;
    DefaultLitePullConsumer consumer(manual);
    EXPECT_OK(consumer.start());
    EXPECT_OK(consumer.assign(must(consumer.fetchMessageQueues("orders"))));
    return consumer;
  }

  [[nodiscard]] SimpleConsumer simple() const {
    auto brief = options<SimpleConsumerOptions>("simple");
    brief.awaitDuration = 100ms;
    SimpleConsumer consumer(brief);
    consumer.subscribe("orders");
    EXPECT_OK(consumer.start());
    return consumer;
  }

  /// Returns once the name servers that are up route it to `groups` broker groups.
  void awaitSpread(std::size_t groups) const {
    DefaultLitePullConsumer probe(options<PullConsumerOptions>("probe"));
    ASSERT_OK(probe.start());
    ASSERT_TRUE(eventually([&] {
      const auto queues = probe.fetchMessageQueues("orders");
      return queues && queues->size() == groups;
    }));
  }

  /// With one queue on each of `groups`.
  void createTopic(const Bodies& groups) const {
    must(adminOf(cluster).createTopic("orders", {.queues = 1, .brokers = groups}));
    awaitSpread(groups.size());
  }

  /// Returns them once the master of `group` has stored them, in this order.
  Bodies send(const std::string& group, const Bodies& bodies) {
    DefaultMQProducer producer = startProducer(cluster.master(group));
    for (const std::string& body : bodies) EXPECT_OK(producer.sendOneway(Message("orders", body)));
    EXPECT_OK(producer.flush());
    return bodies;
  }

  /// A start is a time in whole milliseconds, and takes in what was stored in the one before it.
  void sendOld(const std::string& group) {
    send(group, {"old"});
    const auto stored = std::chrono::system_clock::now();
    EXPECT_TRUE(eventually([&] { return std::chrono::system_clock::now() > stored + 5ms; }));
  }

  void awaitNoLag(const std::string& group) const {
    AdminClient admin = adminOf(cluster);
    EXPECT_TRUE(eventually([&] {
      const Result<GroupInfo> info = admin.describeGroup(group);
      return info && !info->subscriptions.empty() &&
             std::ranges::all_of(info->subscriptions, [](const SubscriptionInfo& progress) {
               return progress.lag == 0 && progress.inFlight == 0;
             });
    })) << group
        << " still lags";
  }

  Cluster cluster;
  StartPosition start = StartPosition::first();
  std::chrono::milliseconds sessionTimeout = 10min;  ///< So that no test passes by running it out.
};

TEST_F(ClusterConsumerTest, EveryKindOfConsumerReadsAllBrokerGroups) {
  cluster.addGroup("a");
  cluster.addGroup("b");
  createTopic({"a", "b"});
  const Bodies all = send("a", numbered(40, "a")) + send("b", numbered(40, "b"));

  const Seen shared;
  const Seen inOrder;
  const std::array<Seen, 2> broadcast;
  ConsumerOptions everyone = options("broadcast");
  everyone.messageModel = MessageModel::kBroadcasting;
  const std::array consumers{
      pushed(options("shared"), shared.listener()), pushed(options("shared"), shared.listener()),
      pushed(options("ordered"), inOrder.orderlyListener()),
      pushed(everyone, broadcast[0].listener()), pushed(everyone, broadcast[1].listener())};
  for (const Seen& seen : {shared, inOrder, broadcast[0], broadcast[1]}) {
    EXPECT_EQ(sorted(gather(all, seen)), sorted(all));
  }
  std::map<std::string, Bodies> byBroker;
  for (const ReceivedMessage& message : inOrder.messages()) {
    byBroker[std::string(message.broker())].emplace_back(message.body());
  }
  EXPECT_EQ(byBroker["a"] + byBroker["b"], all);

  auto receiver = simple();
  EXPECT_OK(receiver.ack(gather(all, receiver)));
  auto member = subscribed();
  auto reader = assigned();
  for (DefaultLitePullConsumer* consumer : {&member, &reader}) {
    EXPECT_EQ(sorted(bodiesOf(gather(all, *consumer))), sorted(all));
    ASSERT_OK(consumer->commit());
    EXPECT_EQ(must(consumer->committed({"orders", 0, "b"})), 40);
    ASSERT_OK(consumer->seek({"orders", 0, "b"}, 38));
    EXPECT_THAT(bodiesOf(gather({"b39"}, *consumer)), ElementsAre("b38", "b39"));
    ASSERT_OK(consumer->commit());
    EXPECT_REFUSED(consumer->seek({"orders", 0}, 0), ErrorCode::kInvalidArgument, "spans 2");
    EXPECT_REFUSED(consumer->committed({"orders", 0, "c"}), ErrorCode::kInvalidArgument,
                   "no queues on broker group \"c\"");
  }
  EXPECT_REFUSED(reader.pause({{"orders", 0}}), ErrorCode::kInvalidArgument, "several");
  for (const char* group : {"shared", "ordered", "simple", "subscribed", "assigned"}) {
    awaitNoLag(group);
  }

  ASSERT_OK(adminOf(cluster).deleteTopic("orders"));
  EXPECT_TRUE(eventually([&] { return !consumers[0].status(); }));
  EXPECT_REFUSED(consumers[0].status(), ErrorCode::kTopicNotFound, "orders");
}

TEST_F(ClusterConsumerTest, ABrokerGroupAddedToATopicIsConsumedFromItsBeginning) {
  cluster.addNameServers(2);
  cluster.addGroup("a");
  cluster.addGroup("b");
  createTopic({"a"});
  start = StartPosition::last();
  const Seen running;
  const Seen resumed;
  const Seen newcomer;
  const auto first = pushed(options("running"), running.listener());
  auto receiver = simple();
  pushed(options("resumed"), resumed.listener()).shutdown();

  cluster.nameServer(0).kill();  // The news has to come from the other one.
  must(adminOf(cluster).updateTopic("orders", {.brokers = {"b"}}));
  const Bodies early = send("b", {"early"});
  EXPECT_EQ(gather(early, running), early);
  EXPECT_EQ(bodiesOf(gather(early, receiver)), early);
  const auto second = pushed(options("resumed"), resumed.listener());
  EXPECT_EQ(gather(early, resumed), early);

  const auto third = pushed(options("newcomer"), newcomer.orderlyListener());
  const Bodies late = send("b", {"late"});
  EXPECT_EQ(gather(late, newcomer), late);
}

TEST_F(ClusterConsumerTest, ABrokerGroupOutOfReachHoldsUpNoOtherAndIsJoinedWithoutAGap) {
  cluster.addGroup("a");
  cluster.addGroup("b", {.proxied = true});
  createTopic({"a", "b"});
  sendOld("b");
  Proxy& link = cluster.master("b").front();
  link.cut(Proxy::Callers::kThisProcess);
  start = StartPosition::last();
  const Seen seen;
  auto consumer = pushed(options("pushed"), seen.listener());
  auto receiver = simple();
  EXPECT_REFUSED(consumer.waitUntilLive(0ms), ErrorCode::kDeadlineExceeded, "cannot connect");

  const Bodies near = send("a", {"near"});
  const Bodies far = send("b", {"far"});
  EXPECT_EQ(gather(near, seen), near);
  EXPECT_EQ(bodiesOf(gather(near, receiver)), near);
  link.heal();
  EXPECT_OK(consumer.waitUntilLive(kPatience));
  EXPECT_EQ(gather(far, seen), near + far);
  EXPECT_EQ(bodiesOf(gather(far, receiver)), far);
}

TEST_F(ClusterConsumerTest, ABrokerGroupThatIsFirstJoinedAfterARestartHasNoGap) {
  cluster.addGroup("a");
  cluster.addGroup("b", {.proxied = true});
  createTopic({"a", "b"});
  sendOld("b");
  Proxy& link = cluster.master("b").front();
  link.cut(Proxy::Callers::kThisProcess);
  start = StartPosition::last();
  const Seen seen;
  pushed(options("pushed"), seen.listener()).shutdown();

  const Bodies missed = send("b", {"meanwhile"});
  link.heal();
  const auto consumer = pushed(options("pushed"), seen.listener());
  EXPECT_EQ(gather(missed, seen), missed);
}

TEST_F(ClusterConsumerTest, ClientsGoOnWhenABrokerGroupComesBackWithoutTheirTopic) {
  for (const char* name : {"a", "b"}) {
    cluster.addGroup(name, {.settings = {{"autoCreateTopicEnable", "false"}}});
  }
  createTopic({"a", "b"});
  const Seen seen;
  const auto consumer = pushed(options("pushed"), seen.listener());
  auto receiver = simple();
  DefaultMQProducer producer = startProducer(cluster);
  must(producer.send(Message("orders", "before"), QueueSelector::byIndex(1)));
  gather({"before"}, seen);
  gather({"before"}, receiver);

  ReplicaProcess& wiped = cluster.replica("b", 0);
  wiped.kill();
  wiped.wipe();
  wiped.start();
  cluster.awaitRouted("b");
  const Bodies plain = numbered(10);
  for (const std::string& body : plain) {
    EXPECT_EQ(must(producer.send(Message("orders", body))).broker, "a");
  }
  gather(plain, seen);
  gather(plain, receiver);
  ProducerOptions hasty = producerOptions(cluster);
  hasty.sendTimeout = 300ms;
  EXPECT_TRUE(eventually([&] {
    const auto sent = startProducer(hasty).send(Message("orders", ""), QueueSelector::byIndex(1));
    return !sent && sent.error().code() == ErrorCode::kTopicNotFound;
  }));

  createTopic({"a", "b"});
  EXPECT_EQ(must(producer.send(Message("orders", "after"), QueueSelector::byIndex(1))).broker, "b");
  gather({"after"}, seen);
  gather({"after"}, receiver);
}

TEST_F(ClusterConsumerTest, WorkInHandOutlastsATransferAndASigterm) {
  cluster.addGroup("a", {.layout = Layout::kElected, .replicas = 3});
  createTopic({"a"});
  const Seen inOrder;
  const Seen rival;
  const auto door = std::make_shared<std::atomic<bool>>(true);
  const auto holder = pushed(options("ordered"), orderly([=](const ReceivedMessage& message) {
                               inOrder.add(message);
                               static_cast<void>(eventually([&] { return door->load(); }));
                               return OrderlyStatus::kSuccess;
                             }));
  auto member = subscribed();
  auto reader = assigned();
  auto receiver = simple();

  Bodies all;
  for (const std::string change : {"transfer", "sigterm"}) {
    SCOPED_TRACE(change);
    *door = false;
    const Bodies held = send("a", {change});
    all = all + held;
    EXPECT_EQ(gather(all, inOrder), all);
    EXPECT_EQ(bodiesOf(gather(held, member)), held);
    EXPECT_EQ(bodiesOf(gather(held, reader)), held);
    const Messages lent = gather(held, receiver);
    EXPECT_EQ(bodiesOf(lent), held);
    auto other = pushed(options("ordered"), rival.orderlyListener());

    cluster.awaitInSync("a");
    ReplicaProcess& before = cluster.master("a");
    if (change == "transfer") {
      ASSERT_OK(before.transfer());
    } else {
      ASSERT_EQ(before.stop(), 0);
    }
    EXPECT_OK(member.commit());
    EXPECT_OK(reader.commit());
    EXPECT_OK(receiver.ack(lent));
    EXPECT_NE(&cluster.master("a"), &before);

    // The key stays with its holder, though another member has joined the new master.
    const Bodies next = send("a", {"after " + change});
    all = all + next;
    EXPECT_OK(other.waitUntilLive(kPatience));
    EXPECT_EQ(bodiesOf(gather(next, member)), next);
    EXPECT_EQ(bodiesOf(gather(next, reader)), next);
    const Messages more = gather(next, receiver);
    EXPECT_EQ(bodiesOf(more), next);
    EXPECT_OK(receiver.ack(more));
    EXPECT_OK(member.commit());
    other.shutdown();
    EXPECT_THAT(rival.bodies(), IsEmpty());
    *door = true;
    EXPECT_EQ(gather(all, inOrder), all);
    awaitNoLag("ordered");
  }
  EXPECT_OK(holder.status());
}

TEST_F(ClusterConsumerTest, ConsumersLeaveAFrozenMasterWithEveryNameServerDown) {
  cluster.addGroup("a", {.layout = Layout::kElected, .replicas = 3});
  createTopic({"a"});
  const Seen anyOrder;
  const Seen inOrder;
  const std::array consumers{pushed(options("pushed"), anyOrder.listener()),
                             pushed(options("ordered"), inOrder.orderlyListener())};
  auto reader = assigned();
  auto receiver = simple();
  const Bodies before = send("a", numbered(20));
  gather(before, reader);
  ASSERT_OK(receiver.ack(gather(before, receiver)));
  awaitNoLag("pushed");
  awaitNoLag("ordered");

  cluster.nameServer().kill();
  cluster.master("a").freeze();
  const Bodies after = send("a", numbered(20, "m", 20));
  EXPECT_THAT(gather(after, anyOrder), IsSupersetOf(before + after));
  EXPECT_EQ(gather(after, inOrder), before + after);
  EXPECT_EQ(bodiesOf(gather(after, reader)), after);
  EXPECT_OK(reader.commit());
  const Messages received = gather(after, receiver);
  EXPECT_EQ(bodiesOf(received), after);
  EXPECT_OK(receiver.ack(received));
}

TEST_F(ClusterConsumerTest, WithoutAMasterUnorderedConsumersUseASlaveAndOrderedOnesPause) {
  cluster.addGroup("a", {.layout = Layout::kSync, .replicas = 2, .proxied = true});
  createTopic({"a"});
  const Seen anyOrder;
  const Seen inOrder;
  auto unordered = pushed(options("pushed"), anyOrder.listener());
  auto ordered = pushed(options("ordered"), inOrder.orderlyListener());
  ReplicaProcess& master = cluster.master("a");
  master.front().cut(Proxy::Callers::kThisProcess);
  const Bodies backlog = send("a", numbered(20));
  cluster.awaitCaughtUp("a");
  master.kill();

  gather(backlog, anyOrder);
  auto member = subscribed();
  gather(backlog, member);
  EXPECT_OK(member.commit());
  auto reader = assigned();
  EXPECT_EQ(bodiesOf(gather(backlog, reader)), backlog);
  auto receiver = simple();
  EXPECT_OK(receiver.ack(gather(backlog, receiver)));
  EXPECT_THAT(inOrder.bodies(), IsEmpty());
  EXPECT_REFUSED(ordered.waitUntilLive(0ms), ErrorCode::kDeadlineExceeded, "not live");
  auto atTheEnd = options<PullConsumerOptions>("newcomer");
  atTheEnd.startPosition = StartPosition::last();
  atTheEnd.requestTimeout = 1s;
  DefaultLitePullConsumer newcomer(atTheEnd);
  ASSERT_OK(newcomer.start());
  EXPECT_FALSE(newcomer.assign({{"orders", 0, "a"}}).ok()) << "no master has stored its start";

  master.front().heal();
  master.start();
  cluster.awaitInSync("a");
  const Bodies fresh = send("a", {"fresh"});
  EXPECT_EQ(gather(fresh, inOrder), backlog + fresh);
  gather(fresh, anyOrder);
  gather(fresh, member);
  gather(fresh, receiver);
  EXPECT_EQ(bodiesOf(gather(fresh, reader)), fresh);
  awaitNoLag("pushed");
  EXPECT_OK(unordered.status());
}

class PromotionTest : public ClusterConsumerTest, public ::testing::WithParamInterface<bool> {};

TEST_P(PromotionTest, AnAssignedReaderThatWasAheadOfTheNewMasterSkipsNothing) {
  cluster.addGroup("a", {.layout = Layout::kAsync, .replicas = 2, .proxied = true});
  createTopic({"a"});
  ReplicaProcess& master = cluster.replica("a", 0);
  ReplicaProcess& slave = cluster.replica("a", 1);
  const Bodies kept = send("a", {"kept"});
  cluster.awaitCaughtUp("a");
  ASSERT_EQ(slave.stop(), 0);
  if (GetParam()) master.restart();  // The slave then lacks the readers' whole epoch.
  const Bodies lost = send("a", {"lost 1", "lost 2"});
  auto reader = assigned();
  gather(kept + lost, reader);
  auto committer = assigned();
  gather(kept + lost, committer);
  master.kill();
  slave.start();
  ASSERT_OK(slave.promote(/*alone=*/true));
  const Bodies fresh = send("a", {"new 1", "new 2", "new 3"});

  ASSERT_OK(committer.commit());
  auto successor = assigned();
  EXPECT_EQ(bodiesOf(gather({"new 3"}, successor)), fresh);
  EXPECT_EQ(bodiesOf(gather({"new 3"}, reader)), fresh);
}

INSTANTIATE_TEST_SUITE_P(Epochs, PromotionTest, ::testing::Bool());

TEST_F(ClusterConsumerTest, ReadersFarBehindTakeTheirBytesFromASlaveWhileItAnswers) {
  cluster.addGroup("a",
                   {.layout = Layout::kSync,
                    .replicas = 2,
                    .settings = {{"slaveReadEnable", "true"}, {"slaveReadBehindBytes", "1048576"}},
                    .proxied = true});
  createTopic({"a"});
  const Bodies backlog = send("a", numbered(100));
  must(startProducer(cluster).send(Message("filler", std::string(2 << 20, 'x'))));
  cluster.awaitCaughtUp("a");
  Proxy& link = cluster.slaves("a").front()->front();
  const CapturedLog log;

  link.blackhole(Proxy::Callers::kThisProcess);
  auto member = subscribed();
  auto reader = assigned();
  const Bodies head = bodiesOf(must(reader.poll(kPatience)));
  EXPECT_THAT(must(reader.poll(200ms)), IsEmpty());
  EXPECT_THAT(must(member.poll(0ms)), IsEmpty());
  link.heal();
  EXPECT_EQ(head + bodiesOf(gather({backlog.back()}, reader)), backlog);
  EXPECT_EQ(sorted(bodiesOf(gather(backlog, member))), sorted(backlog));
  EXPECT_OK(member.commit());
  awaitNoLag("subscribed");
  EXPECT_THAT(log.text(), Not(HasSubstr("slave failed")));

  link.cut(Proxy::Callers::kThisProcess);
  const Seen seen;
  const auto consumer = pushed(options("pushed"), seen.listener());
  EXPECT_EQ(sorted(gather(backlog, seen)), sorted(backlog));
  for (const ReceivedMessage& message : seen.messages()) EXPECT_EQ(message.attempt(), 1);
  EXPECT_THAT(log.text(), HasSubstr("slave failed"));
  ASSERT_OK(reader.seek({"orders", 0}, 0));
  EXPECT_EQ(bodiesOf(gather(backlog, reader)), backlog);
}

}  // namespace
}  // namespace gantry::testing
