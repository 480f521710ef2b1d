#include "server/broker/journal/format_level.h"

#include "server/broker/context.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;

TEST(FormatLevelTest, EverySegmentRepeatsTheLevelSoItOutlivesRetentionAndTheViews) {
  SimulatedBroker sim;
  ASSERT_TRUE(sim.start());
  for (int day = 0; day < 6; ++day) {
    sim.send({message(std::to_string(day))});
    sim.advance(24h);
  }
  const store::CommitLog& log = sim.broker().journal().log();
  ASSERT_GT(raw(log.begin()), 0);
  std::vector<std::uint32_t> levels;
  ASSERT_TRUE(log.scanChanges(log.begin(), log.written(), [&](const store::RecordView& record) {
    if (!record.opensSegment) return Status();
    levels.push_back(broker::parseChecked<record::Change>(record.change).required_format());
    return Status();
  }));
  EXPECT_THAT(levels, ::testing::AllOf(::testing::SizeIs(::testing::Ge(2)),
                                       ::testing::Each(broker::kNewestFormatLevel)));
}

TEST(FormatLevelTest, ALevelThatThisProgramDoesNotKnowIsRefusedAndTheLogIsLeftAlone) {
  SimulatedBroker sim;
  ASSERT_TRUE(sim.start());
  broker::RecordBuilder draft(sim.broker().journal().state());
  draft.change.set_required_format(broker::kNewestFormatLevel + 1);
  sim.broker().journal().write(draft);
  sim.send({message("a")});
  sim.kill();
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Status started = sim.start();
    ASSERT_FALSE(started);
    EXPECT_EQ(started.error().code(), ErrorCode::kUnsupported);
    EXPECT_THAT(started.error().message(), ::testing::HasSubstr("newer version"));
  }
}

}  // namespace
}  // namespace gantry::testing
