#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sdk/src/producer/spool/rejected_folder.h"
#include "sdk/src/producer/spool/spool_files.h"
#include "sdk/src/producer/spool/spooled_batch.h"
#include "sdk/src/producer/topic_layout.h"
#include "sdk/src/routing/router.h"

namespace gantry::sdk {

/// Takes batches from one of a spool's logs, a round at a time, and keeps the log's head. A
/// subclass decides where they go. One thread uses it, and it blocks.
class Drain {
 public:
  struct Setup {
    SpoolFiles& files;
    Router& router;
    std::chrono::milliseconds timeout;  ///< The timeout of each request.
    std::chrono::milliseconds missingTopicGrace;
    bool intake = false;  ///< Whether the log is the intake's.
    /// Stores rejected messages durably. Returns the cut-off: the sends before that position of the
    /// intake were made without knowledge of the rejection.
    std::function<Result<std::uint64_t>(std::span<const Rejection>)> reject;
  };

  explicit Drain(Setup given) : setup(std::move(given)) {}
  Drain(const Drain&) = delete;
  Drain& operator=(const Drain&) = delete;
  virtual ~Drain() = default;

  Status resume(const SpoolFiles::Head& head);
  [[nodiscard]] bool idle() const;
  /// Takes one step, and returns whether any batch advanced. After a failure, pause and call again.
  virtual Result<bool> step() = 0;
  /// How much of the log has been finished since the last call.
  std::uint64_t takeFinishedBytes();
  /// The log position just past the current round.
  [[nodiscard]] std::uint64_t position() const { return position_; }
  /// Clears the cut-offs. Call when the spool holds nothing more that could follow a rejected
  /// message.
  void mendOrders();
  Status save();

 protected:
  /// Call after a finished round: loads the next, or saves the head if there is none.
  Status beginRound();
  /// Fails with kTopicNotFound only once the topic has been missing for `missingTopicGrace`. Any
  /// other failure may come from a wrong endpoint, and says nothing about the messages.
  Result<Routes> lookUp(const SpooledBatch& batch);
  /// Rejects these messages of the round, and those that are behind them in their order and known
  /// not to be stored. It marks them as withdrawn, and the rest of those behind them as
  /// `behindGap`.
  void reject(const std::map<const SpooledBatch::Item*, Error>& causes);
  /// Like reject(), for all unticketed messages of the round in the first batch's topic.
  void rejectTopic(const Error& cause);
  /// Rejects the messages marked `behindGap` that no ticket holds back any more.
  void rejectBehindGaps() { sift({}, {}); }
  /// Whether the next step must be catchUp().
  [[nodiscard]] bool behind() const { return mustSave || !round.rejected.empty(); }
  /// Saves the head, or else hands over the rejected messages that the head has. In this order, a
  /// message that is in the folder `rejected` is not also sent after a crash.
  Status catchUp();

  const Setup setup;
  Unfinished round;
  std::uint64_t roundBytes = 0;
  bool unsaved = false;
  /// The round has tickets, moves or rejections that the head lacks, so it must be saved next.
  bool mustSave = false;

 private:
  using CutOffs = std::map<Unfinished::Order, std::uint64_t>;

  /// What one pass over the round has found so far.
  struct Findings {
    CutOffs broken;
    /// Messages behind a gap, starting with the first that may have been stored. The later ones
    /// wait for that one, so that all are rejected in their order.
    std::vector<SpooledBatch::Item*> deferred;
  };

  /// Rejects `causes` and the messages behind them. `broken` holds the ordering keys that are
  /// broken ahead of the round.
  void sift(const std::map<const SpooledBatch::Item*, Error>& causes, CutOffs broken);
  void siftBatch(SpooledBatch& batch, bool mayBeStored,
                 const std::map<const SpooledBatch::Item*, Error>& causes, Findings& found);

  std::uint64_t position_ = 0;
  std::map<std::string, Deadline> missingUntil_;  ///< By topic.
};

/// The group to which items that stay together are tied, if any, and the queue of their selector.
struct Tie {
  std::optional<std::uint32_t> group;
  std::optional<std::uint32_t> queue;
};
Result<Tie> tieOf(std::span<const SpooledBatch::Item> unit, const TopicLayout& layout);

}  // namespace gantry::sdk
