#include "test/soak/aged_log.h"

#include "gantry/v1/consumer.pb.h"
#include "test/support/clients/clients.h"
#include "test/support/process/raw_call.h"

namespace gantry::testing {

using namespace std::chrono_literals;

AgedLog::AgedLog(std::chrono::seconds run)
    : run_(run),
      // Recovering and draining take some minutes beyond the run.
      retention_(std::chrono::ceil<std::chrono::hours>(run + 25min)),
      begin_(std::chrono::system_clock::now() - retention_) {}

Settings AgedLog::settings() const {
  return {{"fileReservedTime", std::to_string(retention_.count())},
          {"manualClock", std::to_string(sdk::toEpochMs(begin_))}};
}

void AgedLog::write(Cluster& cluster, Ledger& timers) const {
  constexpr auto kStep = 4s;
  const std::vector<Message> load(2000, Message(kPastTopic, "past"));
  TransactionMQProducer producer(
      producerOptions(cluster, "pay"),
      [](const ReceivedMessage& /*half*/) { return TransactionState::kUnknown; });
  ASSERT_OK(producer.start());
  must(adminOf(cluster).createTopic(kPastTopic, {.queues = 1}));
  must(producer.send(Message(kParkedTopic, "timer").setDelay(24h * 30)));
  must(producer.sendMessageInTransaction(
      Message(kParkedTopic, "half"),
      [](const Message& /*half*/) { return TransactionState::kUnknown; }, {.firstCheckAfter = 1h}));

  for (auto time = begin_; time < begin_ + run_; time += kStep) {
    ReplicaProcess& master = cluster.master("a");
    master.advanceClock(
        std::chrono::ceil<std::chrono::milliseconds>(std::max(time, master.now()) - master.now()));
    must(producer.sendBatch(load));
    const auto due = std::min(time + 20s, begin_ + run_) + retention_;
    const auto timer = Message(kAgedTopic, std::to_string(timers.size())).setDeliveryTime(due);
    timers.record({Event::Kind::kSending, timer.topic(), timer.body(), sdk::toEpochMs(due)});
    timers.record(Event::answer(timer, producer.send(timer)));
  }
  // After a long gap in its log, a broker would put off expiry until it was sure of its clock.
  ReplicaProcess& master = cluster.master("a");
  master.advanceClock(
      std::chrono::ceil<std::chrono::milliseconds>(begin_ + retention_ - master.now()));
  must(producer.send(Message(kPastTopic, "present")));
  producer.shutdown();

  for (ReplicaProcess* replica : cluster.replicas("a")) replica->kill();
  for (ReplicaProcess* replica : cluster.replicas("a")) {
    replica->useRealClock();
    replica->start();
  }
  cluster.awaitInSync("a");
  cluster.awaitRouted("a");
  fillCacheOf(cluster.replica("a", 0), must(adminOf(cluster).describeTopic(kPastTopic)).sent);
}

void AgedLog::fillCacheOf(const ReplicaProcess& replica, std::uint64_t messages) {
  constexpr std::uint64_t kMessagesPerChunk = 1024;
  v1::ReadRequest request;
  request.set_topic(kPastTopic);
  request.set_max_messages(1);
  v1::QueueOffset& from = *request.add_from();
  for (; from.offset() < messages; from.set_offset(from.offset() + kMessagesPerChunk / 2)) {
    must(newCaller()->call<v1::ReadResponse>(
        plainChannel(replica.endpoint()), "/gantry.v1.ConsumerService/Read", request,
        {sdk::Runtime::system().deadlineAfter(kPatience), sdk::CallKind::kReadOnly}));
  }
}

}  // namespace gantry::testing
