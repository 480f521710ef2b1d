// What a real broker does to its data directory, and with files that go bad under it.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "test/integration/cli/client_commands.h"
#include "test/support/process/cluster.h"
#include "test/support/process/http.h"

namespace gantry::testing {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> pathsIn(const fs::path& directory) {
  std::set<fs::path> paths(fs::recursive_directory_iterator(directory), {});
  paths.insert(directory);
  return paths;
}

std::set<fs::path> openToOthers(const fs::path& directory) {
  std::set<fs::path> paths = pathsIn(directory);
  std::erase_if(paths, [](const fs::path& path) {
    std::error_code gone;
    const fs::perms mode = fs::status(path, gone).permissions();
    return gone || (mode & fs::perms::others_all) == fs::perms::none;
  });
  return paths;
}

RunResult serveOn(const fs::path& data) {
  return run(program({"serve", "--data", data, "--listen", "127.0.0.1:0", "--http", "off"}));
}

class DataDirectoryTest : public ClientCommandTest {
 protected:
  [[nodiscard]] std::string endpoint() const override { return broker_.endpoint(); }
  RunResult runStore(const Words& words) {
    return run(program(Words{"store"} + words + Words{"--data", data()}));
  }
  fs::path data() { return broker_.dataDirectory(); }

  BrokerProcess broker_;
};

TEST_F(DataDirectoryTest, NothingInItIsOpenToOthersEvenIfItWasBefore) {
  text({"send", "-t", "t", "secret"});
  broker_.stop();
  EXPECT_THAT(openToOthers(data()), ::testing::IsEmpty());
  for (const fs::path& path : pathsIn(data())) {
    fs::permissions(path, fs::perms(fs::is_directory(path) ? 0755 : 0644));
  }
  broker_.start();
  EXPECT_THAT(openToOthers(data()), ::testing::IsEmpty());
  EXPECT_EQ(fs::status(data()).permissions(), fs::perms(0750));
}

TEST_F(DataDirectoryTest, OneThatServesOtherPurposesKeepsItsOwnMode) {
  broker_.stop();
  fs::create_directory(data() / "public_html");
  for (const fs::path& path : {data(), data() / "public_html", data() / "commitlog"}) {
    fs::permissions(path, fs::perms(0755));
  }
  broker_.start();
  EXPECT_THAT(openToOthers(data()), ::testing::ElementsAre(data(), data() / "public_html"));
}

TEST_F(DataDirectoryTest, ALockOnItOrOnItsLockFileKeepsABrokerOut) {
  broker_.stop();
  for (const fs::path& path : {data(), data() / "lock"}) {
    const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    ASSERT_EQ(::flock(descriptor, LOCK_EX | LOCK_NB), 0) << path;
    EXPECT_TRUE(failed(serveOn(data()), 1, "in use by another process"));
    ::close(descriptor);
  }
}

TEST_F(DataDirectoryTest, AMissingLogIsRefusedUntilItIsRepaired) {
  text({"topic", "create", "t", "--queues", "1"});
  text({"send", "-t", "t"}, "a\nb\n");
  broker_.stop();
  fs::remove_all(data() / "commitlog");
  for (int start = 0; start < 2; ++start) {
    ASSERT_TRUE(failed(runStore({"verify"}), 1, "1 damaged place"));
    EXPECT_TRUE(failed(serveOn(data()), 1, "all segments are missing"));
  }
  EXPECT_FALSE(fs::exists(data() / "commitlog"));
  EXPECT_THAT(runStore({"repair", "--yes"}).output, ::testing::HasSubstr("set aside 2 messages"));
  broker_.start();
  EXPECT_EQ(object({"send", "-t", "t", "c"})["offset"], 2);
}

TEST_F(DataDirectoryTest, ABitFlippedInTheViewsCostsNeitherTheBrokerNorAMessage) {
  constexpr int kCount = 500;
  text({"topic", "create", "t", "--queues", "1"});
  std::string lines;
  for (int i = 0; i < kCount; ++i) lines += "m\n";
  text({"send", "-t", "t"}, lines);
  broker_.stop();
  for (const fs::path& path : pathsIn(data() / "views")) {
    if (path.extension() == ".blob") std::fstream(path).seekp(1000) << "spoilt";
  }
  broker_.start();
  EXPECT_THAT(objects({"consume", "-t", "t", "-g", "g", "--from", "first", "--max",
                       std::to_string(kCount)}),
              ::testing::SizeIs(kCount));
  EXPECT_THAT(httpGet(broker_.httpUrl() + "metrics").body,
              ::testing::HasSubstr("gantry_view_rebuilds_total 1"));
}

TEST(ForeignDirectoryTest, IsLeftAloneByBrokersSlavesAndRepairs) {
  Cluster cluster;
  cluster.addGroup("a", {.layout = Layout::kAsync, .replicas = 2});
  ReplicaProcess& slave = cluster.replica("a", 1);
  slave.kill();
  slave.wipe();
  const fs::path data = slave.dataDirectory();
  fs::create_directories(data / "commitlog");
  std::ofstream(data / "commitlog/00000000000000000000") << std::string(4096, 'r');
  const std::set<fs::path> before = pathsIn(data);

  const char* refusal = "is not a commit log of GantryMQ";
  EXPECT_THROW(slave.start(), std::runtime_error);
  EXPECT_THAT(slave.log(), ::testing::HasSubstr(refusal));
  EXPECT_TRUE(failed(serveOn(data), 1, refusal));
  EXPECT_TRUE(failed(run(program({"store", "repair", "--yes", "--data", data})), 1, refusal));
  EXPECT_EQ(pathsIn(data), before);
}

}  // namespace
}  // namespace gantry::testing
