#include <gtest/gtest.h>

#include "server/base/alarm.h"

namespace gantry::testing {
namespace {

TEST(AlarmQueueTest, AnAlarmThatFallsDueWhileItIsHeldFiresOnceAfterwards) {
  const SystemClock clock;
  AlarmQueue alarms(clock);
  int rings = 0;
  Alarm alarm(alarms, Timeline::kSteady, [&] { ++rings; });

  alarms.hold(true);
  alarm.armNow();
  alarms.fireDue();
  EXPECT_EQ(rings, 0);
  EXPECT_EQ(alarms.msUntilNext(), 0);

  alarms.hold(false);
  alarms.fireDue();
  alarms.fireDue();
  EXPECT_EQ(rings, 1);
}

}  // namespace
}  // namespace gantry::testing
