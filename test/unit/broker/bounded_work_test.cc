// Work that grows with the number of queues or timers yields, and what clients make the broker
// remember has a bound.

#include <set>

#include "server/broker/journal/journal.h"
#include "server/broker/state/checkpoint.h"
#include "server/store/shortage.h"
#include "test/unit/broker/operator_log.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;

/// Each queue of topic "t" has a message from before `startMs_`, and the last has one from after.
class LongSeekTest : public ::testing::Test {
 protected:
  static constexpr std::uint32_t kQueues = 1000;

  void SetUp() override {
    ASSERT_TRUE(sim_.start());
    sim_.createTopic(kQueues);
    std::vector<v1::Message> old(kQueues, message("old"));
    for (std::uint32_t queue = 0; queue < kQueues; ++queue) old[queue].set_queue(queue);
    sim_.send(old);
    sim_.advance(1s);
    startMs_ = sim_.nowMs();
    sendTo(kQueues - 1, "new");
    *request_.mutable_membership() = membership("g");
    request_.mutable_membership()->mutable_start()->set_time_ms(startMs_);
  }

  void sendTo(std::uint32_t queue, const std::string& id) {
    v1::Message made = message(id);
    made.set_queue(queue);
    sim_.broker().send(sendRequest({made}), [](const v1::SendResponse&) {}, {});
  }
  void receive(std::optional<v1::ReceiveResponse>& response) {
    sim_.broker().receive(
        request_, [] { return false; },
        [&](v1::ReceiveResponse given) { response = std::move(given); });
  }
  bool subscribed() { return sim_.broker().hasConsumed("g", "t"); }

  SimulatedBroker sim_;
  std::int64_t startMs_ = 0;
  v1::ReceiveRequest request_;
};

TEST_F(LongSeekTest, AReceiverMissesNothingThatIsSentWhileItsStartIsSought) {
  std::optional<v1::ReceiveResponse> first;
  std::optional<v1::ReceiveResponse> second;
  receive(first);
  receive(second);
  sim_.broker().poll();
  EXPECT_FALSE(subscribed());
  sendTo(0, "meanwhile");
  sim_.settle();
  sim_.advanceSteady(1s);  // A call that finds nothing ends by the clock.
  ASSERT_TRUE(first && second);
  EXPECT_EQ(first->error().message() + second->error().message(), "");
  EXPECT_EQ(sim_.subscription("g").lag(), 2);
}

TEST_F(LongSeekTest, AStreamJoinsOnceItsStartIsFound) {
  SimulatedBroker::Stream stream(sim_, request_.membership(), 10);
  EXPECT_THAT(idsOf(stream.take()), ElementsAre("new"));
}

TEST_F(LongSeekTest, AStreamThatBreaksMeanwhileStillFixesItsGroupsStart) {
  struct DeafPeer : StreamWriter<v1::SubscribeResponse> {
    void write(v1::SubscribeResponse) override {}
    [[nodiscard]] bool backlogged() const override { return false; }
    void close() override {}
  };
  v1::SubscribeRequest join;
  *join.mutable_join()->mutable_membership() = request_.membership();
  sim_.broker().subscribe(std::make_shared<DeafPeer>())->read(join);
  EXPECT_FALSE(subscribed());
  sim_.settle();
  EXPECT_EQ(sim_.subscription("g").lag(), 1);
}

TEST_F(LongSeekTest, AMasterThatDrainsRefusesThoseWhoWait) {
  std::optional<v1::ReceiveResponse> response;
  receive(response);
  sim_.broker().replica().setMode(broker::ServingMode::kDrainingMaster, "draining");
  sim_.settle();
  EXPECT_EQ(response.value().error().code(), v1::CODE_UNAVAILABLE);
  EXPECT_FALSE(subscribed());
}

TEST_F(LongSeekTest, OffsetsByTimeAreFoundInSlices) {
  sim_.settle();
  v1::GetOffsetsRequest request;
  request.set_topic("t");
  request.mutable_position()->set_time_ms(startMs_);
  std::optional<v1::GetOffsetsResponse> response;
  sim_.broker().getOffsets(request,
                           [&](v1::GetOffsetsResponse given) { response = std::move(given); });
  sim_.broker().poll();
  EXPECT_FALSE(response);
  sim_.settle();
  EXPECT_THAT(response.value().offsets(), ::testing::AllOf(SizeIs(kQueues), Each(1)));
}

TEST_F(LongSeekTest, ProgressWithoutGapsIsEncodedAsProtobufWould) {
  std::optional<v1::ReceiveResponse> response;
  receive(response);
  sim_.settle();
  const broker::State& state = sim_.broker().journal().state();
  const record::Change whole = state.segmentStart();
  ASSERT_EQ(whole.snapshot().progress_size(), kQueues);
  EXPECT_EQ(whole.snapshot().progress(500).lane(), 500);
  record::Change rest;
  EXPECT_EQ(state.encodeSegmentStart(rest), whole.SerializeAsString());
}

class BoundedWorkTest : public ::testing::Test {
 protected:
  void start() {
    ASSERT_TRUE(sim_.start());
    sim_.createTopic(1);
  }

  /// Returns the text of the refusal, or nothing. A call that waits has none.
  std::string receiveAs(const std::string& member, Milliseconds wait = 0ms) {
    v1::ReceiveRequest request;
    *request.mutable_membership() = membership("g", member);
    request.set_wait_ms(wait.count());
    const auto refusal = std::make_shared<std::string>();
    sim_.broker().receive(
        request, [] { return false; },
        [refusal](const v1::ReceiveResponse& response) { *refusal = response.error().message(); });
    sim_.settle();
    return *refusal;
  }

  void sendHalf(const std::string& group) {
    v1::SendRequest request = sendRequest({message(group)});
    request.mutable_transaction()->set_producer_group(group);
    ASSERT_FALSE(sim_.call(&Broker::send, request).has_error());
  }
  broker::Enlistment enlist(const std::string& group) {
    return sim_.broker().enlist({.group = group,
                                 .producer = "p",
                                 .ready = [] { return true; },
                                 .ask = [this, group](const v1::Check&) { asked_.insert(group); }});
  }

  /// Gives a stopped broker's topic this many ranges of handled letters, far beyond its end.
  void forgeHandledRanges(std::uint32_t topic, std::uint64_t count) {
    record::Checkpoint checkpoint;
    ASSERT_TRUE(checkpoint.ParseFromString(*broker::getCheckpoint(sim_.views)));
    for (std::uint64_t i = 0; i < count; ++i) {
      record::Checkpoint::HandledLetters& range = *checkpoint.add_handled_letters();
      range.set_topic(topic);
      range.set_offset(1000 + 2 * i);
      range.set_count(1);
    }
    store::ViewStore views(sim_.views);
    broker::putCheckpoint(views, checkpoint.SerializeAsString());
    ASSERT_TRUE(views.freeze()());
  }

  OperatorLog log_;
  SimulatedBroker sim_;
  std::set<std::string> asked_;
};

TEST_F(BoundedWorkTest, TimersThatFallDueTogetherFireASliceAtATime) {
  start();
  v1::Message delayed = message("d");
  delayed.set_delay_ms(1000);
  sim_.send(std::vector(1000, delayed));
  sim_.skip(2s);
  const broker::Holds& holds = sim_.broker().journal().state().holds();
  sim_.broker().poll();
  EXPECT_EQ(holds.total(record::Hold::TIMER), 1000 - 256);
  sim_.settle();
  EXPECT_EQ(holds.total(record::Hold::TIMER), 0);
}

TEST_F(BoundedWorkTest, MembersAndTheirCallsShareOneLimitOfMemory) {
  sim_.options.maxMemberBytes = 3000;
  start();
  std::optional<SimulatedBroker::Stream> stream(std::in_place, sim_, membership("g", "s"), 1);
  EXPECT_EQ(receiveAs("a") + receiveAs("b"), "");
  EXPECT_THAT(receiveAs("c"), HasSubstr("members of all groups"));
  EXPECT_EQ(SimulatedBroker::Stream(sim_, membership("g", "c"), 1).error(),
            v1::CODE_RESOURCE_EXHAUSTED);
  EXPECT_EQ(receiveAs("a", 1s), "") << "a member always gets one call";
  EXPECT_THAT(receiveAs("a", 1s), HasSubstr("members of all groups"));

  stream.reset();
  sim_.advanceSteady(1s);
  EXPECT_EQ(receiveAs("c"), "");
}

TEST_F(BoundedWorkTest, ProducersThatAnswerChecksHaveALimitOfMemory) {
  sim_.options.maxProducerGroupBytes = 8192;
  start();
  broker::Enlistment first = enlist("a");
  const broker::Enlistment second = enlist("b");
  EXPECT_TRUE(first && second);
  EXPECT_FALSE(enlist("c"));
  EXPECT_THAT(OperatorLog::warnings(), HasSubstr("New producers are not asked"));
  first.reset();
  EXPECT_TRUE(enlist("c"));
}

TEST_F(BoundedWorkTest, TransactionsThatFindNoRoomInTheirGroupAreCheckedLater) {
  sim_.options.maxProducerGroupBytes = 16384;
  start();
  for (const char* group : {"dead1", "dead2", "dead3", "late", "live"}) sendHalf(group);
  const broker::Enlistment live = enlist("live");
  sim_.advance(7s);
  EXPECT_THAT(asked_, ElementsAre("live"));
  EXPECT_THAT(OperatorLog::warnings(), HasSubstr("Some checks come late"));

  const broker::Enlistment late = enlist("late");
  sim_.advanceSteady(30s);
  EXPECT_THAT(asked_, ElementsAre("late", "live"));
}

TEST_F(BoundedWorkTest, AtTheLimitOfRangesDeadLettersAreHandledOnlyFromTheOldestOn) {
  start();
  v1::GroupSettings settings;
  settings.set_max_retries(0);
  sim_.createGroup("g", settings);
  sim_.send(std::vector(8, message("m")));
  for (const Got& got : sim_.receive(membership("g"), 1min)) {
    sim_.settle("g", got, v1::OUTCOME_FAIL);
  }
  const auto state = [&]() -> const broker::State& { return sim_.broker().journal().state(); };
  const std::uint32_t letters = state().topic("%DLQ%g")->def.id();
  ASSERT_TRUE(sim_.stop());
  forgeHandledRanges(letters, broker::State::kMaxHandledRanges);
  ASSERT_TRUE(sim_.start());

  v1::DismissRequest dismissal;
  dismissal.set_group("g");
  dismissal.add_messages()->set_offset(3);
  EXPECT_THAT(sim_.call(&Broker::dismiss, dismissal).error().message(),
              HasSubstr("limit of 262144"));
  v1::ResendRequest resend;
  resend.set_group("g");
  resend.set_topic("%DLQ%g");
  *resend.mutable_messages() = dismissal.messages();
  EXPECT_THAT(sim_.call(&Broker::resend, resend).error().message(), HasSubstr("limit of 262144"));
  v1::Membership reader = membership("reader");
  reader.set_topic("%DLQ%g");
  v1::SettleRequest ack;
  ack.set_group("reader");
  ack.set_topic("%DLQ%g");
  ack.add_entries()->set_receipt(sim_.receive(reader, 1min).at(6).receipt);
  ASSERT_FALSE(sim_.call(&Broker::settle, ack).results().at(0).has_error());
  EXPECT_EQ(state().counts().handledRanges, broker::State::kMaxHandledRanges);

  dismissal.clear_messages();
  for (std::uint64_t offset = 0; offset < 3; ++offset) dismissal.add_messages()->set_offset(offset);
  EXPECT_EQ(sim_.call(&Broker::dismiss, dismissal).handled(), 3);
  EXPECT_EQ(sim_.call(&Broker::resend, resend).handled(), 1);
  v1::NameRequest topic;
  topic.set_name("%DLQ%g");
  ASSERT_FALSE(sim_.call(&Broker::deleteTopic, topic).has_error());
  EXPECT_EQ(state().counts().handledRanges, 0);
}

TEST_F(BoundedWorkTest, AReplayOnAFullDiskStopsAtItsLimitOfMemoryAndLosesNothing) {
  start();
  for (int i = 0; i < 200; ++i) sim_.send({message(std::to_string(i))});
  sim_.kill();
  sim_.options.checkpointBytes = 1000;
  sim_.options.maxUnsavedReplayBytes = 2000;
  sim_.files.leaveRoom(0);
  const Status refused = sim_.start();
  ASSERT_FALSE(refused);
  EXPECT_THAT(refused.error().message(), HasSubstr("no room for the views"));
  EXPECT_TRUE(store::tellsOfNoSpace(refused.error().message())) << "so the start is repeated";

  sim_.kill();
  sim_.files.leaveRoom(1 << 30);
  ASSERT_TRUE(sim_.start());
  EXPECT_THAT(sim_.storedIds(), SizeIs(200));
}

}  // namespace
}  // namespace gantry::testing
