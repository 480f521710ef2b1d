#include "test/simulation/sdk_application.h"

#include <gantry/log.h>
#include <gantry/push_consumer.h>

#include <cstdlib>

#include "test/simulation/verdict.h"

namespace gantry::simulation {

SdkApplication::SdkApplication(World& world, GroupRules group)
    : world_(world), group_(std::move(group)) {
  // The spool syncs real files, which costs nothing in memory.
  std::string directory = "/dev/shm/gantry-simulation-XXXXXX";
  require(mkdtemp(directory.data()) != nullptr, "cannot make a spool in /dev/shm");
  spool_ = directory;
  setLogSink(
      [&world](LogLevel, std::string_view line) {
        narrate(world.group.steadyMs(), fmt::format("SDK: {}", line));
      },
      LogLevel::kInfo);
  runtime_.startThread([this] { produce(3, /*spools=*/true); });
  runtime_.startThread([this] { produce(4, /*spools=*/false); });
  for (int member = 0; member < 2; ++member) runtime_.startThread([this] { consume(); });
}

SdkApplication::~SdkApplication() {
  setLogSink({}, LogLevel::kOff);
  std::filesystem::remove_all(spool_);
}

void SdkApplication::shutDown() {
  consuming_ = false;
  require(world_.group.runUntil([this] { return !runtime_.hasThreads(); }),
          "the SDK does not shut down");
}

void SdkApplication::connect(ClientOptions& options) {
  options = {.endpoint = {}, .credentials = {}, .runtime = &runtime_};
  for (const Replica* replica : world_.replicas) options.endpoint += replica->address + ";";
}

void SdkApplication::pauseUpTo(std::int64_t limitMs) {
  runtime_.sleepUntil(runtime_.deadlineAfter(Milliseconds(world_.below(limitMs))));
}

void SdkApplication::produce(int number, bool spools) {
  for (bool done = false; !done;) {
    ProducerOptions options;
    connect(options);
    options.group = "application";
    options.sendTimeout = Milliseconds(500 + world_.below(4000));
    options.drainTimeout = Milliseconds(world_.chance(50) ? 10 : 10'000);
    if (spools) options.spool.directory = spool_;
    options.spool.onRejected = [](const RejectedSend& send) {
      violation("the spool has given up a send: " + send.error.message());
    };
    DefaultMQProducer producer(options);
    // The spool of the producer before may still be closing.
    if (const Status started = producer.start(); !started) {
      require(spools, "a producer does not start: {}", started.error().message());
      pauseUpTo(500);
      continue;
    }
    count("SDK producers");
    for (auto left = 1 + world_.below(80); left > 0 && sending_; --left) {
      pauseUpTo(world_.chance(60) ? 20 : 1000);
      if (!world_.calm) send(producer, number);
    }
    done = !sending_ && producer.awaitSpool(std::chrono::seconds(30)).ok();
  }
  --producers_;
}

void SdkApplication::send(DefaultMQProducer& producer, int number) {
  v1::Message sent;
  sent.set_body(std::to_string(world_.history.size()));
  sent.set_tag(world_.chance(60) ? "paid" : "unpaid");
  sent.set_born_host(runtime_.hostName());
  if (world_.chance(80)) sent.set_message_group(fmt::format("key-{}", world_.below(6)));
  Message message(kTopic, sent.body());
  message.setTag(sent.tag()).setMessageGroup(sent.message_group());
  const MessageId id = world_.history.submit(std::move(sent), number, /*transactional=*/false,
                                             world_.calendars.earliestMs());
  if (world_.chance(10)) return noteOutcome(id, producer.send(message));
  const Status taken = producer.sendAsync(
      message, [this, id](const Result<SendResult>& result) { noteOutcome(id, result); });
  if (!taken) noteOutcome(id, taken.error());
}

void SdkApplication::noteOutcome(MessageId id, const Result<SendResult>& result) {
  if (!result) {
    count(result.error().outcomeUnknown() ? "SDK sends in doubt" : "SDK sends refused");
    return world_.history.fail(id, result.error().outcomeUnknown());
  }
  count(result->spooled ? "SDK sends spooled" : "SDK sends stored");
  if (result->spooled) return world_.history.spool(id);
  v1::Receipt receipt;
  receipt.set_queue(result->queue);
  if (result->offset) receipt.set_offset(*result->offset);
  world_.history.acknowledge(id, &receipt);
}

void SdkApplication::consume() {
  const auto listener = [this](const ReceivedMessage& message) {
    const MessageId id = std::stoul(
        std::string(message.bornHost() == runtime_.hostName() ? message.body() : message.id()));
    world_.history.handToListener(group_, id);
    count("SDK listener calls");
    if (!world_.calm && world_.chance(5)) pauseUpTo(world_.chance(10) ? 4000 : 100);
    if (!world_.calm && world_.chance(3)) return OrderlyStatus::kSuspendQueue;
    world_.history.consume(group_.name, id);
    return OrderlyStatus::kSuccess;
  };
  while (consuming_) {
    ConsumerOptions options;
    connect(options);
    options.group = group_.name;
    options.sessionTimeout = std::chrono::seconds(3);
    options.suspendTime = Milliseconds(100);
    options.concurrency = 1 + world_.below(3);
    DefaultMQPushConsumer consumer(options);
    consumer.subscribe(kTopic);
    consumer.registerMessageListener(orderly(listener));
    const Status started = consumer.start();
    require(started.ok(), "a consumer does not start: {}",
            started ? "" : started.error().message());
    for (auto left = 1 + world_.below(60); left > 0 && consuming_; --left) pauseUpTo(1000);
    const Status status = consumer.status();
    require(status.ok(), "a consumer was refused: {}", status ? "" : status.error().message());
  }
}

}  // namespace gantry::simulation
