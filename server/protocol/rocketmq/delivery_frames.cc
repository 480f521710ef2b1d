#include "server/protocol/rocketmq/delivery_frames.h"

#include <fmt/core.h>

#include "server/base/logging.h"
#include "server/protocol/rocketmq/groups.h"
#include "server/protocol/rocketmq/times.h"
#include "wire/rules.h"

namespace gantry::rpc::rocketmq {

std::function<void()> DeliveryFrames::prepare() {
  if (upcoming < 0 || upcoming >= received.messages_size() || plainBytes >= kAnswerBodyBytes) {
    return nullptr;
  }
  return exporter.prepare(*received.mutable_messages(upcoming)->mutable_stored());
}

bool DeliveryFrames::next(mq::ReceiveMessageResponse& frame) {
  if (plainBytes >= kAnswerBodyBytes && upcoming < received.messages_size()) {
    v1::SettleRequest settle = subscription;
    releaseRest(settle);
    broker.settle(settle, [](const v1::SettleResponse&) {});
  }
  const int index = upcoming++;
  if (index < 0) {
    *frame.mutable_status() = okStatus();
    return true;
  }
  if (index < received.messages_size()) {
    v1::LeasedMessage& leased = *received.mutable_messages(index);
    const Result<std::size_t> exported =
        exporter.take(*leased.mutable_stored(), *frame.mutable_message());
    if (exported) {
      plainBytes += *exported;
      mq::SystemProperties& system = *frame.mutable_message()->mutable_system_properties();
      system.set_receipt_handle(std::string(invisibleMs == 0 ? kPushMark : "") + leased.receipt());
      system.set_delivery_attempt(leased.attempt());
      if (invisibleMs != 0) setMilliseconds(*system.mutable_invisible_duration(), invisibleMs);
      return true;
    }
    withhold(leased, exported.error());
  }
  // A timestamp frame ends the answer. One also replaces a message that is left out, so that no
  // frame costs more than one message's work.
  setMilliseconds(*frame.mutable_delivery_timestamp(), broker.nowMs());
  *written = upcoming >= received.messages_size();
  return !*written;
}

void DeliveryFrames::releaseRest(v1::SettleRequest& settle) {
  for (; upcoming < received.messages_size(); ++upcoming) {
    v1::SettleRequest::Entry& rest = *settle.add_entries();
    rest.set_receipt(received.messages(upcoming).receipt());
    rest.set_outcome(v1::OUTCOME_RELEASE);
  }
}

void DeliveryFrames::withhold(const v1::LeasedMessage& leased, const Error& why) {
  v1::SettleRequest settle = subscription;
  v1::SettleRequest::Entry& entry = *settle.add_entries();
  entry.set_receipt(leased.receipt());
  entry.set_error(why.message());
  // A group may read its own dead letters, and this one would then circle without a pause.
  const bool giveUp = !subscription.topic().starts_with(wire::kDeadLetterPrefix);
  setFailure(broker, settle, leased.attempt(), giveUp, entry);
  const bool retried = entry.outcome() == v1::OUTCOME_FAIL;
  logWarning(fmt::format("message {} of topic {} {} for group {}: {}",
                         wire::quoted(leased.stored().message().id()), subscription.topic(),
                         retried ? "waits for a retry" : "becomes a dead letter",
                         subscription.group(), why.message()));
  if (retried && broker.consumesInOrder(settle.group(), settle.topic())) {
    // The message's successors may be among the rest. The next poll gets the others.
    releaseRest(settle);
  }
  broker.settle(settle, [](const v1::SettleResponse&) {});
}

}  // namespace gantry::rpc::rocketmq
