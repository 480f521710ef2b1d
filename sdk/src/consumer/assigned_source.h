#pragma once

#include <gantry/pull_consumer.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "gantry/v1/admin.pb.h"
#include "gantry/v1/consumer.pb.h"
#include "sdk/src/consumer/pull_source.h"
#include "sdk/src/message/received_batch.h"
#include "sdk/src/routing/router.h"
#include "sdk/src/runtime/caller_thread.h"

namespace gantry::sdk {

/// A `gantry.v1.QueueOffset`, without its queue.
struct ReadPosition {
  std::uint64_t offset = 0;
  std::uint64_t epoch = 0;
};

/// The pull consumer as a reader of chosen queues. One Read is kept under way for each topic and
/// broker group.
class AssignedSource final : public PullSource,
                             public std::enable_shared_from_this<AssignedSource> {
 public:
  AssignedSource(PullConsumerOptions options, std::shared_ptr<Router> router)
      : options_(std::move(options)), router_(std::move(router)) {}

  /// Each of `queues` must name its broker group.
  Status assign(const std::vector<MessageQueue>& queues, const MessageSelector& selector);
  Status setPaused(const std::vector<MessageQueue>& queues, bool paused);
  [[nodiscard]] std::uint64_t expiredCount() const;

  Result<std::vector<ReceivedMessage>> poll(Deadline deadline) override;
  Status commit() override;
  Status seek(const MessageQueue& queue, std::uint64_t offset) override;
  void setPaused(bool paused) override;
  void shutdown(bool commitPolled) override;

 private:
  /// Where a thread's uncommitted messages of a queue begin.
  struct Polled {
    CallerThread poller;
    ReadPosition from;
  };
  struct Cursor {
    ReadPosition next;
    std::vector<Polled> polled;  ///< Oldest first. Kept only for `autoCommit`.
    bool moved = false;          ///< `next` has changed since enterPositions() last took it.
    bool paused = false;
    std::uint64_t stored = 0;  ///< Where the group is, as far as this consumer knows.
  };
  /// One Read and its answer. Changing a share's cursors from outside discards it.
  struct Fetch {
    std::shared_ptr<Caller> caller;
    std::shared_ptr<const ReceivedBatch> batch;  ///< Set once answered.
    v1::ReadResponse response;
    Status refusal;
    std::size_t taken = 0;
    ChannelPtr slave;  ///< The slave that answered, or null for the master.
  };
  struct Name {
    std::string topic;
    std::string broker;
    auto operator<=>(const Name&) const = default;
  };
  /// The assigned queues of one topic on one broker group.
  struct Share {
    std::map<std::uint32_t, Cursor> cursors;
    std::shared_ptr<Fetch> fetch;
    std::size_t turn = 0;
    bool subscribed = false;  ///< The group is known to have progress here.
    ChannelPtr readFrom;      ///< The slave that the last answer named.
    Deadline shunSlavesUntil = Deadline::min();

    /// Chooses where to read next. `named` is the slave that the last answer recommends, or empty.
    /// `answered` is the slave that gave that answer, or null for the master.
    void heed(const Router& router, const std::string& named, const ChannelPtr& answered);
  };
  using Offsets = std::map<std::uint32_t, ReadPosition>;  ///< By queue.
  /// The offsets that a Share has yet to commit. Its commits never overlap, so that the offsets
  /// keep their order.
  struct Commit {
    Offsets due;
    bool running = false;
    bool again = false;  ///< Commit again after the running commit, even if that fails.
  };
  using Shares = std::map<Name, Share>;
  struct Place {
    Share* share;
    Cursor* cursor;
  };
  using Lock = std::unique_lock<std::mutex>;

  Status locate(const Name& name, Share& share, const v1::Filter& filter);
  Status storeStart(const Name& name, Share& share);
  [[nodiscard]] v1::ResetGroupRequest commitRequest(const Name& name, const Offsets& offsets) const;

  // The methods below need `mutex_`.
  Result<Place> find(const MessageQueue& queue);
  void discardFetch(Share& share);
  void startFetch(const Name& name, Share& share);
  void finishFetch(const Name& name, const std::shared_ptr<Fetch>& fetch,
                   Result<v1::ReadResponse> response);
  Status take(const Name& name, Share& share, std::vector<ReceivedMessage>& messages);
  /// Queues each cursor's position for commit, or an earlier position at which another thread may
  /// still be working. Nothing else queues one, so a commit that is sent late or again never covers
  /// a later poll.
  void enterPositions();
  void startCommits();
  void startCommit(const Name& name, Commit& commit);
  void finishCommit(const Name& name, const Offsets& sent,
                    const Result<v1::ResetGroupResponse>& response);
  /// Notes what a commit has stored. Where a reset has overruled it, reads on from that reset.
  void heedCommit(const Name& name, Commit& commit, const v1::ResetGroupResponse& response);
  /// Sends what is due, and waits for the answers.
  Status storeDue(Lock& lock);
  /// Drops the offsets of queues that are no longer assigned, which could rewind their new reader.
  void dropUnassigned(const Name& name, Offsets& offsets);

  const PullConsumerOptions options_;
  const std::shared_ptr<Router> router_;
  Runtime& runtime_ = router_->runtime();
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Shares shares_;
  v1::Filter filter_;
  Name lastPolled_;  ///< The next poll starts at the share after this one.
  bool paused_ = false;
  bool stopped_ = false;
  std::uint64_t expired_ = 0;
  std::map<Name, Commit> commits_;  ///< Only commits that are due or running.
  Status commitStatus_;             ///< The last failure since storeDue() was called.
};

}  // namespace gantry::sdk
