#include <map>
#include <set>

#include "server/broker/journal/log_cache.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

using broker::LogCache;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// Places in the log are in MiB.
class LogCacheTest : public ::testing::Test {
 protected:
  static store::LogOffset at(std::uint64_t mebibytes) { return store::LogOffset{mebibytes << 20}; }
  void write(std::uint64_t mebibytes, std::int64_t msEach) {
    for (std::uint64_t written = 0; written <= mebibytes; ++written) {
      cache_.noteSync(at(written), static_cast<std::int64_t>(written) * msEach);
    }
  }

  std::vector<std::uint64_t> fetched_;
  std::vector<std::uint64_t> evicted_;
  LogCache cache_{[this](LogCache::Hint hint, store::LogOffset block) {
    (hint == LogCache::Hint::kPrefetch ? fetched_ : evicted_).push_back(raw(block) >> 20);
  }};
};

TEST_F(LogCacheTest, AFloodKeepsOnlyItsNewestPart) {
  write(224, /*msEach=*/5);
  EXPECT_THAT(evicted_, ElementsAre(0, 8, 16, 24));
}

TEST_F(LogCacheTest, WritesAtAnOrdinaryPaceAreLeftToTheKernel) {
  write(4096, /*msEach=*/10);
  EXPECT_THAT(evicted_, IsEmpty());
}

TEST_F(LogCacheTest, ReadersShareWhatIsReadAheadAndTheLeastWantedGoesFirst) {
  cache_.readAhead(at(3), at(19));
  cache_.readAhead(at(1), at(26));
  EXPECT_THAT(fetched_, ElementsAre(0, 8, 16, 24));
  cache_.readAhead(at(0), at(1));
  cache_.readAhead(at(1000), at(1168));
  EXPECT_THAT(evicted_, ElementsAre(8));
}

TEST_F(LogCacheTest, RoomForWaitingBytesIsBoundedAndComesBack) {
  std::shared_ptr<void> all = cache_.setAside(LogCache::kMaxAsideBytes);
  EXPECT_NE(all, nullptr);
  EXPECT_EQ(cache_.setAside(1), nullptr);
  all.reset();
  EXPECT_NE(cache_.setAside(1), nullptr);
}

struct BacklogShape {
  std::uint32_t queues;
  std::uint32_t readThreads;
  bool cold;
};

class BacklogTest : public ::testing::TestWithParam<BacklogShape> {
 protected:
  static constexpr std::uint32_t kRounds = 6;
  static constexpr std::uint32_t kPerRound = 200;

  void SetUp() override {
    sim.options.readThreads = GetParam().readThreads;
    sim.options.checkpointBytes = 4096;  // Each round leaves a short chunk of index for each queue.
    ASSERT_TRUE(sim.start());
    sim.createTopic(GetParam().queues);
    for (std::uint32_t round = 0; round < kRounds; ++round) {
      std::vector<v1::Message> messages;
      for (std::uint32_t n = round * kPerRound; n < (round + 1) * kPerRound; ++n) {
        v1::Message& made = messages.emplace_back(message(std::to_string(n)));
        made.set_queue(n % GetParam().queues);
        made.set_body(std::string(4000, 'x') + made.id());
      }
      sim.send(messages);
    }
    sim.files.setCold(GetParam().cold);
  }

  SimulatedBroker sim;
};

TEST_P(BacklogTest, ASlowMemberGetsEachQueueInTurn) {
  const std::uint32_t queues = GetParam().queues;
  const std::uint32_t credit = std::min(kRounds * kPerRound / queues / 4, 40U);
  SimulatedBroker::Stream member(sim, membership("g"), credit);
  std::set<std::uint32_t> seen;
  for (std::uint32_t turn = 0; turn < 2 * queues; ++turn) {
    member.setCredit(0);
    for (const Got& got : member.take()) {
      seen.insert(got.stored.queue());
      ASSERT_TRUE(member.settle(got, v1::OUTCOME_ACK));
    }
    sim.advanceSteady(Milliseconds(1000));
    member.setCredit(credit);
  }
  EXPECT_EQ(seen.size(), queues);
}

// The members' credit differs, so what another thread has read seldom fits the one that takes it.
TEST_P(BacklogTest, ComesOnceAndInOrderWhoeverReadsIt) {
  SimulatedBroker::Stream large(sim, membership("g", "large", v1::ORDER_QUEUE), 150);
  SimulatedBroker::Stream small(sim, membership("g", "small", v1::ORDER_QUEUE), 7);
  std::map<std::uint32_t, std::uint64_t> nextOffsets;
  std::uint32_t delivered = 0;
  for (std::uint32_t before = 1; std::exchange(before, delivered) != delivered;) {
    for (SimulatedBroker::Stream* member : {&large, &small}) {
      for (const Got& got : member->take()) {
        ASSERT_EQ(got.stored.offset(), nextOffsets[got.stored.queue()]++);
        ASSERT_EQ(got.stored.message().body().substr(4000),
                  std::to_string(got.stored.offset() * GetParam().queues + got.stored.queue()));
        ASSERT_TRUE(member->settle(got, v1::OUTCOME_ACK));
        ++delivered;
      }
    }
  }
  EXPECT_EQ(delivered, kRounds * kPerRound);
  EXPECT_EQ(sim.subscription("g").lag(), 0);
}

INSTANTIATE_TEST_SUITE_P(Shapes, BacklogTest,
                         ::testing::Values(BacklogShape{2, 0, false}, BacklogShape{2, 0, true},
                                           BacklogShape{5, 2, false}, BacklogShape{2, 2, false},
                                           BacklogShape{2, 2, true}, BacklogShape{100, 0, true}),
                         [](const auto& info) {
                           return "Queues" + std::to_string(info.param.queues) + "Threads" +
                                  std::to_string(info.param.readThreads) +
                                  (info.param.cold ? "Cold" : "Warm");
                         });

}  // namespace
}  // namespace gantry::testing
