// Logs that lack whole segments or their synced tail: what proves it, and the way out.
#include "server/broker/state/checkpoint.h"
#include "server/store/extent.h"
#include "server/store/log_format.h"
#include "test/unit/repair/history.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

/// A broker and `verify` both refuse the log with this text, and neither changes anything.
void expectRefused(Patient& sim, const std::string& text) {
  const int steps = sim.files.steps();
  const Status started = sim.start();
  ASSERT_FALSE(started);
  EXPECT_THAT(started.error().message(), AllOf(HasSubstr(text), HasSubstr("gantry store repair")));
  sim.kill();
  EXPECT_THAT(sim.verify(), Not(IsEmpty()));
  EXPECT_EQ(sim.files.steps(), steps);
}

/// The repaired log is sound, also to a broker that has nothing but the log.
repair::Report expectRepaired(Patient& sim) {
  const Result<repair::Report> report = sim.repair();
  EXPECT_TRUE(report) << report.status();
  sim.cutPower();
  EXPECT_TRUE(sim.repair());  // The power cut may have brought its mark back.
  EXPECT_THAT(sim.verify(), IsEmpty());
  const Status started = sim.start();
  EXPECT_TRUE(started) << started;
  return report ? *report : repair::Report();
}

std::uint64_t countSetAside(const repair::Report& report, const std::string& topic) {
  std::uint64_t count = 0;
  for (const repair::Casualty& one : report.casualties) count += one.topic == topic ? one.count : 0;
  return count;
}

TEST(LostSegmentsTest, ALogThatBeginsPastItsLastTrimIsRefusedUntilItIsRepaired) {
  for (int variant = 0; variant < 8; ++variant) {
    SCOPED_TRACE(variant);
    const bool withViews = (variant & 1) != 0;
    const History& history = History::get(/*expired=*/(variant & 2) != 0);
    Image image = history.image;
    if (!withViews) image.views.clear();
    if ((variant & 4) != 0) image.files["replica"] = "";
    Patient whole(image, history.length);
    ASSERT_TRUE(whole.start());
    image.files.erase(image.files.begin());

    Patient sim(image, history.length);
    expectRefused(sim, "segments are missing: the log begins with " + image.files.begin()->first);
    const repair::Report report = expectRepaired(sim);
    ASSERT_FALSE(HasFailure());
    EXPECT_THAT(report.warnings, Contains(HasSubstr("oldest part of the log is lost")));
    EXPECT_THAT(sim.storedIds(), Contains("h2"));
    if (withViews) {
      EXPECT_EQ(sim.storedIds().size() + countSetAside(report, "t"), whole.storedIds().size());
    }
  }
}

TEST(LostSegmentsTest, ViewsFromBeforeATrimProveNoLoss) {
  Patient sim({});
  ASSERT_TRUE(sim.start());
  sim.send({message("expires")});
  ASSERT_TRUE(sim.stop());
  const Image before = Image::of(sim);
  ASSERT_TRUE(sim.start());
  for (const auto wait : {25h, 73h}) sim.advance(wait);
  ASSERT_TRUE(sim.stop());
  const Image after = Image::of(sim);
  ASSERT_NE(after.files.begin()->first, before.files.begin()->first);
  Patient restored({after.files, before.views}, 98h);
  EXPECT_THAT(restored.verify(), IsEmpty());
  EXPECT_TRUE(restored.start());
}

TEST(LostSegmentsTest, AnEmptiedLogIsRefusedAndItsRepairKeepsTopicsAndOffsets) {
  const History& history = History::get();
  Patient whole(history.image, history.length);
  ASSERT_TRUE(whole.start());
  const std::size_t stored = whole.storedIds().size();

  Patient sim({.views = history.image.views}, history.length);
  expectRefused(sim, "all segments are missing");
  EXPECT_EQ(countSetAside(expectRepaired(sim), "t"), stored);
  ASSERT_FALSE(HasFailure());
  EXPECT_THAT(sim.storedIds("u"), IsEmpty());
  EXPECT_EQ(sim.subscription("g").lag(), 0);
  sim.send({message("new")});
  EXPECT_GT(sim.stored().at(0).offset(), 0);
  EXPECT_THAT(idsOf(sim.receive(membership("g"), 1h)), ::testing::ElementsAre("new"));
}

TEST(LostSegmentsTest, ViewsThatAreDueForARebuildStillProveAShortLog) {
  Image image = History::get().image;
  image.files.erase(std::prev(image.files.end()));
  Patient sim(image);
  record::Checkpoint checkpoint;
  ASSERT_TRUE(checkpoint.ParseFromString(*broker::getCheckpoint(sim.views)));
  checkpoint.set_views_version(checkpoint.views_version() - 1);
  store::ViewStore views(sim.views);
  broker::putCheckpoint(views, checkpoint.SerializeAsString());
  ASSERT_TRUE(views.freeze()());
  expectRefused(sim, "the next one is missing");
}

/// A broker that has been killed before its first checkpoint.
class KilledBrokerTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(sim.start());
    sim.createTopic(1);
    while (Image::of(sim).files.size() < 3) sim.send({message(std::string(100, 'x'))});
    sim.send({message("last")});
    sim.kill();
    ASSERT_EQ(sim.views.size(), 0);
    files = Image::of(sim).files;
  }
  void zeroLastMessage() {
    const auto& [name, bytes] = *files.rbegin();
    const std::string tag = bytes.substr(store::kSegmentHeaderBytes, 4);
    const std::size_t record = bytes.rfind(tag, bytes.find("body of last"));
    const auto file = *sim.files.open(kLogDirectory / name, store::FileSystem::OpenMode::kExisting);
    ASSERT_TRUE(file->writeAt(record, std::string(bytes.size() - record, '\0')));
  }

  Patient sim{{}};
  std::map<std::string, std::string> files;
};

TEST_F(KilledBrokerTest, NoticesAZeroedTail) {
  zeroLastMessage();
  expectRefused(sim, "but the log was synced up to offset");
  EXPECT_THAT(expectRepaired(sim).warnings, Contains(HasSubstr("Records are lost")));
}

TEST_F(KilledBrokerTest, NoticesTheLossOfItsNewestSegment) {
  ASSERT_TRUE(sim.files.remove(kLogDirectory / files.rbegin()->first));
  expectRefused(sim, files.rbegin()->first + " is missing");
  expectRepaired(sim);
}

TEST_F(KilledBrokerTest, NoticesTheLossOfAllSegments) {
  for (const auto& [name, bytes] : files) ASSERT_TRUE(sim.files.remove(kLogDirectory / name));
  expectRefused(sim, "all segments are missing");
  expectRepaired(sim);
}

TEST_F(KilledBrokerTest, TakesAnOlderLogOnceTheEvidenceIsDeleted) {
  zeroLastMessage();
  ASSERT_TRUE(sim.files.remove(store::extentPath("/data")));
  ASSERT_TRUE(sim.start());
  EXPECT_THAT(sim.storedIds(), Not(Contains("last")));
}

TEST_F(KilledBrokerTest, DoesNotBelieveADamagedExtent) {
  sim.files.flipBit(store::extentPath("/data"), 32);  // The synced offset grows by 4 GiB.
  ASSERT_TRUE(sim.start());
  EXPECT_THAT(sim.storedIds(), Contains("last"));
}

}  // namespace
}  // namespace gantry::testing
