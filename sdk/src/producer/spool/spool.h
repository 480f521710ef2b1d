#pragma once

#include <gantry/producer.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "sdk/src/producer/spool/drain.h"
#include "sdk/src/producer/spool/holds.h"
#include "sdk/src/runtime/gate.h"

namespace gantry::sdk {

/// Batches on disk, within a bound. One thread writes them to the intake, in groups that share a
/// sync. Another sorts them into a backlog for each broker group, and each backlog has a thread
/// that replays it.
class Spool : public std::enable_shared_from_this<Spool> {
 public:
  /// All run on the event loop.
  struct Handlers {
    /// Reports the outcome of the oldest `count` appended batches that had none. A failure covers
    /// all that had none.
    std::function<void(std::size_t count, const Status&)> onWritten;
    /// holds() may have changed.
    std::function<void()> onChange;
    /// The notice's messages are in the folder `rejected` now.
    std::function<void(RejectionNotice*)> onRejected;
  };

  static Result<std::shared_ptr<Spool>> open(const ProducerOptions& options,
                                             std::shared_ptr<Router> router);
  void start(Handlers handlers);
  /// Call after cancelling the router's calls. Waits until the directory is free, unless it is
  /// called from `onRejected`.
  void close(Deadline deadline);

  /// On the event loop. `broker` is the group that the batch was bound for, or empty if that is
  /// not known. Fails with kResourceExhausted if the spool is full.
  Status append(const SpooledBatch& batch, const std::string& broker);
  [[nodiscard]] std::uint64_t bytes() const;
  [[nodiscard]] SpoolHolds holds() const;
  /// Fails while the folder `rejected` holds messages. Reads the disk.
  Status checkRejected() { return rejected_->check(); }

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// The intake or a backlog. A backlog gets its files and its thread with its first batch.
  struct Queue {
    [[nodiscard]] SpoolHolds::Hold hold() const;

    std::unique_ptr<SpoolFiles> files;
    std::unique_ptr<Drain> drain;
    std::uint64_t bytes = 0;  ///< Counts batches from their arrival until their round ends.
    bool stalled = false;     ///< Nothing has got further since the last failure.
    /// The bytes that new sends may add during a replay: half of those replayed, so that it ends.
    std::int64_t allowance = 0;
  };
  /// The batches of one topic or broker group that are still in the intake.
  struct Unsorted {
    std::size_t queued = 0;
    std::uint64_t end = 0;  ///< The log position past the last batch that is not queued.
  };
  struct Queued {
    std::string encoded;
    Unsorted* unsorted;
  };

  Spool(const ProducerOptions& options, std::shared_ptr<Router> router);
  Status openIntake();
  Status openBacklogs();
  /// `queue` is not shared yet. It gets a Sorter if it is the intake, and else a Replayer.
  Status openQueue(const std::filesystem::path& directory, Queue& queue);
  Status moveToBacklog(const Unfinished::Move& move, std::uint64_t freed);
  void write();
  void failQueued(std::size_t alsoCount, const Error& cause);
  void drain(Queue& queue);
  Result<std::uint64_t> reject(std::span<const Rejection> rejections);
  /// Ends a thread. The last one frees the directory.
  void leave(Lock& lock);
  Status removeBacklogs();

  // The methods below need `mutex_`.
  void startDraining(Queue& queue);
  void forgetSorted(std::uint64_t position);
  [[nodiscard]] std::uint64_t totalBytes() const;

  SpoolOptions options_;
  const std::chrono::milliseconds timeout_;
  const std::shared_ptr<Router> router_;
  Runtime& runtime_ = router_->runtime();
  std::optional<RejectedFolder> rejected_;
  Handlers handlers_;
  Gate gate_;             ///< For `onRejected`.
  std::mutex reporting_;  ///< Held while `onRejected` runs.

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Queue intake_;
  std::map<std::string, Queue> backlogs_;
  std::deque<Queued> queued_;
  std::map<std::string, Unsorted> unsortedTopics_;
  std::map<std::string, Unsorted> unsortedGroups_;
  /// The end of what an earlier run left in the intake.
  std::optional<std::uint64_t> inheritedEnd_;
  bool failing_ = false;  ///< The writer waits for the event loop to report its failure.
  /// While reject() waits for its cut-off: how many of `queued_` come before that.
  std::optional<std::size_t> beforeCutOff_;
  std::uint64_t cutOff_ = 0;  ///< The intake's end after those batches, or when the writer ended.
  bool writerEnded_ = false;
  bool closed_ = false;
  int threads_ = 0;
};

}  // namespace gantry::sdk
