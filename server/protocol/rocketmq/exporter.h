#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "server/protocol/rocketmq/messages.h"

namespace gantry::rpc::rocketmq {

/// Runs exportMessage() for one message after another: on the event loop if that is quick, and
/// otherwise ahead of time on another thread.
class Exporter {
 public:
  explicit Exporter(Recipient recipient)
      : recipient_(std::make_shared<const Recipient>(std::move(recipient))) {}

  /// Returns the work that must be done before take(stored), or null. The work owns what it uses.
  std::function<void()> prepare(v1::StoredMessage& stored);
  /// As exportMessage().
  Result<std::size_t> take(v1::StoredMessage& stored, mq::Message& out);

 private:
  struct Prepared {
    v1::StoredMessage stored;
    mq::Message out;
    Result<std::size_t> plainBytes = std::size_t{0};
  };

  std::shared_ptr<const Recipient> recipient_;
  std::shared_ptr<Prepared> prepared_;
};

}  // namespace gantry::rpc::rocketmq
