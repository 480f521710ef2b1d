#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/broker/journal/journal.h"
#include "server/store/extent.h"
#include "server/store/log_format.h"
#include "test/support/group/simulated_group.h"
#include "test/unit/ha/requests.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using broker::Broker;
using ha::Node;
using ha::Role;
using Replica = SimulatedGroup::Replica;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

v1::ReceiveResponse receive(SimulatedGroup& group, Replica& replica, const std::string& name,
                            v1::Order order = v1::ORDER_NONE) {
  v1::ReceiveRequest request;
  request.set_invisible_ms(600'000);
  v1::Membership& membership = *request.mutable_membership();
  membership.set_group(name);
  membership.set_topic("t");
  membership.set_member("m");
  membership.set_order(order);
  membership.mutable_start()->set_first(true);
  std::optional<v1::ReceiveResponse> response;
  replica.broker().receive(
      request, [] { return false; }, [&](auto given) { response = std::move(given); });
  replica.node().poll();
  group.runUntil([&] { return response.has_value(); });
  return response.value();
}

v1::Code settle(Replica& replica, const v1::LeasedMessage& message, v1::Outcome outcome) {
  v1::SettleRequest request;
  request.set_group("g");
  request.set_topic("t");
  request.add_entries()->set_receipt(message.receipt());
  request.mutable_entries(0)->set_outcome(outcome);
  return replica.call(&Broker::settle, request).results(0).error().code();
}

class SynchronousPairTest : public ::testing::Test {
 protected:
  SynchronousPairTest() {
    group.startAll();
    group.awaitMaster(1);
    EXPECT_EQ(send(master, "a"), "");
  }

  SimulatedGroup group{1, {Role::kSyncMaster, Role::kSlave}};
  Replica& master = group[0];
  Replica& slave = group[1];
};

TEST_F(SynchronousPairTest, ASendThatTheSlaveLacksNeverSucceeds) {
  slave.frozen = true;
  const auto unanswered = master.begin(&Broker::send, numberedSend(0, 0));
  group.run(10s);
  EXPECT_FALSE(*unanswered);
  EXPECT_THAT(master.call(&Broker::send, numberedSend(0, 0)).error().message(),
              HasSubstr("has no in-sync slave and needs 1"));
  EXPECT_EQ(receive(group, master, "g").messages_size(), 2) << "consumers go on";

  slave.frozen = false;
  group.awaitMaster(1);
  EXPECT_FALSE(master.call(&Broker::send, numberedSend(0, 0)).has_error());
  EXPECT_TRUE(shows(group, slave, {"a", "0"}));
}

TEST_F(SynchronousPairTest, AMasterLeadsAgainIfDamagedViewsCostItTheRecordOfItsEpoch) {
  // A master reads the views for its open leases before its first write.
  ASSERT_EQ(receive(group, master, "g").messages_size(), 1);
  group.run(2s);
  master.stop();
  master.damageViews(/*sparesCheckpoint=*/true);
  master.start();
  ASSERT_TRUE(group.runUntil([&] { return !master.viewsDamaged(); }));

  EXPECT_EQ(&group.awaitMaster(1), &master);
  EXPECT_THAT(master.broker().journal().state().epochs(),
              ElementsAre(::testing::Property(&v1::Epoch::number, 1),
                          ::testing::Property(&v1::Epoch::number, 3)));
  EXPECT_EQ(send(master, "b"), "");
  EXPECT_TRUE(shows(group, slave, {"a", "b"}));
}

TEST_F(SynchronousPairTest, ASlaveRefusesSendsAndNamesItsMaster) {
  EXPECT_EQ(send(slave, "b"), "replica1:1 is a slave of the master at \"replica0:1\"");
  EXPECT_THAT(promote(slave), HasSubstr("is alive"));
  v1::Route route;
  slave.node().locate(route);
  EXPECT_EQ(route.address(), master.address);
  EXPECT_THAT(route.slaves(), ElementsAre(slave.address));
}

TEST_F(SynchronousPairTest, ASlaveStandsInAndForgetsThatWhenItsMasterIsBack) {
  ASSERT_EQ(settle(master, receive(group, master, "g").messages(0), v1::OUTCOME_ACK), 0);
  ASSERT_EQ(send(master, "b"), "");
  group.run(20ms);
  master.kill();
  group.run(2s);
  EXPECT_THAT(receive(group, slave, "o", v1::ORDER_KEY).error().message(), HasSubstr("ordered"));
  const v1::ReceiveResponse lent = receive(group, slave, "g");
  ASSERT_EQ(lent.messages_size(), 1);
  EXPECT_EQ(lent.messages(0).stored().message().id(), "b");
  EXPECT_EQ(settle(slave, lent.messages(0), v1::OUTCOME_DEAD_LETTER), 0);
  EXPECT_EQ(slave.broker().topicSettings("%DLQ%g"), nullptr);
  EXPECT_EQ(receive(group, slave, "fresh").messages_size(), 2);

  master.start();
  group.awaitMaster(1);
  EXPECT_EQ(slave.broker().groupSettings("fresh"), nullptr);
  EXPECT_EQ(receive(group, master, "g").messages_size(), 1);
}

TEST_F(SynchronousPairTest, APromotedSlaveStaysMasterAcrossRestartsOfBoth) {
  ASSERT_TRUE(shows(group, slave, {"a"})) << "a stand-in lends what it knows to be committed";
  master.cutPower();
  group.run(2s);
  ASSERT_EQ(receive(group, slave, "g").messages_size(), 1);
  ASSERT_EQ(promote(slave), "");
  EXPECT_THAT(send(slave, "b"), HasSubstr("no in-sync slave"));
  ASSERT_EQ(promote(slave, /*alone=*/true), "");
  EXPECT_EQ(send(slave, "b"), "");
  EXPECT_EQ(receive(group, slave, "g").messages_size(), 2) << "a stand-in's leases are forgotten";

  master.start();
  EXPECT_EQ(&group.awaitMaster(1), &slave);
  EXPECT_TRUE(shows(group, master, {"a", "b"}));
  master.stop();
  group.run(1s);
  EXPECT_THAT(send(slave, "c"), HasSubstr("no in-sync slave")) << "it was alone only until then";
  slave.stop();
  group.startAll();
  EXPECT_EQ(&group.awaitMaster(1), &slave);
}

TEST_F(SynchronousPairTest, ADamagedSlaveKeepsItsLogWhileItsMasterIsDamagedToo) {
  group.run(2s);
  slave.kill();
  slave.flipBit(store::segmentName({}), store::kSegmentHeaderBytes + 50);
  const store::LogOffset end = master.broker().journal().log().end();
  master.flipBit(store::segmentName({}), store::filePosition({}, end) / 2);
  ASSERT_FALSE(master.broker().journal().log().scan({}, end, [](auto&) { return Status(); }));
  slave.start();
  group.run(10s);
  EXPECT_THAT(slave.describe().trouble(), HasSubstr("its log is damaged too"));
  EXPECT_FALSE(slave.files().list("/data/damaged"));
}

TEST_F(SynchronousPairTest, AFrozenMasterThatWasReplacedAcknowledgesNothing) {
  master.frozen = true;
  group.run(3s);
  ASSERT_EQ(promote(slave), "");
  const auto late = master.begin(&Broker::send, sendOf("late"));
  v1::PutGroupRequest change;
  change.set_name("late");
  const auto changed = master.begin(&Broker::putGroup, change);
  master.frozen = false;
  group.run(5s);
  EXPECT_TRUE(!*late || (*late)->has_error());
  EXPECT_TRUE(!*changed || (*changed)->has_error());
  EXPECT_EQ(&group.awaitMaster(1), &slave);
}

TEST_F(SynchronousPairTest, ATransferSwapsTheRoles) {
  EXPECT_EQ(master.call(&Node::transfer, {}).error().message(), "");
  EXPECT_EQ(&group.awaitMaster(1), &slave);
  EXPECT_EQ(send(slave, "b"), "");
  EXPECT_EQ(slave.call(&Node::transfer, {}).error().message(), "");
  EXPECT_EQ(&group.awaitMaster(1), &master);
  EXPECT_THAT(master.visible(), ElementsAre("a", "b"));
}

TEST_F(SynchronousPairTest, AMasterThatLostItsDiskDoesNotLead) {
  master.kill();
  master.wipe();
  master.start();
  group.run(10s);
  EXPECT_FALSE(master.leads());
  EXPECT_THAT(master.describe().trouble(), HasSubstr("has seen a later master"));
  ASSERT_EQ(promote(slave), "");
  group.awaitMaster(1);
  EXPECT_TRUE(shows(group, master, {"a"}));
}

TEST_F(SynchronousPairTest, ASlaveCatchesUpAfterRetentionWithTheTimersCarriedForward) {
  v1::SendRequest delayed = sendOf("delayed");
  delayed.mutable_messages(0)->set_delay_ms(std::chrono::milliseconds(240h).count());
  ASSERT_FALSE(master.call(&Broker::send, delayed).has_error());
  slave.kill();
  group.run(1s);
  ASSERT_EQ(promote(master, /*alone=*/true), "");
  for (int i = 0; i < 40; ++i) ASSERT_EQ(send(master, "filler"), "");
  group.skipCalendar(100h);
  ASSERT_TRUE(shows(group, master, {}));

  for (const bool wiped : {false, true}) {
    if (wiped) slave.wipe();
    slave.start();
    group.awaitMaster(1);
    EXPECT_GT(raw(slave.broker().journal().log().begin()), 0U);
    EXPECT_EQ(slave.call(&Broker::listTimers, {}).messages_size(), 1);
    slave.kill();
    group.awaitMaster(0);
  }
}

TEST_F(SynchronousPairTest, ReadersFarBehindAreSentToTheSlave) {
  master.stop();
  master.options.slaveReads = true;
  master.brokerOptions.slaveReadBehindBytes = 5000;
  master.start();
  group.awaitMaster(1);
  for (int i = 0; i < 40; ++i) ASSERT_EQ(send(master, "filler"), "");
  group.run(1s);
  const auto readFrom = [&](std::uint64_t offset) {
    v1::ReadRequest request;
    request.set_topic("t");
    request.set_max_messages(1);
    request.add_from()->set_offset(offset);
    std::string address = "unanswered";
    master.broker().read(
        request, [] { return false; }, [&](const auto& given) { address = given.read_from(); });
    return address;
  };
  EXPECT_EQ(readFrom(0), slave.address);
  EXPECT_EQ(readFrom(40), "");
}

TEST(AsynchronousPairTest, AcknowledgedRecordsAreCutOnlyOnAnOperatorsOrder) {
  SimulatedGroup group(1, {Role::kAsyncMaster, Role::kSlave});
  group.startAll();
  ASSERT_EQ(send(group.awaitMaster(1), "a"), "");
  ASSERT_TRUE(shows(group, group[1], {"a"}));
  group[1].kill();
  ASSERT_EQ(send(group[0], "only here"), "");
  group[0].kill();
  group[1].start();
  ASSERT_EQ(promote(group[1]), "");
  ASSERT_EQ(send(group[1], "b"), "");

  group[0].start();
  group.run(10s);
  EXPECT_TRUE(group[0].describe().diverged());
  EXPECT_THAT(group[0].describe().trouble(), HasSubstr("gantry cluster rejoin replica0:1"));
  EXPECT_THAT(group[0].visible(), ElementsAre("a", "only here"));
  EXPECT_FALSE(group[0].call(&Node::rejoin, {}).has_error());
  EXPECT_TRUE(shows(group, group[0], {"a", "b"}));
}

class ElectedGroupTest : public ::testing::Test {
 protected:
  void start() {
    group.startAll();
    first = &group.awaitMaster(2);
    for (std::size_t i = 0; i < 3; ++i) {
      if (&group[i] != first) slaves.push_back(&group[i]);
    }
    ASSERT_EQ(send(*first, "a"), "");
  }

  SimulatedGroup group{1};
  Replica* first = nullptr;
  std::vector<Replica*> slaves;
};

class TornLogTest : public ElectedGroupTest {
 protected:
  /// All are killed just after "b" is acknowledged, before any later record vouches for it.
  TornLogTest() {
    start();
    lastRecord = first->broker().journal().log().end();
    EXPECT_EQ(send(*first, "b"), "");
    end = first->broker().journal().log().end();
    for (std::size_t i = 0; i < 3; ++i) {
      group[i].kill();
      EXPECT_TRUE(group[i].files().remove(store::extentPath("/data")));  // As a power cut may.
    }
  }
  void damageLastRecord(Replica& replica) const {
    replica.flipBit(store::segmentName({}), store::filePosition({}, end) - 1);
  }

  store::LogOffset lastRecord{};
  store::LogOffset end{};
};

TEST_F(TornLogTest, AMasterWhoseLastRecordIsDamagedLeavesTheLeadToAWholeLog) {
  damageLastRecord(*first);
  first->start();
  first->cutPower();  // The tail is cut by now, and only the mark tells of it.
  first->start();
  group.run(20s);
  EXPECT_EQ(group.master(), nullptr);
  EXPECT_THAT(first->describe().trouble(), HasSubstr("may have lost the end of its log"));

  slaves[0]->start();
  EXPECT_EQ(&group.awaitMaster(1), slaves[0]);
  EXPECT_TRUE(shows(group, *first, {"a", "b"}));

  group.run(1s);
  slaves[0]->kill();
  EXPECT_TRUE(group.runUntil([&] { return first->leads(); })) << "it has caught up";
}

TEST_F(TornLogTest, OfTwoTornLogsTheLongerLeads) {
  damageLastRecord(*first);
  const auto file = slaves[0]->files().open(slaves[0]->logDirectory() / store::segmentName({}),
                                            store::FileSystem::OpenMode::kExisting);
  ASSERT_TRUE((*file)->writeAt(store::filePosition({}, end), "half of a record"));
  first->start();
  slaves[0]->start();
  EXPECT_EQ(&group.awaitMaster(1), slaves[0]);
  EXPECT_TRUE(shows(group, *first, {"a", "b"}));
}

TEST_F(TornLogTest, ALastRecordWhoseHeaderIsZeroedIsTornToo) {
  const auto file = first->files().open(first->logDirectory() / store::segmentName({}),
                                        store::FileSystem::OpenMode::kExisting);
  ASSERT_TRUE((*file)->writeAt(store::filePosition({}, lastRecord),
                               std::string(store::kRecordHeaderBytes, '\0')));
  group.startAll();
  EXPECT_NE(&group.awaitMaster(2), first);
  EXPECT_TRUE(shows(group, *first, {"a", "b"}));
}

TEST_F(TornLogTest, AnOperatorCanTrustATornLog) {
  damageLastRecord(*slaves[0]);
  slaves[0]->start();
  group.run(5s);
  EXPECT_EQ(promote(*slaves[0]), "");
}

TEST_F(ElectedGroupTest, AReplacedMasterDoesNotAnswerForItsSuccessorsMessages) {
  start();
  group.run(2s);
  for (Replica* slave : slaves) group.cut(*first, *slave);
  first->frozen = true;
  Replica& successor = group.awaitMaster(1);
  v1::SendRequest request = sendOf("held");
  request.mutable_messages(0)->set_delay_ms(60'000);
  request.mutable_transaction()->set_producer_group("producers");
  const v1::Receipt receipt = successor.call(&Broker::send, request).receipts(0);

  // It thaws, and gets these before it has looked at anything else.
  ASSERT_EQ(first->broker().replica().mode(), broker::ServingMode::kMaster);
  std::vector<v1::Code> answers;
  const auto note = [&](const auto& answer) { answers.push_back(answer.error().code()); };
  v1::RecallRequest recall;
  recall.set_topic("t");
  recall.set_recall_handle(receipt.recall_handle());
  first->broker().recall(recall, note);
  v1::EndTransactionRequest commit;
  commit.set_transaction_id(receipt.transaction_id());
  commit.set_decision(v1::DECISION_COMMIT);
  first->broker().endTransaction(commit, note);
  EXPECT_THAT(answers, ElementsAre(v1::CODE_UNAVAILABLE, v1::CODE_UNAVAILABLE));
}

TEST_F(ElectedGroupTest, OnlyAnInSyncReplicaIsElectedUnlessForced) {
  start();
  slaves[0]->kill();
  ASSERT_EQ(send(*first, "b"), "");
  group.run(2s);
  first->kill();
  slaves[1]->kill();
  slaves[0]->start();
  group.run(20s);
  EXPECT_EQ(group.master(), nullptr);
  EXPECT_THAT(slaves[0]->describe().trouble(), HasSubstr("no in-sync replica is up"));

  ASSERT_EQ(promote(*slaves[0]), "");
  slaves[1]->start();
  group.run(5s);
  EXPECT_TRUE(slaves[1]->describe().diverged());
  EXPECT_THAT(slaves[1]->visible(), ElementsAre("a", "b"));
}

TEST_F(ElectedGroupTest, AMasterWithTooFewSlavesSaysSo) {
  start();
  for (Replica* slave : slaves) slave->kill();
  group.run(4s);
  EXPECT_THAT(send(*first, "b"), HasSubstr("needs 2 in-sync replicas"));
  for (Replica* slave : slaves) slave->wipe();
  slaves[0]->start();
  EXPECT_EQ(send(group.awaitMaster(1), "b"), "");
}

TEST_F(ElectedGroupTest, AMasterThatReachesEtcdAndNoSlaveMakesWay) {
  start();
  for (Replica* slave : slaves) group.cut(*first, *slave);
  ASSERT_TRUE(group.runUntil([&] { return !first->leads(); }));
  EXPECT_EQ(send(group.awaitMaster(1), "b"), "");
}

TEST_F(ElectedGroupTest, AnIntactGroupWorksWithoutEtcdAndRestoresItsRoster) {
  start();
  const std::uint64_t epoch = first->node().replica().epoch();
  for (std::size_t i = 0; i < 3; ++i) group[i].reachesEtcd = false;
  group.run(30s);
  EXPECT_EQ(send(*first, "b"), "");
  group.wipeEtcd();
  group.heal();
  group.run(10s);
  EXPECT_EQ(first->node().replica().epoch(), epoch);
  first->kill();
  EXPECT_THAT(group.awaitMaster(1).visible(), ElementsAre("a", "b"));
}

TEST_F(ElectedGroupTest, ASlaveThatRestartsWithoutEtcdFindsItsMaster) {
  start();
  for (std::size_t i = 0; i < 3; ++i) group[i].reachesEtcd = false;
  slaves[0]->kill();
  group.run(5s);
  EXPECT_THAT(send(*first, "b"), HasSubstr("cannot reach etcd"));
  slaves[0]->start();
  group.run(2s);
  EXPECT_EQ(send(*first, "b"), "");
}

TEST_F(ElectedGroupTest, WithNoRosterAndNoMasterOnlyAnOperatorChoosesALog) {
  start();
  slaves[0]->kill();
  ASSERT_EQ(send(*first, "b"), "");
  first->kill();
  slaves[1]->kill();
  first->wipe();
  group.wipeEtcd();
  slaves[0]->start();
  first->start();
  group.run(20s);
  EXPECT_EQ(group.master(), nullptr);
  EXPECT_THAT(slaves[0]->describe().trouble(), HasSubstr("etcd has no roster"));

  slaves[1]->start();
  group.run(2s);
  ASSERT_EQ(promote(*slaves[1]), "");
  EXPECT_THAT(group.awaitMaster(2).visible(), ElementsAre("a", "b"));
}

TEST_F(ElectedGroupTest, AMasterThatHangsIsReplacedThoughItsPresenceLasts) {
  start();
  first->hung = true;
  EXPECT_EQ(send(group.awaitMaster(1), "b"), "");
  first->hung = false;
  EXPECT_TRUE(shows(group, *first, {"a", "b"}));
}

TEST_F(ElectedGroupTest, AMasterWhoseDiskHangsMakesWay) {
  start();
  group.run(30s);
  ASSERT_TRUE(first->leads()) << "an idle disk does not hang";
  first->diskHung = true;
  const auto stuck = first->begin(&Broker::send, sendOf("stuck"));
  ASSERT_TRUE(group.runUntil([&] { return !first->leads(); }));
  EXPECT_EQ(send(group.awaitMaster(1), "b"), "");
  first->diskHung = false;
  EXPECT_TRUE(shows(group, *first, group.awaitMaster(2).visible()));
  EXPECT_THAT(first->visible(), ::testing::IsSupersetOf({"a", "b"}));
  EXPECT_TRUE(!stuck->has_value() || (*stuck)->has_error());
}

TEST_F(ElectedGroupTest, LeasesAndTimersCarryOverAStop) {
  start();
  const v1::ReceiveResponse lent = receive(group, *first, "g");
  v1::SendRequest delayed = sendOf("delayed");
  delayed.mutable_messages(0)->set_delay_ms(20'000);
  ASSERT_FALSE(first->call(&Broker::send, delayed).has_error());
  const std::int64_t stoppedMs = group.steadyMs();
  first->stop();
  Replica& next = group.awaitMaster(1);
  EXPECT_THAT(receive(group, next, "g").messages(), IsEmpty());
  EXPECT_LT(group.steadyMs() - stoppedMs, 1000) << "no lease had to run out";
  EXPECT_EQ(settle(next, lent.messages(0), v1::OUTCOME_ACK), 0);
  EXPECT_TRUE(shows(group, next, {"a", "delayed"}));
}

}  // namespace
}  // namespace gantry::testing
