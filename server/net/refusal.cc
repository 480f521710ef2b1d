#include "server/net/refusal.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace gantry::net {
namespace {

using namespace std::string_view_literals;

// From RFC 9113.
constexpr std::size_t kFrameHeaderBytes = 9;
constexpr char kHeaders = 1;
constexpr char kSettings = 4;
constexpr char kGoAway = 7;
constexpr char kAck = 1;
constexpr char kEndOfStreamAndHeaders = 5;
constexpr std::string_view kConnection = "\0\0\0\0"sv;
/// The highest stream and no error: calls under way are still answered.
constexpr std::string_view kNoMoreCalls = "\x7f\xff\xff\xff\0\0\0\0"sv;

std::string frame(char type, char flags, std::string_view stream, std::string_view payload = {}) {
  std::string bytes = {0, static_cast<char>(payload.size() >> 8), static_cast<char>(payload.size()),
                       type, flags};
  bytes.append(stream).append(payload);
  return bytes;
}

/// A literal of HPACK.
std::string field(std::string_view name, std::string_view value) {
  std::string bytes(1, '\0');
  for (const std::string_view text : {name, value}) {
    bytes.append(1, static_cast<char>(text.size())).append(text);
  }
  return bytes;
}

}  // namespace

Refusal::Refusal(Code code, std::string_view cause)
    : trailers_(field(":status", "200") + field("content-type", "application/grpc") +
                field("grpc-status", std::to_string(code)) + field("grpc-message", cause)) {}

std::string Refusal::answer(std::string_view received) {
  std::string reply;
  if (!std::exchange(greeted_, true)) reply = frame(kSettings, 0, kConnection);
  while (!received.empty()) {
    const std::size_t skipped = std::min(toSkip_, received.size());
    toSkip_ -= skipped;
    const std::string_view part = received.substr(skipped, kFrameHeaderBytes - header_.size());
    header_ += part;
    received.remove_prefix(skipped + part.size());
    if (header_.size() < kFrameHeaderBytes) break;

    const std::string header = std::exchange(header_, {});
    for (const char byte : header.substr(0, 3)) {
      toSkip_ = toSkip_ << 8 | static_cast<std::uint8_t>(byte);
    }
    if (header[3] == kSettings && header[4] != kAck) reply += frame(kSettings, kAck, kConnection);
    if (header[3] != kHeaders) continue;
    if (!std::exchange(dismissed_, true)) reply += frame(kGoAway, 0, kConnection, kNoMoreCalls);
    reply += frame(kHeaders, kEndOfStreamAndHeaders, header.substr(5), trailers_);
  }
  return reply;
}

}  // namespace gantry::net
