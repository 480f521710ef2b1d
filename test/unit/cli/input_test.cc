// What the program makes of the text that people give it: values, lines, JSON and broker.conf.
#include <gmock/gmock.h>

#include "server/config/configuration.h"
#include "server/reports/json.h"
#include "server/text/line_splitter.h"
#include "server/text/values.h"

namespace gantry::cli {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;
using Refusals = std::vector<std::pair<std::string, std::string>>;

/// Each input must make `parse` throw a UsageError that holds the text beside it.
template <typename Parse>
void expectRefused(const Parse& parse, const Refusals& refusals) {
  for (const auto& [input, cause] : refusals) {
    try {
      parse(input);
      ADD_FAILURE() << "accepted: " << input;
    } catch (const UsageError& error) {
      EXPECT_THAT(error.what(), HasSubstr(cause));
    }
  }
}

TEST(ValuesTest, Durations) {
  EXPECT_EQ(parseDuration("0"), 0ms);
  EXPECT_EQ(parseDuration("500ms"), 500ms);
  EXPECT_EQ(parseDuration("1d2h3m4s5ms"), 26h + 3min + 4005ms);
  EXPECT_EQ(formatDuration(26h + 3min + 4005ms), "1d2h3m4s5ms");
  EXPECT_THAT(parseDurations("1s, 2m  3h"), ElementsAre(1s, 2min, 3h));
  expectRefused(parseDuration, {{"", "not a duration"},
                                {"10", "not a duration"},
                                {"-1s", "not a duration"},
                                {"1.5s", "not a duration"},
                                {"1w", "not a duration"},
                                {"9223372036854775807d", "100 years"},
                                {"99999999999999999999s", "100 years"}});
}

TEST(ValuesTest, Times) {
  const Time instant(1772357400000ms);
  const auto parse = [&](const std::string& text) { return parseTime(text, instant + 15min); };
  for (const char* text :
       {"2026-03-01T09:30:00Z", "2026-03-01T17:30:00+08:00", "1772357400000", "15m"}) {
    EXPECT_EQ(parse(text), instant) << text;
  }
  EXPECT_EQ(formatTime(instant + 7ms), "2026-03-01T09:30:00.007Z");
  EXPECT_EQ(parse("2026-03-01T09:30:00.007Z"), instant + 7ms);
  expectRefused(parse, {{"2026-03-01T09:30:00", "with a zone"},
                        {"01/02/2026", "not a time"},
                        {"2026-02-30T00:00:00Z", "not a time"},
                        {"1772357400", "milliseconds"},
                        {"9999-01-01T00:00:00Z", "between 1970 and 2200"}});
}

std::vector<std::string> split(const std::string& text, std::size_t pieceBytes) {
  LineSplitter splitter(/*maxLineBytes=*/10);
  std::vector<std::string> lines;
  for (std::size_t at = 0; at < text.size(); at += pieceBytes) {
    splitter.append(text.substr(at, pieceBytes));
    while (const auto line = splitter.next()) lines.emplace_back(*line);
  }
  splitter.close();
  while (const auto line = splitter.next()) lines.emplace_back(*line);
  return lines;
}

TEST(LineSplitterTest, LinesAreTheSameHoweverTheInputIsCut) {
  for (std::size_t pieceBytes = 1; pieceBytes < 30; ++pieceBytes) {
    EXPECT_THAT(split("\xef\xbb\xbfone\r\n\r\n0123456789\na\rb\nlast", pieceBytes),
                ElementsAre("one", "", "0123456789", "a\rb", "last"));
    EXPECT_THAT(split("one\n", pieceBytes), ElementsAre("one"));
    EXPECT_THAT(split("\xef\xbb\xbf", pieceBytes), IsEmpty());
  }
}

TEST(LineSplitterTest, ALongLineIsRefusedBeforeItEnds) {
  LineSplitter splitter(/*maxLineBytes=*/10);
  splitter.append("ok\n0123456789x");
  EXPECT_EQ(splitter.next(), "ok");
  EXPECT_THROW(splitter.next(), UsageError);
  EXPECT_EQ(splitter.lineNumber(), 2);
}

TEST(JsonTest, ObjectsEscapeTheirText) {
  EXPECT_EQ(JsonObject()
                .add("a\"", "é\n\\")
                .add("n", UINT64_MAX)
                .add("b", true)
                .add("keys", std::vector<std::string>{"", "k"})
                .add("o", JsonObject())
                .text(),
            R"({"a\"":"é\n\\","n":18446744073709551615,"b":true,"keys":["","k"],"o":{}})");
}

TEST(JsonTest, ALineOverridesTheDefaultsThatItNames) {
  const Message defaults =
      Message("t", "").setTag("old").setKey("old").setProperty("kept", "1").setProperty("n", "0");
  const Message message = *parseMessageJson(
      R"({"body": "\u4e0a", "tag": null, "keys": ["a", "b"], "message_group": "g", "delay": "1m",
          "properties": {"n": 1.50, "big": 100000000000000000001, "vip": true, "none": null},
          "dedup_key": "d", "priority": 3, "id": "x", "origin": {"topic": "u"}})",
      defaults);
  EXPECT_EQ(message.topic(), "t");
  EXPECT_EQ(message.body(), "上");
  EXPECT_EQ(message.tag(), "old");
  EXPECT_THAT(message.keys(), ElementsAre("a", "b"));
  EXPECT_THAT(message.properties(),
              ElementsAre(Pair("kept", "1"), Pair("n", "1.50"),
                          Pair("big", "100000000000000000001"), Pair("vip", "true")));
  EXPECT_EQ(message.messageGroup(), "g");
  EXPECT_EQ(message.delay(), 1min);
  EXPECT_EQ(message.dedupKey(), "d");
  EXPECT_EQ(message.priority(), 3);
  EXPECT_EQ(parseMessageJson(R"({"body_base64": "AP8="})", {})->body(), "\0\xff"s);
}

TEST(JsonTest, ADueTimeIsHonouredAndWhatCannotBeSentIsNamed) {
  std::set<std::string_view> passedOver;
  const Message message = *parseMessageJson(
      R"({"body": "", "due_time_ms": 1772357400000, "id": "x", "born_host": "h"})",
      Message().setDelay(1h), &passedOver);
  EXPECT_EQ(message.deliveryTime(), Time(1772357400000ms));
  EXPECT_EQ(message.delay(), 0ms);
  EXPECT_THAT(passedOver, ElementsAre("born_host", "id"));
  EXPECT_EQ(parseMessageJson(R"({"body": "", "delay_level": 3})", {})->delayTimeLevel(), 3);
}

TEST(JsonTest, ABadLineIsRefusedWithItsCause) {
  const auto parse = [](const std::string& line) {
    if (const auto message = parseMessageJson(line, {}); !message) {
      throw UsageError(message.error().message());
    }
  };
  expectRefused(parse,
                {{R"({"body": "a")", "not JSON at byte 13"},
                 {R"({"body": "a"} {"body": "b"})", "not JSON"},
                 {"{\"body\": \"a\"}\0{}"s, "NUL"},
                 {"{\"body\": \"a\"}\r{\"body\": \"b\"}", "End lines with LF or CRLF"},
                 {"{\"body\": \"caf\xe9\"}", "UTF-8"},
                 {R"("text")", "not a JSON object"},
                 {std::string(100000, '['), "not a JSON object"},
                 {R"({"tag": "a"})", R"(no "body")"},
                 {R"({"body": {"a": 1}})", R"("body" must be a string)"},
                 {R"({"body": 7})", R"("body" must be a string)"},
                 {R"({"body": "a", "body": "b"})", "given twice"},
                 {R"({"body": "a", "body_base64": ""})", "together"},
                 {R"({"body_base64": "!"})", "not base64"},
                 {R"({"body": "a", "tags": "b"})", R"("tags" is unknown)"},
                 {R"({"body": "a", "keys": "k"})", "array of strings"},
                 {R"({"body": "a", "keys": [1]})", "array of strings"},
                 {R"({"body": "a", "properties": {"p": []}})", R"("properties" must be)"},
                 {R"({"body": "a", "delay": 5})", "delay: \"5\" is not a duration"},
                 {R"({"body": "a", "due_time_ms": 1772357400})", "looks like seconds"},
                 {R"({"body": "", "delay": "1s", "due_time_ms": 1772357400000})", "together"},
                 {R"({"body": "a", "priority": -1})", "priority: \"-1\""}});
}

config::Configuration read(const std::string& text,
                           config::ServerKind kind = config::ServerKind::kBroker) {
  config::Configuration configuration(kind);
  configuration.read("b.conf", text);
  return configuration;
}

config::ServerOptions configured(const std::string& text) { return read(text).options(); }
std::vector<std::string> checked(const std::string& text) { return read(text).finish(); }

TEST(SettingsTest, EachSettingReachesItsOption) {
  const config::ServerOptions options = configured(R"(
      storePathRootDir = /var/my data
      brokerName = b.1
      flushDiskType = ASYNC_FLUSH
      flushIntervalCommitLog = 7
      mappedFileSizeCommitLog = 2147483648
      fileReservedTime = 48
      diskReservedBytes = 0
      checkpointBytes = 8192
      autoCreateTopicEnable = FALSE
      defaultTopicQueueNums = 3
      maxMessageSize = 1024
      messageDelayLevel = 1s 2d
      transactionTimeOut = 11
      transactionCheckInterval = 12
      transactionCheckMax = 13
      manualClock = 14)");
  const broker::Options& broker = options.broker;
  EXPECT_EQ(broker.dataDirectory, "/var/my data");
  EXPECT_EQ(broker.brokerName, "b.1");
  EXPECT_EQ(broker.flushMode, broker::FlushMode::kAsync);
  EXPECT_EQ(broker.flushInterval, 7ms);
  EXPECT_EQ(broker.segmentBytes, 2147483648);
  EXPECT_EQ(broker.retention, 48h);
  EXPECT_EQ(broker.diskReservedBytes, 0);
  EXPECT_EQ(broker.checkpointBytes, 8192);
  EXPECT_FALSE(broker.autoCreateTopics);
  EXPECT_TRUE(broker.autoCreateGroups);
  EXPECT_FALSE(configured("autoCreateSubscriptionGroup=false").broker.autoCreateGroups);
  EXPECT_EQ(broker.defaultQueues, 3);
  EXPECT_EQ(broker.maxBodyBytes, 1024);
  EXPECT_THAT(broker.delayLevels, ElementsAre(1s, 48h));
  EXPECT_EQ(broker.transactionTimeout, 11ms);
  EXPECT_EQ(broker.transactionCheckInterval, 12ms);
  EXPECT_EQ(broker.transactionCheckMax, 13);
  EXPECT_EQ(options.manualClockMs, 14);
}

TEST(SettingsTest, EachSettingOfAClusterReachesItsOption) {
  const config::ServerOptions options = configured(R"(
      namesrvAddr = n1:9876;n2:9876
      brokerRole = SLAVE
      brokerId = 2
      minInSyncReplicas = 3
      haMaxTimeSlaveNotCatchup = 1500
      slaveReadEnable = true
      slaveReadBehindBytes = 9
      etcdEndpoints = e1:2379;e2:2379
      etcdUsername = user
      etcdPassword = a=b#c
      etcdCaFile = ca.pem
      etcdCertificateFile = own.pem
      etcdKeyFile = own.key)");
  EXPECT_THAT(options.nameServers, ElementsAre("n1:9876", "n2:9876"));
  EXPECT_EQ(options.replication.role, ha::Role::kSlave);
  EXPECT_EQ(options.replication.brokerId, 2);
  EXPECT_EQ(options.replication.minInSync, 3);
  EXPECT_EQ(options.replication.lagLimit, 1500ms);
  EXPECT_TRUE(options.replication.slaveReads);
  EXPECT_EQ(options.broker.slaveReadBehindBytes, 9);
  EXPECT_EQ(options.etcd.endpoints, "e1:2379;e2:2379");
  EXPECT_EQ(options.etcd.username, "user");
  EXPECT_EQ(options.etcd.password, "a=b#c");
  EXPECT_EQ(options.etcd.caFile, "ca.pem");
  EXPECT_EQ(options.etcd.certificateFile, "own.pem");
  EXPECT_EQ(options.etcd.keyFile, "own.key");
}

TEST(SettingsTest, RolesThatContradictOneAnotherAreRefused) {
  for (const char* text : {"", "brokerRole=SYNC_MASTER\nminInSyncReplicas=3",
                           "brokerRole=SLAVE\nbrokerId=1\nnamesrvAddr=n:1",
                           "etcdEndpoints=e:1\nminInSyncReplicas=2"}) {
    EXPECT_NO_THROW(checked(text)) << text;
  }
  expectRefused(checked, {{"brokerRole=SLAVE", "needs a brokerId above 0"},
                          {"brokerId=1", "needs brokerId=0"},
                          {"brokerRole=SLAVE\nbrokerId=1", "through name servers"},
                          {"brokerRole=master", "is none of ASYNC_MASTER"},
                          {"brokerId=-1", "b.conf:1: brokerId must be 0"},
                          {"minInSyncReplicas=2", "needs brokerRole=SYNC_MASTER"},
                          {"etcdUsername=u", "needs etcdEndpoints"},
                          {"etcdEndpoints=e:1\nbrokerRole=SYNC_MASTER", "are elected"}});
}

TEST(SettingsTest, AFileIsReadAsJavaProperties) {
  for (const char* text : {
           "messageDelayLevel=1s 5s",
           "\u3000messageDelayLevel\u00a0=\u00a01s 5s\u3000\n\u00a0\n",
           "\xef\xbb\xbf# note\r\n\r\nmessageDelayLevel = 1s 5s \t\r\n",
           "# note\rmessageDelayLevel: 1s 5s\r",
           "! caf\xe9 \\\n\tmessageDelayLevel 1s 5s\n",
           "messageDelayLevel = 1s \\\n    5s\\",
           "messageDelayLevel = 9h\nmessageDelayLevel = 1s\\ 5\\u0073",
       }) {
    EXPECT_THAT(configured(text).broker.delayLevels, ElementsAre(1s, 5s)) << text;
  }
  EXPECT_EQ(configured(R"(storePathRootDir=a\:b\\:c)").broker.dataDirectory, R"(a:b\:c)");
}

TEST(SettingsTest, AnErrorNamesTheFileTheLineAndTheCause) {
  expectRefused(
      configured,
      {{"\n# note\nflushDiskMode = 04",
        R"(b.conf:3: there is no setting "flushDiskMode". The nearest is flushDiskType)"},
       {"acl_enable = true", "The nearest is aclEnable"},
       {"authenticationEnable = true", "The nearest is authenticationEnabled"},
       {"export aclEnable=true", "this is no setting"},
       {"brokername = a", "The nearest is brokerName"},
       {"aclEnabled = true", "The nearest is aclEnable"},
       {"brokerName＝a", "b.conf:1: this is no setting. The nearest is brokerName"},
       {"storePathIndex = /a\\\naclEnable = true", "b.conf:1: the backslash at the end"},
       {R"(storePathRootDir = D:\rocketmq)", "write a backslash twice"},
       {"tlsMode = required  # checked", "a comment needs its own line"},
       {"proxyProtocolFrom = balancer.example", "b.conf:1: proxyProtocolFrom: "},
       {"tlsMode = on", "none of off, permissive, required"},
       {"etcdEndpoints =", "the value is empty"},
       {"maxConnections = 0", "from 1 to"},
       {"messageDelayLevel = 1s \\\n 2s\nflushDiskType = sync",
        "b.conf:3: flushDiskType: \"sync\""},
       {"fileReservedTime = 48 # hours", R"(b.conf:1: fileReservedTime: "48 # hours" is not)"},
       {"mappedFileSizeCommitLog = 4095", "from 4096 to 2147483648"},
       {"maxMessageSize = 4,194,304", "not a whole number"},
       {"autoCreateTopicEnable = yes", "neither true nor false"},
       {"messageDelayLevel =", "holds no duration"},
       {"messageDelayLevel = 401d", "400d"},
       {"brokerName = a/b", "letters, digits"},
       {"storePathRootDir", "the path is empty"},
       {R"(storePathRootDir = C:\data)", "unknown escape"},
       {"storePathRootDir = caf\xe9", "not UTF-8"},
       {"\xff\xfe#\0"s, "b.conf:1: the text begins with the byte-order mark of UTF-16"}});
}

TEST(SettingsTest, EachSettingOfAccessAndLimitsReachesItsOption) {
  const config::ServerOptions options = configured(R"(
      tlsMode = REQUIRED
      tlsCertificateFile = own.pem
      tlsKeyFile = own.key
      tlsCaFile = ca.pem
      tlsClientAuth = True
      tlsBetweenServers = false
      aclEnable = true
      aclFile = acl.yml
      clusterAccessKey = 0012345
      proxyProtocolFrom = 10.0.0.0/8, ::1
      maxConnections = 1
      maxStreams = 2
      maxBytesInFlight = 3
      topicMessagesPerSecond = 4
      topicBytesPerSecond = 5
      maxTopics = 6
      maxGroups = 7
      maxQueues = 8
      maxOpenTransactions = 9
      maxHandshakesPerSecond = 10)");
  const access::AccessOptions& access = options.access;
  const auto& tls = access.tls;
  const auto& acl = access.acl;
  EXPECT_EQ(tls.mode, net::TlsMode::kRequired);
  EXPECT_THAT((std::vector{tls.certificateFile, tls.keyFile, tls.caFile, acl.file}),
              ElementsAre("own.pem", "own.key", "ca.pem", "acl.yml"));
  EXPECT_TRUE(tls.clientAuth && !tls.dialsWithTls() && acl.enabled);
  EXPECT_EQ(acl.clusterAccessKey, "0012345");
  EXPECT_EQ(access.proxyProtocolFrom, "10.0.0.0/8, ::1");
  const broker::Options& broker = options.broker;
  EXPECT_THAT(
      (std::vector<std::uint64_t>{access.maxConnections, access.maxStreams, access.maxBytesInFlight,
                                  broker.topicQuota.messages, broker.topicQuota.bytes,
                                  broker.maxTopics, broker.maxGroups, broker.maxQueues,
                                  broker.maxOpenTransactions, access.maxHandshakesPerSecond}),
      ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9, 10));
}

TEST(SettingsTest, EveryDefaultReadsBackAsItIsShown) {
  for (const config::SettingGroup& group : config::settingGroups()) {
    for (const config::Setting& setting : group.settings) {
      config::ServerOptions options;
      const std::string shown = setting.show(options);
      if (!shown.empty()) setting.parse(shown, options);
      EXPECT_EQ(setting.show(options), shown) << setting.name;
    }
  }
}

TEST(SettingsTest, WhatWouldBeLessSafeThanItLooksIsRefused) {
  const Refusals ofAccess = {
      {"\naclFile=a.yml", "b.conf:2: aclFile would protect nothing without aclEnable=true"},
      {"clusterAccessKey=operator", "without aclEnable=true"},
      {"tlsCertificateFile=c", "needs tlsKeyFile"},
      {"tlsKeyFile=k", "needs tlsCertificateFile"},
      {"tlsMode=required\ntlsClientAuth=true", "b.conf:2: tlsClientAuth needs tlsCaFile"},
      {"tlsCaFile=c\ntlsClientAuth=true", "needs tlsMode=required"},
      {"tlsMode=off\ntlsCertificateFile=c\ntlsKeyFile=k", "contradicts tlsMode=off"},
      {"tlsMode=off\ntlsBetweenServers=true", "contradicts tlsMode=off"},
      {"authenticationEnabled=TRUE", "Set aclEnable=true"},
      {"aclEnable=true\nauthorizationEnabled=true", "b.conf:2: authorizationEnabled has no effect"},
      {"authenticationEnabled=true # on", "neither true nor false"},
      {"tls.server.mode=enforcing", "Set tlsMode"},
      {"useTLS=true", "Set tlsBetweenServers=true"}};
  expectRefused(checked, ofAccess);
  expectRefused(
      [](const std::string& text) { return read(text, config::ServerKind::kNameServer).finish(); },
      ofAccess);
  expectRefused(checked,
                {{"enableDLegerCommitLog=true", "Set etcdEndpoints"},
                 {"enableControllerMode=true\nbrokerId=-1\nbrokerRole=SLAVE", "Set etcdEndpoints"},
                 {"brokerRole=SYNC_MASTER\ninSyncReplicas=3", "Set minInSyncReplicas"},
                 {"brokerPermission=4", "forbids reading or writing"},
                 {"storePathRootDir=/a/b\nstorePathCommitLog=/a/bc/commitlog",
                  "b.conf:2: storePathCommitLog"},
                 {"storePathCommitLog=/elsewhere/commitlog", "outside storePathRootDir"},
                 {"messageStorePlugIn=Tiered", "fileReservedTime"}});
}

TEST(SettingsTest, RocketMqsOtherKeysAreNamedInOneWarning) {
  EXPECT_THAT(
      checked("#删除文件时间点\ndeleteWhen = 04\nlistenPort=10911\nnamesrvAddr=\nbrokerIP1=\n"
              "storePathRootDir=/a/store/\nstorePathCommitLog=/a/store/commitlog\n"
              "mapedFileSizeCommitLog=1073741824\nauthenticationEnabled=false\n"
              "brokerPermission=6\ninSyncReplicas=3\nhaMasterAddress=\nflushDiskType=async_flush"),
      ElementsAre(::testing::EndsWith(
          "ignored: authenticationEnabled, brokerPermission, deleteWhen, haMasterAddress, "
          "inSyncReplicas, listenPort (use --listen), mapedFileSizeCommitLog, "
          "storePathCommitLog")));
}

TEST(SettingsTest, UnknownKeysThatAreLikeNoSettingAreNamedInOneWarning) {
  EXPECT_THAT(
      checked("fastListenPort=1\nautoDeleteTopicEnable=true\ndeletWhen=04\nregion=\n"
              "aclCacheMaxNum=9\nstatefulAuthorizationCacheExpiredSecond=9"),
      ElementsAre(R"(these keys are unknown, and are ignored: "fastListenPort" (b.conf:1), )"
                  R"("autoDeleteTopicEnable" (b.conf:2), "deletWhen" (b.conf:3), )"
                  R"x("region" (b.conf:4))x",
                  ::testing::EndsWith("aclCacheMaxNum, statefulAuthorizationCacheExpiredSecond")));
}

TEST(SettingsTest, OneErrorNamesEveryFaultAndUnknownKey) {
  const std::string text = "aclEnabled=true\nfastListenPort=1\nmaxTopics=many\ntlsMod=off";
  expectRefused(checked, {{text, "b.conf:1: there is no setting \"aclEnabled\""},
                          {text, "\"fastListenPort\" (b.conf:2)"},
                          {text, "b.conf:3: maxTopics"},
                          {text, "b.conf:4: there is no setting \"tlsMod\""}});
  std::string endless;
  for (int line = 0; line < 2000; ++line) endless += "x" + std::to_string(line) + "=1\n";
  expectRefused(checked, {{endless, "b.conf:1001: over 1000 lines"}});
}

TEST(SettingsTest, TheFileOfAnElectedReplicaNeedsOnlyEtcd) {
  for (const char* text :
       {"enableControllerMode=true\ncontrollerAddr=c:1\nbrokerId=-1\nbrokerRole=SLAVE",
        "enableDLegerCommitLog=true\ndLegerGroup=g\ndLegerSelfId=n0"}) {
    config::Configuration configuration =
        read(text + "\nstorePathCommitLog=/tmp/node00/commitlog"s);
    configuration.set("--set", "etcdEndpoints", "e:1");
    configuration.set("--data", "storePathRootDir", "here");
    EXPECT_THAT(configuration.finish(), ElementsAre(HasSubstr("are ignored")));
    EXPECT_EQ(configuration.options().replication.role, ha::Options().role);
  }
}

TEST(SettingsTest, WhatMayBeASlipGivesAWarning) {
  EXPECT_THAT(checked("aclEnable=true\nbrokerId=0\nbrokerId=0\naclEnable=false"),
              ElementsAre("b.conf:4: aclEnable overrides its other value at b.conf:1"));
  for (const char* text : {"storePathRootDir=/data # 存储路径", "storePathRootDir=\"/data\""}) {
    EXPECT_THAT(checked(text), ElementsAre(HasSubstr("are part of a value")));
  }
  EXPECT_THAT(checked("tlsCaFile=ca.pem"), ElementsAre(HasSubstr("verifies nobody")));
}

TEST(SettingsTest, NoErrorShowsAPassword) {
  for (const char* text :
       {R"(etcdPassword=hunter\q2)", "etcdPassword：hunter2", "etcdPasswordhunter2",
        "etcdPasswrd=hunter2", "hunter2", "etcdPassword=hunter2",
        "brokerName=a\\\netcdPassword=hunter2", "clusterAccessKey=a hunter2"}) {
    EXPECT_THAT([&] { checked(text); },
                ::testing::ThrowsMessage<UsageError>(::testing::Not(HasSubstr("hunter"))))
        << text;
  }
}

}  // namespace
}  // namespace gantry::cli
