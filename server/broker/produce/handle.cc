#include "server/broker/produce/handle.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/core.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <cstring>

#include "server/base/check.h"
#include "server/broker/ownership.h"

namespace gantry::broker {
namespace {

std::string signedText(const BrokerContext& context, const Handle& handle) {
  const std::string fields =
      fmt::format("{}{:x}-{:x}-{:x}", handle.purpose == Handle::Purpose::kRecall ? 'R' : 'T',
                  handle.topic, handle.hold, handle.timeMs);
  // The log's id is a secret, which a weaker hash would give away.
  const std::string keyed = fmt::format("{:016x}{}", context.journal.log().id(), fields);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  // Looking the algorithm up takes longer than running it.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  check(EVP_Digest(keyed.data(), keyed.size(), digest.data(), nullptr, kSha256, nullptr) == 1,
        "OpenSSL has SHA-256");
  std::uint64_t code = 0;
  std::memcpy(&code, digest.data(), sizeof code);
  return fmt::format("{}-{:016x}", fields, code);
}

/// An ordinary comparison would tell a forger how much of a code is right.
bool sameInConstantTime(std::string_view left, std::string_view right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

}  // namespace

Handle Handle::toRecall(const record::Hold& hold) {
  return {Purpose::kRecall, hold.topic(), hold.id(), hold.deliver_time_ms()};
}

Handle Handle::ofTransaction(const record::Hold& hold) {
  return {Purpose::kTransaction, hold.topic(), hold.id(), hold.store_time_ms()};
}

std::optional<Handle> Handle::parse(const BrokerContext& context, Purpose purpose,
                                    std::string_view text) {
  // The broker's name only helps clients to route, so renaming a broker keeps handles valid.
  text = text.substr(0, text.find('@'));
  if (text.empty()) return std::nullopt;
  const std::vector<absl::string_view> fields =
      absl::StrSplit(absl::string_view(text.data() + 1, text.size() - 1), absl::MaxSplits('-', 3));
  Handle handle{.purpose = purpose};
  const bool valid = fields.size() == 4 && absl::SimpleHexAtoi(fields[0], &handle.topic) &&
                     absl::SimpleHexAtoi(fields[1], &handle.hold) &&
                     absl::SimpleHexAtoi(fields[2], &handle.timeMs) &&
                     sameInConstantTime(signedText(context, handle), text);
  return valid ? std::optional(handle) : std::nullopt;
}

std::string Handle::text(const BrokerContext& context) const {
  return signedText(context, *this) + "@" + context.options.brokerName;
}

Status Handle::checkNotAhead(const State& state) const {
  // Where commits wait for no slave, the hold may simply have been lost.
  if (hold < state.holds().nextId() || !state.epoch().synchronous()) return {};
  return Error(ErrorCode::kUnavailable,
               "the message is newer than this broker's log, so another is the master by now");
}

std::optional<record::Hold> Handle::findHold(const State& state) const {
  std::optional<record::Hold> found = state.holds().find(hold);
  // After a power cut under ASYNC_FLUSH, the id of a lost hold may be given out again.
  if (found && *this != (purpose == Purpose::kRecall ? toRecall(*found) : ofTransaction(*found))) {
    return std::nullopt;
  }
  return found;
}

std::optional<record::ExpiringFact::Outcome> Handle::findOutcome(const State& state) const {
  const std::optional<record::ExpiringFact> fact = state.facts().find(outcomeFactKey(hold));
  return fact ? std::optional(fact->outcome()) : std::nullopt;
}

std::optional<record::Hold> findUndecided(const BrokerContext& context,
                                          const v1::Receipt& receipt) {
  const auto handle =
      Handle::parse(context, Handle::Purpose::kTransaction, receipt.transaction_id());
  std::optional<record::Hold> hold = handle ? handle->findHold(context.state) : std::nullopt;
  if (hold && hold->kind() != record::Hold::HALF) hold.reset();
  return hold;
}

std::optional<record::ExpiringFact::Outcome> findOutcome(const BrokerContext& context,
                                                         const v1::Receipt& receipt) {
  const auto handle =
      receipt.transaction_id().empty()
          ? Handle::parse(context, Handle::Purpose::kRecall, receipt.recall_handle())
          : Handle::parse(context, Handle::Purpose::kTransaction, receipt.transaction_id());
  return handle ? handle->findOutcome(context.state) : std::nullopt;
}

Status checkOwner(const Actor& actor, std::string_view topic, std::string_view owner) {
  if (mayPublish(actor, topic) && mayActFor(actor, owner)) return {};
  return Error(ErrorCode::kPermissionDenied,
               "a message is recalled or decided only by the account that sent it, or by an admin, "
               "and with the right to publish to its topic");
}

std::int64_t mattersUntilMs(const BrokerContext& context, const record::Hold& hold,
                            std::string_view entry) {
  const std::string_view key = viewChecked(store::decodeEntry(entry).message).dedupKey;
  const auto fact =
      key.empty() ? std::nullopt : context.state.facts().find(dedupFactKey(hold.topic(), key));
  return std::max(deliveryTimeOf(hold), fact ? fact->expire_time_ms() : 0);
}

void rememberOutcome(const BrokerContext& context, RecordBuilder& builder, std::uint64_t hold,
                     std::int64_t dueTimeMs, record::ExpiringFact::Outcome outcome) {
  const std::int64_t expiry = std::max(context.journal.timeMs(), dueTimeMs) + kOutcomeKeptMs;
  *builder.remember(outcomeFactKey(hold), expiry).mutable_outcome() = std::move(outcome);
}

void publishHold(const BrokerContext& context, RecordBuilder& builder, const record::Hold& hold,
                 std::string_view entry) {
  builder.change.add_released_holds(hold.id());
  const Topic* topic = context.state.topic(hold.topic());
  if (topic == nullptr) return;
  const store::Entry stored = store::decodeEntry(entry);
  std::string_view origin = stored.origin;
  if (hold.kind() != record::Hold::RETRY) {
    v1::Origin history;
    history.set_due_time_ms(hold.deliver_time_ms());
    if (!hold.producer_group().empty()) {
      history.set_transaction_id(Handle::ofTransaction(hold).text(context));
    }
    origin = builder.keep(history.SerializeAsString());
  }
  builder.publish(*topic, hold.queue(), stored.message, origin);
}

}  // namespace gantry::broker
