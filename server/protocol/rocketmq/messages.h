#pragma once

#include <cstddef>
#include <string>

#include "server/protocol/rocketmq/status.h"

/// Messages, from one protocol to the other. Both directions take the body out of their source.
namespace gantry::rpc::rocketmq {

/// An answer to a poll ends once its bodies have expanded to this. The broker counts stored bytes.
inline constexpr std::size_t kAnswerBodyBytes = 3 << 20;

/// `message` has passed checkMessage().
Refusal importMessage(mq::Message& message, v1::Message& out);

/// What exportMessage() needs to know about the receiving client.
struct Recipient {
  Recipient(const Caller& caller, const mq::Resource& topic, const broker::Broker& broker);

  mq::Resource topic;  ///< As the client spells it.
  std::string space;
  std::string brokerName;
  bool takesLargeFrames;
  bool readsGzip;
};

/// Fills in all but what belongs to a lease. A sound gzip body stays as it is for a client that
/// reads gzip. Any other is expanded, and gzipped only to fit a frame. Returns the body's expanded
/// size, or why the client cannot take the message. A body that does not expand is then in `out` as
/// it was stored.
Result<std::size_t> exportMessage(v1::StoredMessage& stored, const Recipient& recipient,
                                  mq::Message& out);

}  // namespace gantry::rpc::rocketmq
