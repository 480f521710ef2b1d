#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "server/ha/context.h"

namespace gantry::ha {

/// A slave's end of replication: finds where its log parts from the master's, cuts it there, and
/// appends what the master sends.
class Follower {
 public:
  /// `highestEpoch` is the replica's. No master of a lower one is followed, and a master of a
  /// higher one raises it.
  Follower(const Context& context, std::uint64_t& highestEpoch)
      : context_(context), highestEpoch_(highestEpoch), heardMs_(context.nowMs()) {}

  /// Sets the address of the master to follow. Empty means that there is none.
  void aim(const std::string& address);
  /// Call it after anything has happened. It goes past a welcome only while the broker is a
  /// kReplica, and fails only if the disk does.
  Status poll();
  /// Allows the next cut to take committed records.
  void allowLoss();

  /// Whether a master has been accepted and is heard from.
  [[nodiscard]] bool hasMaster() const { return stage_ >= Stage::kWelcomed; }
  [[nodiscard]] const std::string& master() const { return address_; }
  /// The time since an accepted master last spoke, or else since the follower was made.
  [[nodiscard]] std::int64_t silenceMs() const { return context_.nowMs() - heardMs_; }
  [[nodiscard]] bool diverged() const { return diverged_; }
  /// Whether the master counts this replica as in sync, and it has caught up since it connected.
  [[nodiscard]] bool inSync() const {
    return stage_ == Stage::kFollowing && counted_ && confirmed_ >= mastersEnd_;
  }
  [[nodiscard]] bool toldToTakeOver() const { return toldToTakeOver_; }
  /// Why this replica does not follow, or an empty string.
  [[nodiscard]] std::string trouble() const;

 private:
  enum class Stage { kPausing, kGreeting, kWelcomed, kFollowing };

  void dial();
  void hear(const v1::FollowResponse& response);
  void consider(const v1::FollowResponse::Welcome& welcome);
  Status makeLogFit();
  void append(const v1::FollowResponse::Records& records);
  /// Hangs up if the disk is too full. The check spares only enough room for a restart.
  bool hasRoom(std::size_t bytes);
  void confirm();
  void hangUp(std::string why, std::int64_t pauseMs);

  const Context& context_;
  std::uint64_t& highestEpoch_;
  std::string address_;
  std::unique_ptr<Network::Link> link_;
  Stage stage_ = Stage::kPausing;
  std::int64_t deadlineMs_ = kLongAgo;  ///< Ends the pause, or the wait for the master.
  std::optional<broker::LogCut> cut_;
  LogOffset mastersEnd_{};  ///< The end of the master's log at the welcome.
  std::int64_t heardMs_;
  LogOffset confirmed_{};
  std::int64_t confirmedMs_ = kLongAgo;
  std::size_t refusedBytes_ = 0;  ///< The size of the records last refused for lack of room.
  std::string lastFailure_;
  bool diverged_ = false;
  bool counted_ = false;  ///< The master last said that this replica is in sync.
  bool lossAllowed_ = false;
  bool toldToTakeOver_ = false;
};

}  // namespace gantry::ha
