// What other users of the machine can read of a command line.

#include <fstream>

#include "test/integration/cli/program.h"

namespace gantry::testing {
namespace {

std::string commandLineOf(pid_t pid) {
  std::ifstream file("/proc/" + std::to_string(pid) + "/cmdline");
  return {std::istreambuf_iterator<char>(file), {}};
}

TEST(ProcessListTest, SecretsAreBlankedAndStillUsed) {
  const ReservedPort nobody;
  NameServerProcess names;
  const BrokerProcess broker({.settings = {{"etcdEndpoints", nobody.endpoint()},
                                           {"etcdUsername", "visible"},
                                           {"etcdPassword", "sesame"}},
                              .nameServers = names.endpoint()});
  const auto hidesTheSecret =
      AllOf(::testing::HasSubstr("visible"), ::testing::Not(::testing::HasSubstr("sesame")));
  EXPECT_THAT(commandLineOf(broker.pid()), hidesTheSecret);

  for (const std::vector<std::string>& secret :
       {std::vector<std::string>{"--secret-key", "sesame"}, {"--secret-key=sesame"}}) {
    std::vector<std::string> words = {gantryProgram(), "consume", "-t", "t",
                                      "--timeout",     "1h",      "-n", nobody.endpoint(),
                                      "--access-key",  "visible"};
    words.insert(words.end(), secret.begin(), secret.end());
    const ChildProcess client(words);
    EXPECT_TRUE(
        eventually([&] { return ::testing::Value(commandLineOf(client.pid()), hidesTheSecret); }));
  }
}

}  // namespace
}  // namespace gantry::testing
