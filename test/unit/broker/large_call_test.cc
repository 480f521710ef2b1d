// Calls that ask for much work leave the broker's thread to others meanwhile.

#include <set>

#include "server/broker/admin/call_queue.h"
#include "server/broker/journal/journal.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

class LargeCallTest : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(sim_.start()); }

  /// Makes the call, and expects that it is answered only after the broker has had further turns.
  template <typename Request, typename Response>
  Response callInSlices(void (Broker::*method)(const Request&, Reply<Response>),
                        const Request& request) {
    std::optional<Response> response;
    (sim_.broker().*method)(request, [&](Response given) { response = std::move(given); });
    EXPECT_FALSE(response);
    sim_.settle();
    EXPECT_EQ(response.value().error().message(), "");
    return *response;
  }

  /// Group "g" has yet to consume one message in each queue of topic "t".
  void spreadMessages(std::uint32_t queues) {
    sim_.createTopic(queues);
    sim_.createGroup("g", {});
    v1::ResetGroupRequest subscribe;
    subscribe.set_group("g");
    subscribe.set_topic("t");
    subscribe.mutable_position()->set_first(true);
    ASSERT_EQ(sim_.call(&Broker::resetGroup, subscribe).error().message(), "");
    std::vector<v1::Message> messages;
    for (std::uint32_t queue = 0; queue < queues; ++queue) {
      messages.push_back(message(std::to_string(queue)));
      messages.back().set_queue(queue);
    }
    sim_.send(messages);
  }

  std::vector<v1::Receipt> sendLargeHalves(int count) {
    std::vector<v1::Receipt> halves;
    for (int i = 0; i < count; ++i) {
      v1::SendRequest request = sendRequest({message(std::to_string(i))});
      request.mutable_messages(0)->set_body(std::string(1 << 20, 'x'));
      request.mutable_transaction()->set_producer_group("group" + std::to_string(i));
      halves.push_back(sim_.call(&Broker::send, request).receipts().at(0));
    }
    return halves;
  }

  std::uint64_t uncommittedBytes() {
    const broker::Journal& journal = sim_.broker().journal();
    return journal.log().end() - journal.committed();
  }

  SimulatedBroker sim_;
};

TEST_F(LargeCallTest, AGroupWithManyQueuesIsDescribedInSlices) {
  spreadMessages(1000);
  v1::NameRequest request;
  request.set_name("g");
  const v1::Group group = callInSlices(&Broker::describeGroup, request).group();
  ASSERT_EQ(group.subscriptions_size(), 1);
  EXPECT_EQ(group.subscriptions(0).lag(), 1000);
  EXPECT_EQ(group.subscriptions(0).queues_size(), 1000);
  EXPECT_EQ(group.subscriptions(0).oldest_time_ms(), sim_.nowMs());
}

TEST_F(LargeCallTest, AResetToATimeSeeksInManyQueuesInSlices) {
  spreadMessages(1000);
  sim_.advance(Milliseconds(1000));
  v1::ResetGroupRequest request;
  request.set_group("g");
  request.set_topic("t");
  request.set_dry_run(true);
  request.mutable_position()->set_ago_ms(500);
  const v1::ResetGroupResponse response = callInSlices(&Broker::resetGroup, request);
  ASSERT_EQ(response.moves_size(), 1000);
  EXPECT_THAT(response.moves(),
              ::testing::Each(::testing::Property(&v1::ResetGroupResponse::Move::skipped, 1)));
}

TEST_F(LargeCallTest, ALongListComesInPagesOrWholeAndHasEachNameOnce) {
  constexpr int kGroups = 2500;
  const auto nameOf = [](int i) { return std::to_string(20'000 - i) + std::string(100, 'x'); };
  v1::PutGroupRequest create;
  create.mutable_settings()->mutable_retry_delays_ms()->Resize(64, 1'000'000'000);
  for (int i = 0; i < kGroups; ++i) {
    create.set_name(nameOf(i));
    sim_.broker().putGroup(
        create, [](const v1::GroupResponse& made) { ASSERT_EQ(made.error().message(), ""); });
  }
  sim_.settle();
  v1::ListRequest request;
  const v1::ListGroupsResponse whole = callInSlices(&Broker::listGroups, request);
  EXPECT_EQ(whole.groups_size(), kGroups);
  EXPECT_EQ(whole.next_page_token(), "");
  EXPECT_TRUE(std::ranges::is_sorted(whole.groups(), {}, &v1::Group::name));

  request.set_paged(true);
  v1::ListGroupsResponse first = sim_.call(&Broker::listGroups, request);
  ASSERT_NE(first.next_page_token(), "");
  v1::NameRequest listed;
  listed.set_name(nameOf(0));
  ASSERT_FALSE(sim_.call(&Broker::deleteGroup, listed).has_error());
  sim_.createGroup(nameOf(0), {});
  request.set_page_token(first.next_page_token());
  first.clear_next_page_token();
  first.MergeFrom(sim_.call(&Broker::listGroups, request));
  EXPECT_EQ(first.next_page_token(), "");
  std::set<std::string> names;
  for (const v1::Group& group : first.groups()) EXPECT_TRUE(names.insert(group.name()).second);
  EXPECT_EQ(names.size(), kGroups);

  request.set_page_token("x");
  EXPECT_EQ(sim_.call(&Broker::listGroups, request).error().code(), v1::CODE_INVALID_ARGUMENT);
}

TEST_F(LargeCallTest, ACrowdOfSearchesIsServedAFewAtATime) {
  sim_.createTopic(1);
  v1::QueryRequest request;
  request.set_topic("t");
  std::size_t answered = 0;
  std::size_t refused = 0;
  for (int i = 0; i < 20; ++i) {
    sim_.broker().query(
        request, [&](const v1::QueryResponse& page) { ++(page.has_error() ? refused : answered); });
  }
  // Those that have begun have found the topic.
  v1::NameRequest topic;
  topic.set_name("t");
  ASSERT_FALSE(sim_.call(&Broker::deleteTopic, topic).has_error());
  EXPECT_EQ(answered, broker::CallQueue::kServedAtOnce);
  EXPECT_EQ(answered + refused, 20);
  EXPECT_EQ(sim_.call(&Broker::query, request).error().code(), v1::CODE_TOPIC_NOT_FOUND);
}

TEST_F(LargeCallTest, CommitsOfLargeMessagesWaitForTheDiskAndKeepTheirOrder) {
  sim_.createTopic(1);
  const std::vector<v1::Receipt> halves = sendLargeHalves(16);
  v1::EndTransactionsRequest batch;
  int answers = 0;
  for (std::size_t i = 0; i < halves.size(); ++i) {
    v1::EndTransactionRequest one;
    one.set_transaction_id(halves[i].transaction_id());
    one.set_decision(v1::DECISION_COMMIT);
    if (i < 10) *batch.add_decisions() = one;
    if (i == 9) {
      sim_.broker().endTransactions(batch, [&](const v1::EndTransactionsResponse& response) {
        for (const v1::Done& done : response.results()) answers += done.has_error() ? 0 : 1;
      });
    } else if (i > 9) {
      sim_.broker().endTransaction(
          one, [&](const v1::Done& done) { answers += done.has_error() ? 0 : 1; });
    }
  }
  do {
    ASSERT_LT(uncommittedBytes(), 6 << 20);
  } while (sim_.step());
  EXPECT_EQ(answers, 16);
  const std::vector<std::string> ids = sim_.storedIds();
  ASSERT_EQ(ids.size(), 16);
  for (std::size_t i = 0; i < ids.size(); ++i) EXPECT_EQ(ids[i], std::to_string(i));
}

TEST_F(LargeCallTest, ManyProducerGroupsReadABoundedAmountForTheirChecksAtOnce) {
  constexpr int kGroups = 40;
  sim_.createTopic(1);
  sendLargeHalves(kGroups);
  int checks = 0;
  std::vector<broker::Enlistment> producers(kGroups);
  for (int i = 0; i < kGroups; ++i) {
    producers[i] = sim_.broker().enlist({.group = "group" + std::to_string(i),
                                         .producer = "p",
                                         .ready = [] { return true; },
                                         .ask = [&](const v1::Check&) { ++checks; }});
  }
  sim_.settle();
  sim_.skip(Milliseconds(7000));
  for (int turn = 0; turn < kGroups; ++turn) sim_.broker().poll();
  sim_.settle();
  EXPECT_EQ(checks, 32);
  sim_.advanceSteady(Milliseconds(250));
  EXPECT_EQ(checks, kGroups);
}

TEST_F(LargeCallTest, ASegmentsFirstRecordIsEncodedAsProtobufWould) {
  spreadMessages(3);
  ASSERT_EQ(sim_.receive(membership("g"), Milliseconds(1000)).size(), 3);
  v1::SendRequest sequenced = sendRequest({message("m")});
  sequenced.mutable_sequence()->set_producer_id(7);
  ASSERT_FALSE(sim_.call(&Broker::send, sequenced).has_error());

  const broker::State& state = sim_.broker().journal().state();
  record::Change whole = state.segmentStart();
  EXPECT_EQ(whole.snapshot().progress_size(), 3);
  EXPECT_EQ(whole.snapshot().producers_size(), 1);
  record::Change rest;
  rest.set_committed(5);
  whole.set_committed(5);
  EXPECT_EQ(state.encodeSegmentStart(rest), whole.SerializeAsString());
}

}  // namespace
}  // namespace gantry::testing
