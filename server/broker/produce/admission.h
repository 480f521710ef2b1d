#pragma once

#include <cstdint>
#include <string_view>

#include "server/broker/context.h"
#include "server/broker/produce/gzip_sizes.h"

namespace gantry::broker {

/// Checks the messages of one send, in order. It needs only the settings of their topic, so that
/// a send can be refused before its topic is created.
class Admission {
 public:
  /// The arguments must outlive this object.
  Admission(const BrokerContext& context, const v1::SendRequest& request,
            const v1::TopicSettings& topic, GzipSizes& gzipSizes);

  /// Checks what concerns the request as a whole.
  [[nodiscard]] Status checkRoute() const;
  /// Parses a message, and checks it against the protocol, its topic and the time.
  Status read(std::string_view encoded, wire::MessageView& message) const;
  /// Counts a message that is not a duplicate against the limits on what is stored.
  Status count(const wire::MessageView& message);

 private:
  Status checkExpansion(const wire::MessageView& message);

  const BrokerContext& context_;
  const v1::SendRequest& request_;
  const v1::TopicSettings& topic_;
  GzipSizes& gzipSizes_;
  std::uint64_t openTransactions_;
  /// gzip states no size that can be trusted, so measuring takes time, and this bounds it.
  std::size_t inflatableBytes_;
};

Status checkTransaction(const v1::TransactionOptions& transaction);
Status checkProducerName(std::string_view name);
Error malformedBatch(std::string_view what);

}  // namespace gantry::broker
