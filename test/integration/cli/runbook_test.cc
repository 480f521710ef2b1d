// The backup and restore of docs/runbook.md, with the script that is printed there.
#include <fstream>
#include <thread>

#include "test/integration/cli/client_commands.h"
#include "test/support/process/cluster.h"

namespace gantry::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::SizeIs;

std::string contentOf(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  return content.str();
}

class BackupTest : public ClientCommandTest {
 protected:
  [[nodiscard]] std::string endpoint() const override { return endpoint_; }

  Json describe(const ServerProcess& broker) {
    for (const Json& replica : objects({"cluster", "show"})) {
      if (replica["address"] == broker.endpoint()) return replica;
    }
    throw std::runtime_error("cluster show lacks " + broker.endpoint());
  }
  /// `logEnd` is shell code that takes the place of the runbook's `log_end`.
  void backUp(const fs::path& data, const std::string& logEnd) {
    const std::string page = contentOf(GANTRY_DOCS "/runbook.md");
    const std::size_t start = page.find("backup() {");
    const std::string script = page.substr(start, page.find("```", start) - start) +
                               "log_end() { " + logEnd + "; }\n" + R"(backup "$1" - "$2")";
    const RunResult result = run({"/bin/bash", "-c", script, "bash", data, backup_.path()});
    ASSERT_EQ(result.exitCode, 0) << result.errors;
  }
  void backUp(const ServerProcess& broker) {
    backUp(broker.dataDirectory(), "echo " + describe(broker)["log_end"].dump());
  }
  void restore(ServerProcess& broker) {
    broker.wipe();
    fs::copy(backup_.path(), broker.dataDirectory(), fs::copy_options::recursive);
    broker.start();
  }
  Words stored() { return bodies(objects({"query", "-t", "t", "--since", "0"})); }

  std::string endpoint_;
  TemporaryDirectory backup_;
};

TEST_F(BackupTest, ABusyBrokerIsRestoredWithItsMessagesProgressAndTimers) {
  BrokerProcess broker;
  endpoint_ = broker.endpoint();
  text({"topic", "create", "t", "--queues", "1"});
  text({"send", "-t", "t"}, "consumed\nwaiting\n");
  text({"send", "-t", "t", "--delay", "1h", "later"});
  text({"consume", "-t", "t", "-g", "g", "--from", "first", "--max", "1"});
  text({"topic", "create", "load"});

  ChildProcess sender(command({"send", "-t", "load"}));
  const std::string line = std::string(4095, 'x') + '\n';
  std::jthread load([&](const std::stop_token& stop) {
    for (int sent = 0; sent < 50'000 && !stop.stop_requested(); ++sent) sender.write(line);
  });
  constexpr int kAcknowledged = 5000;  // More than two segments.
  for (int count = 0; count < kAcknowledged; ++count) ASSERT_TRUE(sender.readLine());
  backUp(broker);
  load = {};
  sender.closeInput();
  EXPECT_EQ(sender.wait(), 0);
  text({"send", "-t", "t", "after the backup"});

  broker.kill();
  restore(broker);
  EXPECT_GE(object({"topic", "show", "load"})["messages"], kAcknowledged);
  EXPECT_THAT(objects({"timer", "list"}), SizeIs(1));
  text({"send", "-t", "t", "new"});
  EXPECT_THAT(bodies(objects({"consume", "-t", "t", "-g", "g", "--max", "2"})),
              ElementsAre("waiting", "new"));
}

TEST_F(BackupTest, ACopyReachesPastATrimThatComesJustBeforeIt) {
  const TemporaryDirectory data;
  const fs::path oldest = "commitlog/00000000000000000000";
  const fs::path newest = "commitlog/00000000000000000100";
  fs::create_directory(data.path() / "commitlog");
  for (const fs::path& name : {oldest, newest}) {
    std::ofstream(data.path() / name) << std::string(132, 'x');
  }
  // Right after the first answer, retention logs its trim from 150 to 160 and deletes.
  backUp(data.path(), "rm '" + (data.path() / oldest).string() + "' && echo 150 || echo 160");
  EXPECT_FALSE(fs::exists(backup_.path() / oldest));
  EXPECT_EQ(fs::file_size(backup_.path() / newest), 32 + 60);
}

TEST_F(BackupTest, APlainCopyThatTheBrokerOvertakesIsRefused) {
  BrokerProcess broker;
  endpoint_ = broker.endpoint();
  text({"send", "-t", "t", "a"});
  const fs::path segment = "commitlog/00000000000000000000";
  const std::size_t readFirst = describe(broker)["log_end"].get<std::size_t>() + 4096;
  std::string copy = contentOf(broker.dataDirectory() / segment).substr(0, readFirst);
  for (int count = 0; count < 3; ++count) text({"send", "-t", "t", std::string(4096, 'x')});
  copy += contentOf(broker.dataDirectory() / segment).substr(readFirst);
  fs::create_directory(backup_.path() / "commitlog");
  std::ofstream(backup_.path() / segment) << copy;
  EXPECT_TRUE(failed(
      run(program({"serve", "--data", backup_.path(), "--listen", "127.0.0.1:0", "--http", "off"})),
      1, "is damaged"));
}

TEST_F(BackupTest, ARestoredReplicaIsANewOneAndLeadsOnlyWhenPromoted) {
  Cluster cluster;
  cluster.addGroup("a", {.layout = Layout::kElected, .replicas = 3});
  endpoint_ = cluster.endpoint();
  text({"topic", "create", "t", "--queues", "1"});
  text({"send", "-t", "t", "before"});
  cluster.awaitCaughtUp("a");
  ReplicaProcess& restored = *cluster.slaves("a").front();
  const Json formerId = describe(restored)["id"];
  backUp(restored);
  text({"send", "-t", "t", "after"});

  restored.kill();
  restore(restored);
  cluster.awaitCaughtUp("a");
  cluster.awaitRouted("a");
  EXPECT_NE(describe(restored)["id"], formerId);
  text({"cluster", "transfer", "--to", restored.address()});
  cluster.awaitRouted("a");
  EXPECT_THAT(stored(), ElementsAre("before", "after"));

  for (ReplicaProcess* replica : cluster.replicas("a")) replica->kill();
  for (ReplicaProcess* replica : cluster.replicas("a")) {
    if (replica == &restored) continue;
    replica->wipe();
    replica->start();
  }
  restore(restored);
  ASSERT_TRUE(eventually([&] {
    return attempt({"cluster", "show"}).output.find("accept a loss") != std::string::npos;
  }));
  ASSERT_TRUE(eventually([&] {
    return attempt({"cluster", "promote", restored.address(), "--yes"}).exitCode == 0;
  }));
  cluster.awaitCaughtUp("a");
  cluster.awaitRouted("a");
  text({"send", "-t", "t", "new"});
  EXPECT_THAT(stored(), ElementsAre("before", "new"));
}

}  // namespace
}  // namespace gantry::testing
