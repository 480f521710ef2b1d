#pragma once

#include <absl/functional/function_ref.h>
#include <gantry/producer.h>

#include <atomic>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "sdk/src/producer/batch.h"
#include "sdk/src/producer/broken_orders.h"
#include "sdk/src/producer/isolation.h"
#include "sdk/src/producer/outcomes.h"
#include "sdk/src/producer/outgoing.h"
#include "sdk/src/producer/selection.h"
#include "sdk/src/producer/send_ledger.h"
#include "sdk/src/producer/send_window.h"
#include "sdk/src/producer/spool/holds.h"
#include "sdk/src/producer/topic_layout.h"
#include "sdk/src/routing/router.h"
#include "sdk/src/runtime/runtime.h"

namespace gantry::sdk {

class Spool;
struct RejectionNotice;

/// Carries one producer's messages from the call to the broker's answer.
///
/// A caller encodes its message into an open batch, and writes that batch itself if the stream is
/// idle. All else happens on the event loop. A batch is in one of three stages: held by its topic
/// while the route is unknown or the spool has unsorted sends of it, queued at a broker group's
/// link, or numbered and on its way.
///
/// sender.cc admits and finishes sends, sender_routes.cc moves them from topics to links,
/// sender_links.cc speaks to the brokers, sender_faults.cc steers around those that fail,
/// sender_quotas.cc waits for quotas, and sender_spool.cc hands sends over to the spool.
class Sender : public std::enable_shared_from_this<Sender> {
 public:
  struct Submission {
    const Message& first;  ///< Names the topic, and is what a selector sees.
    std::span<Outgoing> messages;
    const QueueSelector& selector;
    BatchKind kind;
  };

  /// With a `spool`, it must be given no transactional sends.
  static std::shared_ptr<Sender> create(ProducerOptions options, std::shared_ptr<Router> router,
                                        std::string name, std::shared_ptr<Spool> spool = nullptr);
  void startSpool();

  MessageId newId() { return {idPrefix_, nextId_.fetch_add(1, std::memory_order_relaxed)}; }
  /// On success it takes each message's completion, and will complete it. Errors are bare causes.
  Status submit(const Submission& submission);
  Status flush();
  /// Waits until no earlier send is in memory, and the spool is empty.
  Status awaitSpool(Deadline deadline);
  /// Waits until another sender's message would overtake none of this one's, and fails if it would
  /// pass an untold failure.
  Status awaitTurn(const Message& message, const QueueSelector& selector, const Outgoing& outgoing,
                   Deadline deadline);
  void shutdown();
  /// For messages that failed before or in submit().
  void countRefused(std::size_t messages) { refused_ += messages; }
  /// Completes the promise of such a message. Its order stays broken until the future is read.
  void failFuture(const Message& message, const QueueSelector& selector, SendPromise& promise,
                  const Error& error);
  void addTo(ProducerCounters& counters);

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// All that concerns one broker group.
  struct Link {
    std::string broker;
    std::uint16_t number = 0;  ///< For Tries.
    /// The last master that was known, if any. It is tried even while `masterless`, since it may
    /// only have lost its name server.
    ChannelPtr channel;
    std::uint64_t epoch = 0;
    bool masterless = false;
    bool elects = false;

    SendWindow window{randomNumber() | 1};
    std::shared_ptr<Stream> stream;
    bool open = false;
    bool writing = false;  ///< One write at a time, so that the next batch grows meanwhile.

    /// A stream opens only once the master has answered a probe. What waits for a dead or frozen
    /// one is thus known not to be stored.
    bool answered = false;
    std::uint64_t probe = 0;       ///< Names the probe that is planned or under way, if any.
    int failures = 0;              ///< Since the master last stored a batch.
    std::optional<Error> refusal;  ///< The passing one among them, for errors.
    Deadline pausedUntil;          ///< No probe goes earlier.
    /// Since when the master has owed an answer. Each answer starts it anew, so the time that
    /// batches spend behind one another is not the broker's.
    std::optional<Deadline> waitingSince;
    Isolation isolation;
  };

  /// A quota's last refusal.
  struct Throttle {
    Error cause;
    Deadline clearAt;   ///< When the broker expects to take sends again.
    Deadline lapsesAt;  ///< Until then, it is why sends are late.
  };

  struct Topic;
  struct Series : BatchSeries {
    Topic* owner = nullptr;
    Link* link = nullptr;          ///< Null for the held batches.
    std::uint32_t queueCount = 0;  ///< Of the link's group.
    std::optional<Throttle> throttle;
  };

  struct Topic : Series {
    /// Whether sends may be placed by `layout`.
    [[nodiscard]] bool routed() const { return layout && !stale; }

    Routes routes;
    std::optional<TopicLayout> layout;
    std::shared_ptr<const std::vector<MessageQueue>> queues;  ///< Made for custom selectors.
    std::map<const Link*, Series> series;
    std::vector<Series*> shares;  ///< One for each route.
    /// The share that takes the sends that may go anywhere, and which of its batches does.
    std::size_t turn = 0;
    std::uint64_t turnBatch = 0;
    Batches held;
    Deadline nextLookup;
    Deadline throttledUntil;
    /// The broker group that last said it lacks the topic, and when. For errors.
    std::string absentFrom;
    Deadline absentAt;
    Status lastLookup;  ///< For errors too.
    bool stale = false;
    bool withPriorities = false;
    bool lookingUp = false;
    bool selecting = false;
  };

  /// A call that waits for room. It is already behind all unfinished sends.
  struct BlockedSend {
    const Submission& submission;
    const Selection& selection;
    bool behindFailure = false;
  };

  /// The sends of a parcel that the spool has taken and not yet synced.
  struct BeingSpooled {
    std::string topic;
    std::vector<PendingSend> sends;
  };

  /// Whose unfinished sends go to the spool.
  struct Spill {
    std::set<Link*> links;
    std::set<Topic*> topics;  ///< Their held ones.
  };

  enum class Stage { kNumbered, kQueued, kHeld };
  /// Returns the cause for which a send fails, if it does.
  using FailPredicate = absl::FunctionRef<Status(Batch&, PendingSend&, Stage)>;
  /// Returns where some sends that stay together go, or null if they stay.
  using Mover = absl::FunctionRef<Series*(std::span<PendingSend>)>;

  Sender(ProducerOptions options, std::shared_ptr<Router> router, std::string name,
         std::shared_ptr<Spool> spool);

  static Series& seriesOf(const Batch& batch) { return static_cast<Series&>(batch.series()); }
  /// Makes `handle` an event of the loop's: it runs under the lock, and settle() follows.
  template <typename Handle>
  auto event(Handle handle) {
    return [this, self = shared_from_this(), handle = std::move(handle)](auto&&... arguments) {
      Lock lock(mutex_);
      handle(arguments...);
      settle(lock);
    };
  }

  // sender.cc
  Status awaitRoom(BlockedSend blocked, bool queuesForPool, Deadline deadline, Lock& lock);
  /// Stands for a send that has not entered, in questions of order.
  PendingSend standIn(const std::string& topic, const Selection& selection,
                      Affinity affinity) const;
  /// Fails if the call would pass a failure that the application has not heard of.
  Status checkOrder(const Submission& submission, const Selection& selection);
  Status checkOrder(const std::string& topic, const Selection& selection, const Outgoing& message);
  static Batch& openBatch(Series& series, const BatchKind& kind, std::size_t bodyBytes);
  void append(Batch& batch, const Submission& submission, const Selection& selection,
              Deadline deadline);
  /// Fails the sends that `judge` condemns, and those behind them or `broken` in the same order.
  void failWhere(FailPredicate judge, BrokenOrders broken = {});
  void failSend(std::string_view topic, PendingSend send, const Error& cause);
  void failBlockedSends(const BrokenOrders& broken);
  void expireBy(Deadline deadline);
  void expire();
  [[nodiscard]] Error timeout(const Batch& batch, Stage stage) const;
  /// Ends each event on the loop: reports the outcomes so far, and writes what can be written.
  void settle(Lock& lock);

  // sender_routes.cc
  Result<Topic*> findTopic(const Message& message);
  void selectOnThisThread(const Message& message, CustomSelection& custom);
  static std::shared_ptr<const std::vector<MessageQueue>> queuesOf(Topic& topic);
  /// The share for a call's messages, or null if the route would refuse them.
  Series* place(Topic& topic, const Submission& submission, Selection& selection, Deadline now);
  void lookUp(Topic& topic);
  void onLookedUp(Topic& topic, const Status& status);
  void onRoutesChanged(const std::string& name);
  Status adoptRoutes(Topic& topic);
  bool startSelecting(Topic& topic);
  /// Fails the held sends that the topic's layout does not allow.
  void refuseMisfits(Topic& topic);
  void release(Topic& topic);
  /// What it moves stays behind in `batch` as finished.
  static void moveSends(Batch& batch, Mover mover);

  // sender_links.cc
  Link& follow(const Route& route);
  /// May let go of the lock for a moment.
  void pump(Link& link, Lock& lock);
  void openStream(Link& link);
  static void dropStream(Link& link);
  /// Leaves the epoch if all numbered batches have lost their sends.
  static void abandonFinished(Link& link);
  void onResponse(Link& link, v1::SendResponse& response);
  void onRefusal(Link& link, Batch& refused, const v1::SendResponse& response);

  // sender_faults.cc
  /// The group for sends that may go anywhere.
  std::uint32_t spread(Topic& topic, const BatchKind& kind, std::size_t bodyBytes, Deadline now);
  /// The topic's groups, best first. Equals take turns.
  std::vector<std::uint32_t> rankGroups(Topic& topic, Deadline now);
  void probe(Link& link);
  void onProbed(Link& link, const Status& status);
  /// Its stream has ended, and what that left unanswered had no effect.
  void onTurnedAway(Link& link, const Error& cause);
  void onFailure(Link& link);
  void evacuate(Link& link);
  void reviewSoon();
  void review(Deadline due);

  // sender_quotas.cc
  void onThrottled(Link& link, Batch& refused, const Error& cause);
  /// For a throttled share: fails if a send with this deadline cannot wait for its quota.
  [[nodiscard]] Status checkWait(const Series& share, Deadline deadline) const;
  static Error overQuota(const Throttle& throttle);
  [[nodiscard]] bool hasRoomFor(const std::string& topic) const;

  // sender_spool.cc
  /// As failWhere(), but with a spool a condemned send takes all unfinished ones of its broker
  /// group there. One that a quota has condemned fails: in the spool it would hold up other topics.
  void spoolOrFail(FailPredicate judge);
  void steerBySpoolSoon();
  void steerBySpool();
  /// Whether new sends must stay behind what the spool holds.
  [[nodiscard]] bool behindSpool(const Topic& topic) const {
    return spooling_ && holds_.onTopic(topic.topic) != SpoolHolds::Hold::kNone;
  }
  [[nodiscard]] bool behindSpool(const Link& link) const {
    return spooling_ && holds_.onGroup(link.broker) != SpoolHolds::Hold::kNone;
  }
  /// Whether they go there without waiting for their deadline.
  [[nodiscard]] bool spoolsAtOnce(const Topic& topic) const;
  [[nodiscard]] bool spoolsAtOnce(const Link& link) const;
  void spill(Spill spilled);
  /// Hands over nothing behind a parcel that the spool refuses, or it would be stored past a gap.
  Status handOverAll(const Spill& spilled);
  void readHolds();
  /// Gives the spool a batch's first `count` sends, with its `sequence` if it is numbered.
  Status handOver(Batch& batch, std::size_t count,
                  const std::optional<v1::Sequence>& sequence = std::nullopt);
  void onSpooled(std::size_t count, const Status& status);
  void onRejected(RejectionNotice* notice);
  /// Fails if the spool has rejected messages since the last call, and still keeps them.
  Status takeRejections();
  [[nodiscard]] Error stillSpooled() const;

  const ProducerOptions options_;
  const std::shared_ptr<Router> router_;
  const std::string name_;
  const std::shared_ptr<Spool> spool_;  ///< May be null.
  const std::shared_ptr<CallbackQueue> callbacks_;
  const std::uint64_t idPrefix_ = randomNumber();
  std::atomic<std::uint64_t> nextId_ = randomNumber() >> 32 << 32;
  std::atomic<std::uint64_t> refused_ = 0;
  Router::Watch watch_;

  std::mutex mutex_;
  SendLedger ledger_;
  std::unordered_map<std::string, Topic> topics_;
  std::map<std::string, Link> links_;  ///< By broker name.
  std::list<BlockedSend*> blockedSends_;
  Breaches breaches_;
  std::vector<Outcome> outcomes_;
  loop::Timer expiry_;
  Deadline throttledUntil_;  ///< The latest of the topics'.
  std::uint64_t probes_ = 0;
  bool reviewing_ = false;
  /// Callers leave the writing to settle() meanwhile, so that those it wakes share one batch.
  bool settling_ = false;

  SpoolHolds holds_;
  bool spooling_ = false;                      ///< The spool is not empty.
  bool untoldRejections_ = spool_ != nullptr;  ///< At first, an earlier run may have left some.
  bool steering_ = false;
  std::deque<BeingSpooled> beingSpooled_;
};

}  // namespace gantry::sdk
