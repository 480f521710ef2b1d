#include "server/protocol/rocketmq/producers.h"

#include "server/protocol/rocketmq/names.h"

namespace gantry::rpc::rocketmq {
namespace {

constexpr std::int64_t kSweepMs = 2000;
constexpr std::size_t kMaxTopicsOfProducer = 4096;
/// Producers that have a stream are bounded by their connections.
constexpr std::size_t kMaxProducersWithoutStream = 4096;
constexpr std::size_t kMaxLeft = 256;

/// Sends a transaction check. Even a small message is exported on a worker thread, since checks
/// must stay in order.
void askProducer(const Offload& offload, const Producers::Stream& stream,
                 const Recipient& recipient, v1::Check check) {
  const auto command = std::make_shared<mq::TelemetryCommand>();
  offload(
      [command, recipient, check = std::move(check)]() mutable {
        auto& question = *command->mutable_recover_orphaned_transaction_command();
        question.set_transaction_id(check.transaction_id());
        // A message that the client cannot take would end its stream, so it stays undecided.
        if (!exportMessage(*check.mutable_message(), recipient, *question.mutable_message())) {
          command->Clear();
        }
      },
      [command, stream] {
        if (command->has_recover_orphaned_transaction_command()) stream->write(std::move(*command));
      });
}

}  // namespace

Producers::Producers(broker::Broker& broker, Offload offload)
    : broker_(broker),
      offload_(std::move(offload)),
      sweeper_(broker.alarms(), Timeline::kSteady, [this] { sweep(); }) {}

void Producers::attach(const Caller& caller, const Stream& stream) {
  Producer& producer = producers_[caller.key()];
  touch(producer);
  if (std::ranges::find(producer.streams, stream) != producer.streams.end()) return;
  producer.clientId = caller.clientId;
  producer.actor = caller.actor;
  producer.streams.push_back(stream);
  ++streams_;
  enlistAll(producer);
}

void Producers::detach(const Caller& caller, const Stream& stream) {
  const auto found = producers_.find(caller.key());
  if (found == producers_.end() || std::erase(found->second.streams, stream) == 0) return;
  --streams_;
  enlistAll(found->second);  // Its topics stay for a stream that it may open again.
}

void Producers::publishes(const Caller& caller, const mq::Resource& topic,
                          const std::string& name) {
  if (producers_.size() >= streams_ + kMaxProducersWithoutStream &&
      !producers_.contains(caller.key())) {
    return;
  }
  Producer& producer = producers_[caller.key()];
  touch(producer);
  if (producer.topics.size() == kMaxTopicsOfProducer || producer.topics.contains(name)) return;
  const auto added = producer.topics.emplace(name, Publication{{caller, topic, broker_}}).first;
  enlist(producer, name, added->second);
}

void Producers::heard(const Caller& caller) {
  const auto found = producers_.find(caller.key());
  if (found != producers_.end()) touch(found->second);
}

void Producers::forget(const Caller& caller) {
  if (const auto gone = producers_.extract(caller.key())) streams_ -= gone.mapped().streams.size();
  if (left_.size() == kMaxLeft) left_.pop_front();
  left_.push_back(caller.key());
}

bool Producers::hasLeft(const Caller& caller) const {
  return std::ranges::find(left_, caller.key()) != left_.end();
}

void Producers::touch(Producer& producer) {
  producer.heardMs = broker_.steadyMs();
  sweeper_.armNoLaterThan(producer.heardMs + kClientTimeoutMs);
  if (std::exchange(producer.silent, false)) enlistAll(producer);
}

void Producers::enlist(const Producer& producer, const std::string& topic,
                       Publication& publication) {
  publication.enlistment.reset();
  if (producer.silent || producer.streams.empty()) return;
  const Stream& stream = producer.streams.back();
  publication.enlistment =
      broker_.enlist({.group = producerGroupOf(topic),
                      .producer = producer.clientId,
                      .silentWhenUnsure = true,
                      .ready = [stream] { return !stream->backlogged(); },
                      .ask = std::bind_front(askProducer, offload_, stream, publication.recipient),
                      .actor = producer.actor});
}

void Producers::enlistAll(Producer& producer) {
  for (auto& [topic, publication] : producer.topics) enlist(producer, topic, publication);
}

void Producers::sweep() {
  const std::int64_t nowMs = broker_.steadyMs();
  for (auto& [key, producer] : producers_) {
    if (producer.silent || producer.heardMs + kClientTimeoutMs > nowMs) continue;
    producer.silent = true;
    enlistAll(producer);
  }
  std::erase_if(producers_, [](const auto& entry) {
    return entry.second.silent && entry.second.streams.empty();
  });
  if (!producers_.empty()) sweeper_.armNoLaterThan(nowMs + kSweepMs);
}

}  // namespace gantry::rpc::rocketmq
