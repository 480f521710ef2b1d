#include "server/broker/produce/duplicates.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>

#include "server/broker/produce/handle.h"
#include "server/broker/state/view_key.h"
#include "wire/rules.h"

namespace gantry::broker {
namespace {

std::uint64_t hashAfter(std::uint64_t seed, std::string_view text) {
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

Error keyIsUndecided(std::string_view dedupKey, std::string_view transaction) {
  return {ErrorCode::kAlreadyExists,
          fmt::format("dedup key {} belongs to {}, and may yet be rolled back. Nothing was stored. "
                      "Send again once it is decided: `gantry txn list` shows it until then",
                      wire::quoted(dedupKey), transaction)};
}

}  // namespace

// Fingerprints are in the log, so this can never change. Clients build a resend anew: its born
// time, its trace context and the order of its keys and properties may differ.
std::uint64_t Duplicates::fingerprint(const wire::MessageView& message) const {
  if (!request_.dedup_by_id()) return 0;
  std::uint64_t keys = 0;
  for (const std::string_view key : message.keys) keys += hashAfter(0, key);
  std::uint64_t properties = 0;
  for (const wire::PropertyView& property : message.properties) {
    properties += hashAfter(hashAfter(0, property.name), property.value);
  }
  std::uint64_t hash =
      hashAfter(0, keyOf(keys, properties, static_cast<std::uint64_t>(message.deliverTimeMs),
                         static_cast<std::uint64_t>(message.delayMs), message.delayLevel,
                         message.priority.value_or(0),
                         static_cast<std::uint8_t>(request_.has_transaction())));
  for (const std::string_view text :
       {std::string_view(request_.sender()), std::string_view(actor_.account), message.tag,
        message.messageGroup, message.body}) {
    hash = hashAfter(hash, text);
  }
  return std::max<std::uint64_t>(hash, 1);
}

Result<std::optional<v1::Receipt>> Duplicates::find(const wire::MessageView& message,
                                                    std::uint64_t fingerprint) const {
  if (!message.dedupKey.empty()) return findByKey(message);
  if (const auto earlier = byId_.find(std::pair(message.id, fingerprint)); earlier != byId_.end()) {
    return std::optional(*earlier->second);
  }
  return context_.state.recentIds().find(topic_.def.id(), message.id, fingerprint,
                                         context_.journal.timeMs());
}

Result<std::optional<v1::Receipt>> Duplicates::findByKey(const wire::MessageView& message) const {
  std::optional<v1::Receipt> none;
  if (const auto earlier = byKey_.find(message.dedupKey); earlier != byKey_.end()) {
    if (!request_.has_transaction()) return std::optional(*earlier->second);
    return keyIsUndecided(message.dedupKey,
                          "another transaction of this request, which is still open");
  }
  const auto fact = context_.state.facts().find(dedupFactKey(topic_.def.id(), message.dedupKey));
  if (!fact) return none;
  const v1::Receipt& first = fact->receipt();
  if (const std::optional<record::Hold> half = findUndecided(context_, first)) {
    const bool resend = request_.has_transaction() && first.message_id() == message.id &&
                        half->producer() == request_.transaction().producer() &&
                        half->account() == actor_.account;
    if (resend) return std::optional(first);
    return keyIsUndecided(message.dedupKey,
                          fmt::format("transaction {}, which is {}", first.transaction_id(),
                                      half->abandoned() ? "abandoned" : "still open"));
  }
  if (fact->expire_time_ms() <= context_.journal.timeMs()) return none;
  // A rollback or a recall frees the key, but a late copy of the recalled message must not undo it.
  if (const auto outcome = findOutcome(context_, first)) {
    if (outcome->decision() == v1::DECISION_ROLLBACK) return none;
    if (outcome->recalled() && first.message_id() != message.id) return none;
  }
  return std::optional(first);
}

void Duplicates::remember(const wire::MessageView& message, std::uint64_t fingerprint,
                          const v1::Receipt& receipt, RecordBuilder& builder) {
  if (message.dedupKey.empty()) {
    byId_[std::pair(message.id, fingerprint)] = &receipt;
    return;
  }
  byKey_[message.dedupKey] = &receipt;
  const std::int64_t expiryMs = context_.journal.timeMs() + topic_.def.settings().dedup_window_ms();
  *builder.remember(dedupFactKey(topic_.def.id(), message.dedupKey), expiryMs).mutable_receipt() =
      receipt;
}

}  // namespace gantry::broker
