#pragma once

#include <gantry/producer.h>

#include <string>

#include "sdk/src/producer/pending_send.h"
#include "wire/message_view.h"

namespace gantry::sdk {

/// A message made ready to encode, which is work that needs no lock. It points into the Message
/// and into itself.
class Outgoing {
 public:
  Outgoing() = default;
  Outgoing(const Outgoing&) = delete;
  Outgoing& operator=(const Outgoing&) = delete;

  /// Gives the message its id, and runs the hooks' "before".
  void begin(const Message& message, MessageId messageId, SendMode mode,
             const std::shared_ptr<ProducerHooks>& hooks) {
    id = messageId;
    idText_ = id.text();
    view.id = {idText_.data(), idText_.size()};
    if (!hooks->send.empty()) hooked = std::make_unique<HookedSend>(hooks, mode, message, view.id);
  }
  /// Checks all that does not depend on the broker, and compresses the body if `options` say so.
  Status prepare(const Message& message, const ProducerOptions& options);
  [[nodiscard]] std::size_t maxEncodedBytes() const;

  wire::MessageView view;
  MessageId id;
  Affinity affinity;
  std::uint32_t bodyBytes = 0;  ///< Before compression.
  SendCompletion completion;
  /// Null without hooks. The Sender takes one that outlives the call, with the completion.
  std::unique_ptr<HookedSend> hooked;

 private:
  MessageId::Text idText_{};
  std::string compressed_;
};

/// Builds a failed send's error: the topic, `cause`, and what became of the message.
Error sendError(std::string_view topic, const Error& cause);
inline Error shutDown() { return {ErrorCode::kCancelled, "the producer was shut down."}; }

}  // namespace gantry::sdk
