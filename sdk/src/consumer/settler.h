#pragma once

#include <gantry/message.h>
#include <gantry/result.h>

#include <chrono>
#include <compare>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "gantry/v1/consumer.pb.h"
#include "sdk/src/routing/router.h"
#include "sdk/src/trace/consumer_hooks.h"

namespace gantry::sdk {

/// The replica that leased some messages to this member, where they must be settled.
struct Lender {
  std::string topic;
  std::string broker;
  std::string slave;  ///< The slave's address, or empty for the master.
  auto operator<=>(const Lender&) const = default;
};

struct Loan {
  Lender lender;
  v1::ReceiveResponse response;
};

/// Settles what a SimpleConsumer has received, at the replica that leased it, and tells the hooks.
/// Any thread may call it but the event loop, since its calls block.
class Settler {
 public:
  /// `group` is the one that keeps the member's progress.
  Settler(std::shared_ptr<Router> router, std::shared_ptr<ConsumerHooks> hooks, std::string group)
      : router_(std::move(router)), hooks_(std::move(hooks)), group_(std::move(group)) {}

  /// Decodes the leased messages, and fails those that cannot be read. Later messages of the same
  /// queue are released, in case order matters, and so are those past a Handout's bound.
  std::vector<ReceivedMessage> decode(const Loan& loan);
  /// Releases all messages of `loan` untried.
  void release(const Loan& loan);

  /// Acknowledges all of `messages` that it can, and returns the first error.
  Status ack(const std::vector<const ReceivedMessage*>& messages);
  Status fail(const ReceivedMessage& message, const std::string& reason,
              std::optional<std::chrono::milliseconds> retryDelay);
  Status extend(const ReceivedMessage& message, std::chrono::milliseconds invisibleTime);

 private:
  using Entry = v1::SettleRequest::Entry;

  /// Settles messages that the application never saw. If that fails, their leases run out.
  void tidyUp(const Lender& lender, const std::vector<Entry>& entries);
  Status ackAt(const Lender& lender, std::span<const ReceivedMessage* const> messages);
  Result<v1::SettleResponse> callSettle(const Lender& lender, const std::vector<Entry>& entries,
                                        CallKind kind);

  const std::shared_ptr<Router> router_;
  const std::shared_ptr<ConsumerHooks> hooks_;
  const std::string group_;
};

}  // namespace gantry::sdk
