// Records that are lost past the checkpoint, so that nothing makes their changes good.
#include "server/broker/journal/journal.h"
#include "server/store/log_format.h"
#include "test/unit/repair/history.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class LostChangeTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(sim.start());
    sim.createTopic(1);
  }

  /// Their ids are the topic and a number.
  void send(const std::string& topic, int count, std::uint32_t queue = 0) {
    v1::SendRequest request;
    request.set_topic(topic);
    for (int i = 0; i < count; ++i) {
      v1::Message& one = *request.add_messages() = message(topic + std::to_string(i));
      one.set_queue(queue);
    }
    EXPECT_EQ(sim.call(&Broker::send, request).error().message(), "");
  }

  v1::Receipt delay(const std::string& id, Milliseconds by) {
    v1::Message delayed = message(id);
    delayed.set_delay_ms(by.count());
    return sim.send({delayed}).receipts(0);
  }

  /// The log from the start of `steps` to the end of their last change will be lost.
  void doomed(const std::function<void()>& steps) {
    from_ = sim.broker().journal().log().end();
    steps();
    const auto& log = sim.broker().journal().log();
    EXPECT_TRUE(log.scan(from_, log.end(), [&](const store::RecordView& record) {
      until_ = record.offset + store::kRecordHeaderBytes + record.change.size();
      return Status();
    }));
    sim.createGroup("witness", {});
  }

  /// Kills, damages, repairs and starts. Returns the messages listed.
  std::vector<std::string> repairAfter(Milliseconds downtime = {}) {
    const std::int64_t nowMs = sim.nowMs();
    sim.kill();
    Image image = Image::of(sim);
    image.views.clear();
    image.files.at(store::segmentName({}))
        .replace(store::filePosition({}, from_), until_ - from_, until_ - from_, '\0');
    Patient& repaired = patient.emplace(image);
    repaired.skip(Milliseconds(nowMs - repaired.nowMs()) + downtime);
    const Result<repair::Report> report = repaired.repair();
    if (!report) return {report.error().message()};
    EXPECT_TRUE(repaired.start());
    std::vector<std::string> lines;
    for (const auto& casualty : report->casualties) lines.push_back(describe(casualty));
    return lines;
  }

  void losePayouts(int refunds = 0) {
    doomed([&] {
      if (refunds > 0) send("t", refunds);
      sim.createTopic(2, "payouts");
      send("payouts", 5);
    });
  }
  static auto fiveUnplacedPayouts() {
    return Contains(AllOf(HasSubstr("(unplaced): message payouts"), HasSubstr("an unknown topic")))
        .Times(5);
  }

  SimulatedBroker sim;
  std::optional<Patient> patient;

 private:
  store::LogOffset from_{};
  store::LogOffset until_{};
};

TEST_F(LostChangeTest, TheMessagesOfALostTopicJoinNoOther) {
  send("t", 1);
  losePayouts();
  EXPECT_THAT(repairAfter(), fiveUnplacedPayouts());
  EXPECT_THAT(patient->storedIds(), ElementsAre("t0"));
}

TEST_F(LostChangeTest, NorDoThoseOfALostQueue) {
  send("t", 1);
  losePayouts();
  send("payouts", 1, 1);
  EXPECT_THAT(repairAfter(), fiveUnplacedPayouts());
  EXPECT_THAT(patient->storedIds(), ElementsAre("t0"));
}

TEST_F(LostChangeTest, NorDoTheyFillAGapThatTheyFit) {
  send("t", 1);
  losePayouts(4);
  sim.send({message("last")});
  EXPECT_THAT(repairAfter(), AllOf(fiveUnplacedPayouts(), SizeIs(9)));
  EXPECT_THAT(patient->storedIds(), ElementsAre("t0", "last"));
}

TEST_F(LostChangeTest, AnOffsetThatNoNewQueueCanHaveReachedProvesTheTopic) {
  send("t", 100);
  doomed([&] { send("t", 5); });
  EXPECT_THAT(repairAfter(), IsEmpty());
  EXPECT_THAT(patient->storedIds(), SizeIs(105));
}

TEST_F(LostChangeTest, SoDoesALaterSnapshot) {
  send("t", 1);
  doomed([&] { send("t", 5); });
  sim.advance(25h);  // It starts a segment.
  sim.createGroup("flushes-it", {});
  EXPECT_THAT(repairAfter(), IsEmpty());
  EXPECT_THAT(patient->storedIds(), SizeIs(6));
}

TEST_F(LostChangeTest, ATimerThatMayBeRecalledIsKeptOnlyIfThereIsTimeToRecallItAgain) {
  const v1::Receipt soon = delay("soon", 4s);
  delay("after-the-repair", 30h);
  const v1::Receipt far = delay("far", 40h);
  doomed([&] { EXPECT_TRUE(sim.recall(soon).recalled()); });
  EXPECT_THAT(repairAfter(10h), ElementsAre(HasSubstr("set aside (in_doubt): message soon"),
                                            HasSubstr("(in_doubt): message after-the-repair"),
                                            HasSubstr("kept (recallable): message far")));
  EXPECT_THAT(*patient->files.list("/data/quarantine/1"), Contains(HasSubstr(".message")).Times(2));
  EXPECT_TRUE(patient->recall(far).recalled());
  patient->advance(31h);
  EXPECT_THAT(patient->storedIds(), IsEmpty());
}

TEST_F(LostChangeTest, AFiredTimerThatIsSetAsideDoesNotFireAgain) {
  delay("fired", 1s);
  doomed([&] { sim.advance(2s); });
  EXPECT_THAT(repairAfter(), ElementsAre(HasSubstr("(unplaced): message fired of topic t,")));
  patient->advance(1h);
  EXPECT_THAT(patient->storedIds(), IsEmpty());
}

TEST_F(LostChangeTest, AFiredTimerThatIsKeptIsNotListed) {
  send("t", 100);
  delay("fired", 1s);
  doomed([&] { sim.advance(2s); });
  EXPECT_THAT(repairAfter(), IsEmpty());
  patient->advance(1h);
  EXPECT_THAT(patient->storedIds(), Contains("fired").Times(1));
}

}  // namespace
}  // namespace gantry::testing
