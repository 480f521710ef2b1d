#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "server/broker/context.h"
#include "server/model/actor.h"

namespace gantry::broker {

/// Recognises the messages of one request that were sent before: by their dedup keys, or with
/// `dedup_by_id` by their ids and fingerprints.
class Duplicates {
 public:
  Duplicates(const BrokerContext& context, const v1::SendRequest& request, const Actor& actor,
             const Topic& topic)
      : context_(context), request_(request), actor_(actor), topic_(topic) {}

  /// A hash of the sender and of all that a resend leaves the same. 0 without `dedup_by_id`.
  [[nodiscard]] std::uint64_t fingerprint(const wire::MessageView& message) const;
  /// The first message's receipt, if this one is a duplicate. Fails with kAlreadyExists if the
  /// dedup key is that of an undecided transaction, which may yet be rolled back.
  [[nodiscard]] Result<std::optional<v1::Receipt>> find(const wire::MessageView& message,
                                                        std::uint64_t fingerprint) const;
  /// The message's bytes and the receipt must outlive this object.
  void remember(const wire::MessageView& message, std::uint64_t fingerprint,
                const v1::Receipt& receipt, RecordBuilder& builder);

 private:
  [[nodiscard]] Result<std::optional<v1::Receipt>> findByKey(
      const wire::MessageView& message) const;

  const BrokerContext& context_;
  const v1::SendRequest& request_;
  const Actor& actor_;
  const Topic& topic_;
  // The request's own earlier messages.
  absl::flat_hash_map<std::string_view, const v1::Receipt*> byKey_;
  absl::flat_hash_map<std::pair<std::string_view, std::uint64_t>, const v1::Receipt*> byId_;
};

}  // namespace gantry::broker
