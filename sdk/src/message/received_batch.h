#pragma once

#include <gantry/message.h>
#include <gantry/result.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "gantry/v1/message.pb.h"
#include "wire/message_view.h"

namespace gantry::sdk {

/// What a delivery says about a message beyond its stored bytes.
struct DeliveryFacts {
  std::uint32_t attempt = 1;
  /// The message is a retry, so it shows its origin's topic, queue and offset. Leave this false for
  /// a dead letter, which shows its place among the dead letters.
  bool retry = false;
  std::string receipt;
  std::string lendingSlave;  ///< The address at which the receipt is good, if not the master's.
};

/// A serialized `StoredBatch`, which the messages made from it share. Immutable.
class ReceivedBatch : public std::enable_shared_from_this<ReceivedBatch> {
 public:
  /// Only finds where the messages lie, so it is cheap enough for the event loop.
  static Result<std::shared_ptr<const ReceivedBatch>> parse(std::string topic, std::string bytes,
                                                            std::string broker = {});

  [[nodiscard]] const std::string& topic() const { return topic_; }
  [[nodiscard]] std::size_t size() const { return stored_.size(); }
  [[nodiscard]] std::size_t bytes() const { return bytes_.size(); }
  /// The place to settle, and the message still encoded.
  [[nodiscard]] const wire::StoredView& stored(std::size_t index) const { return stored_[index]; }
  /// Decodes and decompresses one message, which is work for the thread that will use it. Fails if
  /// its sender's compressed body is damaged or too large; the other messages are unaffected.
  [[nodiscard]] Result<ReceivedMessage> message(std::size_t index, DeliveryFacts facts = {}) const;

 private:
  ReceivedBatch(std::string topic, std::string bytes, std::string broker)
      : topic_(std::move(topic)), broker_(std::move(broker)), bytes_(std::move(bytes)) {}

  std::string topic_;
  std::string broker_;
  std::string bytes_;
  std::vector<wire::StoredView> stored_;
};

/// Makes a ReceivedMessage from a copy of one that a response holds in parsed form.
Result<ReceivedMessage> makeReceived(std::string topic, const v1::StoredMessage& stored,
                                     DeliveryFacts facts = {}, std::string broker = {});

}  // namespace gantry::sdk
