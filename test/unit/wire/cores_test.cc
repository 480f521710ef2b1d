#include "wire/cores.h"

#include <gtest/gtest.h>

#include <fstream>
#include <string>

#include "testing/src/temporary_directory.h"

namespace gantry::wire {
namespace {

class CoresTest : public ::testing::Test {
 protected:
  void put(const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root_.path() / name).parent_path());
    std::ofstream(root_.path() / name) << text << '\n';
  }
  std::optional<unsigned> cores() { return cgroupCores(root_.path()); }

  gantry::testing::TemporaryDirectory root_;
};

TEST_F(CoresTest, TheTightestQuotaAboveTheProcessCountsRoundedUp) {
  put("proc/self/cgroup", "0::/pods/pod:1/app");
  put("sys/fs/cgroup/pods/cpu.max", "800000 100000");
  put("sys/fs/cgroup/pods/pod:1/cpu.max", "250000 100000");
  put("sys/fs/cgroup/pods/pod:1/app/cpu.max", "max 100000");
  EXPECT_EQ(cores(), 3U);
  put("sys/fs/cgroup/pods/pod:1/app/cpu.max", "1000 100000");
  EXPECT_EQ(cores(), 1U);
}

TEST_F(CoresTest, AContainerOfVersion1SeesItsOwnCgroupAtTheTop) {
  put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(cores(), 2U);
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cores(), std::nullopt);
}

TEST_F(CoresTest, FilesThatAreMissingOrMalformedAreNoQuota) {
  EXPECT_EQ(cores(), std::nullopt);
  put("proc/self/cgroup", "0::/");
  for (const char* text : {"", "many", "100000", "100000 0"}) {
    put("sys/fs/cgroup/cpu.max", text);
    EXPECT_EQ(cores(), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace gantry::wire
