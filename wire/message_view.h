#pragma once

#include <absl/container/inlined_vector.h>
#include <gantry/result.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace gantry::wire {

struct PropertyView {
  std::string_view name;
  std::string_view value;
};

/// A `gantry.v1.Message` whose text and body point into bytes that someone else owns.
struct MessageView {
  std::string_view id;
  std::string_view body;
  std::string_view tag;
  absl::InlinedVector<std::string_view, 2> keys;
  absl::InlinedVector<PropertyView, 4> properties;
  std::string_view messageGroup;
  std::uint32_t compression = 0;  ///< A `gantry.v1.Compression`.
  std::int64_t bornTimeMs = 0;
  std::optional<std::uint32_t> queue;
  std::int64_t delayMs = 0;
  std::int64_t deliverTimeMs = 0;
  std::uint32_t delayLevel = 0;
  std::optional<std::uint32_t> priority;
  std::string_view dedupKey;
  std::string_view traceContext;
  std::string_view bornHost;
};

/// A `gantry.v1.StoredMessage` whose nested messages are still encoded.
struct StoredView {
  std::uint32_t queue = 0;
  std::uint64_t offset = 0;
  std::int64_t storeTimeMs = 0;
  std::string_view message;
  std::string_view origin;  ///< Empty if it has none.
};

// The parsers below read as a generated parser would, without copying, and fail on bytes that one
// rejects. Whether text is UTF-8 is left to checkMessage().

/// Returns the encoded elements of a `Batch` or a `StoredBatch`. Stops at `maxElements` + 1.
std::optional<std::vector<std::string_view>> splitBatch(std::string_view batch,
                                                        std::size_t maxElements = SIZE_MAX);
/// `message` must be freshly constructed. Reading stops just past the limits on keys and
/// properties, which checkMessage() then reports.
[[nodiscard]] bool parseMessage(std::string_view encoded, MessageView& message);
std::optional<StoredView> parseStored(std::string_view encoded);

/// Appends `message` to a serialized `Batch`.
void appendToBatch(const MessageView& message, std::string& batch);

}  // namespace gantry::wire
