#include <fstream>
#include <future>

#include "test/integration/etcd/participant.h"
#include "test/support/process/proxy.h"

namespace gantry::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kKeyOfSeven = "/g/replicas/0000000000000007";

class CoordinatorTest : public EtcdTest {
 protected:
  std::string get(const std::string& key) {
    return member.post("/v3/kv/range", R"({"key":)" + gatewayBytes(key) + "}");
  }
  void put(const std::string& key, const std::string& value) {
    EXPECT_THAT(member.post("/v3/kv/put", R"({"key":)" + gatewayBytes(key) + R"(,"value":)" +
                                              gatewayBytes(value) + "}"),
                HasSubstr("revision"));
  }
  /// A 64-bit field of the gateway's JSON, or "" if there is none.
  static std::string numberIn(const std::string& json, const std::string& field) {
    const std::string start = '"' + field + R"(":")";
    const std::size_t found = json.find(start);
    if (found == std::string::npos) return "";
    const std::size_t first = found + start.size();
    return json.substr(first, json.find('"', first) - first);
  }

  Etcd etcd;
  EtcdMember& member = etcd.member(0);
};

TEST_F(CoordinatorTest, AGroupsKeysAreJsonUnderItsPrefix) {
  Participant one(etcd.endpoint());
  Participant neighbour({.endpoints = "http://" + etcd.endpoint()}, "/g2");
  ASSERT_TRUE(one.sees({}));
  EXPECT_FALSE(one.view->roster);
  EXPECT_EQ(one.view->revision, 0);

  neighbour.announce(8);
  ASSERT_TRUE(neighbour.sees({8}));
  one.announce(7);
  ASSERT_TRUE(one.sees({7}));
  EXPECT_EQ(one.swap(0, 5), 5);
  EXPECT_THAT(get("/g/roster"), HasSubstr(gatewayBytes(R"({"epoch":"5"})")));
  EXPECT_THAT(get(kKeyOfSeven), HasSubstr(gatewayBytes(R"({"id":"7","address":"host:1"})")));

  one.announce(7, "host:2");
  EXPECT_TRUE(one.await([&] { return one.view && one.view->present.at(0).address() == "host:2"; }));
}

TEST_F(CoordinatorTest, OnlyASwapFromTheStoredRevisionWins) {
  Participant one(etcd.endpoint());
  Participant other(etcd.endpoint());
  ASSERT_EQ(one.swap(0, 1), 1);
  EXPECT_EQ(other.swap(0, 2), 1);
  const std::int64_t revision = other.view->revision;
  EXPECT_EQ(other.swap(revision, 3), 3);
  EXPECT_EQ(one.swap(revision, 4), 3);
}

TEST_F(CoordinatorTest, ASwapThatTimedOutMayHaveApplied) {
  Proxy link(etcd.endpoint());
  Participant one(link.endpoint());
  Participant witness(etcd.endpoint());
  ASSERT_TRUE(one.sees({}));
  // A swap waits for a read that is under way, so it may take several to get one out.
  std::uint64_t epoch = 0;
  ASSERT_TRUE(eventually([&] {
    link.heal();
    one.advance();
    epoch = one.epoch() + 1;
    link.blackholeAnswers();
    EXPECT_NE(one.swap(one.view->revision, epoch), epoch);
    return witness.await([&] { return witness.epoch() == epoch; }, 500ms);
  }));
  link.heal();
  EXPECT_TRUE(one.await([&] { return one.epoch() == epoch; }));
}

TEST_F(CoordinatorTest, DestructionRevokesTheLeaseAndEndsCallbacks) {
  Participant one(etcd.endpoint());
  one.announce(7);
  ASSERT_TRUE(eventually([&] { return !numberIn(get(kKeyOfSeven), "lease").empty(); }));
  one.coordinator->swap(0, {}, [] { ADD_FAILURE() << "called after destruction"; });
  one.coordinator.reset();
  EXPECT_EQ(numberIn(get(kKeyOfSeven), "lease"), "");
  one.runTasks();
  EXPECT_TRUE(one.views.empty());
}

TEST_F(CoordinatorTest, DestructionDoesNotWaitForAFrozenEtcd) {
  Participant one(etcd.endpoint());
  one.announce(7);
  ASSERT_TRUE(one.sees({7}));
  member.freeze();
  auto destroyed = std::async(std::launch::async, [&] { one.coordinator.reset(); });
  EXPECT_EQ(destroyed.wait_for(kPatience), std::future_status::ready);
  member.thaw();
}

TEST_F(CoordinatorTest, APresenceExpiresWithoutContactAndComesBackWithIt) {
  Proxy link(etcd.endpoint());
  Participant one(link.endpoint());
  Participant witness(etcd.endpoint());
  one.announce(7);
  ASSERT_TRUE(witness.sees({7}));
  const std::string lease = numberIn(get(kKeyOfSeven), "lease");
  EXPECT_EQ(numberIn(member.post("/v3/lease/timetolive", R"({"ID":)" + lease + "}"), "grantedTTL"),
            "2");

  ASSERT_TRUE(one.sees({7}));
  link.blackhole();
  EXPECT_TRUE(witness.sees({}));
  EXPECT_TRUE(one.losesContact());
  link.heal();
  EXPECT_TRUE(witness.sees({7}));
  EXPECT_TRUE(logs("etcd at " + link.endpoint() + " works again"));
}

TEST_F(CoordinatorTest, APresenceIsPutBackWhoeverTakesIt) {
  Participant one(etcd.endpoint());
  one.announce(7);
  ASSERT_TRUE(one.sees({7}));
  const std::string lease = numberIn(get(kKeyOfSeven), "lease");
  const auto back = [&] { return numberIn(get(kKeyOfSeven), "lease") == lease; };

  EXPECT_THAT(member.post("/v3/kv/deleterange", R"({"key":)" + gatewayBytes(kKeyOfSeven) + "}"),
              HasSubstr("deleted"));
  EXPECT_TRUE(eventually(back));
  EXPECT_THAT(member.post("/v3/lease/revoke", R"({"ID":)" + lease + "}"), HasSubstr("revision"));
  EXPECT_TRUE(eventually(back));
  put(kKeyOfSeven, "not even JSON");
  EXPECT_TRUE(eventually(back));
}

TEST_F(CoordinatorTest, ARestartedReplicaTakesItsKeyFromTheOldLease) {
  Proxy link(etcd.endpoint());
  Participant before(link.endpoint());
  before.announce(7);
  ASSERT_TRUE(before.sees({7}));
  const std::string oldLease = numberIn(get(kKeyOfSeven), "lease");
  link.cut();

  Participant after(etcd.endpoint());
  after.announce(7);
  ASSERT_TRUE(eventually([&] {
    return numberIn(member.post("/v3/lease/timetolive", R"({"ID":)" + oldLease + "}"), "TTL") ==
           "-1";
  }));
  EXPECT_NE(numberIn(get(kKeyOfSeven), "lease"), "");
}

TEST_F(CoordinatorTest, CompactionHidesNothing) {
  Proxy link(etcd.endpoint());
  Participant one(link.endpoint());
  Participant other(etcd.endpoint());
  ASSERT_TRUE(one.sees({}));
  link.cut();
  for (int i = 0; i < 3; ++i) other.advance();
  EXPECT_THAT(member.post("/v3/kv/compaction", R"({"physical":true,"revision":)" +
                                                   std::to_string(other.view->revision) + "}"),
              Not(HasSubstr("error")));
  link.heal();
  EXPECT_TRUE(one.await([&] { return one.epoch() == 3; }));
  other.advance();
  EXPECT_TRUE(one.await([&] { return one.epoch() == 4; }));
}

TEST_F(CoordinatorTest, ARosterThatDoesNotParseGivesNoView) {
  Participant one(etcd.endpoint());
  one.announce(7);
  ASSERT_TRUE(one.sees({7}));
  put("/g/roster", "{\"epoch\":\x1b");
  EXPECT_TRUE(one.losesContact());
  EXPECT_EQ(one.swap(0, 1), 0);
  EXPECT_EQ(linesWith(R"(key "/g/roster" holds)"), 1);
  EXPECT_EQ(linesWith("\x1b"), 0);

  put("/g/replicas/junk", "junk");
  put("/g/roster", R"({"epoch":"9","fromALaterVersion":true})");
  EXPECT_TRUE(one.sees({7}));
  EXPECT_EQ(one.epoch(), 9);
}

TEST_F(CoordinatorTest, ItWaitsForEtcdAndFollowsOneThatWasWiped) {
  etcd.kill();
  Participant one(etcd.endpoint());
  one.announce(7);
  EXPECT_EQ(one.swap(0, 1), 0);
  EXPECT_TRUE(one.views.empty());
  EXPECT_EQ(linesWith("etcd at " + etcd.endpoint() + " is unavailable"), 1);

  etcd.start();
  for (int i = 0; i < 5; ++i) one.advance();
  etcd.kill();
  member.wipe();
  etcd.start();
  ASSERT_TRUE(one.await([&] { return one.view && !one.view->roster; }));
  EXPECT_EQ(one.view->revision, 0);
  EXPECT_TRUE(one.sees({7}));
  EXPECT_EQ(one.swap(0, 1), 1);
  EXPECT_EQ(linesWith("wiped or restored"), 1);
}

TEST_F(CoordinatorTest, EndpointsOfDifferentClustersGiveNoView) {
  const Etcd other;
  Participant one(etcd.endpoint() + "," + other.endpoint());
  ASSERT_TRUE(logs("belong to different etcd clusters"));
  EXPECT_TRUE(one.losesContact());
}

using MembersTest = EtcdTest;

TEST_F(MembersTest, LosingOneOfThreeCostsNoLeaseAndLosingTwoCostsTheView) {
  Etcd etcd({.members = 3});
  Participant one(etcd.endpoint());
  Participant witness(etcd.endpoint());
  one.announce(7);
  ASSERT_TRUE(witness.sees({7}));
  witness.views.clear();
  const auto follower = [&]() -> EtcdMember& {
    const EtcdMember& leader = etcd.leader();
    for (std::size_t i = 0;; ++i) {
      if (&etcd.member(i) != &leader && !etcd.member(i).frozen()) return etcd.member(i);
    }
  };

  follower().kill();
  one.advance();
  etcd.start();
  etcd.leader().freeze();
  one.advance();
  // The next leader has given the lease three seconds.
  const auto leaseOver = std::chrono::steady_clock::now() + 3500ms;
  while (std::chrono::steady_clock::now() < leaseOver) one.advance();
  ASSERT_TRUE(witness.await([&] { return witness.epoch() == one.epoch(); }));
  std::int64_t revision = 0;
  for (const auto& view : witness.views) {
    if (!view) continue;
    EXPECT_EQ(view->present.size(), 1);
    EXPECT_GE(view->revision, revision);
    revision = view->revision;
  }

  const std::uint64_t epoch = one.epoch();
  follower().kill();
  EXPECT_TRUE(one.losesContact());
  etcd.start();
  EXPECT_TRUE(one.sees({7}));
  EXPECT_EQ(one.epoch(), epoch);
}

class SecurityTest : public EtcdTest {
 protected:
  [[nodiscard]] std::string file(const std::string& name) const { return certificates.file(name); }

  static std::string errorOf(const etcd::Options& options) {
    const auto connected = etcd::connect(
        options, "/g", [](auto) {}, [](auto) {});
    return connected ? "" : connected.error().message();
  }

  Certificates certificates;
};

TEST_F(SecurityTest, BadOptionsFailAtOnce) {
  const ReservedPort nobody;
  const std::string& good = nobody.endpoint();
  EXPECT_EQ(errorOf({.endpoints = " http://" + good + "/ ; " + good + ","}), "");
  EXPECT_THAT(errorOf({.endpoints = " ; "}), HasSubstr("names no endpoint"));
  for (const std::string& bad :
       {std::string("127.0.0.1"), std::string(":1"), std::string("127.0.0.1:0"),
        std::string("127.0.0.1:65536"), "ftp://" + good, good + "/v3", std::string("[::1:5")}) {
    EXPECT_THAT(errorOf({.endpoints = good + ";" + bad}), HasSubstr(bad + "\" is not HOST:PORT"));
  }
  EXPECT_THAT(errorOf({.endpoints = "http://me:sesame@" + good}),
              AllOf(HasSubstr("etcdUsername"), Not(HasSubstr("sesame"))));
  EXPECT_THAT(errorOf({.endpoints = good, .password = "x"}), HasSubstr("without etcdUsername"));

  certificates.issue("a");
  certificates.issue("b");
  const auto withFiles = [&](const std::string& certificate, const std::string& key) {
    return errorOf({.endpoints = good, .certificateFile = file(certificate), .keyFile = file(key)});
  };
  EXPECT_EQ(withFiles("a.crt", "a.key"), "");
  EXPECT_THAT(withFiles("a.crt", "b.key"), HasSubstr("is not that of"));
  EXPECT_THAT(withFiles("a.crt", "a.crt"), HasSubstr("holds no unencrypted private key"));
  EXPECT_THAT(withFiles("a.key", "a.key"), HasSubstr("holds no certificate"));
  EXPECT_THAT(withFiles("a.crt", "gone"), HasSubstr("etcdKeyFile: cannot read"));
  EXPECT_THAT(errorOf({.endpoints = good, .keyFile = file("a.key")}), HasSubstr("both or neither"));
  EXPECT_THAT(errorOf({.endpoints = good, .caFile = file("a.key")}), HasSubstr("no certificate"));
  EXPECT_THAT(errorOf({.endpoints = good, .caFile = file("")}), HasSubstr("cannot read"));
  EXPECT_THAT(errorOf({.endpoints = "http://" + good, .caFile = file("a.crt")}),
              HasSubstr("has no TLS"));
}

TEST_F(SecurityTest, TlsChecksBothEnds) {
  const Etcd etcd({.tls = true});
  const etcd::Options good{.endpoints = "https://" + etcd.endpoint(),
                           .caFile = etcd.certificates().file("authority.crt"),
                           .certificateFile = etcd.certificates().file("client.crt"),
                           .keyFile = etcd.certificates().file("client.key")};
  Participant one(good);
  one.announce(7);
  EXPECT_TRUE(one.sees({7}));

  Participant nameless({.endpoints = etcd.endpoint(), .caFile = good.caFile});
  EXPECT_TRUE(logs("is unavailable"));
  nameless.runTasks();
  EXPECT_TRUE(nameless.views.empty());

  certificates.issue("stranger");
  etcd::Options distrustful = good;
  distrustful.caFile = file("stranger.crt");
  Participant doubter(distrustful);
  EXPECT_TRUE(logs("handshake failed"));
  doubter.runTasks();
  EXPECT_TRUE(doubter.views.empty());
}

TEST_F(SecurityTest, RenewedTlsFilesAreReadWithoutARestart) {
  const Etcd etcd({.tls = true});
  certificates.issue("own");
  std::filesystem::copy_file(file("own.crt"), file("trusted.crt"));
  Participant one({.endpoints = etcd.endpoint(),
                   .caFile = file("trusted.crt"),
                   .certificateFile = file("own.crt"),
                   .keyFile = file("own.key")});
  one.announce(7);
  ASSERT_TRUE(logs("handshake failed"));
  for (const auto& [from, to] :
       {std::pair("authority.crt", "trusted.crt"), std::pair("client.crt", "own.crt"),
        std::pair("client.key", "own.key")}) {
    std::filesystem::copy_file(etcd.certificates().file(from), file(to),
                               std::filesystem::copy_options::overwrite_existing);
  }
  EXPECT_TRUE(one.sees({7}));
}

TEST_F(SecurityTest, TokensAreFetchedWhenNeededAndAgainWhenTheyExpire) {
  std::ofstream(file("secret")) << "for signing tokens";
  Etcd etcd({.flags = {"--auth-token=jwt,sign-method=HS256,ttl=2s,priv-key=" + file("secret")}});
  Participant one({.endpoints = etcd.endpoint(), .username = "broker", .password = "sesame"});
  one.announce(7);
  ASSERT_TRUE(one.sees({7}));
  etcd.admitOnly("broker", "sesame", "/g");
  one.views.clear();

  const auto end = std::chrono::steady_clock::now() + 3s;
  while (std::chrono::steady_clock::now() < end) {
    const std::uint64_t next = one.epoch() + 1;
    ASSERT_EQ(one.swap(one.view->revision, next), next);
  }
  for (const auto& view : one.views) ASSERT_TRUE(view && view->present.size() == 1);
  EXPECT_EQ(linesWith("refuses"), 0);
}

TEST_F(SecurityTest, ARefusalIsLoggedOnceAndWithoutThePassword) {
  Etcd etcd;
  etcd.admitOnly("broker", "sesame", "/g");
  const etcd::Options good{
      .endpoints = etcd.endpoint(), .username = "broker", .password = "sesame"};
  Participant wrong({.endpoints = etcd.endpoint(), .username = "broker", .password = "barley"});
  Participant nameless(etcd.endpoint());
  Participant trespasser(good, "/other");
  Participant right(good);
  EXPECT_EQ(wrong.swap(0, 1), 0);
  EXPECT_EQ(right.swap(0, 2), 2);
  for (const char* cause : {"invalid user ID or password", "user name is empty", "denied"}) {
    EXPECT_TRUE(logs(cause));
    EXPECT_EQ(linesWith(cause), 1) << cause;
  }
  EXPECT_EQ(linesWith("barley") + linesWith("sesame"), 0);
  EXPECT_TRUE(wrong.views.empty());
}

}  // namespace
}  // namespace gantry::testing
