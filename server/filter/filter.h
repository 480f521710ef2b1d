#pragma once

#include <gantry/result.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "gantry/v1/message.pb.h"
#include "server/filter/bookmark.h"
#include "wire/message_view.h"
#include "wire/rules.h"

namespace gantry::filter {

/// What the queue index keeps of a tag.
constexpr std::uint32_t hashTag(std::string_view tag) {
  return static_cast<std::uint32_t>(wire::stableHash(tag));
}

/// A compiled tag or SQL92 expression. Immutable, so any thread may use it.
class Filter {
 public:
  /// Fails with kInvalidFilter, naming the cause and its position.
  static Result<std::shared_ptr<const Filter>> compile(const v1::Filter& source);

  virtual ~Filter() = default;

  /// True if every message matches, so none needs parsing.
  [[nodiscard]] virtual bool takesAll() const { return false; }
  /// False only if no message with this hashTag() can match, so it need not be read.
  [[nodiscard]] virtual bool mayMatch(std::uint32_t /*tagHash*/) const { return true; }
  /// Tests the message for well under a millisecond. If that is not enough it returns nothing, and
  /// goes on in the next call with the same message and `bookmark`. It adds its work to `effort`,
  /// as the bytes that could have been copied meanwhile.
  [[nodiscard]] virtual std::optional<bool> advance(const wire::MessageView& message,
                                                    Bookmark& bookmark,
                                                    std::size_t& effort) const = 0;
  /// Tests the message, and adds its work to `effort`. Nothing if that reaches `limit` first.
  [[nodiscard]] std::optional<bool> matchesWithin(const wire::MessageView& message,
                                                  std::size_t& effort, std::size_t limit) const;
  /// Tests the message in one go, which can take over 100 ms.
  [[nodiscard]] bool matches(const wire::MessageView& message) const;
  /// About how much memory the filter takes.
  [[nodiscard]] virtual std::size_t bytes() const = 0;
};

}  // namespace gantry::filter
