#pragma once

#include <absl/functional/function_ref.h>

#include <list>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "sdk/src/producer/broken_orders.h"
#include "sdk/src/producer/outgoing.h"
#include "sdk/src/producer/selection.h"
#include "sdk/src/producer/send_ledger.h"
#include "sdk/src/producer/send_window.h"
#include "sdk/src/producer/sender_context.h"
#include "sdk/src/producer/topic_layout.h"

namespace gantry::sdk {

class BrokerConnection;
struct TopicState;

/// The messages of one send call.
struct Submission {
  const Message& first;  ///< Names the topic, and is what a selector sees.
  std::span<Outgoing> messages;
  const QueueSelector& selector;
  BatchKind kind;
};

/// A quota's last refusal.
struct Throttle {
  /// The refusal, with the wait that is left.
  [[nodiscard]] Error errorAt(Deadline now) const;

  Error cause;
  Deadline clearAt;   ///< When the broker expects to take sends again.
  Deadline lapsesAt;  ///< Until then, the quota is why sends are late.
};

/// One topic's batches for one broker group (a "share"), or the topic's unrouted batches.
struct Series : BatchSeries {
  TopicState* owner = nullptr;
  BrokerConnection* connection = nullptr;  ///< Null for the held batches, as is `window`.
  SendWindow* window = nullptr;
  std::uint32_t queueCount = 0;  ///< The topic's queues on the broker group.
  std::optional<Throttle> throttle;
};

inline Series& seriesOf(const Batch& batch) { return static_cast<Series&>(batch.series()); }

struct TopicState {
  [[nodiscard]] const std::string& name() const { return unrouted.topic; }
  /// Whether sends may be placed by `layout`.
  [[nodiscard]] bool routed() const { return layout && !stale; }

  Series unrouted;  ///< The series of `held`.
  Routes routes;
  std::optional<TopicLayout> layout;
  std::shared_ptr<const std::vector<MessageQueue>> queues;  ///< Made for custom selectors.
  std::map<std::string, Series> series;                     ///< By broker group.
  std::vector<Series*> shares;                              ///< One for each route.
  /// The share that takes the sends that may go anywhere, and which of its batches does.
  std::size_t turn = 0;
  std::uint64_t turnBatch = 0;
  Batches held;
  Deadline nextLookup;
  Deadline throttledUntil;
  /// The broker group that last said it lacks the topic, and when. For errors.
  std::string absentFrom;
  Deadline absentAt;
  Status lastLookup;  ///< The last lookup's outcome, for errors.
  bool stale = false;
  bool withPriorities = false;
  bool lookingUp = false;
  bool selecting = false;
};

/// A batch is held by its topic while the route is unknown or the spool has earlier sends of it.
/// Then it is queued in a broker group's window, and at last numbered and on its way.
enum class Stage { kNumbered, kQueued, kHeld };

/// Keeps a producer's unfinished sends in batches, and fails them without breaking their order.
class BatchAccumulator {
 public:
  /// Returns the cause for which a send fails, if it does.
  using FailPredicate = absl::FunctionRef<Status(Batch&, PendingSend&, Stage)>;
  /// Returns the series to which a send or an atomic batch moves, or null to leave it in place.
  using Mover = absl::FunctionRef<Series*(std::span<PendingSend>)>;

  /// A send call that waits for buffer space. In order, it is already behind all unfinished sends.
  struct BlockedSend {
    const Submission& submission;
    const Selection& selection;
    bool behindFailure = false;
  };

  explicit BatchAccumulator(SenderContext& context)
      : ledger(context.runtime, context.options.maxBufferedBytes), context_(context) {}

  Result<TopicState*> findTopic(const Message& message);
  [[nodiscard]] bool hasRoomFor(const std::string& topic) const;
  /// For a throttled share: fails if a send with this deadline cannot wait for its quota.
  [[nodiscard]] Status checkWait(const Series& share, Deadline deadline) const;
  static Batch& openBatch(Series& series, const BatchKind& kind, std::size_t bodyBytes);
  void append(Batch& batch, const Submission& submission, const Selection& selection,
              Deadline deadline);
  /// Moves sends to the series that `mover` names, and leaves finished placeholders in `batch`.
  static void moveSends(Batch& batch, Mover mover);

  /// Fails the sends that `fails` names, the later sends with the same ordering key, and the sends
  /// whose key is in `broken`.
  void failWhere(FailPredicate fails, BrokenOrders broken = {});
  void failSend(std::string_view topic, PendingSend send, const Error& cause);
  /// A stand-in for a send that is in no batch, for ordering checks.
  [[nodiscard]] PendingSend placeholder(const std::string& topic, const Selection& selection,
                                        Affinity affinity) const;

  SendLedger ledger;
  std::unordered_map<std::string, TopicState> topics;
  std::map<std::string, SendWindow> windows;  ///< By broker group.
  std::list<BlockedSend*> blockedSends;
  Breaches breaches;
  std::vector<Outcome> outcomes;  ///< Not reported yet.
  Deadline throttledUntil;        ///< The latest `throttledUntil` of any topic.

 private:
  void failBlockedSends(const BrokenOrders& broken);

  SenderContext& context_;
};

/// The error of a send that is given up because an earlier one with its ordering key has failed.
Error behindFailure(Error::Effect effect);

}  // namespace gantry::sdk
