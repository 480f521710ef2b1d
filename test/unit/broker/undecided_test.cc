// Transactions that stay undecided, and what recognises a message that was sent before.

#include "server/broker/journal/journal.h"
#include "server/broker/produce/check_pacer.h"
#include "test/unit/broker/operator_log.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Property;
using ::testing::SizeIs;

/// As an official RocketMQ producer: its checks queue up, and it says nothing when it is unsure.
class QuietProducer {
 public:
  QuietProducer(SimulatedBroker& sim, std::string name)
      : sim_(sim),
        name_(std::move(name)),
        enlistment_(sim.broker().enlist(
            {.group = "payments",
             .producer = name_,
             .silentWhenUnsure = true,
             .ready = [] { return true; },
             .ask = [this](const v1::Check& check) { queue.push_back(check.transaction_id()); }})) {
  }

  /// Answers the check that has waited longest. The broker has yet to settle.
  void answerNext(v1::Decision decision) {
    v1::EndTransactionRequest request;
    request.set_transaction_id(queue.at(0));
    request.set_decision(decision);
    request.set_producer(name_);
    queue.pop_front();
    sim_.broker().endTransaction(
        request, [](const v1::Done& done) { EXPECT_EQ(done.error().message(), ""); });
  }

  std::deque<std::string> queue;

 private:
  SimulatedBroker& sim_;
  std::string name_;
  broker::Enlistment enlistment_;
};

class UndecidedTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(sim_.start());
    sim_.createTopic(1);
  }

  static v1::Message keyed(const std::string& id, const std::string& dedupKey = "key") {
    v1::Message made = message(id);
    made.set_dedup_key(dedupKey);
    return made;
  }
  v1::SendResponse sendHalves(const std::vector<v1::Message>& messages) {
    v1::SendRequest request = sendRequest(messages);
    request.mutable_transaction()->set_producer_group("payments");
    request.mutable_transaction()->set_producer("sender");
    return sim_.call(&Broker::send, request);
  }
  v1::SendResponse open(std::size_t count) {
    return sendHalves(std::vector<v1::Message>(count, message("half")));
  }
  /// `between` runs after each page.
  std::vector<v1::HeldMessage> listed(
      const std::function<void()>& between = [] {},
      decltype(&Broker::listTransactions) list = &Broker::listTransactions) {
    std::vector<v1::HeldMessage> all;
    v1::ListHeldRequest request;
    do {
      const v1::ListHeldResponse page = sim_.call(list, request);
      all.insert(all.end(), page.messages().begin(), page.messages().end());
      request.set_page_token(page.next_page_token());
      between();
    } while (!request.page_token().empty());
    return all;
  }
  void passIntervals(int count) {
    for (int i = 0; i < count; ++i) sim_.advance(30s);
  }
  void passDays(int days) {
    for (int day = 0; day < days; ++day) sim_.advance(24h);
  }
  v1::Receipt abandon(const v1::Message& half) {
    const OperatorLog log;
    const QuietProducer sender(sim_, "sender");
    const v1::Receipt receipt = sendHalves({half}).receipts().at(0);
    passIntervals(16);
    EXPECT_THAT(sender.queue, SizeIs(15));
    EXPECT_TRUE(listed().back().abandoned());
    EXPECT_THAT(OperatorLog::warnings(), HasSubstr("is abandoned after 15 checks"));
    return receipt;
  }
  const broker::Holds& holds() { return sim_.broker().journal().state().holds(); }

  SimulatedBroker sim_;
};

TEST_F(UndecidedTest, ChecksThatWaitInASlowCheckersQueueAreNotCounted) {
  open(300);
  QuietProducer heir(sim_, "heir");
  for (int step = 0; step < 600 && holds().total(record::Hold::HALF) > 0; ++step) {
    sim_.advance(6s);
    ASSERT_LE(heir.queue.size(), 2 * broker::CheckPacer::kFirstWindow);
    if (!heir.queue.empty()) heir.answerNext(v1::DECISION_COMMIT);
    if (step % 20 == 0) {
      ASSERT_THAT(listed(), Each(Property(&v1::HeldMessage::checks, 0)));
    }
  }
  sim_.settle();
  EXPECT_THAT(sim_.storedIds(), SizeIs(300));
}

TEST_F(UndecidedTest, ABacklogCostsNoWritingWhileItWaitsAndAQuickCheckerDrainsItAtOnce) {
  for (int i = 0; i < 4; ++i) open(5000);
  const store::LogOffset end = sim_.broker().journal().log().end();
  passIntervals(10);
  EXPECT_EQ(sim_.broker().journal().log().end(), end);

  QuietProducer heir(sim_, "heir");
  int rounds = 0;
  for (sim_.settle(); !heir.queue.empty(); sim_.settle(), ++rounds) {
    ASSERT_LE(heir.queue.size(), broker::CheckPacer::kWidestWindow);
    while (!heir.queue.empty()) heir.answerNext(v1::DECISION_COMMIT);
  }
  EXPECT_EQ(holds().total(record::Hold::HALF), 0);
  EXPECT_LT(rounds, 40);
}

TEST_F(UndecidedTest, ACheckThatIsPassedOverOrAnsweredWithUnknownIsCounted) {
  QuietProducer sender(sim_, "sender");
  open(4);
  sim_.advance(6s);
  sender.queue.pop_front();
  sender.answerNext(v1::DECISION_COMMIT);
  sender.answerNext(v1::DECISION_UNKNOWN);
  passIntervals(1);
  std::vector<std::uint32_t> checks;
  for (const v1::HeldMessage& held : listed()) checks.push_back(held.checks());
  EXPECT_THAT(checks, ElementsAre(1, 1, 0));
}

TEST_F(UndecidedTest, AnOperatorsDecisionIsNoAnswerOfTheProducerThatWasAsked) {
  const QuietProducer plain(sim_, "plain");
  const v1::SendResponse sent = open(2);
  sim_.advance(6s);
  sim_.decide(sent.receipts(1), v1::DECISION_COMMIT);
  passIntervals(20);
  EXPECT_EQ(listed().at(0).checks(), 0);
}

TEST_F(UndecidedTest, SeveralTransactionsThatMeetOnlySilenceAreAbandonedInTheEnd) {
  const QuietProducer sender(sim_, "sender");
  open(3);
  passIntervals(120);
  EXPECT_EQ(holds().abandoned(), 3);
}

TEST_F(UndecidedTest, ProducersWithoutACheckerUseUpNoChecksAndStarveNoOne) {
  std::deque<QuietProducer> plain;
  for (int i = 0; i < 20; ++i) plain.emplace_back(sim_, "plain-" + std::to_string(i));
  open(1);
  passIntervals(40);
  EXPECT_EQ(listed().at(0).checks(), 0);

  QuietProducer heir(sim_, "heir");
  passIntervals(1);
  heir.answerNext(v1::DECISION_COMMIT);
  open(100);
  for (sim_.advance(6s); !heir.queue.empty(); sim_.settle()) heir.answerNext(v1::DECISION_COMMIT);
  EXPECT_THAT(sim_.storedIds(), SizeIs(101));
}

TEST_F(UndecidedTest, ANewTransactionDoesNotWaitBehindACrowdOfUnknownOnes) {
  open(1000);
  passIntervals(1);
  const QuietProducer sender(sim_, "sender");
  passIntervals(100);
  const std::string fresh = open(1).receipts(0).transaction_id();
  passIntervals(2);
  EXPECT_THAT(sender.queue, ::testing::Contains(fresh));
}

TEST_F(UndecidedTest, ASenderThatReturnsGetsTheChecksThatWaitedForIt) {
  open(3);
  passIntervals(1);
  const QuietProducer sender(sim_, "sender");
  const QuietProducer other(sim_, "other");
  sim_.settle();
  EXPECT_THAT(sender.queue, SizeIs(3));
  EXPECT_THAT(other.queue, IsEmpty());
}

TEST_F(UndecidedTest, ChecksGoOnAfterTheCalendarIsSetBack) {
  open(1);
  passIntervals(1);
  sim_.advance(-1h);
  const std::string later = open(1).receipts(0).transaction_id();
  const QuietProducer sender(sim_, "sender");
  sim_.advance(6s);
  EXPECT_THAT(sender.queue, ElementsAre(later));
}

TEST_F(UndecidedTest, TransactionsThatWaitForACheckerGoWithTheirTopic) {
  open(3);
  passIntervals(1);
  v1::NameRequest name;
  name.set_name("t");
  ASSERT_FALSE(sim_.call(&Broker::deleteTopic, name).has_error());
  EXPECT_EQ(holds().total(record::Hold::HALF), 0);
}

TEST_F(UndecidedTest, AnAbandonedTransactionIsCheckedEveryTenMinutesUntilItIsCommitted) {
  abandon(message("late"));
  ASSERT_TRUE(sim_.stop());
  ASSERT_TRUE(sim_.start());
  EXPECT_EQ(holds().abandoned(), 1);
  QuietProducer heir(sim_, "heir");
  for (std::size_t round = 0; round < 3; ++round) {
    sim_.advance(10min - 1ms);
    ASSERT_THAT(heir.queue, SizeIs(round));
    sim_.advance(1ms);
    ASSERT_THAT(heir.queue, SizeIs(round + 1));
  }
  EXPECT_EQ(listed().at(0).checks(), 15);
  EXPECT_FALSE(listed().at(0).rolled_back());
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
  heir.answerNext(v1::DECISION_COMMIT);
  sim_.settle();
  EXPECT_THAT(sim_.storedIds(), ElementsAre("late"));
  EXPECT_EQ(holds().abandoned(), 0);
}

TEST_F(UndecidedTest, AnAbandonedTransactionIsCountedAndRecalledAsAnOpenOneIs) {
  sim_.kill();
  sim_.options.maxOpenTransactions = 1;
  ASSERT_TRUE(sim_.start());
  v1::Message delayed = message("delayed");
  delayed.set_delay_ms(1000);
  const v1::Receipt receipt = abandon(delayed);
  v1::NameRequest name;
  name.set_name("t");
  EXPECT_EQ(sim_.call(&Broker::describeTopic, name).topic().open_transactions(), 1);
  EXPECT_EQ(open(1).error().code(), v1::CODE_RESOURCE_EXHAUSTED);
  EXPECT_TRUE(sim_.recall(receipt).recalled());
  EXPECT_THAT(listed(), IsEmpty());
  sim_.decide(receipt, v1::DECISION_COMMIT);
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
}

TEST_F(UndecidedTest, ADedupKeyIsRefusedForAsLongAsItsTransactionIsUndecided) {
  const v1::Receipt first = abandon(keyed("first"));
  passDays(10);
  const v1::SendResponse retry = sendHalves({message("other"), keyed("retry")});
  EXPECT_EQ(retry.error().code(), v1::CODE_ALREADY_EXISTS);
  EXPECT_EQ(retry.refused_index(), 1);
  EXPECT_THAT(retry.error().message(), HasSubstr(first.transaction_id() + ", which is abandoned"));
  EXPECT_EQ(sim_.call(&Broker::send, sendRequest({keyed("plain")})).error().code(),
            v1::CODE_ALREADY_EXISTS);
  EXPECT_EQ(sendHalves({keyed("first")}).receipts().at(0).transaction_id(), first.transaction_id());

  sim_.decide(first, v1::DECISION_COMMIT);
  sim_.advance(9min);
  EXPECT_TRUE(sendHalves({keyed("retry")}).receipts().at(0).duplicate());
  sim_.advance(1min);
  EXPECT_FALSE(sendHalves({keyed("retry")}).receipts().at(0).duplicate());
}

TEST_F(UndecidedTest, TwoTransactionsOfOneRequestCannotShareADedupKey) {
  const v1::SendResponse response = sendHalves({keyed("a"), keyed("b")});
  EXPECT_EQ(response.error().code(), v1::CODE_ALREADY_EXISTS);
  EXPECT_EQ(response.refused_index(), 1);
  EXPECT_THAT(listed(), IsEmpty());
}

TEST_F(UndecidedTest, ARecallFreesItsDedupKeyForAnyButALateCopy) {
  v1::Message timer = keyed("recalled");
  timer.set_delay_ms(60'000);
  ASSERT_TRUE(sim_.recall(sim_.send({timer}).receipts().at(0)).recalled());
  EXPECT_TRUE(sim_.send({timer}).receipts().at(0).duplicate());
  timer.set_id("again");
  EXPECT_FALSE(sim_.send({timer}).receipts().at(0).duplicate());
  EXPECT_TRUE(sim_.send({timer}).receipts().at(0).duplicate());
  sim_.advance(1min);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("again"));
}

TEST_F(UndecidedTest, OnlyTheSameClientAccountAndContentMakeAResend) {
  const auto duplicates = [&](const std::vector<v1::Message>& messages, const char* sender = "a",
                              const char* account = "") {
    v1::SendRequest request = sendRequest(messages);
    request.set_dedup_by_id(true);
    request.set_sender(sender);
    const v1::SendResponse response = sim_.call(&Broker::send, request, {.account = account});
    return std::ranges::count_if(response.receipts(), &v1::Receipt::duplicate);
  };
  v1::Message first = message("id");
  for (const char* name : {"x", "y"}) first.add_properties()->set_name(name);
  std::vector<v1::Message> others(5, first);
  others[0].set_body("other");
  others[1].set_tag("other");
  others[2].add_keys("other");
  others[3].mutable_properties(0)->set_value("other");
  others[4].set_message_group("other");
  EXPECT_EQ(duplicates({first, first}), 1);
  EXPECT_EQ(duplicates(others), 0);
  EXPECT_EQ(duplicates({first}, "b"), 0);
  EXPECT_EQ(duplicates({first}, "a", "ann"), 0);

  sim_.cutPower();
  ASSERT_TRUE(sim_.start());
  first.mutable_properties()->SwapElements(0, 1);
  first.set_born_time_ms(sim_.nowMs());
  EXPECT_EQ(duplicates({first}), 1);
  EXPECT_EQ(duplicates(others), 5);
  EXPECT_THAT(sim_.storedIds(), SizeIs(8));
}

TEST_F(UndecidedTest, ListingsHaveEachRowOnceWhileChecksCommitsAndRetentionGoOn) {
  v1::Message timer = message("timer");
  timer.set_delay_ms(Milliseconds(100 * 24h).count());
  std::vector<std::string> handles;
  const v1::SendResponse timers = sim_.send(std::vector<v1::Message>(500, timer));
  for (const v1::Receipt& receipt : timers.receipts()) handles.push_back(receipt.recall_handle());
  const v1::SendResponse halves = open(500);
  std::vector<std::string> ids;
  for (const v1::Receipt& receipt : halves.receipts()) ids.push_back(receipt.transaction_id());

  const QuietProducer sender(sim_, "sender");
  int decided = 0;
  const auto churn = [&] {
    sim_.decide(halves.receipts(decided++), v1::DECISION_COMMIT);
    passDays(4);
  };
  std::vector<std::string> rows;
  for (const v1::HeldMessage& held : listed(churn)) rows.push_back(held.transaction_id());
  EXPECT_EQ(rows, ids);
  rows.clear();
  for (const v1::HeldMessage& held : listed(churn, &Broker::listTimers)) {
    rows.push_back(held.recall_handle());
  }
  EXPECT_EQ(rows, handles);
}

}  // namespace
}  // namespace gantry::testing
