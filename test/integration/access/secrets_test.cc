// Ways to a secret, or past it: guessing, and writing to the ACL file.

#include <filesystem>

#include "test/integration/access/teams.h"
#include "test/support/process/http.h"

namespace gantry::testing {
namespace {

constexpr int kManyGuesses = 200;
constexpr const char* kUnchecked = "too many wrong secret keys";

TEST(GuessingTest, IsLimitedAndSparesTheOtherClientsAtItsAddress) {
  const Teams teams;
  const BrokerProcess broker({.settings = teams.settings()});
  RawCaller earlier(broker.endpoint(), "checkout");
  ASSERT_THAT(earlier.call("AdminService/ListTopics"), succeeds());
  // Returns the answer to the first guess that was not checked.
  const auto guess = [&](const char* method, bool reconnecting) {
    RawCaller guesser(broker.endpoint(), "checkout");
    for (int i = 0; i < kManyGuesses; ++i) {
      if (reconnecting) guesser = RawCaller(broker.endpoint(), "checkout");
      guesser.secretKey = std::to_string(i);
      std::string answer = guesser.call(method);
      if (answer.find(kUnchecked) != std::string::npos) return answer;
    }
    return std::string("all were checked");
  };

  EXPECT_THAT(guess("MessagingService/Heartbeat", false), isUnproven());
  EXPECT_THAT(RawCaller(broker.endpoint(), "checkout").call("AdminService/ListTopics"), succeeds());
  EXPECT_THAT(guess("AdminService/ListTopics", true), StartsWith("gRPC 8"));
  EXPECT_THAT(earlier.call("AdminService/ListTopics"), succeeds());
  EXPECT_THAT(RawCaller(broker.endpoint(), "billing").call("AdminService/ListTopics"), succeeds());
}

TEST(GuessingTest, IsLimitedAtTheConsoleAndSparesItsSessions) {
  const Teams teams;
  const BrokerProcess broker({.settings = teams.settings()});
  HttpHeaders headers = {{"X-Gantry-Console", "1"}};
  const auto logIn = [&](const std::string& secret) {
    return httpPost(broker.httpUrl() + "api/login", headers,
                    "access_key=billing&secret_key=" + secret, "application/x-www-form-urlencoded");
  };
  const HttpAnswer welcome = logIn("secret-of-billing");
  const auto cookie = welcome.headers.find("Set-Cookie");
  ASSERT_NE(cookie, welcome.headers.end());
  int guesses = 0;
  while (guesses < kManyGuesses && logIn("wrong").status == 403) ++guesses;
  EXPECT_LT(guesses, kManyGuesses);
  EXPECT_THAT(httpPost(broker.httpUrl() + "api/send", headers, std::string(20'000, ' ')).body,
              HasSubstr("without a login"));
  headers["Cookie"] = cookie->second.substr(0, cookie->second.find(';'));
  EXPECT_EQ(httpGet(broker.httpUrl() + "api/topics", headers).status, 200);
}

TEST(AclFileModeTest, AFileThatAnyoneCanWriteIsRefusedAtReloadAndAtStart) {
  namespace fs = std::filesystem;
  Teams teams;
  BrokerProcess broker({.settings = teams.settings()});
  fs::permissions(teams.path(), fs::perms::others_write, fs::perm_options::add);
  teams.accounts["intruder"] = "admin: true";
  teams.write();
  ASSERT_TRUE(eventually([&] { return broker.log().find("chmod o-w") != std::string::npos; }));
  EXPECT_THAT(RawCaller(broker.endpoint(), "intruder").call("AdminService/ListTopics"),
              isUnproven());
  broker.kill();
  EXPECT_THROW(broker.start(), std::runtime_error);

  const Teams exposed;
  fs::permissions(fs::path(exposed.path()).parent_path(), fs::perms::all);
  EXPECT_THROW(NameServerProcess(exposed.settings()), std::runtime_error);
}

}  // namespace
}  // namespace gantry::testing
