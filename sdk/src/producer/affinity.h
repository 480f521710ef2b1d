#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "wire/message_view.h"
#include "wire/rules.h"

namespace gantry::sdk {

/// What in a message ties it to a broker group, weakest first. The values are stored in spool
/// files.
struct Affinity {
  enum class Kind : std::uint8_t {
    kNone,
    kDelay,  ///< Any group will do, but a second copy would escape its recall.
    kDedupKey,
    kMessageGroup,
  };

  static Affinity of(const wire::MessageView& message) {
    if (!message.messageGroup.empty()) {
      return {wire::stableHash(message.messageGroup), Kind::kMessageGroup};
    }
    if (!message.dedupKey.empty()) return {wire::stableHash(message.dedupKey), Kind::kDedupKey};
    const bool delayed =
        message.delayMs != 0 || message.deliverTimeMs != 0 || message.delayLevel != 0;
    return {0, delayed ? Kind::kDelay : Kind::kNone};
  }

  [[nodiscard]] bool keyed() const { return kind >= Kind::kDedupKey; }

  std::uint64_t hash = 0;  ///< Of the message group or the dedup key.
  Kind kind = Kind::kNone;
};

/// The broker groups that a send has been moved away from, by their nonzero numbers. A send gets
/// three tries, each on another group.
class Tries {
 public:
  [[nodiscard]] bool allow(std::uint16_t group) const {
    return left_.back() == 0 && std::ranges::find(left_, group) == left_.end();
  }
  /// Only after allow().
  void leave(std::uint16_t group) { *std::ranges::find(left_, 0) = group; }

 private:
  std::array<std::uint16_t, 2> left_{};
};

}  // namespace gantry::sdk
