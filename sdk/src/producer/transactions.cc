#include "sdk/src/producer/transactions.h"

#include <fmt/format.h>

#include "sdk/src/message/message_access.h"
#include "sdk/src/message/received_batch.h"
#include "sdk/src/producer/broker_calls.h"
#include "sdk/src/runtime/logging.h"
#include "wire/rules.h"

namespace gantry::sdk {
namespace {

constexpr int kMaxConcurrentChecks = 8;

v1::Decision toDecision(TransactionState state) {
  switch (state) {
    case TransactionState::kCommit: return v1::DECISION_COMMIT;
    case TransactionState::kRollback: return v1::DECISION_ROLLBACK;
    case TransactionState::kUnknown: break;
  }
  return v1::DECISION_UNKNOWN;
}

template <typename Ask>
TransactionState unknownIfThrown(std::string_view what, std::string_view id, const Ask& ask) {
  try {
    return ask();
  } catch (...) {
    log(LogLevel::kError, fmt::format("{} {} threw, which leaves it open: {}", what,
                                      wire::quoted(id), describeCurrentException()));
    return TransactionState::kUnknown;
  }
}

/// `half` is a Message or a ReceivedMessage.
template <typename Half>
void describeHalf(const Half& half, EndTransactionContext& context) {
  context.transactionId = half.transactionId();
  context.topic = half.topic();
  context.messageId = half.id();
  context.tag = half.tag();
  const auto& keys = half.keys();
  context.keys.assign(keys.begin(), keys.end());
  context.traceContext = half.traceContext();
}

}  // namespace

Transactions::Transactions(ProducerOptions options, std::shared_ptr<Router> router,
                           std::shared_ptr<Sender> sender, std::shared_ptr<Sender> spooling,
                           TransactionChecker checker, std::shared_ptr<ProducerHooks> hooks)
    : options_(std::move(options)),
      router_(std::move(router)),
      sender_(std::move(sender)),
      spooling_(std::move(spooling)),
      hooks_(std::move(hooks)),
      checker_(std::make_shared<TransactionChecker>(std::move(checker))) {}

void Transactions::start(const std::string& name) {
  streams_ = std::make_shared<CheckStreams>(
      router_, options_.group, name,
      [self = shared_from_this()](v1::Check check, const std::string& broker) {
        self->onCheck(std::move(check), broker);
      });
  streams_->start();
}

void Transactions::shutdown() {
  gate_.close();
  if (!gate_.waitUntilIdle(runtime_, runtime_.deadlineAfter(options_.drainTimeout))) {
    log(LogLevel::kWarning,
        "a transaction listener is still running after the producer's drainTimeout");
  }
  streams_->stop();
  std::shared_ptr<const TransactionChecker> last;
  const std::lock_guard lock(mutex_);
  last.swap(checker_);
}

Result<TransactionSendResult> Transactions::send(Message message, const LocalTransaction& local,
                                                 const TransactionSendOptions& options) {
  Outgoing outgoing;
  outgoing.begin(message, sender_->newId(), SendMode::kTransaction, hooks_);
  // A check can overtake the receipt, so the message counts as running before it is sent.
  const std::string id(outgoing.view.id);
  std::unique_lock lock(mutex_);
  running_.insert(id);
  lock.unlock();
  Result<TransactionSendResult> result = run(message, outgoing, local, options);
  lock.lock();
  running_.erase(id);
  return result;
}

Result<TransactionSendResult> Transactions::run(Message& message, Outgoing& outgoing,
                                                const LocalTransaction& local,
                                                const TransactionSendOptions& options) {
  const Gate::Pass whole(gate_);
  TransactionSendResult result;
  const std::string id(outgoing.view.id);
  const Status stored = storeHalf(message, outgoing, static_cast<bool>(whole), options, result);
  // The dedup key has found this very message, which the producer had to send again.
  if (result.messageId == id) result.duplicate = false;
  if (outgoing.hooked) {
    std::string traceContext = outgoing.hooked->traceContext();
    outgoing.hooked->finish(stored ? Result<SendResult>(result) : stored.error());
    message.setTraceContext(std::move(traceContext));
  }
  if (!stored) return stored.error();
  if (result.duplicate) return result;

  const Gate::Pass stillOpen(gate_);
  if (!stillOpen) {
    // If this is lost too, a check finds no trace of a local transaction.
    static_cast<void>(decisions_->report(result.transactionId, v1::DECISION_ROLLBACK));
    return sendError(message.topic(), shutDown());
  }
  MessageAccess::setIds(message, result.messageId, result.transactionId);
  EndTransactionContext context;
  if (!hooks_->endTransaction.empty()) describeHalf(message, context);
  Status ended;
  conclude(context, [&] {
    result.state = unknownIfThrown("the local part of transaction", result.transactionId,
                                   [&] { return local(message); });
    if (result.state != TransactionState::kUnknown) {
      ended = decisions_->report(result.transactionId, toDecision(result.state));
    }
    context.state = result.state;
    context.reported = ended;
  });
  if (result.state == TransactionState::kUnknown) return result;

  result.confirmed = ended.ok();
  if (ended) return result;
  const ErrorCode code = ended.error().code();
  if (code == ErrorCode::kConflict) return ended.error();
  if (code == ErrorCode::kNotFound || code == ErrorCode::kTopicNotFound) {
    return Error(
        ErrorCode::kConflict,
        "the half message was deleted while its local transaction ran: " + ended.error().message());
  }
  log(LogLevel::kWarning,
      fmt::format("the outcome of transaction {} is left to the broker's check: {}",
                  wire::quoted(result.transactionId), ended.error().message()));
  return result;
}

Status Transactions::storeHalf(const Message& message, Outgoing& outgoing, bool open,
                               const TransactionSendOptions& options, SendResult& result) {
  BlockedSender blocked({&result, 1});
  outgoing.completion = &blocked;
  Status status = outgoing.prepare(message, options_);
  if (status && !open) status = shutDown();
  if (status && spooling_) {
    status = spooling_->awaitTurn(message, options.selector, outgoing,
                                  runtime_.deadlineAfter(options_.sendTimeout));
  }
  if (status) {
    status = sender_->submit({.first = message,
                              .messages = {&outgoing, 1},
                              .selector = options.selector,
                              .kind = {.transaction = options.firstCheckAfter}});
  }
  if (status) return blocked.wait(runtime_);
  sender_->countRefused(1);
  return sendError(message.topic(), status.error());
}

void Transactions::conclude(EndTransactionContext& context, absl::FunctionRef<void()> decide) {
  const auto decideAndCount = [&] {
    decide();
    switch (context.state) {
      case TransactionState::kCommit: ++commits_; break;
      case TransactionState::kRollback: ++rollbacks_; break;
      case TransactionState::kUnknown: ++undecided_; break;
    }
  };
  HookChain<EndTransactionHook>& chain = hooks_->endTransaction;
  if (chain.empty()) return decideAndCount();
  HookState state;
  context.group = hooks_->group;
  chain.before("endTransactionBefore", state, context,
               [&](EndTransactionHook& hook) { hook.endTransactionBefore(context); });
  decideAndCount();
  context.duration = state.elapsed();
  chain.after("endTransactionAfter", state, context,
              [&](EndTransactionHook& hook) { hook.endTransactionAfter(context); });
}

void Transactions::addTo(ProducerCounters& counters) const {
  counters.commits += commits_;
  counters.rollbacks += rollbacks_;
  counters.undecided += undecided_;
  counters.checks += checksAnswered_;
}

void Transactions::onCheck(v1::Check check, const std::string& broker) {
  const std::lock_guard lock(mutex_);
  if (running_.contains(check.message().message().id())) {
    v1::EndTransactionRequest request;
    request.set_transaction_id(check.transaction_id());
    request.set_decision(v1::DECISION_IN_PROGRESS);
    request.set_check_number(check.number());
    router_->callMasterAsync<v1::Done>(broker, kEndTransaction, request,
                                       {router_->requestDeadline(), CallKind::kIdempotent},
                                       [](const Result<v1::Done>&) {});
    return;
  }
  // The broker repeats a check that is left unanswered.
  if (checkBytes_ >= options_.maxBufferedBytes) return;
  if (!checking_.emplace(check.transaction_id(), check.number()).second) return;
  checkBytes_ += check.ByteSizeLong();
  checks_.push_back(std::move(check));
  if (answerers_ == kMaxConcurrentChecks) return;
  ++answerers_;
  runtime_.postToPool([self = shared_from_this()] { self->answerNext(); });
}

void Transactions::answerNext() {
  std::unique_lock lock(mutex_);
  if (!checks_.empty()) {
    const v1::Check check = std::move(checks_.front());
    checks_.pop_front();
    lock.unlock();
    answer(check);
    lock.lock();
    checking_.erase(std::pair(check.transaction_id(), check.number()));
    checkBytes_ -= check.ByteSizeLong();
  }
  if (checks_.empty()) {
    --answerers_;
  } else {
    runtime_.postToPool([self = shared_from_this()] { self->answerNext(); });
  }
}

void Transactions::answer(const v1::Check& check) {
  v1::StoredMessage stored = check.message();
  stored.mutable_origin()->set_transaction_id(check.transaction_id());
  const Result<ReceivedMessage> message = makeReceived(check.topic(), stored);
  if (!message) log(LogLevel::kError, message.error().message());

  const Gate::Pass pass(gate_);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const TransactionChecker> checker = checker_;
  lock.unlock();
  if (!pass || !checker) return;
  EndTransactionContext context;
  context.transactionId = check.transaction_id();
  context.fromCheck = true;
  context.topic = check.topic();
  context.messageId = stored.message().id();
  if (message) describeHalf(*message, context);
  Status ended;
  conclude(context, [&] {
    context.state = unknownIfThrown("the check of transaction", check.transaction_id(), [&] {
      return message ? (*checker)(*message) : TransactionState::kUnknown;
    });
    ++checksAnswered_;
    ended =
        endTransaction(*router_, check.transaction_id(), toDecision(context.state), check.number());
    context.reported = ended;
  });
  if (!ended && ended.error().code() != ErrorCode::kCancelled) {
    log(LogLevel::kWarning,
        fmt::format("cannot answer the check of transaction {}: {}",
                    wire::quoted(check.transaction_id()), ended.error().message()));
  }
}

}  // namespace gantry::sdk
