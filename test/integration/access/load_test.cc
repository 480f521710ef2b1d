// What clients can take up of a broker: maxStreams and maxBytesInFlight.

#include <sys/resource.h>
#include <zlib.h>

#include <thread>

#include "gantry/v1/producer.pb.h"
#include "test/integration/access/teams.h"

namespace gantry::testing {
namespace {

std::uint64_t peakResidentMiB(const ServerProcess& server) {
  std::ifstream status("/proc/" + std::to_string(server.pid()) + "/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  std::uint64_t kiB = 0;
  status >> kiB;
  return kiB >> 10;
}

TEST(StreamLimitTest, AnAccountGetsHalfAndAClosedStreamMakesRoom) {
  const Teams teams;
  const BrokerProcess broker({.settings = teams.settings({{"maxStreams", "200"}})});
  std::vector<std::unique_ptr<RawCall>> streams;
  const auto fill = [&](RawCaller& caller) {
    for (;;) {
      auto stream = caller.open("ProducerService/SendStream", "topic: 'orders' messages {}");
      std::string answer = stream->read();
      if (answer.starts_with("gRPC")) return answer;
      streams.push_back(std::move(stream));
    }
  };
  RawCaller checkout(broker.endpoint(), "checkout");
  RawCaller webshop(broker.endpoint(), "webshop");
  EXPECT_THAT(fill(checkout), AllOf(StartsWith("gRPC 8"), HasSubstr("its share")));
  EXPECT_EQ(streams.size(), 100);
  EXPECT_THAT(fill(webshop), AllOf(StartsWith("gRPC 8"), HasSubstr("is its maxStreams")));
  EXPECT_EQ(streams.size(), 200);
  EXPECT_THAT(webshop.call("MessagingService/Heartbeat"), HasSubstr("TOO_MANY_REQUESTS"));
  EXPECT_THAT(webshop.call("grpc.health.v1.Health/Check"), "status: SERVING");
  streams.pop_back();
  EXPECT_TRUE(
      eventually([&] { return !webshop.call("AdminService/ListTopics").starts_with("gRPC"); }));
}

TEST(CrowdTest, TenThousandClientsAndFiftyThousandQueuesFit) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &files), 0);
  ASSERT_GE(files.rlim_cur, 11'000) << "this needs a higher `ulimit -Hn`";
  const Teams teams;
  const BrokerProcess broker({.settings = teams.settings()});
  const rlimit cap{.rlim_cur = 1500 << 20, .rlim_max = 1500 << 20};
  ASSERT_EQ(prlimit(broker.pid(), RLIMIT_DATA, &cap, nullptr), 0);
  ASSERT_OK(AdminClient(optionsOf<AdminOptions>(broker, "operator"))
                .createTopic("orders", {.queues = 50'000}));
  std::vector<std::unique_ptr<RawCall>> streams(10'000);
  constexpr std::size_t kThreads = 8;
  std::vector<std::jthread> threads;
  for (std::size_t first = 0; first < kThreads; ++first) {
    threads.emplace_back([&, first] {
      for (std::size_t i = first; i < streams.size(); i += kThreads) {
        streams[i] = RawCaller(broker.endpoint(), "checkout")
                         .open("ProducerService/SendStream", "topic: 'orders' messages {}");
      }
    });
  }
  threads.clear();
  for (const auto& stream : streams) ASSERT_THAT(stream->read(), StartsWith("receipts"));
  RecordProperty("peak_resident_mib", static_cast<int>(peakResidentMiB(broker)));
}

/// Sixteen million bytes, if repeated 16 times: empty messages in the field with the tag `tag`.
std::string emptyMessages(char tag) {
  std::string bytes(1'000'000, '\0');
  for (std::size_t i = 0; i < bytes.size(); i += 2) bytes[i] = tag;
  return bytes;
}

std::string answerToBytes(RawCaller& caller, const std::string& method, const std::string& bytes,
                          std::size_t times) {
  const auto call = caller.start(method);
  call->writeBytes(bytes, times);
  return call->read();
}

TEST(RequestSizeTest, TinyFieldsAreRefusedBeforeTheyBecomeObjects) {
  const Teams teams;
  const BrokerProcess broker({.settings = teams.settings()});
  RawCaller stranger(broker.endpoint(), "");
  RawCaller checkout(broker.endpoint(), "checkout");
  for (const auto& [method, tag] :
       std::map<std::string, char>{{"ProducerService/Send", '\x12'},
                                   {"ProducerService/SendStream", '\x12'},
                                   {"MessagingService/SendMessage", '\x0a'},
                                   {"MessagingService/Telemetry", '\x7a'},
                                   {"MessagingService/PullMessage", '\x7a'}}) {
    SCOPED_TRACE(method);
    EXPECT_THAT(answerToBytes(stranger, method, emptyMessages(tag), 16), isUnproven());
    EXPECT_THAT(answerToBytes(checkout, method, emptyMessages(tag), 16),
                HasSubstr("so many fields"));
  }
  EXPECT_THAT(answerToBytes(stranger, "grpc.health.v1.Health/Check", emptyMessages('\x7a'), 16),
              HasSubstr("1 KiB"));
  EXPECT_LT(peakResidentMiB(broker), 400);

  const NameServerProcess names;
  RawCaller anyone(names.endpoint(), "");
  EXPECT_THAT(answerToBytes(anyone, "MessagingService/SendMessage", emptyMessages('\x0a'), 8),
              HasSubstr("PAYLOAD_TOO_LARGE"));
}

TEST(RequestSizeTest, TheLargestBatchPassesAndAMalformedRequestIsNamed) {
  const BrokerProcess broker;
  RawCaller caller(broker.endpoint(), "");
  v1::SendRequest one;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
      "topic: 'orders' messages {body: 'b' tag: 't' keys: 'k' properties {name: 'n' value: 'v'}}",
      &one));
  EXPECT_THAT(answerToBytes(caller, "ProducerService/Send", one.SerializeAsString(), 16'384),
              StartsWith("receipts"));
  for (const char* method : {"ProducerService/Send", "ProducerService/SendStream"}) {
    EXPECT_THAT(answerToBytes(caller, method, "\x12\x7f", 1),
                "gRPC 13: the request is not a valid gantry.v1.SendRequest");
  }
}

TEST(RequestSizeTest, ACallIsJudgedByItsHeadersAlone) {
  const Teams teams;
  const BrokerProcess broker({.settings = teams.settings()});
  EXPECT_THAT(RawCaller(broker.endpoint(), "").start("ProducerService/Send")->read(), isUnproven());
}

TEST(RequestSizeTest, WhatGrpcBuffersHasABound) {
  const BrokerProcess broker({.settings = {{"maxBytesInFlight", "33554432"}}});
  RawCaller caller(broker.endpoint(), "");
  // gRPC compares a request with its limit only once it has all of it.
  EXPECT_THAT(answerToBytes(caller, "grpc.health.v1.Health/Check", std::string(1 << 20, 'x'), 600),
              StartsWith("gRPC 8"));
  EXPECT_LT(peakResidentMiB(broker), 400);
  EXPECT_OK(startProducer(broker).send({"orders", std::string(4 << 20, 'x')}));
}

TEST(RequestSizeTest, GrpcExpandsNoCompressedRequest) {
  const BrokerProcess broker;
  grpc::ChannelArguments compressing;
  compressing.SetCompressionAlgorithm(GRPC_COMPRESS_GZIP);
  RawCaller caller(broker.endpoint(), "", compressing);
  EXPECT_THAT(answerToBytes(caller, "grpc.health.v1.Health/Check", std::string(1 << 20, 'x'), 300),
              AllOf(StartsWith("gRPC 12"), HasSubstr("gzip")));
  EXPECT_LT(peakResidentMiB(broker), 300);
}

TEST(SendStreamTest, ARequestThatWaitsToBeMeasuredKeepsItsPlace) {
  const std::string plain(1 << 20, 'x');
  std::string packed(4096, '\0');
  uLongf size = packed.size();
  ASSERT_EQ(compress(reinterpret_cast<Bytef*>(packed.data()), &size,
                     reinterpret_cast<const Bytef*>(plain.data()), plain.size()),
            Z_OK);
  v1::Batch batch;
  v1::Message& message = *batch.add_messages();
  message.set_id("packed");
  message.set_compression(v1::COMPRESSION_GZIP);
  message.set_body(packed.substr(0, size));
  v1::SendRequest request;
  request.set_topic("orders");
  request.set_batch(batch.SerializeAsString());

  const BrokerProcess broker({.settings = {{"defaultTopicQueueNums", "1"}}});
  RawCaller caller(broker.endpoint(), "");
  const auto stream = caller.start("ProducerService/SendStream");
  stream->writeBytes(request.SerializeAsString());
  stream->write("topic: 'orders' messages {id: 'plain'}");
  EXPECT_THAT(stream->read(), AllOf(StartsWith("receipts"), HasSubstr("offset: 0")));
  EXPECT_THAT(stream->read(), AllOf(HasSubstr("plain"), HasSubstr("offset: 1")));
}

class DeafClientTest : public ::testing::TestWithParam<const char*> {};

TEST_P(DeafClientTest, CannotGrowTheBrokerOrStopOthers) {
  constexpr int kCalls = 1000;  // Each asks for a mebibyte or more.
  const Teams teams;
  const BrokerProcess broker({.settings = teams.settings({{"maxBytesInFlight", "33554432"},
                                                          {"defaultTopicQueueNums", "1"}})});
  const rlimit cap{.rlim_cur = 900 << 20, .rlim_max = 900 << 20};
  ASSERT_EQ(prlimit(broker.pid(), RLIMIT_DATA, &cap, nullptr), 0);
  DefaultMQProducer producer = startProducer(optionsOf<ProducerOptions>(broker, "operator"));
  for (int i = 0; i < 4; ++i) ASSERT_OK(producer.send({"other", std::string(1 << 20, 'x')}));

  const std::string method = GetParam();
  RawCaller deaf(broker.endpoint(), "stranger");
  std::vector<std::unique_ptr<RawCall>> calls;
  for (int i = 0; i < kCalls; ++i) {
    const std::string group = "'g" + std::to_string(i) + "'";
    const std::map<std::string, std::string> requests = {
        {"ConsumerService/Read", "topic: 'other' from {}"},
        {"ConsumerService/Subscribe",
         "join {membership {topic: 'other' member: 'm' group: " + group +
             " start {first: true} timeout_ms: 600000} credit {messages: 9}}"},
        {"MessagingService/PullMessage",
         "group {name: 'g'} message_queue {topic {name: 'other'}} batch_size: 9 "
         "long_polling_timeout {seconds: 1}"}};
    calls.push_back(deaf.open(method, requests.at(method)));
  }

  ASSERT_OK(producer.send({"orders", std::string(1 << 20, 'y')}));
  auto options = optionsOf<ConsumerOptions>(broker, "billing");
  options.group = "billing";
  options.startPosition = StartPosition::first();
  std::atomic<int> consumed = 0;
  DefaultMQPushConsumer consumer(options);
  consumer.subscribe("orders");
  consumer.registerMessageListener(concurrently([&](const ReceivedMessage&) {
    ++consumed;
    return ConsumeStatus::kSuccess;
  }));
  ASSERT_OK(consumer.start());
  ASSERT_TRUE(eventually([&] { return consumed > 0; }));
  // The broker has come to the last call once that has something to read, be it only its end.
  calls.back()->read();
  EXPECT_LT(peakResidentMiB(broker), 400);
}

INSTANTIATE_TEST_SUITE_P(Calls, DeafClientTest,
                         ::testing::Values("ConsumerService/Read", "ConsumerService/Subscribe",
                                           "MessagingService/PullMessage"));

}  // namespace
}  // namespace gantry::testing
