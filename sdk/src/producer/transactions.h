#pragma once

#include <absl/container/flat_hash_set.h>
#include <gantry/transaction.h>

#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_set>

#include "sdk/src/producer/check_streams.h"
#include "sdk/src/producer/decisions.h"
#include "sdk/src/producer/sender.h"
#include "sdk/src/runtime/gate.h"

namespace gantry::sdk {

/// Runs one producer's local transactions, and answers the checks of its group.
class Transactions : public std::enable_shared_from_this<Transactions> {
 public:
  /// Half messages go through `sender`. If the producer has a spool, its other messages go through
  /// `spooling`, and no half message overtakes them.
  Transactions(ProducerOptions options, std::shared_ptr<Router> router,
               std::shared_ptr<Sender> sender, std::shared_ptr<Sender> spooling,
               TransactionChecker checker, std::shared_ptr<ProducerHooks> hooks);

  /// `name` is the Sender's.
  void start(const std::string& name);
  /// Lets running transactions report their outcome, for `drainTimeout` at most.
  void shutdown();

  Result<TransactionSendResult> send(Message message, const LocalTransaction& local,
                                     const TransactionSendOptions& options);
  void addTo(ProducerCounters& counters) const;

 private:
  Result<TransactionSendResult> run(Message& message, Outgoing& outgoing,
                                    const LocalTransaction& local,
                                    const TransactionSendOptions& options);
  Status storeHalf(const Message& message, Outgoing& outgoing, bool open,
                   const TransactionSendOptions& options, SendResult& result);
  /// Runs `decide`, which sets the context's `state` and `reported`, between the hooks.
  void conclude(EndTransactionContext& context, absl::FunctionRef<void()> decide);
  void onCheck(v1::Check check, const std::string& broker);
  void answerNext();
  void answer(const v1::Check& check);

  const ProducerOptions options_;
  const std::shared_ptr<Router> router_;
  Runtime& runtime_ = router_->runtime();
  const std::shared_ptr<Sender> sender_;
  const std::shared_ptr<Sender> spooling_;  ///< May be null.
  const std::shared_ptr<ProducerHooks> hooks_;
  const std::shared_ptr<Decisions> decisions_ = std::make_shared<Decisions>(router_);
  std::shared_ptr<CheckStreams> streams_;
  Gate gate_;
  std::atomic<std::uint64_t> commits_ = 0;
  std::atomic<std::uint64_t> rollbacks_ = 0;
  std::atomic<std::uint64_t> undecided_ = 0;
  std::atomic<std::uint64_t> checksAnswered_ = 0;

  std::mutex mutex_;
  /// Dropped at shutdown, so that the event loop is never the last to hold it.
  std::shared_ptr<const TransactionChecker> checker_;
  std::unordered_set<std::string> running_;  ///< Message ids.
  std::deque<v1::Check> checks_;
  /// The transaction ids and numbers of the checks that are queued or being answered.
  absl::flat_hash_set<std::pair<std::string, std::uint32_t>> checking_;
  std::size_t checkBytes_ = 0;
  int answerers_ = 0;
};

}  // namespace gantry::sdk
