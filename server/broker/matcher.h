#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "server/base/slice.h"
#include "server/filter/filter.h"
#include "wire/message_view.h"

namespace gantry::broker {

/// Tests messages against filters on the state thread. One test can outlast many slices.
class Matcher {
 public:
  /// Nothing if the slice ends first. Ask again with the same filter and message, or abandon().
  std::optional<bool> matches(const filter::Filter& filter, const wire::MessageView& message,
                              Slice& slice) {
    while (true) {
      if (effort_ >= kStride) {
        slice.spend(0, std::exchange(effort_, 0));
        if (slice.spent()) return std::nullopt;
      }
      if (const std::optional<bool> result = filter.advance(message, bookmark_, effort_)) {
        return result;
      }
    }
  }
  void abandon() { bookmark_ = {}; }

 private:
  /// The effort between two looks at the slice. A batch under a cheap filter needs less.
  static constexpr std::size_t kStride = 256 << 10;

  filter::Bookmark bookmark_;
  std::size_t effort_ = 0;
};

/// A copy of all that filters read of a message. It leaves out the body, which may be large.
class Labels {
 public:
  explicit Labels(const wire::MessageView& message) {
    wire::appendToBatch(
        {.tag = message.tag, .keys = message.keys, .properties = message.properties}, batch_);
  }

  [[nodiscard]] wire::MessageView view() const {
    wire::MessageView message;
    static_cast<void>(wire::parseMessage(wire::splitBatch(batch_)->front(), message));
    return message;
  }

 private:
  std::string batch_;
};

}  // namespace gantry::broker
