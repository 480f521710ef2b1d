#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "sdk/src/consumer/credit_window.h"
#include "sdk/src/consumer/dispatcher.h"
#include "sdk/src/consumer/session.h"

namespace gantry::sdk {

/// Feeds one broker group's share of a topic to a dispatcher, and reports the outcomes.
///
/// An outcome is sent at once if the broker has confirmed all earlier ones. Otherwise it goes with
/// the others that gather until the confirmation comes or a worker finishes a delivery.
class PushSession final : public Session, public OutcomeObserver {
 public:
  PushSession(Setup setup, std::shared_ptr<Dispatcher> dispatcher, std::size_t prefetchMessages,
              std::size_t prefetchBytes);

  /// After the dispatcher has stopped: leaves once no call is running, or else at `deadline`.
  void drain(Deadline deadline);

  void onCallFinished() override;
  void onRunFinished() override;

 private:
  void onDelivery(std::shared_ptr<LeasedBatch> batch) override;
  void onLost() override;
  void onTick() override;
  void onConfirmed() override { flush(); }
  [[nodiscard]] bool finishing() const override { return !batches_.empty(); }

  void flush();
  void releaseUnclaimed();
  void adjustCredit(bool exactly);
  std::shared_ptr<PushSession> self();

  const std::shared_ptr<Dispatcher> dispatcher_;
  const std::size_t prefetchBytes_;
  const bool ordered_;
  CreditWindow window_;
  std::vector<std::shared_ptr<LeasedBatch>> batches_;  ///< Deliveries with uncollected messages.
  std::size_t waitingInChains_ = 0;
  bool draining_ = false;
  Timer drainTimer_;
  std::atomic<bool> flushAtOnce_ = true;
  std::atomic<bool> flushPosted_ = false;
};

}  // namespace gantry::sdk
