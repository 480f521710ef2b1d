#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "server/etcd/board.h"
#include "server/etcd/client.h"

namespace gantry::etcd {

/// Does all of a replica's business with etcd through one member, on threads of its own. Each
/// member has a link and all of them work at once, as everything that they do may be repeated. So a
/// member that is dead, frozen or cut off delays nothing, and no timeout has to be short.
///
/// A link reads the keys at each renewal of the lease. Its watch only makes it read sooner, so a
/// watch that is stale or has been overtaken by compaction hides nothing.
class Link {
 public:
  /// `board` must outlive this. After leave(), `left` tells whether this link revoked the lease.
  Link(Endpoint endpoint, std::string keyPrefix, Board& board, std::function<void(bool)> left);
  /// Cancels what is under way.
  ~Link();

  /// Starts a round at once, because the board or etcd has changed.
  void wake();
  /// Stops renewing the lease, and revokes it.
  void leave();

 private:
  using Clock = std::chrono::steady_clock;

  void work();
  void watch();
  Status round();
  Status keepPresence(const Snapshot& snapshot);
  Result<Snapshot> exchange(const std::optional<Write>& write);
  void logChange(const Status& status);

  Board& board_;
  Client client_;
  const std::function<void(bool)> left_;
  Clock::time_point nextRenewal_;
  Clock::time_point nextRepair_;
  std::string lastPut_;
  std::string trouble_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
  bool answering_ = false;
  bool leaving_ = false;
  std::jthread worker_;
  std::jthread watcher_;
};

}  // namespace gantry::etcd
