#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <random>
#include <span>

#include "server/broker/catalog.h"
#include "server/broker/context.h"
#include "server/broker/produce/gzip_sizes.h"
#include "server/broker/produce/quotas.h"
#include "server/model/actor.h"

namespace gantry::broker {

/// Checks what producers send and stores each request as one record.
class Publisher {
 public:
  Publisher(const BrokerContext& context, Catalog& catalog, std::uint64_t seed)
      : context_(context), catalog_(catalog), random_(seed) {}

  /// As Broker::trySend().
  bool send(const v1::SendRequest& request, Reply<v1::SendResponse>& reply, const Actor& actor,
            GzipSizes& gzipSizes);

 private:
  class Batch;

  v1::SendResponse store(const v1::SendRequest& request, const Actor& actor, GzipSizes& gzipSizes);
  Result<std::vector<std::string_view>> encodedMessages(const v1::SendRequest& request,
                                                        RecordBuilder& builder);
  /// Returns the refusal if the send would get one, and then creates nothing.
  std::optional<v1::SendResponse> createTopic(const v1::SendRequest& request,
                                              std::span<const std::string_view> messages,
                                              GzipSizes& gzipSizes);
  void countRefusal(const v1::SendRequest& request, const v1::Error& error);
  [[nodiscard]] Quotas::Payers payersOf(const v1::SendRequest& request, const Actor& actor) const;

  const BrokerContext& context_;
  Catalog& catalog_;
  std::mt19937_64 random_;
  Quotas quotas_;
  bool diskFull_ = false;  ///< For the current send.
  /// For each topic, the queue whose turn it is. Deleted topics go once they are the majority.
  absl::flat_hash_map<std::uint32_t, std::uint32_t> turns_;
};

}  // namespace gantry::broker
