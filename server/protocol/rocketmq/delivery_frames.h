#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "server/protocol/rocketmq/exporter.h"

namespace gantry::rpc::rocketmq {

/// A receipt handle is the broker's receipt, behind this mark if a push consumer got it. Such a
/// consumer changes an invisible time only to report a failure.
inline constexpr std::string_view kPushMark = "push:";

/// The answer to a ReceiveMessage that got messages. A message is translated only when its turn
/// comes, since a body may expand a thousandfold. A message that the client cannot take is settled
/// here and left out, so that its neighbours arrive. Once the bodies have expanded to
/// kAnswerBodyBytes, the rest go back to the group untried.
struct DeliveryFrames {
  // As in Frames.
  bool next(mq::ReceiveMessageResponse& frame);
  std::function<void()> prepare();

  broker::Broker& broker;
  Exporter exporter;
  v1::SettleRequest subscription;  ///< Names the group and the topic.
  std::int64_t invisibleMs;        ///< 0 for a push consumer.
  v1::ReceiveResponse received;
  std::shared_ptr<bool> written = std::make_shared<bool>(false);
  int upcoming = -1;
  std::size_t plainBytes = 0;  ///< Of the bodies so far.

 private:
  void releaseRest(v1::SettleRequest& settle);
  void withhold(const v1::LeasedMessage& leased, const Error& why);
};

}  // namespace gantry::rpc::rocketmq
