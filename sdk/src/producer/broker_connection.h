#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "sdk/src/producer/batch_accumulator.h"
#include "sdk/src/producer/isolation.h"

namespace gantry::sdk {

/// Writes the batches of one broker group's window to its master, and takes the answers.
class BrokerConnection {
 public:
  struct Handlers {
    std::function<void()> onWaiting;  ///< The master has begun to owe an answer.
    std::function<void(BrokerConnection&)> onFailure;
    /// The master has contradicted the topic's route, and the topic holds its batches again.
    std::function<void(TopicState&)> onStaleRoute;
  };

  BrokerConnection(SenderContext& context, BatchAccumulator& batches, const Handlers& handlers,
                   std::string group, std::uint16_t ordinal);

  /// Takes the group's latest route, and leaves a master that has been replaced.
  void follow(const Route& route);
  /// Probes, opens the stream or writes a batch, whichever is next. A write drops `lock`.
  void pump(Runtime::Lock& lock);
  /// Called in place of pump() while nothing may be written.
  void stopWaiting() { waitingSince_.reset(); }
  /// Asks the master whether it is there, unless that is under way.
  void probe();
  void dropStream();
  /// Leaves the window's epoch if all numbered batches have lost their sends.
  void abandonFinished();
  /// Suspects or isolates a master whose answer is overdue. `forgive` restarts its silence at
  /// `now`.
  void checkSilence(Deadline now, bool forgive);
  /// Why a queued or `sent` batch of `share` has not been confirmed within `sendTimeout`.
  [[nodiscard]] Error explainTimeout(const Series& share, bool sent) const;

  [[nodiscard]] bool masterless() const { return masterless_; }
  [[nodiscard]] bool waiting() const { return waitingSince_.has_value(); }
  /// Whether no answer can be expected, from this master or from an elected successor.
  [[nodiscard]] bool lostForGood() const;

  const std::string broker;
  const std::uint16_t number;  ///< Identifies the group in a send's `Tries`.
  SendWindow& window;
  Isolation isolation;

 private:
  void openStream();
  void onProbed(const Status& status);
  void onResponse(v1::SendResponse& response);
  void onRefusal(Batch& refused, const v1::SendResponse& response);
  void onThrottled(Batch& refused, const Error& cause);
  /// Handles a stream that ended without any effect from its unanswered requests.
  void onTurnedAway(const Error& cause);
  void onFailure();

  SenderContext& context_;
  BatchAccumulator& batches_;
  const Handlers& handlers_;
  /// The last known master. It is tried even while `masterless_`, since it may only have lost its
  /// name server.
  ChannelPtr channel_;
  std::uint64_t masterEpoch_ = 0;
  bool masterless_ = false;
  bool elects_ = false;

  std::shared_ptr<Stream> stream_;
  bool open_ = false;
  bool writing_ = false;  ///< One write at a time, so that the next batch grows meanwhile.
  /// A stream opens only once the master has answered a probe. What waits for a dead or frozen
  /// master is thus known not to be stored.
  bool answered_ = false;
  std::uint64_t probe_ = 0;  ///< Names the probe that is planned or under way, if any.
  std::uint64_t probes_ = 0;
  int failures_ = 0;              ///< Failures since the master last stored a batch.
  std::optional<Error> refusal_;  ///< The last failure, if it was a transient refusal.
  Deadline pausedUntil_;          ///< No probe goes earlier.
  /// Since when the master has owed an answer. Each answer starts it anew, so the time that batches
  /// spend behind one another is not the broker's.
  std::optional<Deadline> waitingSince_;
};

/// The error of a send for which nothing has answered at `address` within `limit`.
Error noAnswerFrom(const std::string& address, const Channel& channel,
                   std::chrono::milliseconds limit);

}  // namespace gantry::sdk
