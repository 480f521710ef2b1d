#include "test/integration/consumer/fixture.h"

#include "gantry/v1/producer.pb.h"
#include "test/support/process/raw_call.h"

namespace gantry::testing {

void ConsumerTest::createTopic(std::uint32_t queues) {
  must(admin.createTopic("orders", {.queues = queues}));
}

void ConsumerTest::send(const Bodies& bodies, const std::string& messageGroup,
                        const QueueSelector& selector) {
  for (const std::string& body : bodies) {
    ASSERT_OK(producer.sendOneway(Message("orders", body).setMessageGroup(messageGroup), selector));
  }
  ASSERT_OK(producer.flush());
}

void ConsumerTest::sendUndecodable(const std::string& topic) {
  v1::SendRequest request;
  request.set_topic(topic);
  v1::Message& message = *request.add_messages();
  message.set_id("undecodable");
  message.set_body("not zstd");
  message.set_compression(v1::COMPRESSION_ZSTD);
  must(newCaller()->call<v1::SendResponse>(plainChannel(broker.endpoint()),
                                           "/gantry.v1.ProducerService/Send", request,
                                           {sdk::Runtime::system().deadlineAfter(kPatience)}));
}

SubscriptionInfo ConsumerTest::progress(const std::string& group) {
  const Result<GroupInfo> info = admin.describeGroup(group);
  for (const SubscriptionInfo& subscription : must(info).subscriptions) {
    if (subscription.topic == "orders") return subscription;
  }
  throw std::runtime_error(group + " has not consumed the topic");
}

void ConsumerTest::awaitNoLag(const std::string& group) {
  const auto caughtUp = [&] {
    const SubscriptionInfo info = progress(group);
    return info.lag == 0 && info.inFlight == 0;
  };
  if (!eventually(caughtUp)) throw std::runtime_error(group + " still lags");
}

std::unique_ptr<ChildProcess> ConsumerTest::startMember(const std::string& role,
                                                        const std::string& journal) const {
  return std::make_unique<ChildProcess>(Bodies{MEMBER_PROGRAM, broker.endpoint(), role, journal});
}

INSTANTIATE_TEST_SUITE_P(Across, UpheavalTest, allUpheavals(), ::testing::PrintToStringParamName());

}  // namespace gantry::testing
