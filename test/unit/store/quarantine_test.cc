#include "server/store/quarantine.h"

#include "server/store/segment_set.h"
#include "test/unit/store/commit_log_fixture.h"

namespace gantry::store {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class QuarantineTest : public CommitLogTest {
 protected:
  std::vector<std::string> keptNames() {
    auto names = faulty.list(kCuts);
    if (!names) return {};
    std::ranges::sort(*names);
    return *names;
  }
  std::string keptBytes(const std::string& name) {
    const auto file = *faulty.open(kCuts / name, FileSystem::OpenMode::kExisting);
    std::string bytes(*file->size(), '\0');
    EXPECT_TRUE(file->readAt(0, bytes));
    return bytes;
  }
  void cut(LogOffset end) {
    log.reset();
    ASSERT_THAT(CommitLog::cut(faulty, directory, end, terms), IsOk());
    ASSERT_THAT(reopen(), IsOk());
  }

  const Path kCuts = "/data/quarantine/cut";
  std::vector<std::string> warnings;
  QuarantineTerms terms{.warn = [this](std::string_view text) { warnings.emplace_back(text); }};
};

TEST_F(QuarantineTest, RecoveryKeepsATornTailButNotMereZeros) {
  commit("a");
  ASSERT_THAT(log->prepare(), IsOk());
  ASSERT_THAT(reopen(), IsOk());
  EXPECT_THAT(keptNames(), IsEmpty());

  const Record torn = commit("b", {"perhaps acknowledged"});
  damage(torn, torn.offset);
  ASSERT_THAT(reopen(), IsOk());
  faulty.powerCycle();
  ASSERT_THAT(keptNames(), ElementsAre("1-" + segmentName(torn.offset)));
  EXPECT_THAT(keptBytes(keptNames().front()), HasSubstr("perhaps acknowledged"));
}

TEST_F(QuarantineTest, WhatIsCutCanBeReadAsALog) {
  commit("a");
  const Record b = commit("b", {"one"});
  const Record c = commitToNewSegment("c", {std::string("ends in zeros\0\0", 15)});
  cut(b.offset);
  EXPECT_EQ(log->end(), b.offset);
  EXPECT_THAT(warnings, SizeIs(2));

  ASSERT_THAT(faulty.createDirectories("/restored"), IsOk());
  for (const std::string& name : keptNames()) {
    ASSERT_THAT(faulty.rename(kCuts / name, Path("/restored") / name.substr(2)), IsOk());
  }
  directory = "/restored";
  ASSERT_THAT(reopen(), IsOk());
  ASSERT_THAT(recovered, SizeIs(2));
  EXPECT_EQ(recovered[0].messages, b.messages);
  EXPECT_EQ(recovered[1], c);
}

TEST_F(QuarantineTest, ALogThatStartsOverKeepsItsNewestSegmentsWithinTheBound) {
  Records records = {commit("first", {std::string(1000, 'x')})};
  while (records.size() < 5)
    records.push_back(commitToNewSegment("next", {std::string(1000, 'x')}));
  terms.mostCutBytes = 2500;
  log.reset();
  ASSERT_THAT(CommitLog::startOver(faulty, directory, 7, {}, terms), IsOk());
  EXPECT_THAT(keptNames(), ElementsAre("1-" + segmentName(records[3].segment),
                                       "1-" + segmentName(records[4].segment)));
}

TEST_F(QuarantineTest, TheOldestCutsGoFirst) {
  const LogOffset end = commit("a").end;
  for (std::size_t i = 0; i <= Quarantine::kMostCutFiles; ++i) {
    commit("b");
    cut(end);
  }
  EXPECT_THAT(keptNames(), SizeIs(Quarantine::kMostCutFiles));
  EXPECT_THAT(keptNames(), ::testing::Not(Contains("1-" + segmentName(end))));
}

TEST_F(QuarantineTest, AFullDiskIsCutAllTheSame) {
  const LogOffset end = commit("a").end;
  commit("b", {std::string(10'000, 'x')});
  faulty.leaveRoom(0);
  cut(end);
  EXPECT_EQ(log->end(), end);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("is not kept")));
}

TEST_F(QuarantineTest, ItGivesWayToAShortDiskNoFurtherThanNeeded) {
  const LogOffset end = commit("a").end;
  for (int i = 0; i < 3; ++i) {
    commit("b", {std::string(10'000, 'x')});
    cut(end);
  }
  faulty.leaveRoom(0);
  terms.leaveFreeBytes = 15'000;
  Quarantine(faulty, directory, terms).makeRoom();
  EXPECT_THAT(keptNames(), ElementsAre("3-" + segmentName(end)));
}

TEST_F(QuarantineTest, OnlyTheLastTwoDamagedLogsAreKept) {
  for (int i = 0; i < 3; ++i) {
    commit("a");
    ASSERT_THAT(Quarantine(faulty, directory, terms).takeLog(), IsOk());
    ASSERT_THAT(reopen(), IsOk());
  }
  EXPECT_THAT(*listSegments(faulty, "/data/damaged/1/commitlog"), IsEmpty());
  EXPECT_THAT(*listSegments(faulty, "/data/damaged/2/commitlog"), SizeIs(1));
  EXPECT_THAT(*listSegments(faulty, "/data/damaged/3/commitlog"), SizeIs(1));
}

}  // namespace
}  // namespace gantry::store
