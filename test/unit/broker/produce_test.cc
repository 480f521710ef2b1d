#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

/// A producer of the group "payments" on a Checks stream.
class Producer {
 public:
  Producer(SimulatedBroker& sim, const std::string& name, const std::string& group = "payments")
      : stream_(sim.broker().checks(inbox_)) {
    v1::ChecksRequest request;
    request.mutable_register_()->set_producer_group(group);
    request.mutable_register_()->set_producer(name);
    stream_->read(request);
  }

  /// What it has been asked since the last call.
  std::vector<v1::Check> take() { return std::exchange(inbox_->checks, {}); }
  void stopReading() { inbox_->stalled = true; }
  [[nodiscard]] bool closed() const { return inbox_->closed; }

 private:
  struct Inbox : StreamWriter<v1::ChecksResponse> {
    void write(v1::ChecksResponse response) override {
      if (response.has_check()) checks.push_back(response.check());
    }
    [[nodiscard]] bool backlogged() const override { return stalled; }
    void close() override { closed = true; }

    std::vector<v1::Check> checks;
    bool stalled = false;
    bool closed = false;
  };

  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::unique_ptr<StreamHandler<v1::ChecksRequest>> stream_;
};

class ProduceTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(sim_.start());
    sim_.createTopic(1);
  }

  v1::Receipt sendHalf(const v1::Message& half = message("half"), Milliseconds firstCheck = 0ms) {
    v1::SendRequest request = sendRequest({half});
    request.mutable_transaction()->set_producer_group("payments");
    request.mutable_transaction()->set_producer("sender");
    request.mutable_transaction()->set_first_check_ms(firstCheck.count());
    return sim_.call(&Broker::send, request).receipts().at(0);
  }
  void answer(const v1::Check& check, v1::Decision decision) {
    v1::EndTransactionRequest request;
    request.set_transaction_id(check.transaction_id());
    request.set_check_number(check.number());
    request.set_decision(decision);
    EXPECT_EQ(sim_.call(&Broker::endTransaction, request).error().message(), "");
  }
  std::vector<v1::HeldMessage> transactions() {
    std::vector<v1::HeldMessage> all;
    v1::ListHeldRequest request;
    do {
      const v1::ListHeldResponse page = sim_.call(&Broker::listTransactions, request);
      all.insert(all.end(), page.messages().begin(), page.messages().end());
      request.set_page_token(page.next_page_token());
    } while (!request.page_token().empty());
    return all;
  }
  void rebuild() {
    sim_.cutPower();
    sim_.deleteViews();
    ASSERT_TRUE(sim_.start());
  }
  void passDays(int days) {
    for (int day = 0; day < days; ++day) sim_.advance(24h);
  }

  SimulatedBroker sim_;
};

TEST_F(ProduceTest, BatchesOfOneSizeFillTheQueuesEvenly) {
  sim_.createTopic(2, "even");
  v1::SendRequest request = sendRequest(std::vector<v1::Message>(70, message("m")));
  request.set_topic("even");
  for (int i = 0; i < 3; ++i) sim_.call(&Broker::send, request);
  v1::GetOffsetsRequest ends;
  ends.set_topic("even");
  EXPECT_THAT(sim_.call(&Broker::getOffsets, ends).offsets(), ElementsAre(105, 105));
}

TEST_F(ProduceTest, DecisionsInOneCallSucceedOrFailEachByItself) {
  const v1::Receipt half = sendHalf();
  v1::EndTransactionsRequest request;
  const auto add = [&](const std::string& id, v1::Decision decision) {
    v1::EndTransactionRequest& added = *request.add_decisions();
    added.set_transaction_id(id);
    added.set_decision(decision);
  };
  add("unknown", v1::DECISION_COMMIT);
  add(half.transaction_id(), v1::DECISION_COMMIT);
  add(half.transaction_id(), v1::DECISION_ROLLBACK);
  const v1::EndTransactionsResponse response = sim_.call(&Broker::endTransactions, request);
  std::vector<v1::Code> codes;
  for (const v1::Done& result : response.results()) codes.push_back(result.error().code());
  EXPECT_THAT(codes, ElementsAre(v1::CODE_NOT_FOUND, v1::CODE_UNSPECIFIED, v1::CODE_CONFLICT));
  EXPECT_THAT(sim_.storedIds(), ElementsAre("half"));

  while (request.decisions_size() <= 256) add("unknown", v1::DECISION_COMMIT);
  EXPECT_EQ(sim_.call(&Broker::endTransactions, request).error().code(), v1::CODE_INVALID_ARGUMENT);
}

TEST_F(ProduceTest, ChecksComeAfterSixSecondsAndThenEveryThirtyUntilADecision) {
  Producer sender(sim_, "sender");
  const v1::Receipt half = sendHalf();
  sim_.advance(5999ms);
  EXPECT_THAT(sender.take(), IsEmpty());
  sim_.advance(1ms);
  const v1::Check first = sender.take().at(0);
  EXPECT_EQ(first.transaction_id(), half.transaction_id());
  EXPECT_EQ(first.topic(), "t");
  EXPECT_EQ(first.number(), 1);
  EXPECT_EQ(first.message().message().body(), "body of half");
  answer(first, v1::DECISION_UNKNOWN);

  sim_.advance(29'999ms);
  EXPECT_THAT(sender.take(), IsEmpty());
  sim_.advance(1ms);
  const v1::Check second = sender.take().at(0);
  EXPECT_EQ(second.number(), 2);
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
  answer(second, v1::DECISION_COMMIT);
  sim_.advance(1h);
  EXPECT_THAT(sender.take(), IsEmpty());
  EXPECT_THAT(sim_.storedIds(), ElementsAre("half"));
}

TEST_F(ProduceTest, ASendMayChooseItsFirstCheck) {
  Producer sender(sim_, "sender");
  sendHalf(message("half"), 1min);
  sim_.advance(59s);
  EXPECT_THAT(sender.take(), IsEmpty());
  sim_.advance(1s);
  EXPECT_THAT(sender.take(), SizeIs(1));
}

TEST_F(ProduceTest, OnlyAnAnswerOfUnknownUsesUpACheckAndOnlyOnce) {
  sendHalf();
  for (int i = 0; i < 20; ++i) sim_.advance(30s);  // Nobody is there to ask.
  Producer sender(sim_, "sender");
  for (int i = 0; i < 40; ++i) {
    sim_.advance(30s);
    const v1::Check check = sender.take().at(0);
    ASSERT_EQ(check.number(), 1);
    if (i % 2 == 0) answer(check, v1::DECISION_IN_PROGRESS);
  }
  sim_.advance(24h);
  const std::vector<v1::Check> afterAStall = sender.take();
  ASSERT_THAT(afterAStall, SizeIs(1));
  answer(afterAStall[0], v1::DECISION_UNKNOWN);
  answer(afterAStall[0], v1::DECISION_UNKNOWN);
  EXPECT_EQ(transactions().at(0).checks(), 1);
}

TEST_F(ProduceTest, TheSenderIsAskedWhileItIsConnectedAndThenTheRestOfItsGroupInTurn) {
  Producer one(sim_, "one");
  std::optional<Producer> sender(std::in_place, sim_, "sender");
  Producer other(sim_, "other");
  Producer stranger(sim_, "sender", "shipping");
  sendHalf(message("a"));
  sendHalf(message("b"));
  sim_.advance(6s);
  EXPECT_THAT(sender->take(), SizeIs(2));
  sender->stopReading();
  sim_.advance(30s);
  EXPECT_THAT(sender->take(), IsEmpty());
  sender.reset();
  sim_.advance(30s);
  EXPECT_THAT(one.take(), SizeIs(1));
  EXPECT_THAT(other.take(), SizeIs(1));
  EXPECT_THAT(stranger.take(), IsEmpty());
}

TEST_F(ProduceTest, AProducerThatReadsNoChecksIsPassedOver) {
  Producer stalled(sim_, "stalled");
  Producer live(sim_, "live");
  stalled.stopReading();
  sendHalf(message("a"));
  sendHalf(message("b"));
  sim_.advance(6s);
  EXPECT_THAT(live.take(), SizeIs(2));
}

TEST_F(ProduceTest, ASilentSenderIsDroppedAndAnotherIsAsked) {
  Producer sender(sim_, "sender");
  sendHalf();
  sim_.advanceSteady(10s);
  EXPECT_TRUE(sender.closed());
  Producer other(sim_, "other");
  sim_.advance(6s);
  EXPECT_THAT(sender.take(), IsEmpty());
  EXPECT_THAT(other.take(), SizeIs(1));
}

TEST_F(ProduceTest, FifteenUnknownsAbandonATransactionAcrossRebuildsAndRetention) {
  const v1::Receipt half = sendHalf();
  for (std::uint32_t number = 1; number <= 15; ++number) {
    if (number == 5) passDays(5);
    if (number % 5 == 0) rebuild();
    Producer sender(sim_, "sender");
    sim_.advance(30s);
    const v1::Check check = sender.take().at(0);
    ASSERT_EQ(check.number(), number);
    answer(check, v1::DECISION_UNKNOWN);
  }
  EXPECT_FALSE(transactions().at(0).abandoned());
  sim_.advance(30s);
  rebuild();
  EXPECT_TRUE(transactions().at(0).abandoned());
  passDays(10);
  rebuild();
  EXPECT_TRUE(transactions().at(0).abandoned());
  EXPECT_THAT(sim_.storedIds(), IsEmpty());
  EXPECT_EQ(sim_.decide(half, v1::DECISION_COMMIT), v1::CODE_UNSPECIFIED);
  EXPECT_THAT(transactions(), IsEmpty());
  EXPECT_THAT(sim_.storedIds(), ElementsAre("half"));
}

TEST_F(ProduceTest, ARollbackFreesItsDedupKeyForAllOfAWindowLongerThanRetention) {
  v1::PutTopicRequest longer;
  longer.set_name("t");
  longer.set_mode(v1::PUT_MODE_UPDATE);
  longer.mutable_settings()->set_dedup_window_ms(Milliseconds(30 * 24h).count());
  ASSERT_FALSE(sim_.call(&Broker::putTopic, longer).has_error());
  const auto keyed = [](const std::string& key) {
    v1::Message made = message(key);
    made.set_dedup_key(key);
    made.set_delay_ms(1000);
    return made;
  };
  sim_.decide(sendHalf(keyed("rolled back")), v1::DECISION_ROLLBACK);
  const v1::Receipt recalled = sendHalf(keyed("recalled first"));
  ASSERT_TRUE(sim_.recall(recalled).recalled());
  sim_.decide(recalled, v1::DECISION_ROLLBACK);
  sim_.decide(sendHalf(keyed("committed")), v1::DECISION_COMMIT);
  passDays(10);
  rebuild();
  EXPECT_FALSE(sendHalf(keyed("rolled back")).duplicate());
  EXPECT_FALSE(sendHalf(keyed("recalled first")).duplicate());
  EXPECT_TRUE(sendHalf(keyed("committed")).duplicate());
}

TEST_F(ProduceTest, ARecalledMessageIsNotCalledDeliveredWhileRetentionForgetsIt) {
  v1::Message delayed = message("a");
  delayed.set_delay_ms(1000);
  const v1::Receipt receipt = sim_.send({delayed}).receipts().at(0);
  ASSERT_TRUE(sim_.recall(receipt).recalled());
  v1::RecallRequest request;
  request.set_topic("t");
  request.set_recall_handle(receipt.recall_handle());
  sim_.skip(73h);
  while (sim_.step()) {
    sim_.broker().recall(request, [](const v1::RecallResponse& response) {
      EXPECT_TRUE(response.recalled() || response.has_error());
    });
  }
  EXPECT_EQ(sim_.recall(receipt).error().code(), v1::CODE_NOT_FOUND);
}

TEST_F(ProduceTest, TimersThatFallDueTogetherWaitForASlowDisk) {
  v1::Message large = message("large");
  large.set_body(std::string(4 << 20, 'x'));
  large.set_delay_ms(1000);
  for (int i = 0; i < 12; ++i) sim_.send({large});
  sim_.skip(1s);
  for (int i = 0; i < 100; ++i) sim_.broker().poll();
  v1::NameRequest name;
  name.set_name("t");
  const v1::Topic stalled = sim_.call(&Broker::describeTopic, name).topic();
  EXPECT_GT(stalled.messages(), 0);
  EXPECT_GT(stalled.timers(), 0);
  EXPECT_EQ(sim_.call(&Broker::describeTopic, name).topic().messages(), 12);
}

TEST_F(ProduceTest, ARefusedSendCreatesNoTopic) {
  v1::SendRequest request = sendRequest({message("good"), message("bad")});
  request.set_topic("new");
  request.mutable_messages(1)->set_tag("a||b");
  const v1::SendResponse response = sim_.call(&Broker::send, request);
  EXPECT_EQ(response.error().code(), v1::CODE_INVALID_ARGUMENT);
  EXPECT_EQ(response.refused_index(), 1);
  EXPECT_THAT(sim_.call(&Broker::listTopics, {}).topics(), SizeIs(1));
}

TEST_F(ProduceTest, FieldsThatTheBrokerDoesNotKnowCannotCarryBytesPastTheLimits) {
  const auto pad = [](google::protobuf::Message& padded) {
    padded.GetReflection()->MutableUnknownFields(&padded)->AddLengthDelimited(
        99, std::string(1 << 20, 'x'));
  };
  v1::SendRequest request = sendRequest({message("a")});
  pad(*request.mutable_messages(0));
  EXPECT_EQ(sim_.call(&Broker::send, request).error().code(), v1::CODE_MESSAGE_TOO_LARGE);

  request = sendRequest({message("b")});
  request.mutable_sequence()->set_producer_id(1);
  pad(*request.mutable_sequence());
  EXPECT_FALSE(sim_.call(&Broker::send, request).has_error());
  v1::Membership member = membership("g");
  pad(*member.mutable_filter());
  EXPECT_THAT(idsOf(sim_.receive(member, 1s)), ElementsAre("b"));

  const auto segments = sim_.files.list("/data/commitlog");
  ASSERT_TRUE(segments);
  for (const std::string& segment : *segments) {
    const auto file =
        sim_.files.open("/data/commitlog/" + segment, store::FileSystem::OpenMode::kExisting);
    ASSERT_TRUE(file);
    std::string bytes(64 << 10, '\0');
    ASSERT_TRUE((*file)->readAt(0, bytes));
    EXPECT_EQ(bytes.find(std::string(100, 'x')), std::string::npos);
  }
}

}  // namespace
}  // namespace gantry::testing
