// Each use of a stored message works while the kernel caches nothing, and reads in the background.

#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::SizeIs;

class ColdReadTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(sim_.start());
    sim_.createTopic(1);
    v1::GroupSettings settings;
    settings.set_max_retries(1);
    sim_.createGroup("g", settings);
    sim_.files.cacheNothing();
  }
  void TearDown() override {
    EXPECT_GT(sim_.backgroundColdReads, 0);
    EXPECT_EQ(sim_.files.coldReads(), sim_.backgroundColdReads) << "the state thread has waited";
  }

  v1::Receipt sendDelayed(const std::string& id) {
    v1::Message delayed = message(id);
    delayed.set_delay_ms(1000);
    return sim_.send({delayed}).receipts(0);
  }
  std::vector<Got> receive() { return sim_.receive(membership("g"), 1min); }

  SimulatedBroker sim_;
};

TEST_F(ColdReadTest, FailedMessagesAreRetriedAndBecomeDeadLetters) {
  sim_.send({message("a"), message("b")});
  for (int attempt = 1; attempt <= 2; ++attempt) {
    const std::vector<Got> got = receive();
    ASSERT_THAT(idsOf(got), ElementsAre("a", "b"));
    for (const Got& each : got) {
      EXPECT_EQ(sim_.settle("g", each, v1::OUTCOME_FAIL), v1::CODE_UNSPECIFIED);
    }
    sim_.advance(1min);
  }
  EXPECT_THAT(sim_.storedIds("%DLQ%g"), ElementsAre("a", "b"));
}

TEST_F(ColdReadTest, AMessageWhoseLeasesRunOutBecomesADeadLetter) {
  sim_.send({message("a"), message("b")});
  for (int attempt = 1; attempt <= 2; ++attempt) {
    ASSERT_THAT(receive(), SizeIs(2));
    sim_.advance(2min);
  }
  EXPECT_THAT(sim_.storedIds("%DLQ%g"), ElementsAre("a", "b"));
}

TEST_F(ColdReadTest, AMessageThatKillsItsConsumersBecomesADeadLetter) {
  sim_.send({message("a")});
  for (int attempt = 1; attempt <= 2; ++attempt) {
    SimulatedBroker::Stream stream(sim_, membership("g"), 1);
    ASSERT_THAT(stream.take(), SizeIs(1));
  }
  sim_.settle();
  const std::vector<v1::StoredMessage> letters = sim_.stored("%DLQ%g");
  ASSERT_THAT(letters, SizeIs(1));
  EXPECT_THAT(letters[0].origin().last_error(), ::testing::HasSubstr("consumer was lost"));
}

TEST_F(ColdReadTest, AMessageIsSkipped) {
  sim_.send({message("a")});
  ASSERT_THAT(receive(), SizeIs(1));
  v1::SkipMessageRequest request;
  request.set_group("g");
  request.set_topic("t");
  request.set_message_id("a");
  EXPECT_EQ(sim_.call(&Broker::skipMessage, request).error().message(), "");
  EXPECT_THAT(sim_.storedIds("%DLQ%g"), ElementsAre("a"));
}

TEST_F(ColdReadTest, TimersAreListedRecalledAndFired) {
  const v1::Receipt recalled = sendDelayed("recalled");
  sendDelayed("fired");
  EXPECT_THAT(sim_.call(&Broker::listTimers, {}).messages(), SizeIs(2));
  EXPECT_EQ(sim_.recall(recalled).message_id(), "recalled");
  sim_.advance(2s);
  EXPECT_THAT(sim_.storedIds(), ElementsAre("fired"));
}

TEST_F(ColdReadTest, TransactionsAreDecidedInTheirOrder) {
  v1::SendRequest send = sendRequest({message("a"), message("b"), message("c"), message("d")});
  send.mutable_transaction()->set_producer_group("producers");
  const v1::SendResponse halves = sim_.call(&Broker::send, send);
  EXPECT_EQ(sim_.decide(halves.receipts(3), v1::DECISION_COMMIT), v1::CODE_UNSPECIFIED);
  v1::EndTransactionsRequest request;
  for (const int index : {2, 1, 0}) {
    v1::EndTransactionRequest& decision = *request.add_decisions();
    decision.set_transaction_id(halves.receipts(index).transaction_id());
    decision.set_decision(index == 1 ? v1::DECISION_ROLLBACK : v1::DECISION_COMMIT);
  }
  EXPECT_THAT(sim_.call(&Broker::endTransactions, request).results(), SizeIs(3));
  EXPECT_THAT(sim_.storedIds(), ElementsAre("d", "c", "a"));
}

TEST_F(ColdReadTest, AQueueIsReadByOffset) {
  sim_.send({message("a"), message("b")});
  v1::ReadRequest request;
  request.set_topic("t");
  request.add_from();
  v1::ReadResponse response;
  sim_.broker().read(
      request, [] { return false; }, [&](v1::ReadResponse given) { response = std::move(given); });
  sim_.settle();
  v1::StoredBatch batch;
  ASSERT_TRUE(batch.ParseFromString(response.batch()));
  EXPECT_THAT(batch.messages(), SizeIs(2));
}

TEST_F(ColdReadTest, ARepeatedSendGetsItsFirstReceiptsBeforeALaterSendIsAnswered) {
  v1::SendRequest first = sendRequest({message("a")});
  first.mutable_sequence()->set_producer_id(7);
  ASSERT_THAT(sim_.call(&Broker::send, first).receipts(), SizeIs(1));
  v1::SendRequest second = first;
  second.mutable_sequence()->set_number(1);
  std::vector<std::uint64_t> offsets;
  for (const v1::SendRequest& request : {first, second, first}) {
    sim_.broker().send(request, [&](const v1::SendResponse& response) {
      offsets.push_back(response.receipts().at(0).offset());
    });
  }
  sim_.settle();
  EXPECT_THAT(offsets, ElementsAre(0, 1, 0));
}

}  // namespace
}  // namespace gantry::testing
