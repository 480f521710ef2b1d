#pragma once

#include <gantry/message.h>
#include <gantry/queue_selector.h>

#include <memory>
#include <optional>
#include <string>

#include "gantry/v1/message.pb.h"
#include "wire/message_view.h"

namespace gantry::sdk {

/// What a SimpleConsumer's hooks keep with a message until it is settled.
struct HookedDelivery;

/// What a ReceivedMessage points to.
struct ReceivedData {
  std::shared_ptr<const void> owner;  ///< Owns the bytes that the views point into.
  std::string_view topic;
  std::string_view broker;
  std::uint32_t queue = 0;
  std::uint64_t offset = 0;
  std::int64_t storeTimeMs = 0;
  std::uint32_t attempt = 1;
  wire::MessageView message;
  std::unique_ptr<v1::Origin> origin;
  std::string decompressedBody;
  std::string receipt;
  std::string lendingSlave;
  /// Set before the application sees the message.
  mutable std::shared_ptr<HookedDelivery> hooked;
};

/// The SDK's way to the private parts of the public value types.
struct MessageAccess {
  static ReceivedMessage wrap(std::shared_ptr<const ReceivedData> data) {
    return ReceivedMessage(std::move(data));
  }
  static const std::string& lendingSlave(const ReceivedMessage& message) {
    return message.data_->lendingSlave;
  }
  static std::shared_ptr<HookedDelivery>& hooked(const ReceivedMessage& message) {
    return message.data_->hooked;
  }
  static Message withoutBody(const Message& message);
  static void setIds(Message& message, std::string id, std::string transactionId) {
    message.id_ = std::move(id);
    message.transactionId_ = std::move(transactionId);
  }

  static const QueueSelector::Function& function(const QueueSelector& selector) {
    return selector.function_;
  }
  static std::optional<std::uint64_t> hash(const QueueSelector& selector) { return selector.hash_; }
  static std::optional<std::uint32_t> index(const QueueSelector& selector) {
    return selector.index_;
  }
};

}  // namespace gantry::sdk
