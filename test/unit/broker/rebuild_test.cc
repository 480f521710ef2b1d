// Building the views from the log.
#include "server/broker/journal/journal.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::testing {
namespace {

TEST(RebuildTest, AReplaySavesTheViewsWithinASegment) {
  SimulatedBroker sim;
  ASSERT_TRUE(sim.start());
  for (int i = 0; i < 600; ++i) sim.send({message(std::to_string(i))});
  const store::LogOffset end = sim.broker().journal().log().end();
  sim.kill();
  ASSERT_EQ(sim.views.size(), 0);

  sim.options.checkpointBytes = 1000;
  const int steps = sim.files.steps();
  ASSERT_TRUE(sim.start());
  EXPECT_GT(sim.files.steps() - steps, raw(end) / 2000) << "each commit of the views is a step";
  EXPECT_GT(raw(end) / 2000, 25);
  sim.cutPower();
  ASSERT_TRUE(sim.start());
  EXPECT_EQ(sim.storedIds().size(), 600);
}

TEST(RebuildTest, AReplayNeverSavesViewsOfRecordsThatAreNotSynced) {
  for (int step = 0; step < 30; ++step) {
    SCOPED_TRACE(step);
    SimulatedBroker sim(step);
    sim.options.flushMode = broker::FlushMode::kAsync;
    ASSERT_TRUE(sim.start());
    for (int i = 0; i < 50; ++i) sim.send({message(std::to_string(i))});
    sim.kill();
    sim.options.checkpointBytes = 500;
    sim.files.failFrom(sim.files.steps() + step);
    static_cast<void>(sim.start());
    sim.cutPower();
    const Status started = sim.start();
    ASSERT_TRUE(started) << started;
  }
}

}  // namespace
}  // namespace gantry::testing
