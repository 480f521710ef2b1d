#include <zlib.h>

#include <filesystem>
#include <fstream>

#include "test/integration/rocketmq/raw_client.h"
#include "wire/compression.h"

namespace gantry::testing {
namespace {

using ::testing::ElementsAre;
using RocketMqCrossingTest = RocketMqFixture;

/// `printf abc | gzip -n`
constexpr std::string_view kGzippedAbc(
    "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x4b\x4c\x4a\x06\x00\xc2\x41\x24\x35\x03\x00\x00\x00",
    23);

std::string zlibOf(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::string out(size, '\0');
  compress(reinterpret_cast<Bytef*>(out.data()), &size, reinterpret_cast<const Bytef*>(text.data()),
           text.size());
  return out.substr(0, size);
}

mq::Message compressedOrder(const std::string& id, std::string_view body) {
  mq::Message message = order(id, "body_encoding: GZIP");
  message.set_body(std::string(body));
  return message;
}

TEST_F(RocketMqCrossingTest, FromTheSdkWithEveryField) {
  const SendResult sent = must(startProducer(broker).send(Message("orders", "abc")
                                                              .setTag("paid")
                                                              .setKeys({"k 1", "k2"})
                                                              .setProperty("région", "eu")
                                                              .setTraceContext("trace")
                                                              .setMessageGroup("g")));
  const mq::Message received = client.receiveOne();
  const mq::SystemProperties& system = received.system_properties();
  EXPECT_EQ(received.body(), "abc");
  EXPECT_EQ(received.user_properties().at("région"), "eu");
  EXPECT_EQ(system.message_id(), sent.messageId);
  EXPECT_EQ(system.tag(), "paid");
  EXPECT_THAT(system.keys(), ElementsAre("k 1", "k2"));
  EXPECT_EQ(system.message_group(), "g");
  EXPECT_EQ(system.trace_context(), "trace");
  EXPECT_EQ(system.message_type(), mq::FIFO);
  EXPECT_EQ(system.body_encoding(), mq::IDENTITY);
  EXPECT_EQ(system.body_digest().checksum(), "900150983CD24FB0D6963F7D28E17F72");  // RFC 1321.
  EXPECT_FALSE(system.has_delivery_timestamp() || system.has_priority() ||
               system.has_dead_letter_queue());
}

TEST_F(RocketMqCrossingTest, ToTheSdkWithEveryField) {
  mq::Message message =
      order("id-1",
            "tag: 'paid' keys: 'k1' keys: 'k2' message_group: 'g' trace_context: 'trace' "
            "born_host: 'shop' born_timestamp {seconds: 5 nanos: 7000000}");
  message.set_body(std::string("\0\xff", 2));
  (*message.mutable_user_properties())["région"] = "eu";
  client.send(message);
  const ReceivedMessage received = stored(broker, "orders").at(0);
  EXPECT_EQ(received.id(), "id-1");
  EXPECT_EQ(received.body(), message.body());
  EXPECT_EQ(received.tag(), "paid");
  EXPECT_THAT(received.keys(), ElementsAre("k1", "k2"));
  EXPECT_EQ(received.property("région"), "eu");
  EXPECT_EQ(received.messageGroup(), "g");
  EXPECT_EQ(received.traceContext(), "trace");
  EXPECT_EQ(received.bornHost(), "shop");
  EXPECT_EQ(received.bornTime().time_since_epoch(), 5007ms);
}

TEST_F(RocketMqCrossingTest, TheSdksZstdArrivesPlain) {
  ProducerOptions options = producerOptions(broker);
  options.compression = Compression::kZstd;
  const std::string body(1'000'000, 'a');
  ASSERT_OK(startProducer(options).send(Message("orders", body)));
  const mq::Message received = client.receiveOne();
  EXPECT_TRUE(received.body() == body);
  EXPECT_EQ(received.system_properties().body_encoding(), mq::IDENTITY);
  EXPECT_EQ(received.system_properties().body_digest().checksum(),
            "7707D6AE4E027C70EEA2A935C2296F21");
}

TEST_F(RocketMqCrossingTest, CompressedBodiesAreExpandedUnlessTheClientReadsThem) {
  client.sendAll({compressedOrder("gzip", kGzippedAbc), compressedOrder("zlib", zlibOf("def")),
                  compressedOrder("zstd", wire::compressZstd("ghi"))});
  EXPECT_THAT(storedBodies(broker, "orders"), ElementsAre("abc", "def", "ghi"));
  for (const std::string language : {"CPP", "RUST"}) {
    client.headers["x-mq-language"] = language;
    const Answer answer = client.receive("group {name: '" + language + "'}");
    ASSERT_THAT(answer.bodies(), ElementsAre("abc", "def", "ghi"));
    const mq::SystemProperties& system = answer.messages[0].system_properties();
    EXPECT_EQ(system.body_encoding(), mq::IDENTITY);
    EXPECT_EQ(system.body_digest().checksum(), "900150983CD24FB0D6963F7D28E17F72");
  }
  for (const std::string language : {"JAVA", "GO", "PYTHON", "HTTP"}) {
    client.headers["x-mq-language"] = language;
    const Answer answer = client.receive("group {name: '" + language + "'}");
    ASSERT_THAT(answer.bodies(), ElementsAre(kGzippedAbc, "def", "ghi"));
    EXPECT_EQ(answer.messages[0].system_properties().body_encoding(), mq::GZIP);
    EXPECT_EQ(answer.messages[1].system_properties().body_encoding(), mq::IDENTITY);
  }
}

TEST_F(RocketMqCrossingTest, AnAnswersBudgetCountsExpandedBodies) {
  ASSERT_OK(adminOf(broker).createTopic("orders", {.queues = 1}));
  const std::string body = zlibOf(std::string(2 << 20, 'a'));
  for (const char* id : {"1", "2", "3"}) client.send(compressedOrder(id, body));
  EXPECT_EQ(client.receive().messages.size(), 2);
  const mq::Message last = client.receiveOne();
  EXPECT_EQ(last.system_properties().message_id(), "3");
  EXPECT_EQ(last.system_properties().delivery_attempt(), 1);

  const Answer pulled = client.pull("group {name: 'g'} message_queue {topic {name: 'orders'}}");
  EXPECT_EQ(pulled.messages.size(), 2);
  EXPECT_EQ(pulled.nextOffset, 2);
}

TEST_F(RocketMqCrossingTest, ALowerSizeLimitLeavesStoredMessagesDeliverable) {
  const std::string body(100'000, 'a');
  client.send(compressedOrder("large", zlibOf(body)));
  broker.set("maxMessageSize", "1000");
  broker.restart();
  client.reconnect(broker);
  EXPECT_TRUE(client.receiveOne().body() == body);
}

/// How often the kernel has run the thread that expands bodies.
std::uint64_t expanderRunsOf(const ServerProcess& server) {
  const std::string tasks = "/proc/" + std::to_string(server.pid()) + "/task";
  for (const auto& task : std::filesystem::directory_iterator(tasks)) {
    std::string word;
    std::ifstream status(task.path() / "status");
    if (!(status >> word >> word) || word != "gantry-expand") continue;
    while (status >> word && word != "voluntary_ctxt_switches:") {
    }
    std::uint64_t runs = 0;
    status >> runs;
    return runs;
  }
  return 0;
}

TEST_F(RocketMqCrossingTest, LargeBodiesAreExpandedOffTheBrokersThread) {
  const std::string plain(4 << 20, 'x');
  std::uint64_t runs = expanderRunsOf(broker);
  const auto ranAgain = [&] {
    const bool ran = eventually([&] { return expanderRunsOf(broker) > runs; });
    runs = expanderRunsOf(broker);
    return ran;
  };
  client.send(compressedOrder("large", zlibOf(plain)));
  EXPECT_TRUE(ranAgain());
  EXPECT_TRUE(client.receiveOne().body() == plain);
  EXPECT_TRUE(ranAgain());
  EXPECT_THAT(client.sendAll({compressedOrder("over", zlibOf(plain + "x"))}).status().message(),
              ::testing::HasSubstr("expands to more than"));
}

TEST_F(RocketMqCrossingTest, TheLargestBodyIsGzippedToFitNodesFrames) {
  const std::string body(4 << 20, 'a');
  ASSERT_OK(startProducer(broker).send(Message("orders", body)));
  EXPECT_TRUE(client.receiveOne().body() == body);
  client.headers["x-mq-language"] = "HTTP";
  const mq::Message received = client.receiveOne("group {name: 'node'}");
  EXPECT_LT(received.ByteSizeLong(), 4 << 20);
  EXPECT_EQ(received.system_properties().body_encoding(), mq::GZIP);
  EXPECT_TRUE(received.body().starts_with("\x1f\x8b"));
  EXPECT_TRUE(must(wire::decompress(2, received.body(), body.size())) == body);
}

TEST_F(RocketMqCrossingTest, ABodyThatDoesNotExpandIsPulledAsItWasSentWithItsTrueDigest) {
  ASSERT_OK(adminOf(broker).createTopic("orders", {.queues = 1}));
  const std::string torn = zlibOf("abc").substr(0, 4);
  mq::Message plain = order("plain");
  plain.set_body(torn);
  client.sendAll({compressedOrder("torn", torn), plain});
  const Answer answer = client.pull("group {name: 'g'} message_queue {topic {name: 'orders'}}");
  ASSERT_THAT(answer.bodies(), ElementsAre(torn, torn));
  EXPECT_EQ(answer.messages[0].system_properties().body_encoding(), mq::GZIP);
  EXPECT_EQ(answer.messages[0].system_properties().body_digest().checksum(),
            answer.messages[1].system_properties().body_digest().checksum());
}

}  // namespace
}  // namespace gantry::testing
