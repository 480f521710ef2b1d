// `gantry serve`, and the command line as a whole.
#include <gantry/version.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "test/integration/cli/program.h"

namespace gantry::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

const Words kSmall = {"--set", "mappedFileSizeCommitLog=1048576"};
const Words kAnyPort = {"--listen", "127.0.0.1:0"};

std::string awaitAddress(ChildProcess& server) {
  const std::string line = server.readLine().value_or("");
  EXPECT_THAT(line, StartsWith("ready on 127.0.0.1:")) << server.errors();
  return line.substr(line.rfind(' ') + 1);
}

static_assert(GANTRY_VERSION_AT_LEAST(0, 1, 9) && GANTRY_VERSION_AT_LEAST(0, 2, 0));
static_assert(!GANTRY_VERSION_AT_LEAST(GANTRY_VERSION_MAJOR, GANTRY_VERSION_MINOR + 1, 0));

TEST(CommandLineTest, EveryCommandHasHelp) {
  EXPECT_EQ(run(program({"--version"})).output, "gantry " GANTRY_VERSION "\n");
  const std::string overview = run(program({"--help"})).output;
  for (const std::string name : {"serve", "config", "topic", "send", "consume", "query", "group",
                                 "dlq", "txn", "timer", "bench"}) {
    EXPECT_THAT(overview, HasSubstr("  " + name + " "));
    const RunResult help = run(program({name, "--help"}));
    EXPECT_EQ(help.exitCode, 0);
    EXPECT_THAT(help.output, HasSubstr("gantry " + name + " [OPTIONS]"));
  }
  EXPECT_THAT(run(program({"group", "reset", "--help"})).output, HasSubstr("--dry-run"));
  EXPECT_THAT(run(program({"serve", "--help"})).output, HasSubstr("flushDiskType=SYNC_FLUSH"));
}

TEST(CommandLineTest, WrongUsageExitsWith2AndNamesTheCause) {
  const Words send = {"send", "-t", "t"};
  const Words consume = {"consume", "-t", "t", "-g", "g"};
  const Words reset = {"group", "reset", "g", "-t", "t"};
  const std::vector<std::pair<Words, std::string>> cases = {
      {{}, "a command is required"},
      {{"publish"}, "publish"},
      {{"topic"}, "create, update, list, show, delete"},
      {{"topic", "create"}, "NAME is required"},
      {{"topic", "create", "t", "--queues", "0"}, "from 1 to 65536"},
      {{"topic", "update", "t"}, "no setting to change"},
      {{"topic", "list", "-n", ""}, "--namesrv is empty"},
      {{"send", "x"}, "--topic is required"},
      {send + Words{"--colour", "x"}, "--colour"},
      {send + Words{"one", "two"}, "two"},
      {send + Words{"--tag", "a", "--tag", "b", "x"}, "--tag"},
      {send + Words{"--delay", "10", "x"}, "--delay: \"10\" is not a duration"},
      {send + Words{"--delay", "1s", "--delay-level", "1", "x"}, "cannot be used together"},
      {send + Words{"--property", "p", "x"}, "KEY=VALUE"},
      {send + Words{"--timeout", "0", "x"}, "--timeout"},
      {send + Words{"--jsonl", "x"}, "cannot be used together"},
      {consume + Words{"--tag", "a", "--sql", "b"}, "cannot be used together"},
      {consume + Words{"--from", "start"}, "first, last or a time"},
      {consume + Words{"--max", "-1"}, "--max"},
      {{"query", "-t", "t"}, "one of --key, --id, --since"},
      {{"query", "-t", "t", "-k", ""}, "--key is empty"},
      {{"query", "-t", "t", "--since", "1h", "--until", "2h"}, "before --since"},
      {reset, "one of --to, --offset"},
      {reset + Words{"--offset", "0=1", "--offset", "0=2"}, "given twice"},
      {{"group", "update", "g", "--orderly", "--no-orderly"}, "cannot be used together"},
      {{"dlq", "resend", "-g", "g"}, "one of --id, --all"},
      {{"txn", "rollback", "x"}, "Pass --yes"},
      {{"\x1b[2J"}, "\\u001b[2J"},
  };
  // A command that wrongly went ahead would meet only this test's own broker.
  const BrokerProcess broker;
  for (const auto& [arguments, cause] : cases) {
    const RunResult result = run(program(arguments), "", {{{"NAMESRV_ADDR", broker.endpoint()}}});
    EXPECT_TRUE(failed(result, 2, cause)) << ::testing::PrintToString(arguments);
    EXPECT_EQ(result.output, "");
  }
}

TEST(ServeTest, StopsCleanlyOnEitherSignalAndKeepsItsMessagesInTheDefaultDirectory) {
  const TemporaryDirectory directory;
  std::string expected;
  for (const int signal : {SIGTERM, SIGINT}) {
    ChildProcess server(program(Words{"serve", "--http", "off"} + kSmall + kAnyPort),
                        {.directory = directory.path()});
    const std::string address = awaitAddress(server);
    const Words client = {"-n", address, "-t", "t", "--timeout", "1m"};
    const std::string body = "before signal " + std::to_string(signal);
    ASSERT_EQ(run(program(Words{"send", body, "--message-group", "m"} + client)).exitCode, 0);
    expected += body + "\n";
    const std::string count = std::to_string(std::ranges::count(expected, '\n'));
    const Words consume = {"consume", "-g", "g" + count, "--from", "first", "--max", count};
    EXPECT_EQ(run(program(consume + client)).output, expected);
    server.signal(signal);
    EXPECT_EQ(server.wait(), 0) << server.errors();
    EXPECT_EQ(server.output(), "ready on " + address + "\n");
  }
  EXPECT_TRUE(std::filesystem::is_directory(directory.path() / "gantry-data/commitlog"));
}

TEST(ServeTest, OptionsOverrideTheConfigurationFile) {
  const TemporaryDirectory directory;
  std::ofstream(directory.path() / "broker.conf")
      << "\xef\xbb\xbf# saved on Windows\r\nstorePathRootDir = unused\r\nmaxMessageSize = 100\r\n"
         "defaultTopicQueueNums = 3";
  const Words serve = {"serve", "--set", "maxMessageSize=4", "-c", "broker.conf", "--data", "used"};
  ChildProcess server(program(serve + kSmall + kAnyPort), {.directory = directory.path()});
  const Words client = {"-n", awaitAddress(server), "--json", "--timeout", "1m"};
  EXPECT_THAT(run(program(Words{"topic", "create", "t"} + client)).output,
              HasSubstr("\"queues\":3,"));
  EXPECT_TRUE(failed(run(program(Words{"send", "-t", "t", "12345"} + client)), 1, "5 bytes"));
  EXPECT_TRUE(std::filesystem::exists(directory.path() / "used"));
  EXPECT_FALSE(std::filesystem::exists(directory.path() / "unused"));
}

TEST(ServeTest, ARocketMqFileStartsABrokerAndANameServer) {
  const TemporaryDirectory directory;
  std::ofstream(directory.path() / "broker.conf")
      << "#所属集群名字\r\nbrokerClusterName=rocketmq-cluster\r\nbrokerName=broker-b\r\nbrokerId="
         "0\r\n"
         "namesrvAddr=\r\nlistenPort=10911\r\ndeleteWhen = 04 \r\nfileReservedTime=48\r\n"
         "brokerRole=ASYNC_MASTER\r\nflushDiskType=async_flush\r\nstorePathRootDir=store\r\n"
         "storePathCommitLog=store/"
         "commitlog\r\nmappedFileSizeCommitLog=1048576\r\nmaxStreams=999\r\n";
  for (const char* command : {"serve", "namesrv"}) {
    ChildProcess server(program(Words{command, "-c", "broker.conf"} + kAnyPort),
                        {.directory = directory.path()});
    awaitAddress(server);
    server.signal(SIGTERM);
    EXPECT_EQ(server.wait(), 0);
    EXPECT_THAT(server.errors(),
                HasSubstr("ignored: deleteWhen, listenPort (use --listen), storePathCommitLog\n"));
  }
  EXPECT_TRUE(std::filesystem::is_directory(directory.path() / "store/commitlog"));
}

TEST(ConfigTest, ShowGivesValuesOriginsAndAccountsButNoSecret) {
  const TemporaryDirectory directory;
  std::ofstream(directory.path() / "b.conf") << "aclEnable=true\naclFile=acl.yml\nmaxTopics=5\n"
                                                "etcdEndpoints=127.0.0.1:1\netcdPassword=hunter2\n";
  const std::string accounts =
      "accounts:\n- accessKey: billing\n  secretKey: hunter2hunter2\n  topicPerms: [orders=SUB]\n";
  std::ofstream(directory.path() / "acl.yml") << accounts << "  whiteRemoteAddress: 10.0.0.0/8\n";
  const auto show = [&](const Words& more) {
    const RunResult result = run(program(Words{"config", "show", "-c", "b.conf"} + more), "",
                                 {.directory = directory.path()});
    EXPECT_THAT(result.output + result.errors, Not(HasSubstr("hunter")));
    return result;
  };
  const RunResult json = show({"--json", "--set", "maxTopics=6"});
  EXPECT_TRUE(failed(json, 0, "warning: acl.yml:5: whiteRemoteAddress bypasses credentials"));
  for (const char* part :
       {R"({"setting":"maxTopics","value":"6","from":"--set"})",
        R"({"setting":"tlsMode","value":"permissive","from":"default"})",
        R"x({"setting":"etcdPassword","value":"(hidden)","from":"b.conf:5"})x",
        R"({"account":"billing","admin":false,)", R"("topics":{"orders":"SUB"})"}) {
    EXPECT_THAT(json.output, HasSubstr(part));
  }
  EXPECT_THAT(show({}).output, ::testing::ContainsRegex("maxTopics +b.conf:3 +5\n.*\nbilling +no"));
  EXPECT_TRUE(failed(show({"--set", "etcdPassword:hunter2"}), 2, "KEY=VALUE"));
  EXPECT_TRUE(failed(show({"--set", "clusterAccessKey=billing"}), 2, "no admin account"));
  EXPECT_TRUE(failed(show({"--set", "aclFile=absent.yml"}), 2, R"("absent.yml": No such file)"));
  std::ofstream(directory.path() / "acl.yml") << accounts << "  admin: hunter2\n";
  EXPECT_TRUE(failed(show({}), 2, "acl.yml:5: admin is neither"));
  EXPECT_FALSE(std::filesystem::exists(directory.path() / "gantry-data"));
}

TEST(ConfigTest, TheReferencePageIsCurrent) {
  std::stringstream page;
  page << std::ifstream(GANTRY_DOCS "/configuration.md").rdbuf();
  const std::string reference = run(program({"config", "reference"})).output;
  EXPECT_THAT(reference, HasSubstr("| `flushDiskType` | `SYNC_FLUSH` |"));
  // The page leaves out the last section, which lists RocketMQ's ignored keys.
  const std::string shown = reference.substr(0, reference.find("\n### Ignored\n"));
  EXPECT_TRUE(page.str().ends_with("-->\n" + shown))
      << "run the command in the comment of docs/configuration.md";
}

TEST(ServeTest, EachPortBeyondLoopbackWithoutAnAclGetsAWarning) {
  // With a network of its own, which nothing else can reach.
  const Words isolated = {"/usr/bin/env", "unshare", "--map-root-user",
                          "--net",        "setpriv", "--pdeathsig=KILL"};
  const auto logOf = [&](const std::string& listen, const std::string& http) {
    const TemporaryDirectory directory;
    ChildProcess server(isolated + program({"serve", "--listen", listen, "--http", http}) + kSmall,
                        {.directory = directory.path()});
    EXPECT_THAT(server.readLine().value_or(""), StartsWith("ready on ")) << server.errors();
    server.signal(SIGTERM);
    EXPECT_EQ(server.wait(), 0);
    return server.errors();
  };
  const auto ofPort = ::testing::ContainsRegex("listening on [^ ]+ without an ACL");
  const auto ofConsole = ::testing::ContainsRegex("the console on [^ ]+ has no login");
  EXPECT_THAT(logOf("0.0.0.0:0", "127.0.0.1:0"), ::testing::AllOf(ofPort, Not(ofConsole)));
  EXPECT_THAT(logOf("127.0.0.1:0", "0.0.0.0:0"), ::testing::AllOf(Not(ofPort), ofConsole));
}

TEST(ServeTest, BadSettingsStopItBeforeItTouchesTheDisk) {
  const TemporaryDirectory directory;
  std::ofstream(directory.path() / "bad.conf") << "brokerName = a\nflushDiskType = SOMETIMES\n";
  std::ofstream(directory.path() / "huge.conf") << std::string((1 << 20) + 1, '#');
  const std::vector<std::pair<Words, std::string>> cases = {
      {kAnyPort + Words{"-c", "bad.conf"}, "bad.conf:2: flushDiskType: \"SOMETIMES\""},
      {kAnyPort + Words{"-c", "absent.conf"}, "absent.conf\": No such file"},
      {kAnyPort + Words{"-c", "."}, "Is a directory"},
      {kAnyPort + Words{"-c", "huge.conf"}, "limit of 1048576 bytes"},
      {kAnyPort + Words{"--set", "colour=red"}, "no setting \"colour\""},
      {kAnyPort + Words{"--set", "aclFile=a.yml"}, "--set: aclFile would protect nothing"},
      {kAnyPort + Words{"--set", "tlsCertificateFile=a.pem"}, "needs tlsKeyFile"},
      {kAnyPort + Words{"--set", "authenticationEnabled=true"}, "Set aclEnable=true"},
      {kAnyPort + Words{"--set", "storePathRootDir=~/store"}, "only a shell expands"},
      {kAnyPort + Words{"--http", "8082"}, "not of the form HOST:PORT"},
      {{"--listen", "127.0.0.1"}, "HOST:PORT"},
      {{"--listen", "127.0.0.1:65536"}, "from 0 to 65535"},
  };
  for (const auto& [arguments, cause] : cases) {
    EXPECT_TRUE(failed(
        run(program(Words{"serve"} + arguments), "", {.directory = directory.path()}), 2, cause));
  }
  EXPECT_FALSE(std::filesystem::exists(directory.path() / "gantry-data"));
}

TEST(ServeTest, ASecondBrokerIsRefusedTheDirectoryAndThePort) {
  const TemporaryDirectory directory;
  const std::string data = directory.path() / "first";
  ChildProcess first(program(Words{"serve", "--data", data} + kSmall + kAnyPort));
  const std::string address = awaitAddress(first);

  const RunResult sameData = run(program(Words{"serve", "--data", data} + kSmall + kAnyPort));
  EXPECT_TRUE(failed(sameData, 1, data));
  const RunResult samePort = run(
      program(Words{"serve", "--data", directory.path() / "second", "--listen", address} + kSmall));
  EXPECT_TRUE(failed(samePort, 1, address));
  EXPECT_EQ(sameData.output + samePort.output, "");
  EXPECT_EQ(run(program({"send", "-n", address, "-t", "t", "--timeout", "1m", "x"})).exitCode, 0);
}

TEST(ServeTest, ADataDirectoryThatCannotBeMadeIsNamed) {
  const TemporaryDirectory directory;
  const std::string file = directory.path() / "file";
  std::ofstream(file) << "not a directory";
  EXPECT_TRUE(failed(run(program(Words{"serve", "--data", file} + kAnyPort)), 1, file));
}

}  // namespace
}  // namespace gantry::testing
