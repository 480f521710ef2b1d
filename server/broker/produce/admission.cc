#include "server/broker/produce/admission.h"

#include <fmt/core.h>

#include "server/broker/catalog.h"
#include "wire/compression.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

constexpr std::int64_t kMaxFirstCheckMs = 3'600'000;
constexpr std::size_t kMaxProducerNameBytes = 255;
/// All of a message but its body. Only unknown and repeated fields can come near it.
constexpr std::size_t kMaxEnvelopeBytes = 64 << 10;

}  // namespace

Status checkProducerName(std::string_view name) {
  if (name.size() <= kMaxProducerNameBytes) return {};
  return invalidArgument(
      fmt::format("a producer's name has at most {} bytes", kMaxProducerNameBytes));
}

Status checkTransaction(const v1::TransactionOptions& transaction) {
  if (Status valid = wire::checkGroupName(transaction.producer_group()); !valid) {
    return invalidArgument("a transaction needs a producer group: " + valid.error().message());
  }
  if (transaction.first_check_ms() < 0 || transaction.first_check_ms() > kMaxFirstCheckMs) {
    return invalidArgument(
        fmt::format("a transaction's first check comes within an hour, not after {} ms",
                    transaction.first_check_ms()));
  }
  return checkProducerName(transaction.producer());
}

Error malformedBatch(std::string_view what) {
  return invalidArgument(fmt::format("the batch is malformed: {}. Nothing was stored", what));
}

Admission::Admission(const BrokerContext& context, const v1::SendRequest& request,
                     const v1::TopicSettings& topic, GzipSizes& gzipSizes)
    : context_(context),
      request_(request),
      topic_(topic),
      gzipSizes_(gzipSizes),
      openTransactions_(context.state.holds().total(record::Hold::HALF)),
      inflatableBytes_(context.options.maxBodyBytes + wire::kBatchAllowanceBytes) {}

Status Admission::checkRoute() const {
  if (request_.selector_queues() == 0 || request_.selector_queues() == topic_.queues()) return {};
  return Error(
      ErrorCode::kStaleRoute,
      fmt::format("topic {} has {} queues, and the selector saw {}", wire::quoted(request_.topic()),
                  topic_.queues(), request_.selector_queues()));
}

Status Admission::read(std::string_view encoded, wire::MessageView& message) const {
  if (!wire::parseMessage(encoded, message)) return malformedBatch("a message does not parse");
  if (Status valid = wire::checkMessage(message, context_.options.maxBodyBytes); !valid)
    return valid;
  if (encoded.size() - message.body.size() > kMaxEnvelopeBytes) {
    return Error(ErrorCode::kMessageTooLarge,
                 fmt::format("a message takes {} bytes beside its body, and the limit is {}. "
                             "Nothing was stored",
                             encoded.size() - message.body.size(), kMaxEnvelopeBytes));
  }
  Status valid = wire::checkPriority(message, request_.topic(), topic_.priority_levels() > 0);
  if (valid && message.deliverTimeMs > 0) {
    valid = wire::checkDeliveryTime(message, context_.clock.afterMs(0));
  }
  return valid && message.queue ? checkQueue(request_.topic(), topic_.queues(), *message.queue)
                                : valid;
}

Status Admission::count(const wire::MessageView& message) {
  if (request_.has_transaction() && ++openTransactions_ > context_.options.maxOpenTransactions) {
    return Error(ErrorCode::kResourceExhausted,
                 fmt::format("the broker has reached its limit of {} open transactions. Nothing "
                             "was stored. Decide some, or raise maxOpenTransactions",
                             context_.options.maxOpenTransactions));
  }
  return message.compression == v1::COMPRESSION_NONE ? Status() : checkExpansion(message);
}

Status Admission::checkExpansion(const wire::MessageView& message) {
  const std::size_t limit = context_.options.maxBodyBytes;
  const bool gzip = message.compression == v1::COMPRESSION_GZIP;
  const std::optional<std::uint64_t> bytes =
      gzip ? gzipSizes_.sizeOf(message.body)
           : wire::expandedSize(message.compression, message.body, limit);
  if (bytes && *bytes > limit) {
    return Error(ErrorCode::kMessageTooLarge,
                 fmt::format("the body expands to more than {} bytes, which is the limit "
                             "(maxMessageSize). Nothing was stored",
                             limit));
  }
  if (!gzip) return {};
  if (!bytes || *bytes > inflatableBytes_) {
    return Error(ErrorCode::kMessageTooLarge,
                 fmt::format("the batch's gzip bodies expand to more than {} bytes. Nothing was "
                             "stored. Split the batch",
                             limit + wire::kBatchAllowanceBytes));
  }
  inflatableBytes_ -= *bytes;
  return {};
}

}  // namespace gantry::broker
