#pragma once

#include <functional>
#include <optional>
#include <string>

#include "server/broker/context.h"
#include "server/broker/retention/carrier.h"
#include "server/broker/retention/log_holders.h"

namespace gantry::broker {

/// Drops segments, oldest first. One goes once it has reached its age, every group has finished its
/// messages, and what must outlive it has been carried forward.
class Retention {
 public:
  /// `trimmed` is called right after each trim record.
  Retention(const BrokerContext& context, std::function<void()> trimmed);
  ~Retention();

  /// Moves the cursors that lie before the log's start. A log can lack the record that trimmed it:
  /// an unfinished copy, a repaired log, or one that has lost its oldest segments.
  static void expireMissing(const BrokerContext& context);

  /// Call it after anything has happened.
  void poll();
  [[nodiscard]] bool working() const { return working_; }

 private:
  [[nodiscard]] std::int64_t expiryTimeMs() const;
  /// Takes the next step towards dropping the oldest segment, if it is due.
  void proceed();
  /// Fills in `BrokerContext::oldest` from the snapshot that starts the next segment.
  void readEnds();
  /// Whether a group has yet to finish the oldest segment. poll() then watches for that.
  bool awaitGroups(HeldLane from = {});
  void trim(const Carrier::LeftLetters& left);
  void giveUp(const Error& cause);
  /// What keeps the disk's space and how to free it, for a send that is refused.
  std::string advise();

  const BrokerContext& context_;
  std::function<void()> trimmed_;
  Carrier carrier_;
  Alarm alarm_;
  bool working_ = false;
  std::int64_t retryTimeMs_ = 0;
  std::optional<HeldLane> awaited_;
  /// The next three times are by the steady clock.
  std::int64_t nextWarningMs_ = 0;
  std::int64_t nextDiskWarningMs_ = 0;
  std::int64_t nextAdviceMs_ = 0;
  std::string advice_;
};

}  // namespace gantry::broker
