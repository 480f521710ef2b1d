#pragma once

#include <gantry/pull_consumer.h>

#include <cstddef>
#include <memory>
#include <vector>

#include "sdk/src/consumer/pull_session.h"
#include "sdk/src/consumer/pull_source.h"
#include "sdk/src/consumer/subscription.h"

namespace gantry::sdk {

/// The pull consumer as a member of its group, with a session for each topic and broker group.
class SubscribedSource final : public PullSource {
 public:
  /// Starts to join the consumer group.
  SubscribedSource(const PullConsumerOptions& options, std::shared_ptr<Router> router,
                   std::vector<v1::Membership> memberships);

  /// See SessionBoard::awaitStart().
  Status awaitStart();

  Result<std::vector<ReceivedMessage>> poll(Deadline deadline) override;
  Status commit() override;
  Status seek(const MessageQueue& queue, std::uint64_t offset) override;
  void setPaused(bool paused) override;
  void shutdown(bool commitPolled) override;

 private:
  /// autoCommit() and updateSessions() need the inbox's mutex.
  void autoCommit();
  void updateSessions();
  Status resetQueue(const v1::Membership& membership, const MessageQueue& queue,
                    std::uint64_t offset);

  const bool autoCommit_;
  const std::size_t maxPollMessages_;
  const std::shared_ptr<Router> router_;
  Runtime& runtime_ = router_->runtime();
  const std::shared_ptr<SessionBoard> board_ = std::make_shared<SessionBoard>(runtime_);
  const std::shared_ptr<PullInbox> inbox_ = std::make_shared<PullInbox>();
  std::vector<std::shared_ptr<Subscription>> subscriptions_;
  std::size_t turn_ = 0;  ///< The session that is asked first. Guarded by the inbox's mutex.
};

}  // namespace gantry::sdk
