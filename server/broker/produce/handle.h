#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/broker/context.h"
#include "server/model/actor.h"

namespace gantry::broker {

/// What a recall handle or a transaction id says. Its text carries a code that only this commit
/// log produces, so a well-formed one was issued here, even if its hold is long gone.
struct Handle {
  enum class Purpose : std::uint8_t { kRecall, kTransaction };

  static Handle toRecall(const record::Hold& hold);
  static Handle ofTransaction(const record::Hold& hold);
  static std::optional<Handle> parse(const BrokerContext& context, Purpose purpose,
                                     std::string_view text);

  [[nodiscard]] std::string text(const BrokerContext& context) const;
  /// Fails with kUnavailable if a later master has issued the handle. This master may have been
  /// replaced without knowing, and must not take the hold's absence for an answer.
  [[nodiscard]] Status checkNotAhead(const State& state) const;
  /// The hold, while the message is held.
  [[nodiscard]] std::optional<record::Hold> findHold(const State& state) const;
  /// What has been decided about the hold, if anything is remembered.
  [[nodiscard]] std::optional<record::ExpiringFact::Outcome> findOutcome(const State& state) const;

  bool operator==(const Handle&) const = default;

  Purpose purpose = Purpose::kRecall;
  std::uint32_t topic = 0;
  std::uint64_t hold = 0;
  std::int64_t timeMs = 0;  ///< The due time to recall, or the store time of a transaction.
};

/// The half message that the receipt is for, while its transaction is open or abandoned.
std::optional<record::Hold> findUndecided(const BrokerContext& context, const v1::Receipt& receipt);
/// What has become of the receipt's timer or half message, if that is remembered.
std::optional<record::ExpiringFact::Outcome> findOutcome(const BrokerContext& context,
                                                         const v1::Receipt& receipt);

/// Fails with kPermissionDenied, and tells nothing of the message, unless the actor may recall or
/// decide what `owner` has sent to the topic.
Status checkOwner(const Actor& actor, std::string_view topic, std::string_view owner = {});

/// An outcome is remembered at least this long after it, and after its message was due.
inline constexpr std::int64_t kOutcomeKeptMs = 24 * 3'600'000L;

/// The last time at which the hold's outcome matters: when it is due, or when its dedup key lapses.
std::int64_t mattersUntilMs(const BrokerContext& context, const record::Hold& hold,
                            std::string_view entry);
void rememberOutcome(const BrokerContext& context, RecordBuilder& builder, std::uint64_t hold,
                     std::int64_t dueTimeMs, record::ExpiringFact::Outcome outcome);
/// Publishes the hold's message from its entry, and releases the hold, in one record.
void publishHold(const BrokerContext& context, RecordBuilder& builder, const record::Hold& hold,
                 std::string_view entry);

}  // namespace gantry::broker
