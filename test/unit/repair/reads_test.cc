// What a running broker does when it meets damage.
#include "server/broker/journal/journal.h"
#include "test/unit/repair/history.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class DamagedReadTest : public ::testing::Test {
 protected:
  DamagedReadTest() {
    EXPECT_TRUE(sim.start());
    sim.createTopic(2);
  }

  /// A second call puts it right.
  void flipBodyOf(const std::string& id) {
    const auto [file, bytes] = *Image::of(sim).files.begin();
    sim.files.flipBit(kLogDirectory / file, bytes.find("ody of " + id) - 1);
  }
  static v1::Message inQueue(const std::string& id, std::uint32_t queue) {
    v1::Message made = message(id);
    made.set_queue(queue);
    return made;
  }
  static v1::Message delayed(const std::string& id, Milliseconds delay) {
    v1::Message made = message(id);
    made.set_delay_ms(delay.count());
    return made;
  }
  bool knowsOfDamage() { return sim.broker().journal().log().damage() != nullptr; }
  bool keepsFirstSegment() { return raw(sim.broker().journal().log().begin()) == 0; }

  SimulatedBroker sim;
};

TEST_F(DamagedReadTest, AReadByOffsetGetsAllBeforeItAndOtherQueuesAndThenTheError) {
  sim.send({inQueue("before", 0), inQueue("bad", 0), inQueue("after", 0), inQueue("other", 1)});
  flipBodyOf("bad");
  v1::ReadRequest request;
  request.set_topic("t");
  for (const std::uint32_t queue : {0, 1}) request.add_from()->set_queue(queue);
  const auto read = [&] {
    v1::ReadResponse response;
    sim.broker().read(
        request, [] { return false; }, [&](auto given) { response = std::move(given); });
    sim.settle();
    if (response.has_error()) return std::vector{response.error().message()};
    *request.mutable_from() = response.next();
    v1::StoredBatch batch;
    batch.ParseFromString(response.batch());
    std::vector<std::string> ids;
    for (const auto& stored : batch.messages()) ids.push_back(stored.message().id());
    return ids;
  };
  EXPECT_THAT(read(), ElementsAre("before", "other"));
  EXPECT_TRUE(knowsOfDamage());
  EXPECT_THAT(read(), ElementsAre(HasSubstr("is damaged at log offset")));
  request.mutable_from(0)->set_offset(2);
  EXPECT_THAT(read(), ElementsAre("after"));
}

TEST_F(DamagedReadTest, AQueryGetsAllBeforeItAndThenTheError) {
  sim.send({message("before"), message("bad"), message("after")});
  flipBodyOf("bad");
  v1::QueryRequest request;
  request.set_topic("t");
  const v1::QueryResponse page = sim.call(&Broker::query, request);
  ASSERT_EQ(page.messages_size(), 1);
  request.set_page_token(page.next_page_token());
  EXPECT_EQ(sim.call(&Broker::query, request).error().code(), v1::CODE_CORRUPTION);
  request.Clear();
  request.set_topic("t");
  request.set_id("after");
  EXPECT_EQ(sim.call(&Broker::query, request).messages_size(), 1);
}

TEST_F(DamagedReadTest, ATimerWaitsAndOthersFire) {
  sim.send({delayed("bad", 1s), delayed("good", 1s)});
  flipBodyOf("bad");
  sim.advance(2s);
  EXPECT_THAT(sim.storedIds(), ElementsAre("good"));
  EXPECT_TRUE(knowsOfDamage());
  flipBodyOf("bad");
  sim.advance(1min);
  EXPECT_THAT(sim.storedIds(), ElementsAre("good", "bad"));
}

TEST_F(DamagedReadTest, ACommitFailsAndItsTransactionStaysOpen) {
  v1::SendRequest request = sendRequest({message("bad")});
  request.mutable_transaction()->set_producer_group("p");
  const v1::Receipt half = sim.call(&Broker::send, request).receipts(0);
  flipBodyOf("bad");
  EXPECT_EQ(sim.decide(half, v1::DECISION_COMMIT), v1::CODE_CORRUPTION);
  for (int minute = 0; minute < 30; ++minute) sim.advance(1min);
  EXPECT_THAT(sim.storedIds(), IsEmpty());
  flipBodyOf("bad");
  EXPECT_EQ(sim.decide(half, v1::DECISION_COMMIT), v1::CODE_UNSPECIFIED);
  EXPECT_THAT(sim.storedIds(), ElementsAre("bad"));
}

TEST_F(DamagedReadTest, AFailedMessageThatCannotBeCopiedStaysUnfinished) {
  sim.send({message("bad")});
  const Got got = sim.receive(membership("g"), 1h).at(0);
  flipBodyOf("bad");
  sim.settle("g", got, v1::OUTCOME_FAIL);
  sim.advance(5min);
  EXPECT_THAT(sim.receive(membership("g"), 1h), IsEmpty());
  EXPECT_EQ(sim.subscription("g").lag(), 1);
  flipBodyOf("bad");
  sim.advance(1min);
  EXPECT_THAT(idsOf(sim.receive(membership("g"), 1h)), ElementsAre("bad"));
}

TEST_F(DamagedReadTest, RetentionCarriesASoundTimerOutOfADamagedRecord) {
  sim.send({message("bad"), delayed("timer", 200h)});
  flipBodyOf("bad");
  for (const auto wait : {25h, 73h}) sim.advance(wait);
  EXPECT_FALSE(keepsFirstSegment());
  sim.advance(200h);
  EXPECT_THAT(sim.storedIds(), ElementsAre("timer"));
}

TEST_F(DamagedReadTest, RetentionKeepsTheSegmentOfADamagedTimer) {
  sim.send({delayed("bad", 200h)});
  flipBodyOf("bad");
  for (const auto wait : {25h, 73h}) sim.advance(wait);
  EXPECT_TRUE(keepsFirstSegment());
  EXPECT_TRUE(knowsOfDamage());
  flipBodyOf("bad");
  sim.advance(1min);
  EXPECT_FALSE(keepsFirstSegment());
}

}  // namespace
}  // namespace gantry::testing
