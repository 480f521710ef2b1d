#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "gantry/v1/consumer.pb.h"
#include "sdk/src/consumer/worklist.h"
#include "sdk/src/message/received_batch.h"
#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {

/// How long the leases of one stream can be relied on. Any thread may ask.
class LeaseTerm {
 public:
  void extendTo(Deadline end) { end_.store(end, std::memory_order_relaxed); }
  void revoke() { extendTo(Deadline::min()); }
  [[nodiscard]] bool revoked() const { return !coversTime(Deadline::min()); }
  [[nodiscard]] bool coversTime(Deadline now) const {
    return now < end_.load(std::memory_order_relaxed);
  }

 private:
  std::atomic<Deadline> end_ = Deadline::min();
};

/// One `gantry.v1.Delivery` and the work on it.
class LeasedBatch {
 public:
  /// `messages` is the delivery's parsed `batch`. Unordered chains have `chainLength` messages.
  LeasedBatch(const v1::Delivery& delivery, std::shared_ptr<const ReceivedBatch> messages,
              std::shared_ptr<const LeaseTerm> term, v1::Order order, std::size_t chainLength);

  Worklist& work() { return work_; }
  [[nodiscard]] std::size_t bytes() const { return messages_->bytes(); }
  [[nodiscard]] Result<ReceivedMessage> message(Worklist::Index index) const;
  /// Whether the messages are still this member's. For ordered ones that takes proof, because a
  /// process that was frozen has not yet heard that they went to another.
  [[nodiscard]] bool held(const Runtime& runtime) const {
    return work_.ordered() ? term_->coversTime(runtime.now()) : !term_->revoked();
  }

  /// Appends the outcomes that are new, as ranges. Returns how many of those messages were tried.
  /// For the worklist's collecting thread.
  std::size_t collect(std::vector<v1::Settlement>& settlements);

 private:
  const std::shared_ptr<const ReceivedBatch> messages_;
  const std::shared_ptr<const LeaseTerm> term_;
  const std::int32_t lane_;
  const std::uint64_t lease_;
  const std::vector<std::uint32_t> attempts_;
  Worklist work_;
  std::vector<Worklist::Outcome> outcomes_;  ///< Scratch space of collect(), reused.
};

/// Any bytes as a failure's reason: valid UTF-8, and no longer than the broker keeps.
std::string reasonForWire(std::string_view reason);

}  // namespace gantry::sdk
