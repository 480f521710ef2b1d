#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <gantry/producer.h>
#include <gantry/transaction.h>

#include <atomic>
#include <mutex>

#include "sdk/src/producer/broker_calls.h"
#include "sdk/src/producer/sender.h"
#include "sdk/src/producer/spool/spool.h"
#include "sdk/src/producer/transactions.h"
#include "sdk/src/trace/reporter.h"
#include "wire/rules.h"

namespace gantry {
namespace sdk {
namespace {

/// Names a producer without a group in hooks and traces. Unrelated programs may share it.
std::string programAsGroup() {
  constexpr std::size_t kMaxLength = 120;
  std::string name(std::string_view(program_invocation_short_name).substr(0, kMaxLength));
  std::ranges::replace_if(
      name, [](char c) { return !absl::ascii_isalnum(c) && c != '-'; }, '_');
  return name;
}

Status checkOptions(const ProducerOptions& options) {
  if (options.sendTimeout.count() <= 0) {
    return Error(
        ErrorCode::kInvalidArgument,
        fmt::format("sendTimeout is {}, and must be positive.", describe(options.sendTimeout)));
  }
  if (options.maxBufferedBytes == 0) {
    return Error(ErrorCode::kInvalidArgument, "maxBufferedBytes is 0, and must be positive.");
  }
  if (!options.spool.directory.empty() && options.spool.maxBytes == 0) {
    return Error(ErrorCode::kInvalidArgument, "spool.maxBytes is 0, and must be positive.");
  }
  for (const Status& status : {checkHooks("sendMessageHooks", options.sendMessageHooks),
                               checkHooks("endTransactionHooks", options.endTransactionHooks)}) {
    if (!status) return status;
  }
  return wire::checkGroupName(options.group);
}

}  // namespace

/// The life of a producer, and its parts once it has started.
class Producer {
 public:
  explicit Producer(ProducerOptions given) : options(std::move(given)) {}

  Status start() {
    const std::lock_guard lock(mutex_);
    if (shutDown_) {
      return Error(ErrorCode::kFailedPrecondition,
                   "a producer cannot start again after shutdown(). Make a new one.");
    }
    if (started_) return {};
    if (transactional && !checker) {
      return Error(ErrorCode::kInvalidArgument, "the transaction listener is null.");
    }
    if (transactional && options.group.empty()) {
      return Error(ErrorCode::kInvalidArgument,
                   "a TransactionMQProducer needs a group, because any producer of a group may "
                   "decide its transactions. Set ProducerOptions::group to a name that only this "
                   "service uses.");
    }
    if (options.group.empty()) options.group = programAsGroup();
    if (Status valid = checkOptions(options); !valid) return valid;
    Result<std::shared_ptr<Router>> created = Router::create(options);
    if (!created) return created.error();
    router = std::move(*created);
    if (!options.spool.directory.empty()) {
      Result<std::shared_ptr<Spool>> opened = Spool::open(options, router);
      if (!opened) return opened.error();
      spool = std::move(*opened);
    }
    // The event loop may destroy the parts' copies of the options.
    options.spool.onRejected = nullptr;
    const std::string name = runtime.newClientName();
    hooks = std::make_shared<ProducerHooks>(options, router, name);
    sender = Sender::create(options, router, name, spool);
    if (transactional) {
      if (spool) halfSender_ = Sender::create(options, router, name);
      transactions =
          std::make_shared<Transactions>(options, router, spool ? halfSender_ : sender,
                                         spool ? sender : nullptr, std::move(checker), hooks);
      transactions->start(name);
    }
    started_ = true;
    if (spool) sender->startSpool();  // Last: `onRejected` may use the producer at once.
    return {};
  }

  void shutdown() {
    {
      const std::lock_guard lock(mutex_);
      shutDown_ = true;
      if (!started_) return;
    }
    sender->shutdown();
    if (halfSender_) halfSender_->shutdown();
    if (transactions) transactions->shutdown();
    if (hooks->tracer) hooks->tracer->reporter().close();
    router->caller().cancelAll();
    if (spool) spool->close(runtime.deadlineAfter(options.drainTimeout));
  }

  [[nodiscard]] ProducerCounters counters() const {
    ProducerCounters total;
    sender->addTo(total);
    if (halfSender_) halfSender_->addTo(total);
    if (transactions) transactions->addTo(total);
    hooks->addTo(total);
    return total;
  }

  /// Whether the parts exist. They themselves refuse calls after shutdown.
  [[nodiscard]] Status checkStarted() const {
    if (started_) return {};
    if (shutDown_) return sdk::shutDown();
    return Error(ErrorCode::kFailedPrecondition, "the producer is not started. Call start().");
  }

  ProducerOptions options;
  Runtime& runtime = Runtime::of(options);
  bool transactional = false;
  std::shared_ptr<TransactionListener> listener;
  TransactionChecker checker;

  std::shared_ptr<Router> router;
  std::shared_ptr<Spool> spool;
  std::shared_ptr<ProducerHooks> hooks;
  std::shared_ptr<Sender> sender;
  std::shared_ptr<Transactions> transactions;

 private:
  std::shared_ptr<Sender> halfSender_;  ///< Transactions are never spooled.
  std::mutex mutex_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> shutDown_ = false;
};

}  // namespace sdk

namespace {

using ProducerPtr = std::shared_ptr<sdk::Producer>;

Status checkUsable(const ProducerPtr& producer) {
  if (!producer) return Error(ErrorCode::kFailedPrecondition, "the producer was moved from.");
  return sdk::checkNotForked();
}

Status checkStarted(const ProducerPtr& producer) {
  if (Status usable = checkUsable(producer); !usable) return usable;
  return producer->checkStarted();
}

Status submitOne(const ProducerPtr& producer, const Message& message, const QueueSelector& selector,
                 SendMode mode, sdk::Outgoing& outgoing) {
  if (Status started = checkStarted(producer); !started) return started;
  sdk::Sender& sender = *producer->sender;
  outgoing.begin(message, sender.newId(), mode, producer->hooks);
  Status status = outgoing.prepare(message, producer->options);
  if (status) status = sender.submit({message, {&outgoing, 1}, selector});
  if (status) return status;
  sender.countRefused(1);
  Error error = sdk::sendError(message.topic(), status.error());
  if (outgoing.hooked) std::exchange(outgoing.hooked, nullptr)->finish(error);
  return error;
}

Status submitBatch(sdk::Producer& producer, const std::vector<Message>& messages,
                   const QueueSelector& selector, std::span<sdk::Outgoing> outgoing) {
  Status status;
  for (std::size_t i = 0; i < messages.size() && status; ++i) {
    if (const Status valid = outgoing[i].prepare(messages[i], producer.options); !valid) {
      status = Error(valid.error().code(), fmt::format("in the batch's message at index {}, {}", i,
                                                       valid.error().message()));
    }
  }
  if (status) status = producer.sender->submit({messages[0], outgoing, selector, {.atomic = true}});
  if (status) return status;
  producer.sender->countRefused(messages.size());
  return sdk::sendError(messages[0].topic(), status.error());
}

Status checkBatch(const std::vector<Message>& messages) {
  if (messages.size() > wire::kMaxBatchMessages) {
    return Error(ErrorCode::kMessageTooLarge,
                 fmt::format("the batch has {} messages, and the limit is {}. Split the batch.",
                             messages.size(), wire::kMaxBatchMessages));
  }
  std::size_t bytes = 0;
  for (const Message& message : messages) {
    bytes += message.body().size();
    if (message.topic() == messages[0].topic()) continue;
    return Error(
        ErrorCode::kInvalidArgument,
        fmt::format("the batch also has a message of topic {}, and may have only one topic.",
                    wire::quoted(message.topic())));
  }
  if (const std::size_t limit = wire::kLargestBodyBytes + wire::kBatchAllowanceBytes;
      bytes > limit) {
    return Error(ErrorCode::kMessageTooLarge,
                 fmt::format("the batch's bodies take {} bytes, and no broker accepts over {}. "
                             "Split the batch.",
                             bytes, limit));
  }
  return {};
}

void retire(ProducerPtr producer) {
  if (!producer) return;
  if (!sdk::isForkedChild()) return producer->shutdown();
  // A forked child never destroys the producer, whose locks and connections are the parent's.
  static auto* const inherited = new std::vector<ProducerPtr>;
  inherited->push_back(std::move(producer));
}

}  // namespace

// Calls that block hold their own reference, because a callback may destroy the producer meanwhile.

DefaultMQProducer::DefaultMQProducer(ProducerOptions options)
    : impl_(std::make_shared<sdk::Producer>(std::move(options))) {}

DefaultMQProducer::DefaultMQProducer(DefaultMQProducer&& other) noexcept = default;

DefaultMQProducer& DefaultMQProducer::operator=(DefaultMQProducer&& other) noexcept {
  if (this != &other) retire(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

// Callbacks that run meanwhile may still use this object, so `impl_` stays set.
DefaultMQProducer::~DefaultMQProducer() { retire(impl_); }

Status DefaultMQProducer::start() {
  if (Status usable = checkUsable(impl_); !usable) return usable;
  return impl_->start();
}

void DefaultMQProducer::shutdown() {
  if (const ProducerPtr producer = impl_; checkUsable(producer)) producer->shutdown();
}

Result<SendResult> DefaultMQProducer::send(const Message& message, const QueueSelector& selector) {
  SendResult result;
  sdk::BlockedSender blocked({&result, 1});
  sdk::Outgoing outgoing;
  outgoing.completion = &blocked;
  const ProducerPtr producer = impl_;
  Status status = submitOne(producer, message, selector, SendMode::kSync, outgoing);
  if (status) status = blocked.wait(producer->runtime);
  if (outgoing.hooked)
    outgoing.hooked->finish(status ? Result<SendResult>(result) : status.error());
  if (!status) return status.error();
  return result;
}

std::future<Result<SendResult>> DefaultMQProducer::sendAsync(const Message& message,
                                                             const QueueSelector& selector) {
  sdk::Outgoing outgoing;
  const bool ordered = sdk::hasOrder(selector, message);
  auto& promise = outgoing.completion.emplace<sdk::SendPromise>(ordered);
  std::future<Result<SendResult>> future = promise.future();
  const ProducerPtr producer = impl_;
  const Status status = submitOne(producer, message, selector, SendMode::kAsync, outgoing);
  if (status) return future;
  if (ordered && checkStarted(producer)) {
    producer->sender->failFuture(message, selector, promise, status.error());
  } else {
    promise.complete(status.error());
  }
  return future;
}

Status DefaultMQProducer::sendAsync(const Message& message, const QueueSelector& selector,
                                    SendCallback callback) {
  sdk::Outgoing outgoing;
  const SendMode mode = callback ? SendMode::kAsync : SendMode::kOneway;
  if (callback) outgoing.completion = std::move(callback);
  return submitOne(ProducerPtr(impl_), message, selector, mode, outgoing);
}

Result<std::vector<SendResult>> DefaultMQProducer::sendBatch(const std::vector<Message>& messages,
                                                             const QueueSelector& selector) {
  const ProducerPtr producer = impl_;
  if (Status started = checkStarted(producer); !started) return started.error();
  std::vector<SendResult> results;
  if (messages.empty()) return results;
  // Before the hooks, so that a batch past the limits is refused quickly.
  if (Status valid = checkBatch(messages); !valid) {
    producer->sender->countRefused(messages.size());
    return sdk::sendError(messages[0].topic(), valid.error());
  }

  std::vector<sdk::Outgoing> outgoing(messages.size());
  results.resize(messages.size());
  sdk::BlockedSender blocked(results);
  for (std::size_t i = 0; i < messages.size(); ++i) {
    outgoing[i].begin(messages[i], producer->sender->newId(), SendMode::kBatch, producer->hooks);
    outgoing[i].completion = &blocked;
  }
  Status status = submitBatch(*producer, messages, selector, outgoing);
  if (status) status = blocked.wait(producer->runtime);
  for (std::size_t i = 0; i < messages.size() && outgoing[i].hooked; ++i) {
    outgoing[i].hooked->finish(status ? Result<SendResult>(results[i]) : status.error());
  }
  if (!status) return status.error();
  return results;
}

Status DefaultMQProducer::flush() {
  const ProducerPtr producer = impl_;
  if (Status started = checkStarted(producer); !started) return started;
  return producer->sender->flush();
}

Status DefaultMQProducer::awaitSpool(std::chrono::milliseconds timeout) {
  const ProducerPtr producer = impl_;
  if (Status started = checkStarted(producer); !started) return started;
  return producer->sender->awaitSpool(producer->runtime.deadlineAfter(timeout));
}

std::uint64_t DefaultMQProducer::spooledBytes() const {
  return checkStarted(impl_) && impl_->spool ? impl_->spool->bytes() : 0;
}

ProducerCounters DefaultMQProducer::counters() const {
  return checkStarted(impl_) ? impl_->counters() : ProducerCounters();
}

Result<RecallOutcome> DefaultMQProducer::recall(std::string_view topic,
                                                std::string_view recallHandle) {
  const ProducerPtr producer = impl_;
  if (Status started = checkStarted(producer); !started) return started.error();
  return sdk::recall(*producer->router, topic, recallHandle);
}

TransactionMQProducer::TransactionMQProducer(ProducerOptions options, TransactionChecker checker)
    : DefaultMQProducer(std::move(options)) {
  impl_->transactional = true;
  impl_->checker = std::move(checker);
}

TransactionMQProducer::TransactionMQProducer(ProducerOptions options,
                                             std::shared_ptr<TransactionListener> listener)
    : TransactionMQProducer(std::move(options), TransactionChecker()) {
  if (!listener) return;
  impl_->listener = listener;
  impl_->checker = [listener = std::move(listener)](const ReceivedMessage& message) {
    return listener->checkLocalTransaction(message);
  };
}

std::shared_ptr<TransactionListener> TransactionMQProducer::listener() const {
  return impl_ ? impl_->listener : nullptr;
}

Result<TransactionSendResult> TransactionMQProducer::sendMessageInTransaction(
    Message message, const TransactionSendOptions& options) {
  LocalTransaction local;
  if (std::shared_ptr<TransactionListener> own = listener()) {
    if (own->needsArgument()) {
      return sdk::sendError(message.topic(),
                            Error(ErrorCode::kInvalidArgument,
                                  "the listener is a TransactionListenerWith, and its argument is "
                                  "missing. Pass it after the message."));
    }
    local = [own = std::move(own)](const Message& half) {
      return own->executeLocalTransaction(half);
    };
  }
  return sendMessageInTransaction(std::move(message), local, options);
}

Result<TransactionSendResult> TransactionMQProducer::sendMessageInTransaction(
    Message message, const LocalTransaction& local, const TransactionSendOptions& options) {
  const ProducerPtr producer = impl_;
  if (Status started = checkStarted(producer); !started) return started.error();
  if (!local) {
    return sdk::sendError(message.topic(),
                          Error(ErrorCode::kInvalidArgument,
                                "there is no local transaction to run. Pass one, or give the "
                                "producer a TransactionListener."));
  }
  return producer->transactions->send(std::move(message), local, options);
}

}  // namespace gantry
