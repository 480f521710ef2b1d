#pragma once

#include "server/broker/journal/record_builder.h"
#include "server/broker/state/state.h"

/// What has been done about a dead letter. One that awaits handling outlives retention.
namespace gantry::broker {

enum class Handling {
  kAwaiting,
  kResent,
  kDismissed,
  kConsumed,  ///< A consumer of the topic of dead letters has finished it.
  kCarried,   ///< Retention has stored it again, and is about to remove this copy.
};

inline Handling handlingOf(const State& state, const Topic& letters, std::uint64_t offset) {
  if (!letters.handled.contains(offset)) return Handling::kAwaiting;
  const auto mark = state.facts().find(resentFactKey(letters.def.id(), 0, offset));
  if (!mark) return Handling::kConsumed;
  if (mark->resent()) return Handling::kResent;
  return mark->dismissed() ? Handling::kDismissed : Handling::kCarried;
}

/// The mark needs no time to live: it follows its letter in the log, so it outlasts it.
inline record::ExpiringFact& markLetter(RecordBuilder& builder, std::uint32_t topic,
                                        std::uint64_t offset) {
  return builder.remember(resentFactKey(topic, 0, offset), /*expireTimeMs=*/0);
}

}  // namespace gantry::broker
