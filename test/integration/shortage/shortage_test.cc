// A real broker whose disk is full, or that has no file descriptor.

#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <future>
#include <string>

#include "test/support/clients/clients.h"

namespace gantry::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

/// The parameter is the error number. Topic "t" has the message "before".
class FullDiskTest : public ::testing::TestWithParam<int> {
 protected:
  FullDiskTest() {
    broker.launchThrough({"/usr/bin/env", std::string("LD_PRELOAD=") + FULL_DISK_LIBRARY,
                          "FULL_DISK_WRITES=" + writes.string(),
                          "FULL_DISK_SYNCS=" + syncs.string()});
    broker.start();
    must(adminOf(broker).createTopic("t", {.queues = 1}));
    must(send("before"));
  }

  static void fail(const std::filesystem::path& calls) {
    std::filesystem::create_symlink(std::to_string(GetParam()), calls);
  }
  Result<SendResult> send(const std::string& body) {
    return startProducer(broker).send(Message("t", body));
  }
  bool logs(const std::string& text) {
    return eventually([&] { return broker.log().find(text) != std::string::npos; });
  }
  void expectToStartWithNoRoomAndResume() {
    std::filesystem::remove(broker.dataDirectory() / "reserve");
    fail(writes);
    broker.start();
    ASSERT_TRUE(logs("Nothing can be written"));
    EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("before"));

    std::filesystem::remove(writes);
    ASSERT_TRUE(logs("the disk has room again"));
    ASSERT_OK(send("after"));
    ASSERT_EQ(broker.stop(), 0);
    broker.start();
    EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("before", "after"));
    EXPECT_THAT(broker.log(), Not(HasSubstr("the views are damaged")));
  }

  TemporaryDirectory switches;
  const std::filesystem::path writes = switches.path() / "writes";
  const std::filesystem::path syncs = switches.path() / "syncs";
  BrokerProcess broker{{.start = false}};
};

TEST_P(FullDiskTest, AStartWithNoReserveServesReadsAndResumes) {
  ASSERT_EQ(broker.stop(), 0);
  expectToStartWithNoRoomAndResume();
}

TEST_P(FullDiskTest, ViewsThatFailToOpenLeaveNoFiles) {
  ASSERT_EQ(broker.stop(), 0);
  std::filesystem::remove(broker.dataDirectory() / "reserve");
  fail(writes);
  broker.start();
  const auto isManifest = [](const std::filesystem::directory_entry& file) {
    return file.path().filename().string().starts_with("MANIFEST-");
  };
  EXPECT_TRUE(eventually([&] {
    return std::ranges::count_if(
               std::filesystem::directory_iterator(broker.dataDirectory() / "views"), isManifest) ==
           1;
  }));
}

TEST_P(FullDiskTest, AStartWithNoReserveAndNoViewsServesReadsAndResumes) {
  ASSERT_EQ(broker.stop(), 0);
  broker.deleteViews();
  expectToStartWithNoRoomAndResume();
}

TEST_P(FullDiskTest, AFailedSyncIsNotAcknowledgedAndTheBrokerStartsAgainByItself) {
  DefaultMQProducer producer = startProducer(broker);
  ASSERT_OK(producer.send(Message("t", "heard")));
  fail(syncs);
  auto sent = producer.sendAsync(Message("t", "during"));
  ASSERT_TRUE(logs("which is tried in 2 s"));
  EXPECT_EQ(sent.wait_for(std::chrono::seconds(0)), std::future_status::timeout);

  std::filesystem::remove(syncs);
  EXPECT_OK(sent.get());
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("before", "heard", "during"));
  EXPECT_EQ(broker.stop(), 0);
}

TEST_P(FullDiskTest, ABrokerThatWaitsToStartAgainCanBeStopped) {
  fail(syncs);
  auto created = std::async(std::launch::async, [&] {
    return run({gantryProgram(), "topic", "create", "u", "-n", broker.endpoint()});
  });
  ASSERT_TRUE(logs("until a new start succeeds"));
  EXPECT_EQ(broker.stop(), 0);
  std::filesystem::remove(syncs);
  broker.start();
  created.wait();
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("before"));
}

INSTANTIATE_TEST_SUITE_P(, FullDiskTest, ::testing::Values(ENOSPC, EDQUOT),
                         [](const auto& test) { return test.param == ENOSPC ? "Space" : "Quota"; });

TEST(NoDescriptorTest, AStartWaitsForDescriptors) {
  const TemporaryDirectory directory;
  const std::filesystem::path opens = directory.path() / "opens";
  std::filesystem::create_symlink(std::to_string(ENFILE), opens);
  ChildProcess broker({"/usr/bin/env", std::string("LD_PRELOAD=") + FULL_DISK_LIBRARY,
                       "FULL_DISK_OPENS=" + opens.string(), gantryProgram(), "serve", "--data",
                       directory.path() / "data", "--listen", "127.0.0.1:0", "--http", "off"});
  ASSERT_TRUE(eventually(
      [&] { return broker.errors().find("Raise the limit on open files") != std::string::npos; }));
  std::filesystem::remove(opens);
  EXPECT_THAT(broker.readLine().value_or(""), HasSubstr("ready on"));
}

TEST(NoDescriptorTest, AStopSucceedsAndLosesNothing) {
  BrokerProcess broker;
  must(startProducer(broker).send(Message("t", "kept")));
  const rlimit none{3, 3};
  ASSERT_EQ(prlimit(broker.pid(), RLIMIT_NOFILE, &none, nullptr), 0);
  EXPECT_EQ(broker.stop(), 0);
  broker.start();
  EXPECT_THAT(storedBodies(broker, "t"), ElementsAre("kept"));
}

}  // namespace
}  // namespace gantry::testing
