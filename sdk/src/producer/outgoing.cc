#include "sdk/src/producer/outgoing.h"

#include <fmt/format.h>

#include "gantry/v1/message.pb.h"
#include "sdk/src/runtime/runtime.h"
#include "wire/compression.h"
#include "wire/rules.h"

namespace gantry::sdk {

Status Outgoing::prepare(const Message& message, const ProducerOptions& options) {
  view.body = message.body();
  view.tag = message.tag();
  for (const std::string& key : message.keys()) view.keys.emplace_back(key);
  for (const auto& [name, value] : message.properties()) view.properties.push_back({name, value});
  view.messageGroup = message.messageGroup();
  const Runtime& runtime = Runtime::of(options);
  view.bornTimeMs = runtime.calendarMs();
  view.delayMs = message.delay().count();
  if (const auto time = message.deliveryTime()) {
    // Rounded up, so that it is never early. 0 would mean that it has no time.
    view.deliverTimeMs = std::max<std::int64_t>(
        1, std::chrono::ceil<std::chrono::milliseconds>(*time).time_since_epoch().count());
  }
  view.delayLevel = message.delayTimeLevel();
  view.priority = message.priority();
  view.dedupKey = message.dedupKey();
  view.traceContext = hooked ? hooked->traceContext() : message.traceContext();
  view.bornHost = runtime.hostName();
  if (view.body.size() > wire::kLargestBodyBytes) {
    return Error(
        ErrorCode::kMessageTooLarge,
        fmt::format("the body is {} bytes, and a broker's maxMessageSize is {} by default "
                    "and {} at most.",
                    view.body.size(), wire::kDefaultMaxBodyBytes, wire::kLargestBodyBytes));
  }
  if (Status valid = wire::checkMessage(view, wire::kLargestBodyBytes); !valid) return valid;

  affinity = Affinity::of(view);
  bodyBytes = static_cast<std::uint32_t>(view.body.size());
  if (options.compression == Compression::kZstd && bodyBytes >= options.compressionThresholdBytes) {
    compressed_ = wire::compressZstd(view.body);
    if (compressed_.size() < bodyBytes) {
      view.body = compressed_;
      view.compression = v1::COMPRESSION_ZSTD;
    }
  }
  return {};
}

std::size_t Outgoing::maxEncodedBytes() const {
  constexpr std::size_t kNumbersAndFraming = 128;
  constexpr std::size_t kFramingOfEach = 12;
  std::size_t bytes = kNumbersAndFraming;
  for (const std::string_view text : {view.id, view.body, view.tag, view.messageGroup,
                                      view.dedupKey, view.traceContext, view.bornHost}) {
    bytes += text.size();
  }
  for (const std::string_view key : view.keys) bytes += kFramingOfEach + key.size();
  for (const auto& [name, value] : view.properties) {
    bytes += kFramingOfEach + name.size() + value.size();
  }
  return bytes;
}

Error sendError(std::string_view topic, const Error& cause) {
  constexpr std::string_view kNotStored = " Nothing was stored.";
  std::string text =
      fmt::format("cannot send to topic {}: {}", wire::quoted(topic), cause.message());
  if (!text.ends_with('.')) text += '.';
  // A broker speaks for the one copy that it has seen.
  if (const std::size_t claim = text.find(kNotStored); claim != std::string::npos) {
    text.erase(claim, kNotStored.size());
  }
  if (!cause.outcomeUnknown()) {
    return Error(cause.code(), text.append(kNotStored)).setRetryAfter(cause.retryAfter());
  }
  return {cause.code(), text.append(" It may have been stored, so a resend can duplicate it."),
          Error::Effect::kUnknown};
}

}  // namespace gantry::sdk
