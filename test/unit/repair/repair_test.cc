#include <algorithm>

#include "server/store/log_format.h"
#include "server/store/log_recovery.h"
#include "test/unit/repair/history.h"
#include "test/unit/store/newer_header.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using repair::Casualty;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

std::vector<std::string> linesOf(const Result<repair::Report>& report) {
  if (!report) return {report.error().message()};
  std::vector<std::string> lines;
  for (const Casualty& casualty : report->casualties) lines.push_back(describe(casualty));
  return lines;
}

class RepairTest : public ::testing::Test {
 protected:
  void spoil(const Span& span) {
    image.files.at(span.file).replace(span.position, span.size, span.size, '#');
  }
  /// Of its first copy.
  void spoilBody(const std::string& id) {
    const Span& entry = history.entries.lower_bound(id)->second;
    spoil({entry.file, image.files[entry.file].find("body of " + id, entry.position), 4});
  }
  Patient& patient(std::uint64_t seed = 1) { return patient_.emplace(image, history.length, seed); }

  const History& history = History::get();
  Image image = history.image;

 private:
  std::optional<Patient> patient_;
};

TEST_F(RepairTest, ASoundLogAndATornTailAreNoDamage) {
  ASSERT_GE(image.files.size(), 3);
  EXPECT_THAT(patient().verify(), IsEmpty());
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Patient& sim = patient(seed);
    ASSERT_TRUE(sim.start());
    sim.files.failFrom(sim.files.steps() + static_cast<int>(seed % 20));
    while (sim.tryCall(&Broker::send, sendRequest({message(std::string(100, 'x'))}))) {
    }
    sim.cutPower();
    const int steps = sim.files.steps();
    ASSERT_THAT(sim.verify(), IsEmpty()) << seed;
    ASSERT_THAT(sim.repair()->damage, IsEmpty());
    ASSERT_EQ(sim.files.steps(), steps);
  }
}

TEST_F(RepairTest, ADamagedBodyIsListedAndSavedAndOnlyItsSegmentIsReplaced) {
  spoilBody("a3");
  image.views.clear();
  Patient& sim = patient();
  EXPECT_THAT(sim.start().error().message(),
              AllOf(HasSubstr("00000000000000000000 is damaged at log offset"),
                    HasSubstr("gantry store verify --data /data"),
                    HasSubstr("gantry store repair --data /data")));
  sim.kill();
  const auto report = sim.repair();
  EXPECT_THAT(linesOf(report),
              ElementsAre(HasSubstr("(damaged): message a3 of topic t, queue 1, offset 1")));
  EXPECT_THAT(report->warnings, IsEmpty());
  EXPECT_THAT(*sim.files.list("/data/quarantine/1"), SizeIs(2));

  Image repaired = Image::of(sim);
  EXPECT_EQ(repaired.files.begin()->second.size(), image.files.begin()->second.size());
  repaired.files.begin()->second = image.files.begin()->second;
  EXPECT_TRUE(repaired.files == image.files);
}

TEST_F(RepairTest, ReadersPassOverTheGap) {
  spoilBody("b1");
  Patient& sim = patient();
  ASSERT_TRUE(sim.repair());
  ASSERT_TRUE(sim.start());
  v1::Membership ordered = membership("o", "m", v1::ORDER_QUEUE);
  ordered.set_topic("u");
  const std::vector<Got> got = SimulatedBroker::Stream(sim, ordered, 100).take();
  ASSERT_FALSE(got.empty());
  EXPECT_THAT(idsOf(got), AllOf(Contains("b2"), Not(Contains("b1"))));

  v1::ReadRequest request;
  request.set_topic("u");
  request.set_max_messages(2);
  request.add_from();
  v1::StoredBatch batch;
  sim.broker().read(
      request, [] { return false; },
      [&](const auto& read) { batch.ParseFromString(read.batch()); });
  sim.settle();
  ASSERT_EQ(batch.messages_size(), 2);
  EXPECT_EQ(batch.messages(1).offset(), 2);
}

TEST_F(RepairTest, AHeldMessageIsListedOnlyWhileItIsHeld) {
  for (const char* id : {"pending", "fired", "rolled-back", "undecided"}) spoilBody(id);
  EXPECT_THAT(
      linesOf(patient().repair()),
      ElementsAre(AllOf(HasSubstr("message pending of topic t"), HasSubstr("as a timer")),
                  AllOf(HasSubstr("message undecided of topic t"), HasSubstr("as a half"))));
}

TEST_F(RepairTest, ALostRollbackLeavesNothingToCommit) {
  spoil(history.recordWith({"DECISION_ROLLBACK"}).span);
  {
    Patient& sim = patient();
    EXPECT_THAT(linesOf(sim.repair()), IsEmpty());
    ASSERT_TRUE(sim.start());
    EXPECT_EQ(sim.decide(history.held.at("rolled-back"), v1::DECISION_COMMIT), v1::CODE_CONFLICT);
    EXPECT_EQ(sim.decide(history.held.at("undecided"), v1::DECISION_COMMIT), v1::CODE_UNSPECIFIED);
  }
  image.views.clear();
  Patient& sim = patient();
  EXPECT_THAT(linesOf(sim.repair()), ElementsAre(HasSubstr("(in_doubt): message pending"),
                                                 HasSubstr("(in_doubt): message rolled-back"),
                                                 HasSubstr("(in_doubt): message undecided")));
  EXPECT_THAT(*sim.files.list("/data/quarantine/1"), Contains(HasSubstr(".message")).Times(3));
  ASSERT_TRUE(sim.start());
  EXPECT_EQ(sim.decide(history.held.at("rolled-back"), v1::DECISION_COMMIT), v1::CODE_NOT_FOUND);
}

TEST_F(RepairTest, ALostSnapshotIsMadeAgain) {
  spoil(history.recordWith({"snapshot", "topics"}).change);
  image.views.clear();
  Patient& sim = patient();
  ASSERT_TRUE(sim.repair());
  EXPECT_TRUE(Image::of(sim).files == history.image.files);
}

TEST_F(RepairTest, ALostSnapshotWithoutTheLogsTimeIsMadeAgainToo) {
  record::Change start;
  start.mutable_snapshot()->set_next_id(1);
  start.mutable_snapshot()->set_next_hold_id(1);
  const std::string encoded = start.SerializeAsString();
  SimulatedBroker author;
  {
    const auto log = *store::CommitLog::open(author.files, {.directory = kLogDirectory});
    ASSERT_TRUE(log->recover(log->begin(), [](const store::RecordView&) { return Status(); }));
    for (int segment = 0; segment < 3; ++segment) {
      if (segment > 0) log->roll();
      log->append(author.nowMs(), encoded, {});
    }
    ASSERT_TRUE(log->write());
    ASSERT_TRUE(log->sync());
  }
  const Image sound = image = Image::of(author);
  spoil({std::next(image.files.begin())->first,
         store::kSegmentHeaderBytes + store::kRecordHeaderBytes, encoded.size()});
  Patient& sim = patient();
  ASSERT_THAT(sim.verify(), SizeIs(1));
  ASSERT_TRUE(sim.repair());
  EXPECT_TRUE(Image::of(sim).files == sound.files);
}

TEST_F(RepairTest, ATopicWhoseNameIsLostKeepsItsMessages) {
  image.files.erase(std::next(image.files.begin()), image.files.end());
  image.views.clear();
  spoil(history.recordWith({"name: \"u\""}).span);
  spoil({image.files.begin()->first, 0, store::kSegmentHeaderBytes});
  Patient& sim = patient();
  EXPECT_THAT(sim.repair()->warnings, Contains(HasSubstr("now in topic recovered-2")));
  ASSERT_TRUE(sim.start());
  EXPECT_THAT(sim.storedIds("recovered-2"), ElementsAre("b0", "b1", "b2"));
}

TEST_F(RepairTest, APowerCutOrAKillAtAnyStepLeavesTheOldLogOrARepairToFinish) {
  spoilBody("a3");
  spoil(history.recordWith({"DECISION_ROLLBACK"}).span);
  image.files["replica"] = "";
  const int total = [&] {
    Patient& sim = patient();
    const int before = sim.files.steps();
    EXPECT_TRUE(sim.repair());
    return sim.files.steps() - before;
  }();
  Patient whole(image);
  ASSERT_TRUE(whole.repair());
  const Image expected = Image::of(whole);
  ASSERT_FALSE(expected.files.contains("replica"));

  for (int trial = 0; trial < total * 20; ++trial) {
    SCOPED_TRACE(trial);
    Patient& sim = patient(trial);
    for (const int steps : {trial % total, trial / total}) {
      sim.files.failFrom(sim.files.steps() + steps);
      if (sim.repair()) break;
      sim.files.tossCoin() ? sim.cutPower() : sim.kill();
      if (repair::Repair::interrupted(sim.data())) {
        ASSERT_THAT(sim.start().error().message(), HasSubstr("Run `gantry store repair` again"));
        continue;
      }
      Image left = Image::of(sim);
      std::erase_if(left.files,
                    [](auto& file) { return file.first.find('.') != std::string::npos; });
      ASSERT_TRUE(left.files == expected.files ||
                  (left.files == image.files && left.views == image.views));
    }
    sim.kill();
    ASSERT_TRUE(sim.repair());
    sim.cutPower();
    const Image repaired = Image::of(sim);
    ASSERT_THAT(repaired.views, IsEmpty());
    if (repair::Repair::interrupted(sim.data())) continue;  // Only its mark has come back.
    ASSERT_TRUE(repaired.files == expected.files);
  }
}

TEST_F(RepairTest, ARepairedLogCanBeDamagedAndRepairedAgain) {
  spoil(history.recordWith({"message_id: \"c0\""}).span);
  Patient first(image);
  ASSERT_THAT(linesOf(first.repair()), SizeIs(8));
  const Image once = Image::of(first);
  for (const auto& [file, bytes] : once.files) {
    for (std::size_t at = 0; at + 100 < bytes.size(); at += 17) {
      image = once;
      spoil({file, at, 20});
      Patient& sim = patient();
      ASSERT_TRUE(sim.repair()) << file << " at " << at;
      ASSERT_THAT(sim.verify(), IsEmpty());
      ASSERT_TRUE(sim.start());
    }
  }
}

TEST_F(RepairTest, RefusesWhatItCannotMendAndChangesNothing) {
  const auto refusal = [&](std::uint64_t freeBytes = 1 << 30) {
    Patient& sim = patient();
    sim.files.setFreeBytes(freeBytes);
    const std::vector<std::string> lines = linesOf(sim.repair());
    EXPECT_TRUE(Image::of(sim).files == image.files);
    return lines;
  };
  spoilBody("a3");
  EXPECT_THAT(refusal(100), ElementsAre(HasSubstr("the disk has 100 free")));
  std::string& first = image.files.begin()->second;
  first.replace(0, store::kSegmentHeaderBytes, store::encodeSegmentHeader({.logId = 1}));
  EXPECT_THAT(refusal(), ElementsAre(HasSubstr("belongs to another log")));
  first.replace(0, store::kSegmentHeaderBytes, newerSegmentHeader());
  EXPECT_THAT(refusal(), ElementsAre(HasSubstr("Use a newer GantryMQ")));
  image = {.files = {{store::segmentName({}), std::string(5000, '\0')}}};
  EXPECT_THAT(refusal(), ElementsAre(HasSubstr("nothing to keep")));
}

TEST_F(RepairTest, DamageThatComesAfterThePlanStopsTheRepair) {
  spoilBody("a3");
  Patient& sim = patient();
  const auto planned = repair::Repair::plan(sim.data(), 1, sim.nowMs());
  ASSERT_TRUE(planned);
  spoilBody("a1");  // The new segment would have the same size.
  image.putOn(sim);
  const auto applied = (*planned)->apply([&] { return sim.views.clear(); });
  ASSERT_FALSE(applied);
  EXPECT_THAT(applied.error().message(), HasSubstr("other bytes with each read"));
  EXPECT_TRUE(Image::of(sim).files == image.files);
}

TEST_F(RepairTest, ATornTailThatItDropsLeavesItsMark) {
  const auto marks = [&](const char* id, const std::string& tail) {
    image = history.image;
    image.files.rbegin()->second += tail;
    if (id != nullptr) spoilBody(id);
    if (id == nullptr) spoil({image.files.rbegin()->first, 0, store::kSegmentHeaderBytes});
    Patient& sim = patient();
    EXPECT_TRUE(sim.repair());
    sim.cutPower();
    return Image::of(sim).files.contains(store::kTornMark);
  };
  const std::string zeros(3 << 19, '\0');
  EXPECT_TRUE(marks(nullptr, zeros + "half of a record"));
  EXPECT_TRUE(marks("h2", "half of a record"));
  EXPECT_FALSE(marks(nullptr, zeros));
  EXPECT_FALSE(marks("a3", "half of a record"));  // The tail is left to recovery.
}

}  // namespace
}  // namespace gantry::testing
