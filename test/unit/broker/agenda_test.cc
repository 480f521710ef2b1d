#include "server/base/agenda.h"

#include <gtest/gtest.h>

namespace gantry::testing {
namespace {

TEST(AgendaTest, AnAlarmThatFallsDueWhileItIsHeldRingsOnceAfterwards) {
  const SystemClock clock;
  Agenda agenda(clock);
  int rings = 0;
  Alarm alarm(agenda, Timeline::kSteady, [&] { ++rings; });

  agenda.hold(true);
  alarm.ringSoon();
  agenda.ringDue();
  EXPECT_EQ(rings, 0);
  EXPECT_EQ(agenda.msUntilNext(), 0);

  agenda.hold(false);
  agenda.ringDue();
  agenda.ringDue();
  EXPECT_EQ(rings, 1);
}

}  // namespace
}  // namespace gantry::testing
