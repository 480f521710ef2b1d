// plain_acl.yml as people write and save it, and the address patterns in it.
#include "server/access/policy.h"

#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>

namespace gantry::access {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::Pair;
using Cases = std::vector<std::pair<std::string, std::string>>;
using enum access::Permission;

/// Three lines.
const std::string kAccount = "accounts:\n- accessKey: billing\n  secretKey: hunter2\n";

access::Policy parsed(const std::string& text) {
  Result<access::Policy> policy = access::Policy::parse("acl.yml", text);
  EXPECT_TRUE(policy) << policy.error().message();
  return policy ? std::move(*policy) : access::Policy();
}

void expectRefused(const Cases& cases) {
  for (const auto& [text, cause] : cases) {
    const Result<access::Policy> policy = access::Policy::parse("acl.yml", text);
    EXPECT_THAT(policy ? "accepted" : policy.error().message(),
                AllOf(HasSubstr(cause), Not(HasSubstr("unter"))))
        << text.substr(0, 200);
  }
}

TEST(PolicyTest, AFileMeansTheSameHoweverItWasSaved) {
  const std::string file = R"(# 全局白名单
globalWhiteRemoteAddresses:
  - 10.10.103.*
  - 192.168.0.0/24

accounts:
  - accessKey: 00123456
    secretKey: 012345678901234567890123.50 # 密码
    whiteRemoteAddress:
    admin: FALSE
    defaultTopicPerm: deny
    defaultGroupPerm: Sub
    topicPerms:
      - a=DENY
      - b = pub | sub
      - '%RETRY%h=PUB'
    groupPerms: [g=SUB|PUB]
    messagesPerSecond: 100
    bytesPerSecond: "2000"
  - accessKey: operator
    secretKey: "*a b: #c"
    whiteRemoteAddress: 172.16.4.{3,9}
    admin: True
dataVersion:
  - {counter: 3, timestamp: 1700000000000}
)";
  const auto with = [&](const char* from, const char* to) {
    return absl::StrReplaceAll(file, {{from, to}});
  };
  for (const std::string& text :
       {file, "\xef\xbb\xbf" + with("\n", "\r\n"), with("\n", "\r"), with("\n", " \t\n"),
        with("\n", "\n\n"), with("密码", "\xc3\xdc\xc2\xeb"),
        "---\n" + file.substr(0, file.size() - 1)}) {
    SCOPED_TRACE(text);
    access::Policy policy = parsed(text);
    EXPECT_THAT(policy.whiteAddresses.describe(),
                ElementsAre("10.10.103.0 to 10.10.103.255", "192.168.0.0 to 192.168.0.255"));
    EXPECT_EQ(policy.accounts.size(), 2);
    const access::Account& first = policy.accounts["00123456"];
    EXPECT_EQ(first.secretKey, "012345678901234567890123.50");
    EXPECT_TRUE(!first.admin && first.whiteAddresses.empty());
    EXPECT_EQ(first.defaultTopicPermission, kDeny);
    EXPECT_EQ(first.defaultGroupPermission, kSub);
    EXPECT_THAT(first.topics, ElementsAre(Pair("a", kDeny), Pair("b", kPubSub)));
    EXPECT_THAT(first.groups, ElementsAre(Pair("g", kPubSub), Pair("h", kPub)));
    EXPECT_EQ(first.quota, (Quota{100, 2000}));
    EXPECT_EQ(policy.firstAdmin, "operator");
    EXPECT_EQ(policy.accounts["operator"].secretKey, "*a b: #c");
    EXPECT_THAT(
        policy.warnings,
        ElementsAre(HasSubstr("globalWhiteRemoteAddresses bypasses credentials"),
                    HasSubstr("\"operator\" may do everything from 172.16.4.3, 172.16.4.9")));
  }
}

TEST(PolicyTest, RepeatsAndOddSecretsGiveWarnings) {
  access::Policy policy = parsed(kAccount +
                                 "  topicPerms: [t=PUB, t=DENY]\n"
                                 "- {accessKey: billing, secretKey: “another”, admin: true}\n");
  EXPECT_EQ(policy.accounts["billing"].secretKey, "hunter2");
  EXPECT_THAT(policy.accounts["billing"].topics, ElementsAre(Pair("t", kDeny)));
  EXPECT_EQ(policy.firstAdmin, "");
  EXPECT_THAT(policy.warnings,
              ElementsAre(HasSubstr("acl.yml:4: topicPerms repeats \"t\""),
                          HasSubstr("acl.yml:5: secretKey has"),
                          HasSubstr("acl.yml:5: the account \"billing\" is repeated")));
  EXPECT_THAT(parsed("globalWhiteRemoteAddresses:\naccounts: []").warnings, IsEmpty());
}

TEST(PolicyTest, AnErrorGivesLineAndCauseAndNoSecret) {
  const std::string head = "accounts:\n- accessKey: billing\n";
  expectRefused({
      {"", "acl.yml:1: the file has no rules"},
      {"# only a comment\n", "no rules"},
      {"accounts:\n", "no rules"},
      {"hunter2", "the file must consist of"},
      {"acounts: []", "Did you mean accounts?"},
      {"accounts: hunter2", "must be a list"},
      {head, "acl.yml:2: the account has no secretKey"},
      {head + "  secretKey: hunter\n", "acl.yml:3: secretKey must be longer than 6"},
      {head + "  secretkey: hunter2\n",
       "acl.yml:3: an account has no such key. Did you mean secretKey?"},
      {head + "  secretKey:hunter2\n", "acl.yml:3: "},
      {head + "  secretKey：hunter2\n  admin: true\n", "ASCII colon"},
      {head + "  hunter2: secretKey\n", "acl.yml:3: an account has no such key"},
      {head + "    secretKey hunter2\n", "acl.yml:2: the value runs on"},
      {head + "  secretKey: *hunter2\n", "acl.yml:3: not YAML"},
      {head + "  secretKey: &hunter2\n", "put it in quotes"},
      {head + "  secretKey: #hunter2\n", "put it in quotes"},
      {head + "  secretKey: !hunter2 hunter2\n", "acl.yml:3: YAML takes this for a tag"},
      {head + "  secretKey: [hunter2]\n", "must be one value"},
      {head + "  secretKey: \"\\hunter2\"\n", "(unknown escape character)"},
      {head + "  secretKey: \"hunter2\n  admin: true\n", "acl.yml:3: the value runs on"},
      {head + "  secretKey: \"hunter2\n", "acl.yml:3: the value runs on"},
      {head + "  secretKey: hunter2\xe9\n", "acl.yml:3: it is not UTF-8"},
      {head + "\tsecretKey: hunter2\n", "acl.yml:3: not YAML"},
      {"accounts:\n- accessKey: a/hunter2\n  secretKey: hunter2\n", "acl.yml:2: accessKey must be"},
      {kAccount + "  accessKey: another\n", "acl.yml:4: an account has accessKey twice"},
      {kAccount + "  admin: hunter2\n", "acl.yml:4: admin is neither"},
      {kAccount + "  defaultTopicPerm: ALL\n",
       "acl.yml:4: defaultTopicPerm: the permission is none"},
      {kAccount + "  topicPerms: t=PUB\n", "must be a list"},
      {kAccount + "  topicPerms:\n  - t: PUB\n", "acl.yml:5: topicPerms: write each item as"},
      {kAccount + "  topicPerms:\n  - t=\n", "acl.yml:5: topicPerms: the permission"},
      {kAccount + "  groupPerms:\n  - order*=DENY\n", "without wildcards"},
      {kAccount + "  messagesPerSecond: 1,000\n", "acl.yml:4: messagesPerSecond is not a whole"},
      {kAccount + "  whiteRemoteAddress: hunter2\n", "acl.yml:4: whiteRemoteAddress: this is no"},
      {kAccount + "  whiteRemoteAddress: 10.0.0.5/8\n", "begin with 10.0.0.0"},
      {kAccount + "---\naccounts: []\n", "acl.yml:4: a second YAML document"},
      {kAccount + "\x04  admin: true\n", "acl.yml:4: it has a control character"},
      {"\xff\xfe#\0"s, "Save the file as UTF-8"},
      {",", "acl.yml:1: "},
  });
}

TEST(PolicyTest, AllUnknownKeysAreNamedAtOnce) {
  const std::string file =
      "version: 2\n" + kAccount + "  owner: team-a\n  topicPerms: [a.eu=PUB]\n";
  access::Policy policy = parsed(file);
  EXPECT_THAT(policy.accounts["billing"].topics, ElementsAre(Pair("a.eu", kPub)));
  EXPECT_THAT(policy.warnings, ElementsAre("acl.yml:1: these keys are unknown, and are ignored: "
                                           "\"version\" (line 1), \"owner\" (line 5)"));

  const std::string slips = file + "  groupPerm: [g=DENY]\n  admn: true\n";
  expectRefused(
      {{slips, "acl.yml:7: an account has no such key. Did you mean groupPerms?"},
       {slips, "acl.yml:8: an account has no such key. Did you mean admin?"},
       {slips, "\"owner\" (line 5)"},
       {kAccount + "topicPerms: [t=DENY]\n", "acl.yml:4: the file has no such key. Check"},
       {kAccount + "  <<: {topicPerms: [t=DENY]}\n", "acl.yml:4: an account has no such"},
       {"accounts: [{accessKey: billing, secretKey: 1234567,hunter}]", "no such key"}});
}

TEST(PolicyTest, SizeNestingAndAliasesAreBounded) {
  std::string doubling = "dataVersion:\n- &a0 [x]\n";
  for (int level = 1; level < 60; ++level) {
    const std::string below = "*a" + std::to_string(level - 1);
    doubling += "- &a" + std::to_string(level) + " [" + below + ", " + below + "]\n";
  }
  expectRefused({{std::string(access::Policy::kMaxFileBytes + 1, '#'), "limit of 4194304 bytes"},
                 {std::string(access::Policy::kMaxFileBytes, '['), "nests deeper"},
                 {std::string(20, '[') + std::string(20, ']'), "nests deeper"},
                 {"accounts: &a [*a]", "inside its anchor"},
                 {doubling, "aliases written out"}});

  std::string many = kAccount + "  topicPerms: &shared [a=PUB, b=SUB]\n";
  for (int index = 0; index < 10'000; ++index) {
    many += "- accessKey: account" + std::to_string(index) +
            "\n  secretKey: hunter2\n  topicPerms: *shared\n";
  }
  EXPECT_EQ(parsed(many).accounts["account9999"].topics.size(), 2);
}

TEST(AddressListTest, PatternsCoverWhatTheySay) {
  const std::string all = "0.0.0.0 to 255.255.255.255";
  for (const auto& [pattern, ranges] :
       std::vector<std::pair<std::string, std::vector<std::string>>>{
           {" ", {}},
           {"10.0.0.1, ::1,", {"10.0.0.1", "::1"}},
           {"::ffff:10.0.0.1", {"10.0.0.1"}},
           {"10.0.0.{9, 3},10.0.1.1", {"10.0.0.3", "10.0.0.9", "10.0.1.1"}},
           {"10.0.0.10-40,10.0.0.30-50,10.0.0.35", {"10.0.0.10 to 10.0.0.50"}},
           {"10.0.0.7,10.0.1.7,10.*", {"10.0.0.0 to 10.255.255.255"}},
           {"172.16.1-2.5", {"172.16.1.0 to 172.16.2.255"}},
           {"10.0.0.128/25,10.0.1.1/32", {"10.0.0.128 to 10.0.0.255", "10.0.1.1"}},
           {"0.0.0.0/0", {all}},
           {"*.*.*.*", {all, ":: to ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"}},
           {"FD00::/112", {"fd00:: to fd00::ffff"}},
           {"1050::5:{1,a}", {"1050::5:1", "1050::5:a"}},
           {"1050::5:1-2f:*", {"1050::5:1:0 to 1050::5:2f:ffff"}},
           {"1:2:3:4:5:6:*", {"1:2:3:4:5:6:: to 1:2:3:4:5:6:ffff:ffff"}}}) {
    net::AddressList list;
    EXPECT_TRUE(list.add(pattern)) << pattern;
    EXPECT_EQ(list.describe(), ranges) << pattern;
  }
  for (const char* pattern :
       {"localhost",   "my-host",          "10.0.0",      "1",          "10.0.0.256",
        "010.0.0.1",   "10.0.0.1:80",      "*.1.2.3",     "10.0.0.9-3", "10.0.0.1-",
        "10.0.*.x",    "10.0.0.0.*",       "10..*",       "10.0.0.1*",  "10.0.{1,2}",
        "10.0.0.{1,2", "10.0.0.{}",        "10.0.0.0/33", "10.0.0.0/",  "::/129",
        "1:*::",       "10.0.0.1 10.0.0.2"}) {
    EXPECT_FALSE(net::AddressList().add(pattern)) << pattern;
  }
}

TEST(AddressListTest, AnAddressMatchesOnlyItsOwnFamily) {
  net::AddressList list;
  ASSERT_TRUE(list.add("10.0.0.10-40, ::/0"));
  for (const char* address : {"10.0.0.10", "10.0.0.40", "::ffff:10.0.0.20", "::1", "fd00::1"}) {
    EXPECT_TRUE(list.contains(address)) << address;
  }
  for (const char* address : {"10.0.0.9", "10.0.0.41", "::ffff:11.0.0.1", "", "unix"}) {
    EXPECT_FALSE(list.contains(address)) << address;
  }
}

}  // namespace
}  // namespace gantry::access
