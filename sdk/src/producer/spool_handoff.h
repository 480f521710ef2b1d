#pragma once

#include <deque>
#include <set>
#include <string>
#include <vector>

#include "sdk/src/producer/spool/spool.h"
#include "sdk/src/producer/topic_resolver.h"

namespace gantry::sdk {

/// Hands the sends that no broker takes to the spool, in order, and follows what the spool reports.
class SpoolHandoff {
 public:
  SpoolHandoff(SenderContext& context, BatchAccumulator& batches, BrokerSelector& brokers,
               TopicResolver& topics, std::shared_ptr<Spool> given);

  void start();
  /// As BatchAccumulator::failWhere(), but with a spool a send that would fail takes all unfinished
  /// ones of its broker group there. A throttled send fails: in the spool it would hold up other
  /// topics.
  void spoolOrFail(BatchAccumulator::FailPredicate fails);
  /// Has the event loop release what the spool no longer blocks, and spool what cannot be sent.
  void reconcileSoon();
  /// Whether the group's sends go to the spool without waiting for their deadline.
  [[nodiscard]] bool spoolsAtOnce(const BrokerConnection& connection) const;
  /// Fails if the spool has rejected messages since the last call, and still keeps them. The caller
  /// must not hold the lock.
  Status takeRejections();

  const std::shared_ptr<Spool> spool;  ///< May be null.

 private:
  /// The sends of a batch that the spool has taken and not yet synced.
  struct BeingSpooled {
    std::string topic;
    std::vector<PendingSend> sends;
  };

  /// The connections and topics whose unfinished sends go to the spool.
  struct Spill {
    std::set<BrokerConnection*> connections;
    std::set<TopicState*> topics;  ///< Only their held sends go.
  };

  void reconcile();
  [[nodiscard]] bool spoolsAtOnce(const TopicState& topic) const;
  void spill(Spill spilled);
  /// Hands over nothing behind a batch that the spool refuses, or it would be stored past a gap.
  Status handOverAll(const Spill& spilled);
  /// Gives the spool a batch's first `count` sends, with its `sequence` if it is numbered.
  Status handOver(Batch& batch, std::size_t count,
                  const std::optional<v1::Sequence>& sequence = std::nullopt);
  void onSpooled(std::size_t count, const Status& status);
  void onRejected(RejectionNotice* notice);

  SenderContext& context_;
  BatchAccumulator& batches_;
  BrokerSelector& brokers_;
  TopicResolver& topics_;
  bool untoldRejections_ = spool != nullptr;  ///< At first, an earlier run may have left some.
  bool reconciling_ = false;
  std::deque<BeingSpooled> beingSpooled_;
};

}  // namespace gantry::sdk
