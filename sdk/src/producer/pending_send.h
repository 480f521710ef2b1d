#pragma once

#include <gantry/producer.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>

#include "sdk/src/producer/affinity.h"
#include "sdk/src/producer/blocked_sender.h"
#include "sdk/src/producer/breach.h"
#include "sdk/src/runtime/clock.h"
#include "sdk/src/trace/producer_hooks.h"

namespace gantry::sdk {

/// A producer's random prefix and a counter.
struct MessageId {
  using Text = std::array<char, 32>;

  /// 32 hexadecimal digits.
  [[nodiscard]] Text text() const {
    static constexpr auto kPairs = [] {
      constexpr std::string_view kDigits = "0123456789ABCDEF";
      std::array<std::array<char, 2>, 256> pairs{};
      for (std::size_t i = 0; i < pairs.size(); ++i) pairs[i] = {kDigits[i >> 4], kDigits[i & 15]};
      return pairs;
    }();
    Text digits;
    for (std::size_t i = 0; i < 8; ++i) {
      std::memcpy(&digits[14 - 2 * i], kPairs[(prefix >> (8 * i)) & 255].data(), 2);
      std::memcpy(&digits[30 - 2 * i], kPairs[(counter >> (8 * i)) & 255].data(), 2);
    }
    return digits;
  }

  std::uint64_t prefix = 0;
  std::uint64_t counter = 0;
};

/// An application's selector, with what it needs to choose again when the topic grows.
struct CustomSelection {
  QueueSelector::Function function;
  Message message;
  /// How many queues the selector last chose from, or 0 if it has not run, and its result.
  std::uint32_t queuesSeen = 0;
  Result<std::uint32_t> choice = 0U;
  bool abandoned = false;  ///< The send is over, so what `function` refers to may be gone.
};

/// What a send's selector asks for.
struct Selection {
  /// The values are stored in spool files.
  enum class Kind : std::uint8_t { kNone, kHash, kIndex, kCustom };

  explicit operator bool() const { return kind != Kind::kNone; }

  Kind kind = Kind::kNone;
  /// Once a route is known: the queue, and its place among those of all broker groups.
  std::optional<std::uint32_t> queue;
  std::uint32_t index = 0;
  std::uint64_t value = 0;  ///< The hash or the index.
  std::shared_ptr<CustomSelection> custom;
};

/// Where an outcome goes. A oneway send has no place for it.
using SendCompletion = std::variant<std::monostate, BlockedSender*, SendPromise, SendCallback>;

/// One message of a batch, from its call until its outcome.
struct PendingSend {
  /// Such a send must be destroyed on the callback pool.
  [[nodiscard]] bool holdsApplicationCode() const {
    return selection.custom || std::holds_alternative<SendCallback>(completion) ||
           (hooked && hooked->holdsApplicationCode());
  }

  /// Whether the send's custom selector has yet to run, for lack of a route.
  [[nodiscard]] bool awaitsSelector() const {
    return selection.custom && selection.custom->queuesSeen == 0;
  }
  /// Whether any broker group may store the send.
  [[nodiscard]] bool movable() const { return !selection && !affinity.keyed(); }
  /// Returns the send, and leaves a finished one in its place.
  PendingSend take() {
    return std::exchange(*this, {.encodedBytes = encodedBytes, .finished = true});
  }

  MessageId id;
  std::uint64_t serial = 0;  ///< Counts the producer's sends.
  Deadline deadline;
  Affinity affinity;
  std::uint32_t encodedBytes = 0;
  std::uint32_t bodyBytes = 0;     ///< Before compression.
  std::uint32_t chargedBytes = 0;  ///< Counted against `maxBufferedBytes`.
  /// The send has had its outcome, and only keeps its place in a batch that may still be stored.
  bool finished = false;
  bool inDoubt = false;  ///< Moved away from a broker group that may have stored it.
  bool written = false;  ///< Written to a broker's stream at least once.
  Tries tries;
  Selection selection;
  SendCompletion completion;
  std::unique_ptr<HookedSend> hooked;  ///< If there are hooks, and no caller waits to finish them.
};

}  // namespace gantry::sdk
