// The parts of a producer that need no broker: where sends go, and the spool's files.

#include <fcntl.h>
#include <gantry/log.h>
#include <gmock/gmock.h>
#include <sys/file.h>
#include <unistd.h>

#include <fstream>
#include <set>

#include "sdk/src/producer/isolation.h"
#include "sdk/src/producer/send_window.h"
#include "sdk/src/producer/spool/spool_files.h"
#include "sdk/src/producer/topic_layout.h"
#include "testing/src/temporary_directory.h"

namespace gantry::sdk {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(IsolationTest, EachLatencyHasItsTime) {
  const Deadline start = Clock::now();
  const std::vector<std::pair<std::chrono::milliseconds, std::chrono::seconds>> table = {
      {549ms, 0s},  {550ms, 2s},   {1799ms, 2s},   {1800ms, 5s},  {3000ms, 6s},
      {4999ms, 6s}, {5000ms, 10s}, {14999ms, 10s}, {15000ms, 30s}};
  for (const auto& [latency, time] : table) {
    Isolation isolation;
    isolation.observe(latency, start);
    isolation.observe(1ms, start);
    isolation.readmit();
    EXPECT_EQ(isolation.isolated(start + time - 1ms), time != 0s) << latency.count();
    EXPECT_FALSE(isolation.isolated(start + time)) << latency.count();
  }
}

TEST(IsolationTest, AFailureLastsUntilAProbeIsAnswered) {
  const Deadline start = Clock::now();
  Isolation isolation;
  isolation.fail(start);
  EXPECT_FALSE(isolation.wantsProbe(start));
  EXPECT_TRUE(isolation.wantsProbe(start + 1s));
  EXPECT_TRUE(isolation.isolated(start + 24h));
  isolation.readmit();
  EXPECT_FALSE(isolation.isolated(start));
}

TEST(SendWindowTest, APausedSeriesIsPassedAndResumesSlowlyInOrder) {
  BatchSeries flooded{.topic = "flooded"};
  BatchSeries quiet{.topic = "quiet"};
  SendWindow window(1);
  const auto enqueue = [&](BatchSeries& series, std::string_view ids) {
    Batch& batch = window.enqueue(std::make_unique<Batch>(series, BatchKind()));
    for (const char& id : ids) batch.append({.id = {&id, 1}});
  };
  // Writes all that may go, has it stored, and returns the ids with a `|` after each batch.
  const auto roundTrip = [&] {
    while (window.nextToWrite()) {
    }
    std::string ids;
    while (window.match() != nullptr) {
      window.confirm()->forEachUnit([&](auto, std::string_view bytes) { ids += viewOf(bytes).id; });
      ids += '|';
    }
    return ids;
  };
  enqueue(flooded, "abcdef");
  enqueue(flooded, "ghij");
  enqueue(quiet, "Q");
  ASSERT_TRUE(window.nextToWrite());
  window.startEpoch();
  SendWindow::pause(flooded);

  EXPECT_EQ(roundTrip(), "Q|");
  EXPECT_TRUE(window.idle());
  window.resume(flooded);
  for (const char* expected : {"a|", "bc|", "def|g|", "hij|", ""}) EXPECT_EQ(roundTrip(), expected);
  EXPECT_TRUE(window.empty());
}

TEST(TriesTest, ThereAreThreeAndEachIsOnAnotherGroup) {
  Tries tries;
  tries.leave(1);
  EXPECT_FALSE(tries.allow(1));
  EXPECT_TRUE(tries.allow(3));
  tries.leave(2);
  EXPECT_FALSE(tries.allow(4));
}

Route share(std::string broker, std::uint32_t queues, bool added = false) {
  return {.broker = std::move(broker),
          .queues = queues,
          .initialQueues = 4,
          .maxBodyBytes = 1024,
          .added = added};
}

TEST(TopicLayoutTest, AKeyKeepsItsGroupWhenTheTopicGrowsOrAGroupIsKnownByNameAlone) {
  const TopicLayout first = *TopicLayout::make({share("a", 4), share("b", 4), share("c", 4)});
  const TopicLayout grown =
      *TopicLayout::make({share("a", 9), share("b", 9), share("c", 9), share("d", 9, true)});
  const TopicLayout down = *TopicLayout::make({{.broker = "a"}, share("b", 4), share("c", 4)});
  std::set<std::uint32_t> used;
  for (int key = 0; key < 500; ++key) {
    const std::uint64_t hash = wire::stableHash(std::to_string(key));
    const TopicLayout::Slot slot = first.slotOfHash(hash);
    ASSERT_EQ(slot.group, hash / 4 % 3);
    ASSERT_EQ(slot.queue, hash % 4);
    ASSERT_EQ(grown.slotOfHash(hash).group, slot.group);
    ASSERT_EQ(grown.groupOfKey(hash), slot.group);
    ASSERT_EQ(down.slotOfHash(hash).index, slot.index);
    used.insert(slot.index);
  }
  EXPECT_EQ(used.size(), 12U);
}

TEST(TopicLayoutTest, GroupsTakeTurnsInTheSelectorsListAndAddedOnesComeLast) {
  std::vector<std::string> names;
  for (const MessageQueue& queue :
       TopicLayout::make({share("a", 2), share("b", 2), share("c", 2, true)})->queues("t")) {
    names.push_back(queue.broker + std::to_string(queue.id));
  }
  EXPECT_THAT(names, ElementsAre("a0", "b0", "a1", "b1", "c0", "c1"));
}

class SpoolFilesTest : public ::testing::Test {
 protected:
  SpoolFilesTest() {
    setLogSink([](LogLevel, std::string_view) {});
  }
  ~SpoolFilesTest() override { setLogSink(nullptr); }

  Status reopen(std::uint64_t segmentBytes = 1 << 20) {
    files.reset();
    auto opened = SpoolFiles::open(directory, segmentBytes, head);
    if (opened) files = std::move(*opened);
    return opened.status();
  }
  void append(std::initializer_list<std::string_view> payloads) {
    for (const std::string_view payload : payloads) ASSERT_TRUE(files->append(payload));
  }
  std::vector<std::string> frames() {
    std::vector<std::string> payloads;
    for (std::uint64_t at = head.position; at < files->end();) {
      at += SpoolFiles::kFrameHeaderBytes + payloads.emplace_back(*files->read(at)).size();
    }
    return payloads;
  }
  std::vector<std::filesystem::path> segments() {
    std::set<std::filesystem::path> found(std::filesystem::directory_iterator(directory), {});
    found.erase(directory / "head");
    found.erase(directory / "lock");
    return {found.begin(), found.end()};
  }
  static std::string contents(const std::filesystem::path& file) {
    std::ifstream in(file, std::ios::binary);
    return {std::istreambuf_iterator<char>(in), {}};
  }
  static void replace(const std::filesystem::path& file, const std::string& bytes) {
    std::ofstream(file, std::ios::binary) << bytes;
  }

  testing::TemporaryDirectory root;
  const std::filesystem::path directory = root.path() / "deep" / "spool";
  SpoolFiles::Head head;
  std::unique_ptr<SpoolFiles> files;
};

TEST_F(SpoolFilesTest, ItIsClosedToOthersAndLockedByARegularFile) {
  using std::filesystem::perms;
  std::filesystem::create_directories(directory);
  std::filesystem::permissions(directory, perms(0755));
  ASSERT_TRUE(reopen());
  EXPECT_EQ(std::filesystem::status(directory).permissions(), perms(0750));
  for (const std::filesystem::path& path : {directory, directory / "lock"}) {
    const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    ASSERT_GE(descriptor, 0) << path;
    EXPECT_NE(::flock(descriptor, LOCK_EX | LOCK_NB), 0) << path;
    ::close(descriptor);
  }
}

TEST_F(SpoolFilesTest, ALastFrameThatIsTornAnywhereIsDroppedAndTheLogGoesOn) {
  ASSERT_TRUE(reopen());
  append({"first"});
  const std::size_t sound = files->end();
  append({"second"});
  const std::filesystem::path segment = segments().at(0);
  const std::string whole = contents(segment);
  for (std::size_t at = sound; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    const std::string cut = whole.substr(0, at);
    for (const std::string& torn : {cut, flipped, cut + std::string(whole.size() - at, '\0')}) {
      SCOPED_TRACE(::testing::PrintToString(torn));
      replace(segment, torn);
      ASSERT_TRUE(reopen());
      append({"third"});
      ASSERT_THAT(frames(), ElementsAre("first", "third"));
    }
  }
}

TEST_F(SpoolFilesTest, DamageElsewhereIsRefusedAndLeftAsItIs) {
  ASSERT_TRUE(reopen(/*segmentBytes=*/30));
  append({"one", "two", "three", "four"});
  const std::vector<std::filesystem::path> log = segments();
  ASSERT_EQ(log.size(), 2U);
  for (const std::filesystem::path& file : {directory / "head", log[0], log[1]}) {
    const std::string whole = contents(file);
    const std::size_t lastFrame = file == log[1] ? SpoolFiles::kFrameHeaderBytes + 4 : 0;
    for (std::size_t at = 0; at < whole.size() - lastFrame; ++at) {
      std::string flipped = whole;
      flipped[at] ^= 16;
      replace(file, flipped);
      const Status opened = reopen();
      ASSERT_FALSE(opened) << file << " at " << at;
      EXPECT_EQ(opened.error().code(), ErrorCode::kCorruption);
      EXPECT_THAT(opened.error().message(), HasSubstr(file.native()));
      ASSERT_EQ(contents(file), flipped);
    }
    replace(file, whole);
  }
  ASSERT_TRUE(reopen());
  EXPECT_THAT(frames(), ElementsAre("one", "two", "three", "four"));

  std::filesystem::remove(log[0]);
  EXPECT_THAT(reopen().error().message(), HasSubstr("follows a gap"));
  std::filesystem::remove(directory / "head");
  EXPECT_THAT(reopen().error().message(), HasSubstr("head is missing"));
}

TEST_F(SpoolFilesTest, TheHeadFreesSegmentsAndOnesThatACrashLeftAreHarmless) {
  ASSERT_TRUE(reopen(/*segmentBytes=*/1));
  append({"one"});
  const std::filesystem::path first = segments().at(0);
  const std::string firstBytes = contents(first);
  append({"two"});
  const std::uint64_t taken = files->end();
  append({"three"});
  ASSERT_TRUE(files->save({taken, "unfinished"}));
  EXPECT_EQ(segments().size(), 1U);

  replace(first, firstBytes);
  ASSERT_TRUE(reopen());
  EXPECT_EQ(head.unfinished, "unfinished");
  EXPECT_THAT(frames(), ElementsAre("three"));
  ASSERT_TRUE(files->save({files->end()}));
  EXPECT_THAT(segments(), IsEmpty());

  replace(first, firstBytes);
  ASSERT_TRUE(reopen());
  append({"four"});
  ASSERT_TRUE(reopen());
  EXPECT_THAT(frames(), ElementsAre("four"));
}

}  // namespace
}  // namespace gantry::sdk
