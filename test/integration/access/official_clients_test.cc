#include <absl/time/clock.h>

#include "test/integration/access/teams.h"
#include "test/support/process/proxy.h"

namespace gantry::testing {
namespace {

class OfficialClientAccessTest : public ::testing::Test {
 protected:
  static std::string method(const std::string& name) {
    return "apache.rocketmq.v2.MessagingService/" + name;
  }

  std::string heartbeatSignedAt(const std::string& date) {
    const Headers headers = {
        {"x-mq-client-id", "host@1#0"},
        {"x-mq-date-time", date},
        {"authorization", access::RocketMqSignature::sign("billing", "secret-of-billing", date)}};
    return RawCaller(broker.endpoint(), "")
        .open(methodNamed(method("Heartbeat")), "", headers)
        ->read();
  }

  Teams teams;
  BrokerProcess broker{{.settings = teams.settings()}};
};

TEST_F(OfficialClientAccessTest, ASignedDateMayBeByRfc3339AndOneThatDoesNotParseIsNamed) {
  const auto writtenAt = [](absl::Time time) {
    return absl::FormatTime(absl::RFC3339_full, time, absl::FixedTimeZone(8 * 3600));
  };
  EXPECT_THAT(heartbeatSignedAt(writtenAt(absl::Now())), succeeds());
  EXPECT_THAT(heartbeatSignedAt("2020-01-01T12:00:00.123456789Z"),
              AllOf(isUnproven(), HasSubstr("over 5 minutes from the server")));
  EXPECT_THAT(heartbeatSignedAt("today"), AllOf(isUnproven(), HasSubstr("cannot be parsed")));
}

TEST_F(OfficialClientAccessTest, ASignatureLapsesWithinMinutes) {
  const auto signedAgo = [&](absl::Duration ago) {
    return heartbeatSignedAt(
        access::RocketMqSignature::dateAt(absl::ToUnixMillis(absl::Now() - ago)));
  };
  EXPECT_THAT(signedAgo(absl::Minutes(2)), succeeds());
  EXPECT_THAT(signedAgo(absl::Hours(-8)), succeeds());  // Local time, east of UTC.
  EXPECT_THAT(signedAgo(absl::Minutes(10)), isUnproven());
  EXPECT_THAT(signedAgo(absl::Hours(20)), isUnproven());
}

TEST(RelayTest, ASlaveShowsItsMasterNothingThatCanBeReplayed) {
  const Teams teams;
  const NameServerProcess names(teams.settings());
  BrokerProcess master({.settings = teams.settings({{"brokerRole", "SYNC_MASTER"}}),
                        .nameServers = names.endpoint(),
                        .start = false});
  Proxy link(master.endpoint());
  link.record();
  master.set("advertiseAddress", link.endpoint());
  master.start();
  const BrokerProcess slave(
      {.settings = teams.settings({{"brokerRole", "SLAVE"}, {"brokerId", "1"}}),
       .nameServers = names.endpoint()});
  RawCaller checkout(slave.endpoint(), "checkout");
  const auto sendThroughSlave = [&] {
    const std::string answer = checkout.call(
        "MessagingService/SendMessage",
        "messages {topic {name: 'orders'} body: 'x' system_properties {message_id: 'a'}}");
    EXPECT_THAT(answer, Not(HasSubstr("UNAUTHORIZED")));
    return answer.starts_with("status { code: OK");
  };
  ASSERT_TRUE(eventually(sendThroughSlave));
  master.restart();  // It has forgotten the slave's challenge.
  ASSERT_TRUE(eventually(sendThroughSlave));
  const std::string recorded = link.recorded();
  EXPECT_TRUE(recorded.find("MessagingService/SendMessage") != std::string::npos);
  EXPECT_TRUE(recorded.find("MQv2-HMAC-SHA1") == std::string::npos);
}

TEST_F(OfficialClientAccessTest, AnotherAccountWithTheSameClientIdIsAnotherClient) {
  RawCaller billing(broker.endpoint(), "billing");
  RawCaller other(broker.endpoint(), "operator");
  ASSERT_THAT(other.call("ProducerService/Send", "topic: 'orders' messages {body: 'paid'}"),
              succeeds());
  const auto poll = billing.open(method("ReceiveMessage"),
                                 "group {name: 'billing'} message_queue {topic {name: 'orders'}} "
                                 "auto_renew: true");
  ASSERT_THAT(poll->read(), HasSubstr("code: OK"));
  const std::string handle = fieldIn(poll->read(), "receipt_handle");

  ASSERT_THAT(other.call(method("NotifyClientTermination"), "group {name: 'billing'}"), succeeds());
  const std::string entry = "entries {receipt_handle: '" + handle + "'}";
  EXPECT_THAT(
      billing.call(method("AckMessage"), "group {name: 'billing'} topic {name: 'orders'} " + entry),
      StartsWith("status { code: OK"));
}

}  // namespace
}  // namespace gantry::testing
