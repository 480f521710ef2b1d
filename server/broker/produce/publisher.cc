#include "server/broker/produce/publisher.h"

#include <fmt/core.h>

#include "server/broker/produce/admission.h"
#include "server/broker/produce/duplicates.h"
#include "server/broker/produce/handle.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

/// Messages that may go anywhere stay together for this long, so that they are read together.
constexpr std::size_t kMessagesPerTurn = 64;

/// A short last turn would fall on the same queues whenever batches are of one size.
std::size_t evenTurnLength(std::size_t messages) {
  const std::size_t turns = (messages + kMessagesPerTurn - 1) / kMessagesPerTurn;
  return (messages + turns - 1) / turns;
}

v1::SendResponse refusalOf(std::size_t index, const Error& error) {
  auto response = wire::refusal<v1::SendResponse>(error);
  response.set_refused_index(index);
  return response;
}

SendRefusal causeOf(const v1::Error& error) {
  switch (error.code()) {
    case v1::CODE_INVALID_ARGUMENT: return SendRefusal::kInvalid;
    case v1::CODE_MESSAGE_TOO_LARGE: return SendRefusal::kTooLarge;
    case v1::CODE_TOPIC_NOT_FOUND: return SendRefusal::kNoTopic;
    case v1::CODE_RESOURCE_EXHAUSTED:
      return error.retry_after_ms() > 0 ? SendRefusal::kThrottled : SendRefusal::kLimit;
    default: return SendRefusal::kOther;
  }
}

}  // namespace

/// Places the messages of one request in a record, and collects their receipts.
class Publisher::Batch {
 public:
  /// Unless the send is `withinQuota`, it takes only duplicates.
  Batch(const BrokerContext& context, const v1::SendRequest& request, const Actor& actor,
        const Topic& topic, const Status& withinQuota, std::uint32_t& turn, std::size_t messages,
        RecordBuilder& builder, GzipSizes& gzipSizes, v1::SendResponse& response)
      : context_(context),
        request_(request),
        actor_(actor),
        topic_(topic),
        withinQuota_(withinQuota),
        admission_(context, request, topic.def.settings(), gzipSizes),
        duplicates_(context, request, actor, topic),
        turn_(turn),
        builder_(builder),
        receipts_(*response.mutable_receipts()),
        nowMs_(context.journal.timeMs()),
        turnLength_(evenTurnLength(messages)) {}

  [[nodiscard]] Status checkRoute() const { return admission_.checkRoute(); }

  Status add(std::string_view encoded) {
    wire::MessageView message;
    if (Status valid = admission_.read(encoded, message); !valid) return valid;
    const bool deduplicated = !message.dedupKey.empty() || request_.dedup_by_id();
    const std::uint64_t fingerprint = duplicates_.fingerprint(message);
    // With `dedup_by_id`, each message has a receipt of its own.
    if (request_.dedup_by_id()) builder_.change.mutable_sent()->add_fingerprints(fingerprint);
    if (deduplicated) {
      const Result<std::optional<v1::Receipt>> first = duplicates_.find(message, fingerprint);
      if (!first) return first.error();
      if (*first) {
        (*receipts_.Add() = **first).set_duplicate(true);
        return {};
      }
    }
    if (!withinQuota_) return withinQuota_;
    if (Status room = admission_.count(message); !room) return room;
    const std::uint32_t queue = chooseQueue(message);
    const std::int64_t dueMs = deliveryTime(message);
    const bool held = dueMs != 0 || request_.has_transaction();
    const bool ownReceipt = held || deduplicated || !request_.messages().empty();
    if (!ownReceipt && extendsLastReceipt(queue)) {
      builder_.publish(topic_, queue, encoded);
      receipts_.rbegin()->set_count(receipts_.rbegin()->count() + 1);
      return {};
    }
    v1::Receipt& receipt = *receipts_.Add();
    receipt.set_count(1);
    receipt.set_queue(queue);
    if (ownReceipt) receipt.set_message_id(std::string(message.id));
    if (held) {
      hold(encoded, dueMs, message.delayLevel > 0 || message.delayMs > 0, receipt);
    } else {
      receipt.set_offset(builder_.publish(topic_, queue, encoded));
    }
    if (deduplicated) duplicates_.remember(message, fingerprint, receipt, builder_);
    return {};
  }

 private:
  std::uint32_t chooseQueue(const wire::MessageView& message) {
    if (message.queue) return *message.queue;
    const std::uint32_t levels = topic_.def.settings().priority_levels();
    if (levels > 0) return std::min(message.priority.value_or(0), levels - 1);
    if (!message.messageGroup.empty()) {
      return wire::stableHash(message.messageGroup) % topic_.def.initial_queues();
    }
    if (rotated_++ % turnLength_ == 0) rotationQueue_ = turn_++ % topic_.queues.size();
    return rotationQueue_;
  }

  /// 0 for a message without a delay.
  [[nodiscard]] std::int64_t deliveryTime(const wire::MessageView& message) const {
    if (message.delayLevel > 0) {
      const auto& levels = context_.options.delayLevels;
      const std::size_t level = std::min<std::size_t>(message.delayLevel, levels.size());
      return context_.clock.afterMs(levels[level - 1].count());
    }
    if (message.delayMs > 0) return context_.clock.afterMs(message.delayMs);
    return message.deliverTimeMs;
  }

  [[nodiscard]] bool extendsLastReceipt(std::uint32_t queue) const {
    return !receipts_.empty() && receipts_.rbegin()->queue() == queue &&
           receipts_.rbegin()->message_id().empty();
  }

  void hold(std::string_view encoded, std::int64_t deliverTimeMs, bool byDuration,
            v1::Receipt& receipt) {
    record::Hold hold;
    hold.set_topic(topic_.def.id());
    hold.set_queue(receipt.queue());
    hold.set_account(actor_.account);
    hold.set_store_time_ms(nowMs_);
    hold.set_deliver_time_ms(deliverTimeMs);
    // In a log that stays ahead of the calendar, a delay must not go back with the log's time.
    if (byDuration && nowMs_ - context_.clock.nowMs() <= kClockStepMs) hold.set_delay_shift_ms(0);
    hold.set_due_time_ms(deliverTimeMs);
    if (request_.has_transaction()) {
      const v1::TransactionOptions& transaction = request_.transaction();
      const std::int64_t waitMs = transaction.first_check_ms();
      hold.set_kind(record::Hold::HALF);
      hold.set_producer_group(transaction.producer_group());
      hold.set_producer(transaction.producer());
      hold.set_due_time_ms(context_.clock.afterMs(
          waitMs > 0 ? waitMs : context_.options.transactionTimeout.count()));
    }
    const record::Hold& held = builder_.hold(std::move(hold), encoded);
    if (request_.has_transaction()) {
      receipt.set_transaction_id(Handle::ofTransaction(held).text(context_));
    }
    if (deliverTimeMs != 0) {
      receipt.set_recall_handle(Handle::toRecall(held).text(context_));
      receipt.set_due_time_ms(deliverTimeMs);
    }
  }

  const BrokerContext& context_;
  const v1::SendRequest& request_;
  const Actor& actor_;
  const Topic& topic_;
  const Status& withinQuota_;
  Admission admission_;
  Duplicates duplicates_;
  std::uint32_t& turn_;
  RecordBuilder& builder_;
  google::protobuf::RepeatedPtrField<v1::Receipt>& receipts_;
  std::int64_t nowMs_;
  std::size_t turnLength_;
  std::size_t rotated_ = 0;
  std::uint32_t rotationQueue_ = 0;
};

bool Publisher::send(const v1::SendRequest& request, Reply<v1::SendResponse>& reply,
                     const Actor& actor, GzipSizes& gzipSizes) {
  const std::chrono::microseconds start = context_.clock.stopwatch();
  diskFull_ = false;
  if (request.has_sequence()) {
    const auto earlier = context_.state.sequences().admit(request.sequence(), actor);
    if (!earlier) {
      context_.meters.addRefusal(SendRefusal::kOther);
      context_.answer(std::move(reply), earlier.error());
      return true;
    }
    if (const std::optional<store::LogOffset> record = *earlier) {
      // The request was stored, so the answer is a success even if the record can no longer be
      // read.
      context_.journal.readAfterCommit(*record,
                                       [reply = std::move(reply)](const record::Change& stored) {
                                         v1::SendResponse response;
                                         *response.mutable_receipts() = stored.sent().receipts();
                                         reply(std::move(response));
                                       });
      return true;
    }
  }
  v1::SendResponse response = store(request, actor, gzipSizes);
  if (gzipSizes.needsMeasuring()) return false;
  if (response.has_error()) {
    countRefusal(request, response.error());
  } else {
    context_.journal.afterCommit([this, start] {
      context_.meters.totals.sendToCommit.add(context_.clock.stopwatch() - start);
    });
  }
  context_.answer(std::move(reply), std::move(response));
  return true;
}

void Publisher::countRefusal(const v1::SendRequest& request, const v1::Error& error) {
  const SendRefusal cause = diskFull_ ? SendRefusal::kDiskFull : causeOf(error);
  context_.meters.addRefusal(cause);
  const Topic* topic = context_.state.topic(request.topic());
  if (cause == SendRefusal::kThrottled && topic != nullptr) {
    context_.meters.add(topic->def.id(), &TopicCounts::throttledSends, 1);
  }
}

Result<std::vector<std::string_view>> Publisher::encodedMessages(const v1::SendRequest& request,
                                                                 RecordBuilder& builder) {
  if (request.batch().empty() == request.messages().empty()) {
    return invalidArgument("a send needs either `messages` or `batch`");
  }
  std::optional messages = wire::splitBatch(request.batch(), wire::kMaxBatchMessages);
  if (!messages) return malformedBatch("it is not a serialized gantry.v1.Batch");
  const std::size_t count = messages->size() + request.messages_size();
  if (count == 0) return malformedBatch("it holds no message");
  if (count > wire::kMaxBatchMessages) {
    return Error(ErrorCode::kMessageTooLarge,
                 fmt::format("a batch has at most {} messages. Nothing was stored",
                             wire::kMaxBatchMessages));
  }
  std::size_t bytes = request.batch().size();
  for (const v1::Message& message : request.messages()) {
    std::string encoded = message.SerializeAsString();
    if (message.id().empty()) {
      v1::Message id;
      id.set_id(fmt::format("{:016X}{:016X}", random_(), random_()));
      id.AppendToString(&encoded);
    }
    bytes += encoded.size();
    messages->push_back(builder.keep(std::move(encoded)));
  }
  // One oversized message is better described by its own check.
  const std::size_t limit = context_.options.maxBodyBytes + wire::kBatchAllowanceBytes;
  if (bytes > limit && count > 1) {
    return Error(
        ErrorCode::kMessageTooLarge,
        fmt::format("the batch is {} bytes and the limit is {}. Nothing was stored", bytes, limit));
  }
  if (Status room = context_.journal.checkRoom(Claim::kSend, bytes); !room) {
    diskFull_ = true;
    return room.error();
  }
  return std::move(*messages);
}

std::optional<v1::SendResponse> Publisher::createTopic(const v1::SendRequest& request,
                                                       std::span<const std::string_view> messages,
                                                       GzipSizes& gzipSizes) {
  const auto refusal = wire::refusal<v1::SendResponse>;
  const bool withPriorities = viewChecked(messages.front()).priority.has_value();
  const Result<v1::TopicSettings> settings = catalog_.planTopic(request.topic(), withPriorities);
  if (!settings) return refusal(settings.error());
  Admission admission(context_, request, *settings, gzipSizes);
  if (Status current = admission.checkRoute(); !current) return refusal(current.error());
  for (std::size_t i = 0; i < messages.size(); ++i) {
    wire::MessageView message;
    Status valid = admission.read(messages[i], message);
    if (valid) valid = admission.count(message);
    if (!valid) return refusalOf(i, valid.error());
  }
  const Result<const Topic*> created = catalog_.useTopic(request.topic(), withPriorities);
  return created ? std::nullopt : std::optional(refusal(created.error()));
}

Quotas::Payers Publisher::payersOf(const v1::SendRequest& request, const Actor& actor) const {
  Quota quota = context_.options.topicQuota;
  if (const Topic* topic = context_.state.topic(request.topic())) {
    const v1::TopicSettings& own = topic->def.settings();
    if (own.messages_per_second() != 0) quota.messages = own.messages_per_second();
    if (own.bytes_per_second() != 0) quota.bytes = own.bytes_per_second();
  }
  return {request.topic(), quota, actor.account, actor.quota};
}

v1::SendResponse Publisher::store(const v1::SendRequest& request, const Actor& actor,
                                  GzipSizes& gzipSizes) {
  const auto refusal = wire::refusal<v1::SendResponse>;
  if (request.has_transaction()) {
    if (Status valid = checkTransaction(request.transaction()); !valid) {
      return refusal(valid.error());
    }
  }
  if (wire::isGroupTopic(request.topic())) {
    return refusal(invalidArgument(
        fmt::format("only the broker writes to topic {}", wire::quoted(request.topic()))));
  }
  if (!actor.admin && request.topic() == wire::kTraceTopic) {
    return refusal({ErrorCode::kPermissionDenied,
                    fmt::format("only admins send to topic {}. Clients report their events through "
                                "TraceService",
                                wire::kTraceTopic)});
  }
  const bool known = context_.state.topic(request.topic()) != nullptr;
  if (Status valid = known ? Status() : wire::checkTopicName(request.topic()); !valid) {
    return refusal(valid.error());
  }
  RecordBuilder builder(context_.state);
  const auto messages = encodedMessages(request, builder);
  if (!messages) return refusal(messages.error());
  const Quotas::Payers payers = payersOf(request, actor);
  const std::int64_t steadyMs = context_.clock.steadyMs();
  const Status withinQuota = quotas_.admit(payers, steadyMs);
  if (!known) {
    if (!withinQuota) return refusal(withinQuota.error());
    if (auto refused = createTopic(request, *messages, gzipSizes)) return std::move(*refused);
  }
  const Topic& topic = *context_.state.topic(request.topic());

  if (turns_.size() > 2 * context_.state.topics().size()) {
    absl::erase_if(turns_, [&](const auto& turn) { return !context_.state.topic(turn.first); });
  }
  v1::SendResponse response;
  Batch batch(context_, request, actor, topic, withinQuota, turns_[topic.def.id()],
              messages->size(), builder, gzipSizes, response);
  if (Status current = batch.checkRoute(); !current) return refusal(current.error());
  for (std::size_t i = 0; i < messages->size(); ++i) {
    const Status added = batch.add((*messages)[i]);
    if (added) continue;
    // No message is to blame for a quota.
    const bool throttled = added.error().retryAfter().count() > 0;
    return throttled ? refusal(added.error()) : refusalOf(i, added.error());
  }
  quotas_.charge(payers, builder.entries().size(), builder.bytes(), steadyMs);
  context_.meters.add(topic.def.id(), &TopicCounts::stored, builder.entries().size());
  context_.meters.add(topic.def.id(), &TopicCounts::storedBytes, builder.bytes());
  if (request.selector_queues() != 0 && !topic.def.selected()) {
    (*builder.change.add_topics() = topic.def).set_selected(true);
  }
  if (request.has_sequence() || request.dedup_by_id()) {
    record::Sent& sent = *builder.change.mutable_sent();
    if (request.has_sequence()) {
      const v1::Sequence& given = request.sequence();
      v1::Sequence& logged = *sent.mutable_sequence();  // Without fields that no limit covers.
      logged.set_producer_id(given.producer_id());
      logged.set_epoch(given.epoch());
      logged.set_number(given.number());
      logged.set_oldest_unanswered(given.oldest_unanswered());
      if (!actor.account.empty()) sent.set_account(actor.account);
    }
    if (request.dedup_by_id()) sent.set_by_id_topic(topic.def.id());
    *sent.mutable_receipts() = response.receipts();
  }
  context_.journal.write(builder);
  return response;
}

}  // namespace gantry::broker
