#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/etcd/etcd.h"
#include "server/etcd/snapshot.h"

namespace gantry::etcd {

/// Thread-safe exchange between the broker's thread and the links to etcd's members: pending writes
/// go out, and snapshots come in. It merges the snapshots into one series of views. It must be
/// destroyed on the broker's thread.
class Board {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;
  struct Swap {
    std::uint64_t id = 0;
    Write write;
  };

  Board(std::string keyPrefix, Post post, ha::Coordinator::Observer observer);

  /// The one lease of this process, which is granted again if it is lost.
  [[nodiscard]] std::int64_t lease() const { return lease_; }
  void announce(const v1::Presence& presence);
  void withdraw();
  /// The presence that is to be stored, without a revision.
  [[nodiscard]] std::optional<Write> presence() const;

  void addSwap(std::int64_t revision, const v1::Roster& roster, std::function<void()> done,
               TimePoint deadline);
  /// Ends the swaps that have timed out, and returns the others, oldest first.
  std::vector<Swap> openSwaps(TimePoint now);
  /// Ends an answered swap. Call it after reporting the snapshot that came with the swap's answer.
  void endSwap(std::uint64_t id);

  /// Take a ticket before a read, and pass it to report(). It tells a read that was overtaken from
  /// an etcd that has gone back.
  [[nodiscard]] std::uint64_t ticket() const;
  void report(const std::string& member, std::uint64_t ticket, const Snapshot& snapshot);
  void reportLost(const std::string& member);

 private:
  struct OpenSwap : Swap {
    std::function<void()> done;
    TimePoint deadline;
  };

  void publish();
  Result<ha::Coordinator::View> view() const;
  /// Runs `task` on the broker's thread, unless the board is gone by then.
  void deliver(std::function<void(const ha::Coordinator::Observer&)> task);
  void endSwapsIf(const std::function<bool(const OpenSwap&)>& ended);

  const std::string keyPrefix_;
  const Post post_;
  const std::shared_ptr<ha::Coordinator::Observer> observer_;
  const std::int64_t lease_;

  mutable std::mutex mutex_;
  std::optional<Write> presence_;
  std::list<OpenSwap> swaps_;
  std::uint64_t lastSwap_ = 0;
  std::map<std::string, std::uint64_t> clusters_;  ///< The cluster id of each member in contact.
  Snapshot latest_;
  std::uint64_t accepted_ = 0;
  std::optional<std::map<std::string, Entry>> published_;
  std::string trouble_;
};

}  // namespace gantry::etcd
